"""Recurrent networks."""

from harness.catalog import Model, program

from .common import affine, cross_entropy, dense_layer


@program(
    {"steps": 16, "batch": 4, "hidden": 16},
    {"steps": 50, "batch": 32, "hidden": 128},
    linear_in="steps",
    looped=True,
)
def lstm_language(lib, rng, steps, batch, hidden):
    """An LSTM that predicts the next of 64 characters."""
    xp, sigmoid = lib.numpy, lib.special.expit

    def loss(params, text):
        def step(state, x):
            h, c = state
            i, f, g, o = xp.split(affine(params["cell"], xp.concatenate([x, h], axis=1)), 4, axis=1)
            c = sigmoid(f + 1) * c + sigmoid(i) * xp.tanh(g)
            h = sigmoid(o) * xp.tanh(c)
            return (h, c), h

        embedded = params["embedding"][text[:-1]]
        blank = xp.zeros((batch, hidden), embedded.dtype)
        _, outputs = lib.scan(step, (blank, blank), embedded)
        return cross_entropy(lib, affine(params["readout"], outputs), text[1:])

    params = {
        "embedding": rng.normal(size=(64, hidden // 2)),
        "cell": dense_layer(rng, hidden // 2 + hidden, 4 * hidden),
        "readout": dense_layer(rng, hidden, 64),
    }
    return Model(loss, params, (rng.integers(64, size=(steps + 1, batch)),))


@program({"steps": 50, "hidden": 8}, {"steps": 4000, "hidden": 32}, linear_in="steps", looped=True)
def leaky_rnn(lib, rng, steps, hidden):
    """A leaky Elman network that identifies a system from one long recording."""
    xp = lib.numpy

    def loss(params, inputs, outputs):
        leak = lib.special.expit(params["leak"])

        def step(h, u):
            h = (1 - leak) * h + leak * xp.tanh(params["recurrent"] @ h + affine(params["in"], u))
            return h, affine(params["out"], h)

        _, predicted = lib.scan(step, xp.zeros_like(leak), inputs)
        return xp.mean((predicted - outputs) ** 2)

    params = {
        "leak": rng.normal(size=hidden),
        "recurrent": 0.8 * rng.normal(size=(hidden, hidden)) / hidden**0.5,
        "in": dense_layer(rng, 3, hidden),
        "out": dense_layer(rng, hidden, 2),
    }
    return Model(loss, params, (rng.normal(size=(steps, 3)), rng.normal(size=(steps, 2))))


@program(
    {"batch": 2, "steps": 12, "hidden": 8},
    {"batch": 16, "steps": 100, "hidden": 48},
    linear_in="steps",
    looped=True,
)
def gru_classifier(lib, rng, batch, steps, hidden):
    """A bidirectional GRU over padded sequences, written for one sequence."""
    xp = lib.numpy

    def summary(cell, x, is_real, reverse):
        def step(h, inputs):
            given, counts = inputs
            held = affine(cell["hidden"], h)
            reset, keep = xp.split(lib.special.expit(given[: 2 * hidden] + held[: 2 * hidden]), 2)
            proposal = xp.tanh(given[2 * hidden :] + reset * held[2 * hidden :])
            return xp.where(counts, keep * h + (1 - keep) * proposal, h), None

        inputs = affine(cell["input"], x), is_real
        return lib.scan(step, xp.zeros(hidden, x.dtype), inputs, reverse=reverse)[0]

    def loss(params, sequences, lengths, labels):
        def logits(x, length):
            is_real = xp.arange(steps) < length
            ends = [summary(params["cells"][back], x, is_real, back) for back in (False, True)]
            return affine(params["readout"], xp.concatenate(ends))

        return cross_entropy(lib, lib.vmap(logits)(sequences, lengths), labels)

    cells = [
        {"input": dense_layer(rng, 13, 3 * hidden), "hidden": dense_layer(rng, hidden, 3 * hidden)}
        for _ in range(2)
    ]
    targets = rng.integers(steps // 2, steps + 1, batch), rng.integers(5, size=batch)
    params = {"cells": cells, "readout": dense_layer(rng, 2 * hidden, 5)}
    return Model(loss, params, (rng.normal(size=(batch, steps, 13)), *targets))
