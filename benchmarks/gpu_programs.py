"""Whole programs at a GPU's sizes. Each takes a library, and gives a function and its arguments."""

import numpy as np

PROGRAMS = {}


def program(build):
    PROGRAMS[build.__name__] = lambda lib: build(lib, lib.numpy, np.random.default_rng(0))
    return build


def repeated(lib, count, step, state):
    return lib.scan(lambda state, _: (step(state), None), state, None, length=count)[0]


def ring_laplacian(xp, u):
    return xp.roll(u, 1) - 2 * u + xp.roll(u, -1)


@program
def ensemble_grad(lib, xp, rng):
    """200,000 forced oscillators through 500 steps, each with its own gradient."""

    def position(rates):
        def step(state):
            angle, speed = state
            speed += (rates[0] * speed * (1 - angle * angle) - rates[1] * xp.sin(angle)) * 0.01
            return angle + speed * 0.01, speed

        return repeated(lib, 500, step, (1.0, 0.0))[0]

    return lib.vmap(lib.grad(position)), [rng.uniform(0.5, 1.5, (200_000, 2))]


@program
def many_small_steps(lib, xp, rng):
    """The gradient of 2,000 steps of diffusion on a ring of 4,096 cells."""

    def energy(rates, start):
        end = repeated(lib, 2000, lambda u: u + 0.2 * rates * ring_laplacian(xp, u), start)
        return end @ end

    return lib.grad(energy), [rng.uniform(0.5, 1, 4096), rng.normal(size=4096)]


@program
def ensemble_of_fields(lib, xp, rng):
    """200 such gradients at once, each of 300 steps on 1,000 cells, with a mean at each step."""

    def energy(rates, start):
        def step(u):
            return u + 0.2 * rates * ring_laplacian(xp, u) - 0.01 * u * xp.mean(u * u)

        return xp.sum(repeated(lib, 300, step, start) ** 2)

    arguments = [rng.uniform(0.5, 1, (200, 1000)), rng.normal(size=1000)]
    return lib.vmap(lib.grad(energy), (0, None)), arguments


@program
def wave_adjoint(lib, xp, rng):
    """The gradient in the wave speed of what receivers hear, over 200 steps on 1024 by 1024."""

    def heard(speeds, start):
        def step(fields, _):
            old, now = fields
            around = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:]
            change = speeds[1:-1, 1:-1] ** 2 * (around - 4 * now[1:-1, 1:-1])
            new = xp.pad(2 * now[1:-1, 1:-1] - old[1:-1, 1:-1] + change, 1)
            return (now, new), new[490, ::4]

        return xp.sum(lib.scan(step, (start, start), None, length=200)[1] ** 2)

    bump = np.exp(-((np.arange(1024) - 512) ** 2) / 20)
    return lib.grad(heard), [rng.uniform(0.4, 0.5, (1024, 1024)), np.outer(bump, bump)]


@program
def spring_mesh_grad(lib, xp, rng):
    """The forces of 1,200,000 springs on 200,000 nodes: a gather's gradient."""

    def energy(nodes, starts, ends):
        lengths = xp.sqrt(xp.sum((nodes[ends] - nodes[starts]) ** 2, axis=-1))
        return xp.sum((lengths - 1) ** 2)

    starts = np.sort(rng.integers(200_000, size=1_200_000))
    ends = (starts + rng.integers(1, 500, len(starts))) % 200_000
    return lib.grad(energy), [rng.normal(size=(200_000, 3)), starts, ends]


@program
def hierarchical_grad(lib, xp, rng):
    """A logistic regression on 2,000,000 rows, with an intercept for each of 10,000 groups."""

    def loss(intercepts, slopes, features, groups, outcomes):
        odds = intercepts[groups] + features @ slopes
        return intercepts @ intercepts / 2 + xp.sum(xp.logaddexp(odds, 0) - outcomes * odds)

    rows = 2_000_000
    data = rng.normal(size=(rows, 8)), rng.integers(10_000, size=rows), rng.random(rows).round()
    return lib.grad(loss, (0, 1)), [rng.normal(size=10_000), rng.normal(size=8), *data]


