"""Random programs with loops, branches, views and writes, whose values stay near 1.

`program(random)` gives a function of a scalar, a short vector and a long one, which returns the
same. It draws every choice up front, so it is the same function each time that it runs.
"""

import numpy as np

import tangens as tg
import tangens.numpy as tnp

SHORT, LONG = 3, 21  # One fits in registers; the other leaves a tail in every packet.

UNARY = [
    tnp.sin,
    tnp.cos,
    tnp.tanh,
    tnp.negative,
    lambda x: tnp.exp(-(x**2)),
    lambda x: tnp.log1p(x * x),
    lambda x: tnp.sqrt(1 + x**2) - 1,
    lambda x: x / (2 + tnp.cos(x)),
    lambda x: tnp.where(x > 0.1, tnp.sqrt(x), x),
    lambda x: tnp.maximum(x, -0.3137),
]
BINARY = [
    lambda x, y: 0.6 * x + 0.5 * y,
    lambda x, y: 0.7 * x - 0.4 * y,
    lambda x, y: tnp.tanh(x * y + 0.3),
    lambda x, y: 0.5 * tnp.logaddexp(x, y),
    lambda x, y: tnp.where(x < y + 0.0137, x, 0.5 * y),
]
MATRIX = np.sin(np.arange(SHORT * LONG).reshape(SHORT, LONG)) / 6
GATHER = np.arange(LONG) * 6 % LONG


def index_from(x, length):
    return tnp.astype(tnp.abs(x) * 7.31 + 0.0371, int) % length


def elementwise(random, depth):
    unary, binary = random.choice(UNARY), random.choice(BINARY)
    return random.choice(
        [
            lambda s, v, w: (unary(s), v, w),
            lambda s, v, w: (s, unary(v), binary(w, s)),
            lambda s, v, w: (binary(s, v[1]), binary(v, s), w),
            lambda s, v, w: (s, binary(v, w[4:7]), unary(w)),
            lambda s, v, w: (s, v, binary(w, w[::-1])),
        ]
    )


def structural(random, depth):
    return random.choice(
        [
            lambda s, v, w: (tnp.mean(w * w) + 0.1 * s, v, w),
            lambda s, v, w: (0.5 * tnp.max(w + MATRIX[0]) + 0.3 * tnp.prod(tnp.tanh(v)), v, w),
            lambda s, v, w: (s, MATRIX @ w, 0.5 * w + v @ MATRIX),
            lambda s, v, w: (s, tnp.mean(w.reshape(7, 3) * v, axis=0), w),
            lambda s, v, w: (s, v, (w.reshape(3, 7).T + 0.3 * v).reshape(-1)),
            lambda s, v, w: (v[2], tnp.stack([s, v[0], w[9]]), tnp.concatenate([w[3:], v])),
            lambda s, v, w: (tnp.asarray(w)[index_from(s, LONG)], v, 0.5 * (w + w[GATHER])),
            lambda s, v, w: (tnp.asarray(v)[index_from(s, SHORT) - SHORT], v, w),
            lambda s, v, w: (s, v, tg.at(w)[index_from(s, LONG)].set(v[0])),
            lambda s, v, w: (s, tg.at(v)[index_from(s, SHORT)].add(0.3 * w[2]), w),
            lambda s, v, w: (w[5], v, tg.at(w)[np.array([5, 1, 5])].add(0.2 * v)),
            lambda s, v, w: (s, v, tg.at(w)[1:].set(w[:-1])),
            lambda s, v, w: (
                s,
                v,
                tg.at(tg.at(tnp.zeros(LONG))[2:].set(w[:-2]))[:-1].add(0.3 * w[1:]),
            ),
            imperative,
        ]
    )


def imperative(s, v, w):
    w = tnp.array(w)
    view = w[2:8:2]
    view *= 0.5
    view += 0.5 * v
    w[4] = s
    return s, view.copy(), w


def scan(random, depth):
    body, reverse = block(random, depth - 1), random.random() < 0.3

    def run(s, v, w):
        def step(state, x):
            a, b, c = body(0.5 * (state[0] + x), 0.9 * state[1] + 0.1 * v, state[2])
            return (a, b, c), a * b[0]

        (a, _, c), ys = tg.scan(step, (s, v, w), v, reverse=reverse)
        return a, ys, c

    return run


def counted(random, depth):
    body, is_traced = block(random, depth - 1), random.random() < 0.5

    def run(s, v, w):
        def step(i, state):
            return body(0.7 * state[0] + 0.3 * tg.at(w)[i].get(), *state[1:])

        return tg.fori_loop(1, 1 + index_from(s, 4) if is_traced else 3, step, (s, v, w))

    return run


def conditional(random, depth):
    body = block(random, depth - 1)

    def run(s, v, w):
        def step(state):
            return state[0] + 0.7 + 0.2 * tnp.tanh(state[1][0]), body(*state[1])

        return tg.while_loop(lambda state: state[0] < 0.913, step, (tnp.sin(3 * s), (s, v, w)))[1]

    return run


def branch(random, depth):
    first, second = block(random, depth - 1), block(random, depth - 1)

    def of_three(s, v, w):
        return tg.switch(index_from(s, 3), [first, lambda a, *_: (a, v, w), second], s, v, w)

    return random.choice(
        [lambda s, v, w: tg.cond(s > v[0] + 0.013, first, second, s, v, w), of_three]
    )


def mapped(random, depth):
    body = block(random, depth - 1)

    def run(s, v, w):
        scalars, _, longs = tg.vmap(lambda x: body(x, v, w))(tnp.concatenate([v, w[:2]]))
        return s, scalars[1:4], tnp.mean(longs, axis=0)

    return run


def wrapped(random, depth):
    body, wrap = block(random, depth - 1), random.choice([tg.jit, tg.checkpoint])
    return wrap(body)


def block(random, depth):
    kinds = [elementwise, structural] * 3
    kinds += [scan, counted, conditional, branch, mapped, wrapped] if depth else []
    steps = [random.choice(kinds)(random, depth) for _ in range(random.randint(1, 3))]

    def run(*state):
        for step in steps:
            state = step(*state)
        return state

    return run


def program(random, depth=2):
    first, second = block(random, depth), block(random, depth)
    return lambda s, v, w: second(*first(s, v, w))


def inputs(seed, *batch):
    rng = np.random.default_rng(seed)
    return tuple(rng.uniform(-1, 1, (*batch, *shape))[()] for shape in [(), (SHORT,), (LONG,)])
