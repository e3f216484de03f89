"""A second set, from the same fields. It tests whether gains on the main set carry over, so
tune nothing against it.
"""

from functools import partial

import numpy as np
from harness.catalog import Model, program

from .common import (
    affine,
    bilinear,
    cross_entropy,
    dense_layer,
    gaussian_misfit,
    jittered_lattice,
    smooth_image,
)

held_out = partial(program, group="held-out")


@held_out(
    {"series": 2, "months": 48}, {"series": 6, "months": 10_000}, linear_in="months", looped=True
)
def holt_winters(lib, rng, series, months):
    """Forecast errors of seasonal exponential smoothing, for a few series at once."""
    xp = lib.numpy

    def error(logits, y):
        alpha, beta, gamma = lib.special.expit(logits)

        def step(state, observed):
            level, trend, seasons = state
            miss = observed - (level + 0.95 * trend + seasons[0])
            seasons = xp.concatenate([seasons[1:], seasons[:1] + gamma * miss])
            return (level + 0.95 * trend + alpha * miss, 0.95 * trend + beta * miss, seasons), miss

        level = xp.mean(y[:12])
        _, misses = lib.scan(step, (level, (y[12] - y[0]) / 12, y[:12] - level), y[12:])
        return xp.mean(misses**2)

    def loss(logits, y):
        return xp.sum(lib.vmap(error)(logits, y))

    y = np.sin(np.arange(months) * np.pi / 6) + 0.1 * rng.normal(size=(series, months)).cumsum(1)
    return Model(loss, np.array([-1, -4, -2]) + 0.1 * rng.normal(size=(series, 3)), (y,))


@held_out({"atoms": 27}, {"atoms": 15_000}, linear_in="atoms", mapped=True)
def embedded_atoms(lib, rng, atoms):
    """The energy of a metal cluster from a list of neighbouring pairs."""
    # At the top of the file, SciPy's import would be left out of every program's cold start.
    from scipy.spatial import KDTree

    xp = lib.numpy

    def energy(x, first, second):
        stretch = xp.linalg.norm(x[first] - x[second], axis=1) - 1
        taper = 0.5 + 0.5 * xp.cos(np.pi * xp.clip(stretch / 0.9, 0, 1))
        shared = taper * xp.exp(-4.6 * stretch)
        density = lib.at(xp.zeros(atoms, x.dtype))[first].add(shared)
        density = lib.at(density)[second].add(shared)
        return 0.17 * xp.sum(taper * xp.exp(-11 * stretch)) - 1.2 * xp.sum(xp.sqrt(density))

    positions, _ = jittered_lattice(rng, atoms, 1.0)
    pairs = KDTree(positions).query_pairs(1.9, output_type="ndarray")
    return Model(energy, positions, tuple(pairs.T.copy()))


@held_out({"side": 12, "steps": 20}, {"side": 96, "steps": 100}, linear_in="steps", looped=True)
def shallow_water(lib, rng, side, steps):
    """The misfit of tide gauges in a periodic basin, in the depth of each cell."""
    xp, dt = lib.numpy, 0.2

    def ahead(field, axis):
        return xp.roll(field, -1, axis) - field

    def behind(field, axis):
        return field - xp.roll(field, 1, axis)

    def loss(depth, surface, rows, columns, readings):
        def step(state, _):
            eta, u, v = state
            h = depth + eta
            drag = 0.01 * xp.sqrt(u**2 + v**2 + 1e-6) / h
            u = u + dt * (0.05 * v - ahead(eta, 0) - drag * u)
            v = v - dt * (0.05 * u + ahead(eta, 1) + drag * v)
            outflow = behind(u * (h + ahead(h, 0) / 2), 0) + behind(v * (h + ahead(h, 1) / 2), 1)
            eta = eta - dt * outflow
            return (eta, u, v), eta[rows, columns]

        still = xp.zeros_like(depth)
        _, levels = lib.scan(step, (surface, still, still), None, length=steps)
        return xp.sum((levels - readings) ** 2)

    gauges = *rng.integers(side, size=(2, 8)), 0.01 * rng.normal(size=(steps, 8))
    return Model(
        loss, rng.uniform(0.9, 1.1, (side, side)), (0.05 * smooth_image(side, side), *gauges)
    )


