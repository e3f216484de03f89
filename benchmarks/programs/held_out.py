"""A second set, from the same fields, to test whether gains on the main set carry over."""

from functools import partial

import numpy as np
from harness.catalog import Model, program

from .common import affine, cross_entropy, dense_layer, jittered_lattice, smooth_image

held_out = partial(program, group="held-out")


@held_out(
    {"particles": 32, "days": 20}, {"particles": 2000, "days": 200}, linear_in="days", looped=True
)
def particle_filter(lib, rng, particles, days):
    """A stochastic volatility likelihood, with systematic resampling at every step."""
    xp = lib.numpy

    def loss(params, returns, noise, offsets):
        level, persistence, spread = params

        def step(cloud, inputs):
            observed, shocks, offset = inputs
            cloud = level + persistence * (cloud - level) + spread * shocks
            log_weights = -0.5 * (cloud + observed**2 * xp.exp(-cloud))
            evidence = lib.special.logsumexp(log_weights)
            edges = xp.cumsum(xp.exp(log_weights - evidence))
            marks = (xp.arange(particles, dtype=cloud.dtype) + offset) / particles
            return cloud[xp.minimum(xp.searchsorted(edges, marks), particles - 1)], evidence

        return -xp.sum(lib.scan(step, level + noise[0], (returns, noise, offsets))[1])

    data = rng.normal(size=days), rng.normal(size=(days, particles)), rng.uniform(size=days)
    return Model(loss, np.array([-0.2, 0.9, 0.3]), data)


