"""Derivatives follow attributes that are computed from others, and pass over no object."""

import math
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


def square(x):
    SEEN.append(x)
    return x * x


@dataclass
class ByMath:
    m: float

    def __post_init__(self):
        self.w = float(math.exp(2 * math.log(self.m)))


@dataclass
class ByHelpers:
    m: float
    w: float = 0.0

    def __post_init__(self):
        if self.m < 0:
            raise ValueError
        SEEN.append(self)
        self.noise = STREAM.normal() * self.m
        self.update()

    def update(self):
        self.w = square(self.m)


@dataclass
class Inherited(Overwritten):
    def __post_init__(self):
        super().__post_init__()


@dataclass
class ByMatrix:
    m: float

    def __post_init__(self):
        low, _ = 0.5 * self.m, None
        low *= 2
        self.w = np.linalg.det(np.array([[low, 0], [1, self.m]]))[()]


@dataclass
class Rescaled:
    m: float

    def __post_init__(self):
        self.m = self.m / 10
        self.w = self.m**2


class Private(tg.TreeClass):
    def __init__(self, mass):
        self.m = float(mass)
        self.w = mass**2


@dataclass
class Lazy:
    m: float
    _w: float | None = None

    @property
    def w(self):
        self._w = self.m**2 if self._w is None else self._w
        return self._w


@dataclass
class Memo:
    m: float
    _w: float | None = None
    w = property(lambda self: self.squared())

    def squared(self):
        if self._w is not None:
            return self._w
        self._w = self.m**2
        return self._w


SEEN, STREAM = [], np.random.default_rng(0)


@pytest.mark.parametrize("run", [as_is, tg.jit])
@pytest.mark.parametrize(
    "kind", [ByMath, ByHelpers, Inherited, ByMatrix, Rescaled, Private, Lazy, Memo]
)
def test_a_formula_is_followed_without_a_side_effect(run, kind):
    p = kind(30.0 if kind is Rescaled else 3.0)
    assert p.w == pytest.approx(9)
    before = len(SEEN), STREAM.bit_generator.state
    for derivative in (tg.grad, tg.jacfwd):
        assert run(derivative(lambda p: p.w))(p).m == pytest.approx(6)
    assert (len(SEEN), STREAM.bit_generator.state) == before


@dataclass
class Forgetful:
    m: float
    scale: InitVar[float] = 1.0

    def __post_init__(self, scale):
        self.w = scale * self.m


class Unkept(tg.TreeClass):
    def __init__(self, m, mass=1.0):
        self.m, self.w = m, m**2 * mass


class Converted(tg.TreeClass):
    def __init__(self, m):
        self.m, self.w = 1000 * m, m**2


@dataclass
class Looped:
    m: float

    def __post_init__(self):
        self.w = 0.0
        for i in range(3):
            self.w += self.m**i


@dataclass
class InPlace:
    m: float
    w: np.ndarray = field(default_factory=lambda: np.zeros(1))

    def __post_init__(self):
        alias = self.w
        alias[0] = self.m**2


@dataclass
class ByName:
    m: float

    def __post_init__(self):
        for name, value in {"w": self.m**2}.items():
            setattr(self, name, value)


@dataclass(frozen=True)
class ByDict:
    m: float

    def __post_init__(self):
        vars(self).update(w=self.m**2)


SOURCELESS = {"dataclass": dataclass, "np": np, "__name__": __name__}
exec(
    """@dataclass
class Typed:
    m: float
    def __post_init__(self):
        self.start, self.bias = 0.0, np.zeros_like(self.m)
        self.x = self.m
        half = self.m / 2
        self.w = half * 3
""",
    SOURCELESS,
)


@pytest.mark.parametrize("run", [as_is, tg.jit])
@pytest.mark.parametrize(
    "kind", [Forgetful, Unkept, Converted, Looped, InPlace, ByName, ByDict, SOURCELESS["Typed"]]
)
def test_one_that_cannot_be_followed_raises_if_it_is_read(run, kind):
    for derivative in (tg.grad, tg.jacfwd):
        with pytest.raises(TypeError, match=r"(?s)\.w is computed.*test_derived.*a property"):
            run(derivative(lambda p: p.w.sum()))(kind(np.float64(4)))
    assert run(tg.grad(lambda p: 2 * p.m))(kind(4.0)).m == 2


