"""A user's script, so cloudpickle sends all of it by value. It writes calls and their results."""

import dataclasses
import sys

import cloudpickle
import numpy as np

import tangens as tg
import tangens.numpy as tnp
from tangens import random, symbolic

X, RNG, SCALE = np.array([0.3, 0.6]), random.Threefry2x64(4, rounds=13), np.array([2.0, 3.0])


def energy(x):
    """Its docstring."""
    return tnp.sum(tnp.sin(x) * SCALE)


@tg.custom_jvp
def doubled_slope(x):
    return x


doubled_slope.defjvp(lambda xs, dxs: (doubled_slope(*xs), 2 * dxs[0]))
reversed_slope = tg.custom_vjp(lambda x: x)
reversed_slope.defvjp(lambda x: (x, None), lambda _, cotangent: (-cotangent,))


class Length(tg.Primitive):
    def expand(self, x):
        return tnp.sqrt(tnp.sum(x * x))


length = Length("length")
cube = tg.elementwise("cube", lambda x: x**3, [lambda x, _: 3 * x * x], expand=lambda x: x * x * x)


@tg.autoinit
class Layer(tg.TreeClass):
    weights: np.ndarray
    name: str = tg.field(default="layer", on_setattr=[tg.freeze])

    @tg.jit
    def apply(self, x):
        return self.weights @ x

    @tg.grad
    def slopes(self, x):
        return self.apply(x) ** 2


@dataclasses.dataclass
class Pair:
    first: object
    second: object


class Registered:
    def __init__(self, value):
        self.value = value


tg.register_tree(Registered, lambda x: ([x.value], None), lambda _, parts: Registered(*parts))


@tg.jit(static_argnames="n")
def power(x, n=3):
    return x * power(x, n - 1) if n else tnp.ones_like(x)


def closing_over(distribution, rng, function):
    return lambda x: function(x + rng.draw(distribution)[0]).sum()


def with_libraries(x, erf=tg.special.erf, fft=tnp.fft.fft, solve=tnp.linalg.solve):
    return tnp.sum(erf(x) + solve(tnp.diag(x), SCALE) + fft(x).real + tg.special.gammainc(2.0, x))


a, b = symbolic.var("a"), symbolic.var("b")
formula = symbolic.diff(tg.special.betaln(a, b), a) * cube(a)
warm = tg.jit(tg.grad(energy))
warm(X)

CALLS = {
    "already compiled": (warm, X),
    "nested": (tg.jit(tg.vmap(tg.jacfwd(tg.jacrev(tg.checkpoint(energy))))), np.eye(2)),
    "plain": (tg.vmap(tg.value_and_grad(lambda x: x**3)), X),
    "jacobians": (tg.jacobian(tg.hessian(energy)), X),
    "custom rules": (tg.grad(lambda x: energy(doubled_slope(reversed_slope(x)))), X),
    "primitives": (tg.jit(tg.grad(lambda x: length(cube(x)))), X),
    "method": (Layer(SCALE).apply, X),
    "method's gradient": (Layer(SCALE).slopes, X),
    "trees": (tg.grad(lambda x: tg.jit(lambda p: p.first.value @ p.second)(Pair(Registered(x), x))), X),
    "partial": (tg.jit(tg.Partial(lambda x, y: x * y, SCALE)), X),
    "recursive": (power, X),
    "random": (tg.grad(closing_over(random.Gumbel(X, 2.0), RNG, tg.special.ndtr)), X),
    "libraries": (tg.grad(with_libraries), X),
    "formula": (tg.grad(symbolic.to_function(formula, a, b)), 0.3, 0.6),
    "formulas": (symbolic.to_function(Pair(a, a * a)), 0.3),
    "solver": (tg.grad(lambda x: tg.root(lambda y: y * y - x, 1.0)), 2.0),
}  # fmt: skip

cloudpickle.dump((CALLS, {name: f(*args) for name, (f, *args) in CALLS.items()}), sys.stdout.buffer)
