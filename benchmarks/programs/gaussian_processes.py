"""Gaussian processes."""

import numpy as np
from harness.catalog import Model, program

from .common import gaussian_misfit


def regression_problem(rng, points, features):
    x = rng.normal(size=(points, features))
    kernel = {"log_length": np.full(features, 0.3), "log_signal": 0.1, "log_noise": -1.0}
    return kernel, (x, np.sin(x).sum(axis=1) + 0.3 * rng.normal(size=points))


@program({"points": 20}, {"points": 600})
def exact_gp(lib, rng, points):
    """The marginal likelihood under a Matérn 5/2 kernel with a length for each of 4 features."""
    xp = lib.numpy

    def loss(params, x, y):
        x = x / xp.exp(params["log_length"])
        r = xp.sqrt(5 * xp.sum((x[:, None] - x[None]) ** 2, axis=-1) + 1e-12)
        kernel = xp.exp(2 * params["log_signal"]) * (1 + r + r**2 / 3) * xp.exp(-r)
        noise = xp.exp(2 * params["log_noise"]) * xp.eye(points, dtype=x.dtype)
        return gaussian_misfit(lib, kernel + noise, y)

    return Model(loss, *regression_problem(rng, points, 4))


@program({"points": 50, "inducing": 6}, {"points": 8000, "inducing": 64}, linear_in="points")
def sparse_gp(lib, rng, points, inducing):
    """Titsias's collapsed bound, in the kernel and the inducing points."""
    xp = lib.numpy

    def loss(params, x, y):
        signal, noise = xp.exp(2 * params["log_signal"]), xp.exp(2 * params["log_noise"])
        z, eye = params["inducing"], xp.eye(inducing, dtype=x.dtype)

        def kernel(a, b):
            a, b = a / xp.exp(params["log_length"]), b / xp.exp(params["log_length"])
            r2 = xp.sum(a**2, axis=1)[:, None] + xp.sum(b**2, axis=1) - 2 * a @ b.T
            return signal * xp.exp(-r2 / 2)

        prior = xp.linalg.cholesky(kernel(z, z) + 1e-4 * eye)
        a = lib.solve_triangular(prior, kernel(z, x), lower=True) / xp.sqrt(noise)
        posterior = xp.linalg.cholesky(eye + a @ a.T)
        c = lib.solve_triangular(posterior, a @ y, lower=True)
        fit = (y @ y - c @ c) / noise + points * xp.log(noise)
        lost = points * signal / noise - xp.sum(a**2)
        return xp.sum(xp.log(xp.diag(posterior))) + (fit + lost) / 2

    params, data = regression_problem(rng, points, 6)
    return Model(loss, params | {"inducing": rng.normal(size=(inducing, 6))}, data)


@program({"stars": 3, "visits": 8}, {"stars": 400, "visits": 24}, linear_in="stars", mapped=True)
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
