"""Jobs that come with their own transformations, size and precision.

A job takes the library and a NumPy generator, and returns a function with its arguments.
"""

from functools import partial

import numpy as np
from harness.catalog import job


@job()
def ode_gradient(lib, rng):
    """Gradient through 10,000 Runge-Kutta steps of a predator-prey model."""
    xp = lib.numpy

    def loss(rates):
        def slope(u):
            meetings = u[0] * u[1]
            return xp.stack(
                [rates[0] * u[0] - rates[1] * meetings, rates[2] * meetings - rates[3] * u[1]]
            )

        def step(state, _, h=1e-3):
            u, misfit = state
            k1 = slope(u)
            k2 = slope(u + h / 2 * k1)
            k3 = slope(u + h / 2 * k2)
            k4 = slope(u + h * k3)
            u = u + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return (u, misfit + xp.sum((u - 1) ** 2)), None

        return lib.scan(step, (xp.ones(2), 0.0), None, length=10_000)[0][1]

    return lib.grad(loss), (np.array([1.5, 1.0, 1.0, 3.0]),)


@job()
def mapped_newton(lib, rng):
    """Kepler's equation for 200,000 orbits, each to its own convergence."""
    xp = lib.numpy

    def solve(mean, eccentricity):
        def improve(state):
            angle = state[0]
            change = (angle - eccentricity * xp.sin(angle) - mean) / (
                1 - eccentricity * xp.cos(angle)
            )
            return angle - change, change

        return lib.while_loop(lambda state: xp.abs(state[1]) > 1e-12, improve, (np.pi, 1.0))[0]

    return lib.vmap(solve), (
        rng.uniform(0, 2 * np.pi, 200_000),
        rng.uniform(0, 0.95, 200_000),
    )


@job()
def fifth_derivative(lib, rng):
    """`grad` five times over, on 100,000 points."""
    xp = lib.numpy

    def function(x):
        return xp.sin(xp.sin(xp.sin(x))) / x + x * xp.sin(x) + xp.cos(x) + x

    for _ in range(5):
        function = lib.grad(function)
    return lib.vmap(function), (np.linspace(0.5, 10, 100_000),)


def rosenbrock(xp, x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@job(through_numpy=True)
def small_call(lib, rng):
    """A gradient in 4 numbers, NumPy array in and out."""
    return lib.grad(partial(rosenbrock, lib.numpy)), (rng.normal(size=4),)


@job()
def dense_hessian(lib, rng):
    """A 100 by 100 Hessian."""
    return lib.hessian(partial(rosenbrock, lib.numpy)), (rng.normal(size=100),)


@job()
def long_gradient(lib, rng):
    """A gradient in a million numbers, through slices."""
    return lib.grad(partial(rosenbrock, lib.numpy)), (rng.normal(size=1_000_000),)


@job()
def heat_adjoint(lib, rng):
    """Gradient through 200 steps of the heat equation on 2,000 cells."""
    xp = lib.numpy

    def loss(conductivity, u):
        def step(u, _):
            flux = conductivity * (u[1:] - u[:-1])
            return lib.at(u)[1:-1].add(flux[1:] - flux[:-1]), None

        return xp.sum(lib.scan(step, u, None, length=200)[0] ** 2)

    return lib.grad(loss), (rng.uniform(0.1, 0.4, 1999), rng.normal(size=2000))


@job()
def network_gradient(lib, rng):
    """Gradient of a 784-256-256-10 network on 128 rows, in float32."""
    xp = lib.numpy

    def loss(weights, x):
        for matrix in weights:
            x = xp.tanh(x @ matrix)
        return xp.mean(x**2)

    shapes = [(784, 256), (256, 256), (256, 10), (128, 784)]
    *weights, x = (rng.standard_normal(shape, np.float32) / 16 for shape in shapes)
    return lib.grad(loss), (weights, x)


def heston_payoff(lib, parameters, rng, shape):
    """A call option under stochastic volatility, on one path or on a vector of them."""
    xp, dt = lib.numpy, 0.01
    spot, variance, reversion, level, volatility = (parameters[i] for i in range(5))

    def step(state, _):
        log_price, v, rng = state
        z, rng = lib.draw(rng, "Normal", shape=(2, *shape))
        deviation = xp.sqrt(xp.maximum(v, 1e-4) * dt)
        v += reversion * (level - v) * dt + volatility * deviation * (0.51**0.5 * z[1] - 0.7 * z[0])
        return (log_price + deviation * (z[0] - deviation / 2), v, rng), None

    start = xp.full(shape, xp.log(spot)), xp.full(shape, variance), rng
    return xp.maximum(xp.exp(lib.scan(step, start, None, length=100)[0][0]) - 100, 0)


HESTON = np.array([100, 0.04, 1.5, 0.05, 0.3])


@job(sampled=True)
def paths_mapped(lib, _):
    """Five sensitivities of a Heston price on 50,000 paths of 100 steps, written for one path."""

    def price(parameters, rng):
        payoff = partial(heston_payoff, lib, parameters, shape=())
        return lib.vmap(payoff)(lib.split(rng, 50_000)).mean()

    return lib.grad(price), (HESTON, lib.rng(1))


@job(sampled=True)
def paths_in_vectors(lib, _):
    """The same, written as one loop over vectors of paths."""

    def price(parameters, rng):
        return heston_payoff(lib, parameters, rng, (50_000,)).mean()

    return lib.grad(price), (HESTON, lib.rng(1))


@job(sampled=True)
def normal_fill(lib, _):
    """A million float64 normal variates."""
    return lambda rng: lib.draw(rng, "Normal", shape=(1_000_000,))[0], (lib.rng(2),)


@job(sampled=True)
def gamma_gradient(lib, _):
    """100,000 Gamma variates, each differentiated in its shape."""

    def total(shapes, rng):
        return lib.draw(rng, "Gamma", shapes, shape=shapes.shape)[0].sum()

    return lib.grad(total), (np.linspace(0.2, 20, 100_000), lib.rng(3))
