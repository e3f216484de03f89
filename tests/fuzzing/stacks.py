"""Transformations to stack on a program. Each takes and gives a function and its arguments."""

import numpy as np

import tangens as tg
import tangens.numpy as tnp
from fuzzing.prelude import total


def is_float(x):
    return x.dtype.kind in "fc"


def direction(x):
    """A fixed tangent or cotangent for a value of this type."""
    waves = np.exp(1j * np.arange(1.0, 1 + np.size(x))).reshape(np.shape(x))
    return (waves if x.dtype.kind == "c" else waves.real).astype(x.dtype)[()]


def pure(function):
    """The function on copies, which it also returns if they are arrays, since it may write there."""

    def run(*args):
        copies = [tnp.array(x) if np.ndim(x) else x for x in args]
        return (*function(*copies), *(x for x in copies if np.ndim(x)))

    return run


def of_floats(function, args):
    """The function's float results as a function of its float arguments, and those."""

    def run(*floats):
        rest = iter(floats)
        return tuple(filter(is_float, function(*(next(rest) if is_float(x) else x for x in args))))

    return run, tuple(filter(is_float, args))


def forward(function, args, setting):
    def run(*args):
        smooth, floats = of_floats(function, args)
        values, tangents = tg.jvp(smooth, floats, tuple(map(direction, floats)))
        return (*values[:1], *tangents)

    return run, args


def reverse(function, args, setting):
    def run(*args):
        smooth, floats = of_floats(function, args)
        values, pullback = tg.vjp(smooth, *floats)
        return pullback(tuple(map(direction, values)))

    return run, args


def gradient(function, args, setting):
    def run(*args):
        smooth, floats = of_floats(function, args)
        value, slopes = tg.value_and_grad(lambda xs: total(*smooth(*xs)))(floats)
        return (value, *slopes)

    return run, args


def batch(args, setting, rows):
    """Arguments for a map of this many rows, and their axes."""
    axes = [setting.random.choice([0, 0, 0, -1, None, None]) for _ in args]
    axes[setting.random.randrange(len(args))] = 0

    def widened(x, axis):
        shape = (rows, *x.shape) if axis == 0 else (*x.shape, rows)
        return x if axis is None else setting.sample(shape, x.dtype)

    return tuple(map(widened, args, axes)), tuple(axes)


def some_rows(args, setting):
    size = max(1, *map(np.size, args))
    rows = setting.random.choice([1, 2, 3, 5] * 4 + [5, 5, 9, 9, 17, 19, 35])
    rows = max(2, min(rows, setting.repeats, setting.most_elements // size)) if rows > 1 else 1
    setting.repeats //= rows
    return rows


def mapped(function, args, setting):
    args, axes = batch(args, setting, some_rows(args, setting))
    return tg.vmap(function, axes), args


def checkpointed(function, args, setting):
    return tg.checkpoint(function), args


def compiled(function, args, setting):
    return tg.jit(function), args


DERIVATIVES = [forward, reverse, gradient]


def stacked(program, setting, height):
    """The program under this many transformations, its arguments, and the transformations."""
    function, args, layers = pure(program.function), program.args, []
    while len(layers) < height and setting.repeats > 2 * len(layers):
        choices = [checkpointed, compiled, *[mapped] * (1 if mapped in layers else 4)]
        if not setting.is_wild and any(map(is_float, args)):
            choices += DERIVATIVES * 3
        layers.append(setting.random.choice(choices))
        function, args = layers[-1](function, args, setting)
        setting.repeats //= 3 if layers[-1] in DERIVATIVES else 1
    return function, args, layers
