"""Variational inference. The noise is data, so that every library gives the same result."""

from functools import partial

import numpy as np
from harness.catalog import Model, program

from .common import (
    affine,
    dense_layer,
)


@program(
    {"rows": 100, "groups": 5, "draws": 2},
    {"rows": 30_000, "groups": 200, "draws": 8},
    linear_in="rows",
    mapped=True,
    symbolic=True,
)
def multilevel_advi(lib, rng, rows, groups, draws):
    """The mean-field bound of a logistic regression with an intercept for each group."""
    xp, features = lib.numpy, 10

    def log_joint(theta, x, group, y):
        log_spread, slopes, intercepts = theta[0], theta[1 : features + 1], theta[features + 1 :]
        logits = x @ slopes + intercepts[group]
        likelihood = xp.sum(y * logits - xp.logaddexp(0.0, logits))
        pooled = -0.5 * xp.sum((intercepts / xp.exp(log_spread)) ** 2) - groups * log_spread
        return likelihood + pooled - 0.5 * xp.sum(slopes**2) - 0.5 * log_spread**2

    def loss(params, noise, *data):
        samples = params["mean"] + xp.exp(params["log_scale"]) * noise
        expected = xp.mean(lib.vmap(lambda theta: log_joint(theta, *data))(samples))
        return -expected - xp.sum(params["log_scale"])

    size = 1 + features + groups
    params = {"mean": 0.3 * rng.normal(size=size), "log_scale": np.full(size, -2.0)}
    table = rng.normal(size=(rows, features)), rng.integers(groups, size=rows)
    return Model(loss, params, (rng.normal(size=(draws, size)), *table, rng.random(rows).round()))


@program(
    {"batch": 8, "genes": 30, "hidden": 16},
    {"batch": 128, "genes": 1000, "hidden": 128},
    linear_in="batch",
)
def count_autoencoder(lib, rng, batch, genes, hidden):
    """A variational autoencoder of gene counts, with a negative binomial likelihood."""
    xp, special, latent = lib.numpy, lib.special, 10

    def network(layers, x):
        return affine(layers[1], xp.maximum(affine(layers[0], x), 0.0))

    def loss(params, counts, noise):
        code = network(params["encoder"], xp.log1p(counts))
        mean, log_variance = code[:, :latent], code[:, latent:]
        z = mean + xp.exp(log_variance / 2) * noise
        shares = special.softmax(network(params["decoder"], z), axis=1)
        rate, r = shares * xp.sum(counts, axis=1, keepdims=True), xp.exp(params["log_dispersion"])
        likelihood = (
            special.gammaln(counts + r)
            - special.gammaln(r)
            + r * xp.log(r / (r + rate))
            + counts * xp.log(rate / (r + rate) + 1e-8)
        )
        divergence = 0.5 * xp.sum(mean**2 + xp.exp(log_variance) - log_variance - 1)
        return (divergence - xp.sum(likelihood)) / batch

    params = {
        "encoder": [dense_layer(rng, genes, hidden), dense_layer(rng, hidden, 2 * latent)],
        "decoder": [dense_layer(rng, latent, hidden), dense_layer(rng, hidden, genes)],
        "log_dispersion": 0.3 * rng.normal(size=genes),
    }
    counts = rng.negative_binomial(2, 0.5, (batch, genes)).astype(float)
    return Model(loss, params, (counts, rng.normal(size=(batch, latent))))


@program(
    {"draws": 16, "layers": 2},
    {"draws": 20_000, "layers": 8},
    linear_in="draws",
    mapped=True,
    symbolic=True,
)
def planar_flow(lib, rng, draws, layers):
    """The bound of a planar normalizing flow on Neal's funnel in 5 dimensions."""
    xp = lib.numpy

    def free_energy(flow, z):
        log_volume = 0.0
        for u, w, b in flow:
            u = u + (xp.logaddexp(0.0, w @ u) - 1 - w @ u) * w / (w @ w)
            activation = xp.tanh(w @ z + b)
            log_volume += xp.log(xp.abs(1 + (1 - activation**2) * (w @ u)))
            z = z + u * activation
        return z[0] ** 2 / 18 + 2 * z[0] + xp.sum(z[1:] ** 2) * xp.exp(-z[0]) / 2 - log_volume

    def loss(flow, noise):
        return xp.mean(lib.vmap(partial(free_energy, flow))(noise))

    flow = [(*0.5 * rng.normal(size=(2, 5)), rng.normal()) for _ in range(layers)]
    return Model(loss, flow, (rng.normal(size=(draws, 5)),))
