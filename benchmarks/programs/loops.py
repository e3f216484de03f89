"""The values of some programs as plain loops, for Numba. Each takes its program's arguments,
flattened with dict keys in sorted order.
"""

import numpy as np


def garch(params, returns):
    mean, omega, alpha, beta = params
    variance, total = omega / (1 - alpha - beta), 0.0
    for value in returns:
        square = (value - mean) ** 2
        total += np.log(variance) + square / variance
        variance = omega + alpha * square + beta * variance
    return 0.5 * total / len(returns)


def gravity_orbits(mass, velocity, start, target, steps):
    x, v, dt = start.copy(), velocity.copy(), 0.005
    for _ in range(steps):
        x += dt / 2 * v
        for i in range(len(x)):
            ax = ay = az = 0.0
            for j in range(len(x)):
                dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
                r2 = dx * dx + dy * dy + dz * dz + 0.01
                weight = mass[j] / (r2 * np.sqrt(r2))
                ax, ay, az = ax + weight * dx, ay + weight * dy, az + weight * dz
            v[i, 0] += dt * ax
            v[i, 1] += dt * ay
            v[i, 2] += dt * az
        x += dt / 2 * v
    return np.mean((x - target) ** 2)


def wave_inversion(speed, wavelet, recorded):
    side, total = len(speed), 0.0
    now = np.zeros((side + 2, side + 2), speed.dtype)
    other = now.copy()
    for t, source in enumerate(wavelet):
        for i in range(side):
            for j in range(side):
                centre = now[i + 1, j + 1]
                around = now[i, j + 1] + now[i + 2, j + 1] + now[i + 1, j] + now[i + 1, j + 2]
                change = speed[i, j] ** 2 * (around - 4 * centre)
                other[i + 1, j + 1] = 2 * centre - other[i + 1, j + 1] + change
        other[side // 2 + 1, side // 2 + 1] += source
        for k in range(side // 2):
            total += (other[3, 2 * k + 1] - recorded[t, k]) ** 2
        now, other = other, now
    return 0.5 * total


def libor_swaption(start, volatility, noise):
    (paths, expiry), tenor, total = noise.shape, 0.25, 0.0
    forwards = np.empty_like(start)
    for shocks in noise:
        forwards[:] = start
        for period in range(expiry):
            drift = 0.0
            for i in range(period + 1, len(start)):
                sigma = volatility[i]
                drift += tenor * sigma * forwards[i] / (1 + tenor * forwards[i])
                growth = (drift - sigma / 2) * tenor + tenor**0.5 * shocks[period]
                forwards[i] *= np.exp(sigma * growth)
        discount, swap = 1.0, 0.0
        for i, forward in enumerate(forwards):
            discount /= 1 + tenor * forward
            if i >= expiry:
                swap += tenor * discount * (forward - 0.05)
        total += max(swap, 0.0)
    return 100 * total / paths


LOOPS = {loop.__name__: loop for loop in [garch, gravity_orbits, wave_inversion, libor_swaption]}
