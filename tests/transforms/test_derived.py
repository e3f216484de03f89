"""Derivatives follow attributes that are computed from others, and pass over no object."""

import statistics
from collections import namedtuple
from dataclasses import InitVar, dataclass, field
from fractions import Fraction
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pytest
from support import as_is

import tangens as tg


@dataclass
class Undeclared:
    m: float

    def __post_init__(self):
        self.w = self.m**2


@dataclass(frozen=True, slots=True)
class Slotted:
    m: float
    w: float = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "w", self.m**2)


@dataclass
class Overwritten:
    m: float
    w: float = 0.0

    def __post_init__(self):
        self.w = self.m**2


@dataclass
class Cached:
    m: float

    @cached_property
    def w(self):
        return self.m**2


class ByHand(tg.TreeClass):
    def __init__(self, m):
        self.m, self.w = m, m**2


@tg.autoinit
class Declared(tg.TreeClass):
    m: float
    power: int = tg.field(default=2, on_setattr=tg.freeze, on_getattr=tg.unfreeze)

    def __post_init__(self):
        self.w = self.m**self.power


@dataclass
class Nested:
    inner: Undeclared

    def __post_init__(self):
        self.parts = {"w": 2 * self.inner.w}


class Tuple(namedtuple("Tuple", "m w")):
    def __new__(cls, m):
        return super().__new__(cls, m, m**2)


SQUARES = [Tuple, Undeclared, Slotted, Overwritten, ByHand, Declared]


@pytest.mark.parametrize("run", [as_is, tg.jit])
@pytest.mark.parametrize("kind", [*SQUARES, Cached])
def test_a_derivative_follows_the_constructor(run, kind):
    p = kind(3.0)
    assert p.w == 9
    assert run(tg.grad(lambda p: p.w + p.m))(p).m == 7
    assert run(tg.hessian(lambda p: p.w))(p).m.m == 2
    assert run(lambda p: tg.jvp(lambda p: p.w, (p,), (kind(1.0),)))(p) == (9, 6)


def test_nested_and_mapped():
    assert tg.grad(lambda x: x[0].parts["w"])([Nested(Undeclared(3.0))])[0].inner.m == 12
    assert tg.vmap(tg.grad(lambda p: p.w))(Undeclared(np.arange(3.0))).m.tolist() == [0, 2, 4]


@pytest.mark.parametrize("run", [as_is, tg.jit])
def test_one_that_no_longer_agrees_raises(run):
    stepped = tg.tree_map(lambda x: x - 0.1, Undeclared(3.0))
    with pytest.raises(ValueError, match=r"(?s)Undeclared\.w .* no longer agrees.*property"):
        run(tg.grad(lambda p: p.w))(stepped)


@pytest.mark.parametrize("kind", SQUARES)
def test_a_solver_refuses_one(kind):
    with pytest.raises(TypeError, match=r"(?s)\.w is computed.*test_derived.*property"):
        tg.minimize(lambda p: (p.w - 4) ** 2, kind(3.0))


def test_a_cached_property_is_computed_anew():
    p = Cached(3.0)
    assert p.w == 9
    assert tg.minimize(lambda p: (p.w - 4) ** 2, p).x.w == pytest.approx(4)
    assert tg.tree_map(lambda x: x + 1, p).w == 16
    assert tg.fori_loop(0, 2, lambda _, p: Cached(p.w), p).m == 81


@dataclass
class ByLibrary:
    m: float

    def __post_init__(self):
        self.w = statistics.fmean([self.m, 1.0])


@dataclass
class Forgetful:
    m: float
    scale: InitVar[float]

    def __post_init__(self, scale):
        self.w = scale * self.m


@dataclass
class Bound:
    m: float

    def __post_init__(self):
        self.square = lambda: self.m**2


@pytest.mark.parametrize("run", [as_is, tg.jit])
@pytest.mark.parametrize("p", [ByLibrary(4.0), Forgetful(4.0, 2.0), Bound(4.0)], ids=type)
def test_one_that_cannot_be_followed_raises(run, p):
    with pytest.raises(TypeError, match=r"(?s)test_derived.*Make it a (property|method)"):
        run(tg.grad(lambda p: 1.0))(tg.tree_mask(p))


@dataclass
class Lazy:
    m: float
    _w: float | None = None

    @property
    def w(self):
        self._w = self._w or self.m**2
        return self._w


def test_a_value_that_a_property_has_kept_raises():
    p = Lazy(3.0)
    assert p.w == 9
    with pytest.raises(TypeError, match="cached_property"):
        tg.grad(lambda p: p.w)(p)


class Layer(tg.TreeClass):
    def __init__(self, rate):
        assert 0 < rate < 1
        self.rate, self.weights = float(rate), np.random.normal(size=2)


@pytest.mark.parametrize("run", [as_is, tg.jit])
def test_an_attribute_that_is_only_initialized_is_a_parameter(run):
    layer = Layer(0.5)
    before = np.random.get_state()[1:3]
    gradient = run(tg.grad(lambda p: p.rate * p.weights.sum()))(layer)
    assert (gradient.rate, *gradient.weights) == (layer.weights.sum(), 0.5, 0.5)
    np.testing.assert_equal(np.random.get_state()[1:3], before)
    start = Undeclared(3.0)
    start.m, start.w = tg.freeze(3.0), 5.0
    assert run(tg.grad(lambda p: p.w**2))(start).w == 10


class Slots:
    __slots__ = ("a",)

    def __init__(self):
        self.a = 1.0


class Settings(dict):
    pass


@pytest.mark.parametrize(
    "hidden", [SimpleNamespace(a=1), Slots(), Settings(a=[1.0]), {1.0}, Fraction(1, 2)], ids=type
)
def test_an_object_among_parameters_raises(hidden):
    tree = {"x": 1.0, "hidden": hidden}
    for call in [
        lambda: tg.minimize(lambda p: p["x"] ** 2, tree),
        lambda: tg.least_squares(lambda p: p["x"], tree),
        lambda: tg.least_squares(lambda x: [x, hidden], 1.0),
        lambda: tg.root(lambda p: p["x"], tree),
        lambda: tg.odeint(lambda y, t: y, tree, [0, 1]),
        lambda: tg.optim.Adam(0.1).init(tree),
        lambda: tg.tree_ravel(tree),
        lambda: tg.jvp(lambda p: p["x"], (tree,), ({"x": 1.0, "hidden": Slots()},)),
    ]:
        with pytest.raises(TypeError, match=r"(?s)passed over.*test_derived.*dataclass"):
            call()
    assert tg.vjp(lambda p: p["x"], tree)[1](1.0) == ({"x": 1, "hidden": None},)
    harmless = {"x": 1.0, "fixed": tg.freeze(hidden), "name": "a", "link": np.exp, "f": tg.jit(abs)}
    assert tg.root(lambda p: p["x"] - 2, harmless)["x"] == 2


def test_an_object_that_holds_the_rows_raises():
    rows = SimpleNamespace(a=np.ones(3))
    with pytest.raises(TypeError, match="cannot take rows"):
        tg.vmap(lambda x, p: x * p.a)(np.ones(3), rows)
    with pytest.raises(TypeError, match="cannot take rows"):
        tg.scan(lambda c, p: (c, p.a), 0.0, rows, length=3)
    assert tg.vmap(lambda x, p: x * p.a)(np.ones(2), rows).shape == (2, 3)