@program
def survival_grad(lib, xp, rng):
    """Cox's partial likelihood of 1,000,000 subjects, which holds a long running sum."""

    def loss(slopes, features, events):
        scores = features @ slopes
        return xp.sum(events * (xp.log(xp.cumsum(xp.exp(scores))) - scores))

    data = rng.normal(size=(1_000_000, 10)), rng.random(1_000_000).round()
    return lib.grad(loss), [rng.normal(size=10) / 10, *data]


@program
def lennard_jones_forces(lib, xp, rng):
    """The forces between all pairs of 8,000 atoms."""

    def energy(atoms):
        squares = xp.sum((atoms[:, None] - atoms) ** 2, axis=2)
        sixth = 1 / xp.where(squares > 0, squares, 1) ** 3
        return xp.sum(xp.where(squares > 0, sixth**2 - sixth, 0))

    sites = np.stack(np.unravel_index(np.arange(8000), (20, 20, 20)), 1)
    return lib.grad(energy), [1.1 * sites + rng.normal(0, 0.03, sites.shape)]


@program
def mapped_pairs(lib, xp, rng):
    """The forces between all pairs of 5,000 points, written as two nested maps."""

    def energy(points):
        def of_one(a):
            return xp.sum(lib.vmap(lambda b: xp.exp(-xp.sum((a - b) ** 2)))(points))

        return xp.sum(lib.vmap(of_one)(points))

    return lib.grad(energy), [rng.normal(size=(5000, 3))]


@program
def mlp_grad(lib, xp, rng):
    """A classifier with layers of 256, 512, 512 and 10 units, on 8,192 examples in float32."""

    def loss(weights, biases, inputs, labels):
        hidden = xp.tanh(xp.tanh(inputs @ weights[0] + biases[0]) @ weights[1] + biases[1])
        scores = hidden @ weights[2] + biases[2]
        return xp.mean(lib.special.logsumexp(scores, axis=1) - xp.sum(labels * scores, axis=1))

    def normal(*shape):
        return rng.standard_normal(shape, np.float32) / 16

    weights = [normal(256, 512), normal(512, 512), normal(512, 10)]
    labels = (rng.integers(10, size=(8192, 1)) == np.arange(10)).astype(np.float32)
    biases = [normal(512), normal(512), normal(10)]
    return lib.grad(loss, (0, 1)), [weights, biases, 16 * normal(8192, 256), labels]


@program
def recurrent_grad(lib, xp, rng):
    """A recurrent layer of 128 units, on 64 sequences of 200 steps."""

    def loss(weights, inputs):
        last, _ = lib.scan(lambda h, x: (xp.tanh(h @ weights + x), None), inputs[0], inputs)
        return xp.sum(last**2)

    return lib.grad(loss), [rng.normal(size=(128, 128)) / 11, rng.normal(size=(200, 64, 128)) / 9]


@program
def softmax_grad(lib, xp, rng):
    """The gradient of a mapped `logsumexp` over 2,000 rows of 10,000."""
    each = lib.vmap(lambda row: lib.special.logsumexp(row * row))
    return lib.grad(lambda rows: xp.sum(each(rows))), [rng.normal(size=(2000, 10_000))]


@program
def long_rows(lib, xp, rng):
    """The variances and maxima of 5 rows of 8,000,000."""
    return lambda x: (xp.var(x, axis=1), xp.max(x, axis=1)), [rng.normal(size=(5, 8_000_000))]


@program
def histogram(lib, xp, rng):
    """10,000,000 weighted samples in 20 bins."""

    def counts(samples, weights):
        return xp.histogram(samples, 20, (-4, 4), weights=weights)[0]

    return counts, [rng.normal(size=10_000_000), rng.random(10_000_000)]


@program
def cumsum(lib, xp, rng):
    """The running sum of 30,000,000 numbers."""
    return xp.cumsum, [rng.random(30_000_000)]