def test_copies_and_shapes_are_told_apart_without_source():
    gradient = tg.grad(lambda p: p.x + 2 * p.bias)(SOURCELESS["Typed"](4.0))
    assert (gradient.m, gradient.bias) == (1, 2)


@dataclass
class Entries:
    m: float
    cache: dict = field(default_factory=dict)
    state: dict = field(default_factory=lambda: {"x": 1.0})

    def w(self):
        if "w" not in self.cache:
            self.cache["w"] = self.m**2
        return self.cache["w"]

    def step(self, name):
        if name in self.state:
            self.state[name] += self.m


def test_a_filled_dict_is_a_cache_and_an_updated_one_is_a_state():
    p = Entries(3.0)
    assert p.w() == 9
    with pytest.raises(TypeError, match=r"Entries\.cache is computed"):
        tg.grad(Entries.w)(p)
    assert tg.grad(lambda p: p.state["x"])(p).state == {"x": 1}


@dataclass
class Bound:
    m: float

    def __post_init__(self):
        self.square = lambda: self.m**2


def test_a_function_that_is_bound_to_the_instance_raises():
    with pytest.raises(TypeError, match=r"(?s)test_derived.*Make it a method"):
        tg.grad(lambda p: 1.0)(tg.tree_mask(Bound(4.0)))


@dataclass
class Optional:
    m: float
    w: float | None = None

    def __post_init__(self):
        if self.w is None:
            self.w = self.m**2


class OptionalByHand(tg.TreeClass):
    def __init__(self, m, w=None):
        self.m, self.w = m, m**2 if w is None else float(w)


@pytest.mark.parametrize("run", [as_is, tg.jit])
@pytest.mark.parametrize("kind", [Optional, OptionalByHand])
def test_a_computed_default_raises_and_a_given_value_is_a_parameter(run, kind):
    gradient = run(tg.grad(lambda p: p.w))
    assert tg.tree_leaves(gradient(kind(3.0, 5.0))) == [0, 1]
    with pytest.raises(ValueError, match=r"(?s)\.w is computed.*not given.*property"):
        gradient(kind(3.0))


@dataclass
class Ball:
    x0: float
    speed: float

    def __post_init__(self):
        self.x, self.v = self.x0, self.speed / 2

    def step(self):
        self.v -= 1


@pytest.mark.parametrize("run", [as_is, tg.jit])
def test_a_state_follows_its_start_until_it_moves_on(run):
    gradient, ball = run(tg.grad(lambda b: b.x + 4 * b.v)), Ball(0.0, 1.0)
    assert vars(gradient(ball)) == {"x0": 1, "speed": 2, "x": 0, "v": 0}
    ball.x += 1
    ball.step()
    assert vars(gradient(ball)) == {"x0": 0, "speed": 0, "x": 1, "v": 4}
    assert tg.minimize(lambda b: (b.x - 3) ** 2, ball).x.x == pytest.approx(3)


@dataclass
class Sizes:
    n: int
    rate: float


class Dense(tg.TreeClass):
    def __init__(self, scale):
        self.weight = STREAM.normal(0, scale, 2)


class Network(tg.TreeClass):
    def __init__(self, weight, start, sizes, scale):
        self.weight, self.sizes, self.scale = weight, sizes, scale
        self.bias, self.gain = np.zeros(weight.shape[0]), np.full(sizes.n, 1.0)
        self.a = self.b = start
        self.c, self.d = np.full(2, start), start * np.ones(2)
        self.layers = [Dense(scale) for _ in range(2)]


def test_parameters_that_share_only_a_shape_or_a_start_are_independent():
    network = tg.tree_mask(Network(np.ones(2), 0.5, Sizes(2, 0.1), 0.1))
    for _ in range(2):
        gradient = tg.grad(lambda p: tg.tree_ravel(p)[0].sum())(network)
        assert (tg.tree_ravel(gradient)[0] == 1).all()
        network = tg.tree_map(lambda x: x + 1, network)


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
