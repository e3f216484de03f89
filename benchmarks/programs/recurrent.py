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
