"""The systems of Moré, Garbow and Hillstrom (1981), each with its standard start."""

import numpy as np

import tangens.numpy as tnp

N = 10
GRID = np.arange(1, N + 1) / (N + 1)


def rosenbrock(x):
    return tnp.stack([10 * (x[1] - x[0] ** 2), 1 - x[0]])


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


def chebyquad(x):
    polynomials = [tnp.ones_like(x), 2 * x - 1]
    while len(polynomials) <= len(x):
        polynomials.append(2 * (2 * x - 1) * polynomials[-1] - polynomials[-2])
    integrals = [0 if k % 2 else 1 / (1 - k * k) for k in range(1, len(x) + 1)]
    return tnp.stack(polynomials[1:]).mean(axis=1) - np.array(integrals)


def brown_almost_linear(x):
    return tnp.append((x + x.sum() - (N + 1))[:-1], tnp.prod(x) - 1)


def boundary_value(x):
    padded = tnp.pad(x, 1)
    return 2 * x - padded[:-2] - padded[2:] + GRID[0] ** 2 * (x + GRID + 1) ** 3 / 2


def integral_equation(x):
    kernel = np.minimum.outer(GRID, GRID) * (1 - np.maximum.outer(GRID, GRID))
    return x + GRID[0] / 2 * (kernel @ (x + GRID + 1) ** 3)


def trigonometric(x):
    return N - tnp.cos(x).sum() + np.arange(1, N + 1) * (1 - tnp.cos(x)) - tnp.sin(x)


def variably_dimensioned(x):
    total = np.arange(1, N + 1) @ (x - 1)
    return x - 1 + np.arange(1, N + 1) * total * (1 + 2 * total**2)


def broyden_tridiagonal(x):
    padded = tnp.pad(x, 1)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def broyden_banded(x):
    band = np.tri(N, k=1) - np.tri(N, k=-6) - np.eye(N)
    return x * (2 + 5 * x * x) + 1 - band @ (x * (1 + x))


def freudenstein_roth(x):
    a, b = x
    return tnp.stack([a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b])


STARTS = {
    rosenbrock: [-1.2, 1.0],
    powell_singular: [3.0, -1, 0, 1],
    powell_badly_scaled: [0.0, 1],
    wood: [-3.0, -1, -3, -1],
    helical_valley: [-1.0, 0, 0],
    chebyquad: np.arange(1, 6) / 6,
    brown_almost_linear: np.full(N, 0.5),
    boundary_value: GRID * (GRID - 1),
    integral_equation: GRID * (GRID - 1),
    trigonometric: np.full(N, 1 / N),
    variably_dimensioned: 1 - np.arange(1, N + 1) / N,
    broyden_tridiagonal: -np.ones(N),
    broyden_banded: -np.ones(N),
    freudenstein_roth: [0.5, -2.0],
}
