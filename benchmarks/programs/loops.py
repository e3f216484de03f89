"""The values of some programs as plain loops, for Numba. Each takes its program's arguments,
flattened with dict keys in sorted order.
"""

import math

import numpy as np

# It marks independent steps. Numba's side puts its own in place, so that no other imports Numba.
prange = range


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
        for i in prange(side):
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
    curves = np.empty((paths, len(start)), start.dtype)
    for path in prange(paths):
        forwards, shocks = curves[path], noise[path]
        for i in range(len(start)):
            forwards[i] = start[i]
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


def lennard_jones(positions):
    atoms, total = len(positions), 0.0
    box = 1.1 * np.ceil(atoms ** (1 / 3) - 1e-9)
    x = positions.T.copy()
    twice = np.concatenate((x, x), axis=1)
    # Each atom meets the next half of a ring, so that the threads have equal shares.
    for i in prange(atoms):
        xs, ys, zs, energy = twice[0, i + 1 :], twice[1, i + 1 :], twice[2, i + 1 :], 0.0
        for j in range(atoms // 2 if i < atoms // 2 else (atoms - 1) // 2):
            dx, dy, dz = xs[j] - x[0, i], ys[j] - x[1, i], zs[j] - x[2, i]
            dx, dy = dx - box * np.rint(dx / box), dy - box * np.rint(dy / box)
            dz = dz - box * np.rint(dz / box)
            r2 = dx * dx + dy * dy + dz * dz
            inverse6 = 1 / (r2 * r2 * r2)
            energy += inverse6 * (inverse6 - 1) if r2 < 2.5**2 else 0.0
        total += energy
    return 4 * total


def bundle_adjustment(cameras, points, camera_of, point_of, pixels):
    total = 0.0
    for k in prange(len(pixels)):
        c, p = cameras[camera_of[k]], points[point_of[k]]
        angle = np.sqrt(c[0] ** 2 + c[1] ** 2 + c[2] ** 2)
        a0, a1, a2, cos, sin = (
            c[0] / angle,
            c[1] / angle,
            c[2] / angle,
            np.cos(angle),
            np.sin(angle),
        )
        along = (a0 * p[0] + a1 * p[1] + a2 * p[2]) * (1 - cos)
        x = p[0] * cos + (a1 * p[2] - a2 * p[1]) * sin + a0 * along + c[3]
        y = p[1] * cos + (a2 * p[0] - a0 * p[2]) * sin + a1 * along + c[4]
        z = p[2] * cos + (a0 * p[1] - a1 * p[0]) * sin + a2 * along + c[5]
        u, v = -x / z, -y / z
        r2 = u * u + v * v
        zoom = c[6] * (1 + r2 * (c[7] + r2 * c[8]))
        total += np.log(1 + (u * zoom - pixels[k, 0]) ** 2 + (v * zoom - pixels[k, 1]) ** 2)
    return total


def smile_calibration(params, strikes, maturities, quoted):
    level, term, rho, eta, gamma, rate = params
    total = 0.0
    for i in prange(len(quoted)):
        theta = level * maturities[i] + term * (1 - np.exp(-maturities[i]))
        k = np.log(strikes[i]) - rate * maturities[i]
        skew = k * eta / (theta**gamma * (1 + theta) ** (1 - gamma))
        deviation = np.sqrt(theta / 2 * (1 + rho * skew + np.sqrt((skew + rho) ** 2 + 1 - rho**2)))
        d1 = deviation / 2 - k / deviation
        price = (math.erfc(-d1 / 2**0.5) - np.exp(k) * math.erfc((deviation - d1) / 2**0.5)) / 2
        total += (price - quoted[i]) ** 2
    return 0.5 * total


def holt_winters(logits, y):
    (series, months), total = y.shape, 0.0
    rates = 1 / (1 + np.exp(-logits))
    for k in prange(series):
        alpha, beta, gamma = rates[k, 0], rates[k, 1], rates[k, 2]
        level, trend, squares = 0.0, (y[k, 12] - y[k, 0]) / 12, 0.0
        for t in range(12):
            level += y[k, t] / 12
        seasons = np.empty(12, y.dtype)
        for t in range(12):
            seasons[t] = y[k, t] - level
        for t in range(12, months):
            miss = y[k, t] - (level + 0.95 * trend + seasons[t % 12])
            seasons[t % 12] += gamma * miss
            level, trend = level + 0.95 * trend + alpha * miss, 0.95 * trend + beta * miss
            squares += miss * miss
        total += squares
    return total / (months - 12)


def is_parallel(loop):
    return "prange" in loop.__code__.co_names


LOOPS = {
    loop.__name__: loop
    for loop in [
        garch,
        gravity_orbits,
        wave_inversion,
        libor_swaption,
        lennard_jones,
        bundle_adjustment,
        smile_calibration,
        holt_winters,
    ]
}
