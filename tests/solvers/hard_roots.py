"""Some systems of Moré, Garbow and Hillstrom (1981), each with its standard start."""

import numpy as np

import tangens.numpy as tnp

N = 10


def powell_singular(x):
    a, b, c, d = x
    return tnp.stack([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def powell_badly_scaled(x):
    return tnp.stack([1e4 * x[0] * x[1] - 1, tnp.exp(-x[0]) + tnp.exp(-x[1]) - 1.0001])


def wood(x):
    a, b, c, d = x
    return tnp.stack(
        [
            -200 * a * (b - a * a) - (1 - a),
            200 * (b - a * a) + 20.2 * (b - 1) + 19.8 * (d - 1),
            -180 * c * (d - c * c) - (1 - c),
            180 * (d - c * c) + 20.2 * (d - 1) + 19.8 * (b - 1),
        ]
    )


def helical_valley(x):
    turns = tnp.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0] < 0)
    return tnp.stack([10 * (x[2] - 10 * turns), 10 * (tnp.hypot(x[0], x[1]) - 1), x[2]])


def variably_dimensioned(x):
    total = np.arange(1, N + 1) @ (x - 1)
    return x - 1 + np.arange(1, N + 1) * total * (1 + 2 * total**2)


STARTS = {
    powell_singular: [3.0, -1, 0, 1],
    powell_badly_scaled: [0.0, 1],
    wood: [-3.0, -1, -3, -1],
    helical_valley: [-1.0, 0, 0],
    variably_dimensioned: 1 - np.arange(1, N + 1) / N,
}
