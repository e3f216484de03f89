"""Likelihoods of time series."""

import numpy as np
from harness.catalog import Model, program


@program({"days": 250}, {"days": 200_000}, linear_in="days", looped=True, symbolic=True)
def garch(lib, rng, days):
    """The likelihood of returns under GARCH(1, 1)."""
    xp = lib.numpy

    def loss(params, returns):
        mean, omega, alpha, beta = params

        def step(variance, shock):
            return omega + alpha * shock**2 + beta * variance, variance

        shocks = returns - mean
        _, variances = lib.scan(step, omega / (1 - alpha - beta), shocks)
        return 0.5 * xp.mean(xp.log(variances) + shocks**2 / variances)

    return Model(loss, np.array([0.05, 0.1, 0.1, 0.8]), (rng.standard_t(6, days),))


@program(
    {"steps": 50, "states": 4, "sensors": 2},
    {"steps": 1000, "states": 12, "sensors": 5},
    linear_in="steps",
    looped=True,
)
def kalman_filter(lib, rng, steps, states, sensors):
    """The likelihood of a linear state-space model, in its matrices and noise levels."""
    xp = lib.numpy

    def loss(params, observations):
        a, c = params["transition"], params["emission"]
        q, r = xp.diag(xp.exp(params["log_q"])), xp.diag(xp.exp(params["log_r"]))

        def step(belief, y):
            mean, cov = belief
            mean, cov = a @ mean, a @ cov @ a.T + q
            innovation, s = y - c @ mean, c @ cov @ c.T + r
            gain = xp.linalg.solve(s, c @ cov).T
            misfit = innovation @ xp.linalg.solve(s, innovation) + xp.linalg.slogdet(s)[1]
            return (mean + gain @ innovation, cov - gain @ s @ gain.T), misfit

        prior = xp.zeros(states, a.dtype), xp.eye(states, dtype=a.dtype)
        return 0.5 * xp.sum(lib.scan(step, prior, observations)[1])

    params = {
        "transition": 0.9 * np.linalg.qr(rng.normal(size=(states, states)))[0],
        "emission": rng.normal(size=(sensors, states)),
        "log_q": np.full(states, -2.0),
        "log_r": np.full(sensors, -1.0),
    }
    return Model(loss, params, (rng.normal(size=(steps, sensors)),))


@program({"steps": 100, "states": 3}, {"steps": 5000, "states": 16}, linear_in="steps", looped=True)
def hidden_markov(lib, rng, steps, states):
    """The forward algorithm in log space, with normal emissions."""
    xp, special = lib.numpy, lib.special

    def loss(params, y):
        log_transition = special.log_softmax(params["logits"], axis=1)
        z = (y[:, None] - params["mean"]) / xp.exp(params["log_scale"])
        log_emission = -0.5 * z**2 - params["log_scale"]

        def step(log_alpha, emitted):
            return special.logsumexp(log_alpha[:, None] + log_transition, axis=0) + emitted, None

        log_alpha, _ = lib.scan(step, log_emission[0], log_emission[1:])
        return -special.logsumexp(log_alpha) / steps

    params = {
        "logits": rng.normal(size=(states, states)) + 2 * np.eye(states),
        "mean": np.linspace(-2, 2, states),
        "log_scale": np.full(states, -0.5),
    }
    return Model(loss, params, (rng.normal(size=steps),))


@program(
    {"series": 2, "months": 48},
    {"series": 6, "months": 10_000},
    linear_in="months",
    looped=True,
    symbolic=True,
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
