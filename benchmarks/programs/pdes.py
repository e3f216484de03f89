"""Adjoints of partial differential equations."""

import numpy as np
from harness.catalog import Model, program

from .common import smooth_image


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


@program({"side": 12, "steps": 20}, {"side": 96, "steps": 100}, linear_in="steps", looped=True)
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