@held_out(
    {"batch": 2, "steps": 12, "hidden": 8},
    {"batch": 16, "steps": 100, "hidden": 48},
    linear_in="steps",
    looped=True,
)
def gru_classifier(lib, rng, batch, steps, hidden):
    """A bidirectional GRU over padded sequences, written for one sequence."""
    xp = lib.numpy

    def summary(cell, x, is_real, reverse):
        def step(h, inputs):
            given, counts = inputs
            held = affine(cell["hidden"], h)
            reset, keep = xp.split(lib.special.expit(given[: 2 * hidden] + held[: 2 * hidden]), 2)
            proposal = xp.tanh(given[2 * hidden :] + reset * held[2 * hidden :])
            return xp.where(counts, keep * h + (1 - keep) * proposal, h), None

        inputs = affine(cell["input"], x), is_real
        return lib.scan(step, xp.zeros(hidden, x.dtype), inputs, reverse=reverse)[0]

    def loss(params, sequences, lengths, labels):
        def logits(x, length):
            is_real = xp.arange(steps) < length
            ends = [summary(params["cells"][back], x, is_real, back) for back in (False, True)]
            return affine(params["readout"], xp.concatenate(ends))

        return cross_entropy(lib, lib.vmap(logits)(sequences, lengths), labels)

    cells = [
        {"input": dense_layer(rng, 13, 3 * hidden), "hidden": dense_layer(rng, hidden, 3 * hidden)}
        for _ in range(2)
    ]
    targets = rng.integers(steps // 2, steps + 1, batch), rng.integers(5, size=batch)
    params = {"cells": cells, "readout": dense_layer(rng, 2 * hidden, 5)}
    return Model(loss, params, (rng.normal(size=(batch, steps, 13)), *targets))


@held_out(
    {"height": 12, "width": 16}, {"height": 384, "width": 512}, linear_in="height", mapped=True
)
def optical_flow(lib, rng, height, width):
    """Brightness constancy and edge-aware smoothness, under Charbonnier's penalty."""
    xp = lib.numpy

    def penalty(squares):
        return xp.sqrt(squares + 1e-3)

    def loss(flow, before, after):
        y = xp.arange(height, dtype=flow.dtype)[:, None] + flow[..., 0]
        x = xp.arange(width, dtype=flow.dtype) + flow[..., 1]
        total = xp.sum(penalty((bilinear(xp, after, y, x) - before) ** 2))
        for axis in (0, 1):
            weight = xp.exp(-5 * xp.abs(xp.diff(before, axis=axis)))
            total += 0.2 * xp.sum(weight * penalty(xp.sum(xp.diff(flow, axis=axis) ** 2, axis=-1)))
        return total

    images = smooth_image(height, width), smooth_image(height, width, shift=0.7)
    return Model(loss, rng.normal(size=(height, width, 2)), images)


@held_out({"stars": 3, "visits": 8}, {"stars": 400, "visits": 24}, linear_in="stars", mapped=True)
def light_curves(lib, rng, stars, visits):
    """A small quasi-periodic Gaussian process for each of many stars."""
    xp = lib.numpy

    def misfit(logs, times, flux, errors):
        amplitude, decay, period, roughness = xp.exp(logs)
        lag = times[:, None] - times[None, :]
        exponent = (lag / decay) ** 2 / 2 + roughness * xp.sin(np.pi * lag / period) ** 2
        return gaussian_misfit(lib, amplitude * xp.exp(-exponent) + xp.diag(errors**2), flux)

    def loss(*args):
        return xp.sum(lib.vmap(misfit)(*args))

    times = np.sort(rng.uniform(0, 10, (stars, visits)))
    data = times, np.sin(3 * times), rng.uniform(0.2, 0.4, times.shape)
    return Model(loss, np.array([0, 1.5, 0.7, 0]) + 0.1 * rng.normal(size=(stars, 4)), data)


@held_out(
    {"draws": 16, "layers": 2}, {"draws": 20_000, "layers": 8}, linear_in="draws", mapped=True
)
def planar_flow(lib, rng, draws, layers):
    """The bound of a planar normalizing flow on Neal's funnel in 5 dimensions."""
    xp = lib.numpy

    def free_energy(flow, z):
        log_volume = 0.0
        for u, w, b in flow:
            u = u + (xp.logaddexp(0.0, w @ u) - 1 - w @ u) * w / (w @ w)
            activation = xp.tanh(w @ z + b)
            log_volume += xp.log(xp.abs(1 + (1 - activation**2) * (w @ u)))
            z = z + u * activation
        return z[0] ** 2 / 18 + 2 * z[0] + xp.sum(z[1:] ** 2) * xp.exp(-z[0]) / 2 - log_volume

    def loss(flow, noise):
        return xp.mean(lib.vmap(partial(free_energy, flow))(noise))

    flow = [(*0.5 * rng.normal(size=(2, 5)), rng.normal()) for _ in range(layers)]
    return Model(loss, flow, (rng.normal(size=(draws, 5)),))


@held_out(
    {"steps": 15, "states": 4, "inputs": 1},
    {"steps": 500, "states": 20, "inputs": 6},
    linear_in="steps",
    looped=True,
    residuals=True,
)
def inverse_lqr(lib, rng, steps, states, inputs):
    """How far a regulator's actions are from an expert's, in the weights of its cost."""
    xp = lib.numpy

    def residuals(log_weights, a, b, start, expert):
        q, r = xp.diag(xp.exp(log_weights[:states])), xp.diag(xp.exp(log_weights[states:]))

        def riccati(p, _):
            gain = xp.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
            p = q + a.T @ p @ (a - b @ gain)
            return (p + p.T) / 2, gain

        def act(x, gain):
            u = -gain @ x
            return a @ x + b @ u, u

        _, gains = lib.scan(riccati, q, None, length=steps, reverse=True)
        return (lib.scan(act, start, gains)[1] - expert).ravel()

    twist = 0.02 * rng.normal(size=(states, states))
    plant = np.eye(states) + twist - twist.T, 0.02 * rng.normal(size=(states, inputs))
    data = *plant, rng.normal(size=states), 0.1 * rng.normal(size=(steps, inputs))
    return Model.of_residuals(lib, residuals, 0.3 * rng.normal(size=states + inputs), data)


@held_out({"nodes": 20, "steps": 10}, {"nodes": 400, "steps": 250}, linear_in="steps", looped=True)
def american_put(lib, rng, nodes, steps):
    """Implicit finite differences with early exercise, in the local volatility of each node."""
    xp, rate, dt, dx = lib.numpy, 0.05, 1 / steps, 2 / nodes

    def solve_tridiagonal(*rows):
        def eliminate(previous, row):
            below, middle, above, right = row
            pivot = middle - below * previous[0]
            reduced = above / pivot, (right - below * previous[1]) / pivot
            return reduced, reduced

        def substitute(following, row):
            x = row[1] - row[0] * following
            return x, x

        zero = xp.zeros((), rows[0].dtype)
        return lib.scan(substitute, zero, lib.scan(eliminate, (zero, zero), rows)[1], reverse=True)[
            1
        ]

    def price(volatility, payoff):
        diffusion = dt * volatility**2 / (2 * dx**2)
        drift = dt * (rate - volatility**2 / 2) / (2 * dx)
        bands = drift - diffusion, 1 + rate * dt + 2 * diffusion, -drift - diffusion

        def step(value, _):
            right = lib.at(value)[0].add(-bands[0][0] * payoff[0])
            return xp.maximum(solve_tridiagonal(*bands, right), payoff), None

        return lib.scan(step, payoff, None, length=steps)[0][nodes // 2]

    log_spot = np.linspace(-1, 1, nodes)
    return Model(price, 0.25 - 0.1 * log_spot, (np.maximum(1 - np.exp(log_spot), 0),))


@held_out({"paths": 32, "dates": 4}, {"paths": 10_000, "dates": 24}, linear_in="paths", mapped=True)
def asian_basket(lib, rng, paths, dates):
    """An average-price call on 5 correlated assets, with a smoothed knock-out barrier."""
    xp, rate, dt = lib.numpy, 0.03, 1 / dates

    def price(params, noise):
        volatility = params["volatility"]
        correlation = (params["correlation"] + params["correlation"].T) / 2
        shocks = noise @ xp.linalg.cholesky(correlation).T
        returns = (rate - volatility**2 / 2) * dt + volatility * dt**0.5 * shocks
        prices = params["spot"] * xp.exp(xp.cumsum(returns, axis=1))
        survives = lib.special.expit(xp.amin(prices, axis=(1, 2)) - 60)
        call = xp.maximum(xp.mean(prices, axis=(1, 2)) - 100, 0.0)
        return float(np.exp(-rate)) * xp.mean(survives * call)

    params = {
        "spot": rng.uniform(95, 105, 5),
        "volatility": rng.uniform(0.15, 0.35, 5),
        "correlation": 0.4 + 0.6 * np.eye(5),
    }
    return Model(price, params, (rng.normal(size=(paths, dates, 5)),))
