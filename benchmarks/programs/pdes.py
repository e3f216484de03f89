"""Adjoints of partial differential equations."""

import numpy as np
from harness.catalog import Model, program


@program({"side": 16, "steps": 30}, {"side": 128, "steps": 200}, linear_in="steps", looped=True)
def wave_inversion(lib, rng, side, steps):
    """The misfit of a seismic shot at a line of receivers, in the speed of each cell."""
    xp = lib.numpy

    def loss(speed, wavelet, recorded):
        def step(fields, source):
            before, now = fields
            p = xp.pad(now, 1)
            laplacian = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * now
            after = 2 * now - before + speed**2 * laplacian
            after = lib.at(after)[side // 2, side // 2].add(source)
            return (now, after), after[2, ::2]

        rest = xp.zeros_like(speed)
        _, traces = lib.scan(step, (rest, rest), wavelet)
        return 0.5 * xp.sum((traces - recorded) ** 2)

    t = (np.arange(steps) - 10) / 4
    data = (1 - 2 * t**2) * np.exp(-(t**2)), 0.01 * rng.normal(size=(steps, side // 2))
    return Model(loss, rng.uniform(0.45, 0.55, (side, side)), data)


@program(
    {"cells": 40, "windows": 4}, {"cells": 2048, "windows": 40}, linear_in="cells", looped=True
)
def burgers_assimilation(lib, rng, cells, windows):
    """4D-Var for Burgers' equation: limited finite volumes, observed after every ten steps."""
    xp = lib.numpy

    def step(u, _):
        behind, ahead = u - xp.roll(u, 1), xp.roll(u, -1) - u
        smaller = xp.where(xp.abs(behind) < xp.abs(ahead), behind, ahead)
        slope = xp.where(behind * ahead > 0, smaller, 0.0)
        left, right = u + slope / 2, xp.roll(u - slope / 2, -1)
        speed = xp.maximum(xp.abs(left), xp.abs(right))
        flux = (left**2 + right**2) / 4 - speed * (right - left) / 2
        return u - 0.2 * (flux - xp.roll(flux, 1)) + 0.05 * (ahead - behind), None

    def loss(start, background, observations):
        def window(u, observed):
            u, _ = lib.scan(step, u, None, length=10)
            return u, xp.sum((u[::4] - observed) ** 2)

        _, misfits = lib.scan(window, start, observations)
        return xp.sum(misfits) + 0.1 * xp.sum((start - background) ** 2)

    background = 0.3 + np.sin(np.linspace(0, 2 * np.pi, cells, endpoint=False))
    observations = background[::4] + 0.1 * rng.normal(size=(windows, cells // 4))
    return Model(loss, background + 0.05 * rng.normal(size=cells), (background, observations))