@held_out(
    {"ions": 16, "reach": 1},
    {"ions": 1000, "reach": 5},
    linear_in="ions",
    mapped=True,
    symbolic=True,
)
def ewald_sum(lib, rng, ions, reach):
    """The reciprocal-space energy of a periodic box of charges."""
    xp = lib.numpy
    positions, box = jittered_lattice(rng, ions, 1.0)

    def energy(x, charges, waves):
        phases = x @ waves.T
        power = (charges @ xp.cos(phases)) ** 2 + (charges @ xp.sin(phases)) ** 2
        k2 = xp.sum(waves**2, axis=1)
        return 4 * np.pi / box**3 * xp.sum(xp.exp(-k2 / 4) / k2 * power)

    grid = np.indices((2 * reach + 1,) * 3).reshape(3, -1).T - reach
    waves = 2 * np.pi / box * grid[len(grid) // 2 + 1 :]
    return Model(energy, positions, (rng.choice([-1.0, 1.0], ions), waves))


@held_out({"side": 6, "steps": 10}, {"side": 32, "steps": 60}, linear_in="steps", looped=True)
def tumour_growth(lib, rng, side, steps):
    """Fisher's equation in three dimensions, in the diffusivity of each cell and a growth rate."""
    xp = lib.numpy

    def loss(params, seed, scanned):
        diffusivity = xp.pad(xp.exp(params["log_diffusivity"]), 1, mode="edge")

        def step(u, _):
            p, change = xp.pad(u, 1, mode="edge"), params["rate"] * u * (1 - u)
            for axis in range(3):
                line = tuple(slice(None) if at == axis else slice(1, -1) for at in range(3))
                d = xp.moveaxis(diffusivity[line], axis, 0)
                faces = xp.moveaxis((d[1:] + d[:-1]) / 2, 0, axis)
                change = change + xp.diff(faces * xp.diff(p[line], axis=axis), axis=axis)
            return u + 0.1 * change, None

        return xp.sum((lib.scan(step, seed, None, length=steps)[0] - scanned) ** 2)

    radius2 = np.sum((np.indices((side,) * 3) - side / 2) ** 2, axis=0) / side**2
    params = {"log_diffusivity": 0.2 * rng.normal(size=(side,) * 3) - 0.5, "rate": 0.4}
    return Model(loss, params, (np.exp(-60 * radius2), np.exp(-15 * radius2)))


@held_out(
    {"batch": 2, "frames": 20, "labels": 5},
    {"batch": 16, "frames": 400, "labels": 60},
    linear_in="frames",
    looped=True,
)
def speech_alignment(lib, rng, batch, frames, labels):
    """The connectionist temporal classification loss over 30 letters, in a network's logits."""
    xp, impossible = lib.numpy, -1e4

    def misfit(logits, text):
        states = xp.stack([xp.zeros_like(text), text], axis=1).ravel()
        may_skip = (states != 0) & (states != xp.roll(states, 2))
        emitted = lib.special.log_softmax(logits, axis=1)[:, states]

        def step(alpha, row):
            before = xp.concatenate([xp.full(2, impossible, alpha.dtype), alpha])
            skipping = xp.where(may_skip, before[:-2], impossible)
            return xp.logaddexp(xp.logaddexp(alpha, before[1:-1]), skipping) + row, None

        start = xp.where(xp.arange(2 * labels) < 2, emitted[0], impossible)
        return -lib.scan(step, start, emitted[1:])[0][-1]

    def loss(logits, texts):
        return xp.mean(lib.vmap(misfit)(logits, texts))

    return Model(
        loss, rng.normal(size=(batch, frames, 30)), (rng.integers(1, 30, (batch, labels)),)
    )


@held_out({"rays": 4, "samples": 8}, {"rays": 1024, "samples": 48}, linear_in="rays", mapped=True)
def radiance_field(lib, rng, rays, samples):
    """The colour error of rays that are marched through a small network."""
    xp = lib.numpy

    def loss(layers, origins, directions, depths, pixels):
        points = origins[:, None] + depths[..., None] * directions[:, None]
        h = xp.concatenate([f(k * points) for k in (1, 2, 4) for f in (xp.sin, xp.cos)], axis=-1)
        for layer in layers[:-1]:
            h = xp.maximum(affine(layer, h), 0.0)
        h = affine(layers[-1], h)
        thickness = xp.logaddexp(0.0, h[..., 0]) * 2 / samples
        weights = xp.exp(thickness - xp.cumsum(thickness, axis=1)) * (1 - xp.exp(-thickness))
        colours = xp.sum(weights[..., None] * lib.special.expit(h[..., 1:]), axis=1)
        return xp.mean((colours - pixels) ** 2)

    layers = [dense_layer(rng, *sizes) for sizes in [(18, 32), (32, 32), (32, 4)]]
    depths = np.sort(rng.uniform(0, 2, (rays, samples)))
    return Model(
        loss, layers, (*rng.normal(size=(2, rays, 3)), depths, rng.uniform(size=(rays, 3)))
    )


@held_out({"images": 2, "side": 8}, {"images": 32, "side": 28}, linear_in="images", mapped=True)
def digit_network(lib, rng, images, side):
    """Two convolutions with pooling, and a linear classifier."""
    xp = lib.numpy

    def convolved(layer, x):
        n = x.shape[1] - 2
        patches = [x[:, i : i + n, j : j + n] for i in range(3) for j in range(3)]
        return xp.maximum(affine(layer, xp.concatenate(patches, axis=-1)), 0.0)

    def loss(layers, x, digits):
        x, half = convolved(layers[0], x), side // 2 - 1
        x = xp.amax(x.reshape(images, half, 2, half, 2, -1), axis=(2, 4))
        x = xp.mean(convolved(layers[1], x), axis=(1, 2))
        return cross_entropy(lib, affine(layers[2], x), digits)

    layers = [dense_layer(rng, *sizes) for sizes in [(9, 16), (144, 32), (32, 10)]]
    x = smooth_image(side, side)[..., None] + rng.normal(size=(images, side, side, 1))
    return Model(loss, layers, (x, rng.integers(10, size=images)))


@held_out({"points": 30, "waves": 4}, {"points": 5000, "waves": 48}, linear_in="points")
def sparse_spectrum_gp(lib, rng, points, waves):
    """The marginal likelihood of a Gaussian process with learned frequencies."""
    xp = lib.numpy

    def loss(params, x, y):
        phases, noise = x @ params["frequencies"], xp.exp(params["log_noise"])
        features = xp.concatenate([xp.cos(phases), xp.sin(phases)], axis=1) / waves**0.5
        gram = features.T @ features + noise * xp.eye(2 * waves, dtype=x.dtype)
        projected = features.T @ y
        fit = (y @ y - projected @ xp.linalg.solve(gram, projected)) / noise
        return (fit + xp.linalg.slogdet(gram)[1] + (points - 2 * waves) * xp.log(noise)) / 2

    x = rng.normal(size=(points, 5))
    params = {"frequencies": rng.normal(size=(5, waves)), "log_noise": -0.5}
    return Model(loss, params, (x, np.sin(x).sum(axis=1)))


@held_out(
    {"points": 10, "rounds": 10}, {"points": 200, "rounds": 30}, linear_in="rounds", looped=True
)
def sinkhorn_fit(lib, rng, points, rounds):
    """The entropic transport cost between a cloud of draws and the data, in the draws."""
    xp, logsumexp, blur = lib.numpy, lib.special.logsumexp, 0.5

    def loss(draws, data):
        cost = xp.sum((draws[:, None] - data[None]) ** 2, axis=-1)

        def balance(g, _):
            f = -blur * logsumexp((g[None, :] - cost) / blur, axis=1)
            return -blur * logsumexp((f[:, None] - cost) / blur, axis=0), f

        g, f = lib.scan(balance, xp.zeros(points, cost.dtype), None, length=rounds)
        return xp.sum(xp.exp((f[-1][:, None] + g - cost) / blur) * cost) / points

    return Model(loss, rng.normal(size=(points, 2)), (rng.normal(size=(points, 2)) + 1,))


@held_out(
    {"poses": 4}, {"poses": 5000}, linear_in="poses", mapped=True, residuals=True, symbolic=True
)
def arm_calibration(lib, rng, poses):
    """Where a seven-jointed arm's hand ends up, in its Denavit-Hartenberg parameters."""
    xp = lib.numpy

    def hand(links, angles):
        point = xp.zeros(3, angles.dtype)
        for joint in reversed(range(7)):
            offset, rise, length, twist = links[joint]
            c, s = xp.cos(angles[joint] + offset), xp.sin(angles[joint] + offset)
            ct, st = xp.cos(twist), xp.sin(twist)
            rows = [c, -s * ct, s * st], [s, c * ct, -c * st], [0 * c, st, ct]
            turn = xp.stack([xp.stack(row) for row in rows])
            point = turn @ point + xp.stack([length * c, length * s, rise])
        return point

    def residuals(flat, angles, measured):
        return (lib.vmap(partial(hand, flat.reshape(7, 4)))(angles) - measured).ravel()

    data = rng.uniform(-2, 2, (poses, 7)), rng.normal(size=(poses, 3))
    return Model.of_residuals(lib, residuals, 0.4 * rng.normal(size=28), data)


@held_out({"swaps": 5}, {"swaps": 5000}, linear_in="swaps", mapped=True, residuals=True)
def swap_curve(lib, rng, swaps):
    """The par rates of swaps of up to 40 payments, in the yearly pillars of a zero curve."""
    xp, pillars = lib.numpy, 22

    def residuals(rates, dates, accruals, quoted):
        below = xp.floor(dates)
        pillar, weight = xp.astype(below, xp.int32), dates - below
        discounts = xp.exp(-dates * ((1 - weight) * rates[pillar] + weight * rates[pillar + 1]))
        floating = xp.where(accruals > 0, discounts[:, :-1] - discounts[:, 1:], 0.0)
        return xp.sum(floating, axis=1) / xp.sum(accruals * discounts[:, 1:], axis=1) - quoted

    dates = rng.uniform(0, 0.5, (swaps, 1)) + 0.5 * np.arange(41)
    accruals = 0.5 * (np.arange(40) < rng.integers(2, 41, (swaps, 1)))
    data = dates, accruals, rng.uniform(0.02, 0.04, swaps)
    return Model.of_residuals(lib, residuals, np.linspace(0.02, 0.035, pillars), data)
