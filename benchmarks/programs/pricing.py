"""Derivatives pricing. The noise is data, so that every library gives the same result."""

import numpy as np
from harness.catalog import Model, program


@program(
    {"paths": 16, "rates": 8},
    {"paths": 2000, "rates": 40},
    linear_in="paths",
    looped=True,
    mapped=True,
    symbolic=True,
)
def libor_swaption(lib, rng, paths, rates):
    """A swaption in the LIBOR market model, in each forward rate and its volatility."""
    xp, tenor, expiry = lib.numpy, 0.25, rates // 2

    def payoff(params, shocks):
        def step(forwards, inputs):
            period, shock = inputs
            volatility = xp.where(xp.arange(rates) > period, params["volatility"], 0.0)
            drift = volatility * xp.cumsum(tenor * volatility * forwards / (1 + tenor * forwards))
            growth = (drift - volatility**2 / 2) * tenor + volatility * tenor**0.5 * shock
            return forwards * xp.exp(growth), None

        forwards, _ = lib.scan(step, params["forwards"], (xp.arange(expiry), shocks))
        discounts = xp.cumprod(1 / (1 + tenor * forwards))
        return xp.maximum(xp.sum((tenor * discounts * (forwards - 0.05))[expiry:]), 0.0)

    def price(params, noise):
        return 100 * xp.mean(lib.vmap(lambda shocks: payoff(params, shocks))(noise))

    params = {"forwards": np.linspace(0.045, 0.055, rates), "volatility": np.full(rates, 0.2)}
    return Model(price, params, (rng.normal(size=(paths, expiry)),))


@program(
    {"quotes": 30},
    {"quotes": 100_000},
    linear_in="quotes",
    mapped=True,
    residuals=True,
    symbolic=True,
)
def smile_calibration(lib, rng, quotes):
    """The errors of Black's prices under a surface SVI parametrization of implied variance."""
    xp, ndtr = lib.numpy, lib.special.ndtr

    def residuals(params, strike, maturity, quoted):
        level, term, rho, eta, gamma, rate = params
        theta = level * maturity + term * (1 - xp.exp(-maturity))
        k = xp.log(strike) - rate * maturity
        skew = k * eta / (theta**gamma * (1 + theta) ** (1 - gamma))
        deviation = xp.sqrt(theta / 2 * (1 + rho * skew + xp.sqrt((skew + rho) ** 2 + 1 - rho**2)))
        d1 = deviation / 2 - k / deviation
        return ndtr(d1) - xp.exp(k) * ndtr(d1 - deviation) - quoted

    strike, maturity = rng.uniform(0.6, 1.5, quotes), rng.uniform(0.1, 3, quotes)
    quoted = np.maximum(1 - strike, 0) + 0.05 * maturity**0.5
    params = np.array([0.04, 0.01, -0.6, 1.1, 0.45, 0.02])
    return Model.of_residuals(lib, residuals, params, (strike, maturity, quoted))


@program(
    {"nodes": 20, "steps": 10},
    {"nodes": 400, "steps": 250},
    linear_in="steps",
    looped=True,
    symbolic=True,
)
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


@program({"paths": 32, "dates": 4}, {"paths": 10_000, "dates": 24}, linear_in="paths", mapped=True)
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
