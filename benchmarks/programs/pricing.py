"""Derivatives pricing. The noise is data, so that every library gives the same result."""

import numpy as np
from harness.catalog import Model, program


@program(
    {"paths": 16, "rates": 8},
    {"paths": 2000, "rates": 40},
    linear_in="paths",
    looped=True,
    mapped=True,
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


@program({"quotes": 30}, {"quotes": 100_000}, linear_in="quotes", mapped=True, residuals=True)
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
