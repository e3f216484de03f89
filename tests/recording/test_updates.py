"""What a function assigns in its arguments, or in its own state, is there after the call."""

import operator
from collections import deque
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import tangens as tg
import tangens.numpy as tnp


@dataclass
class State:
    x: np.ndarray = field(default_factory=lambda: np.zeros(2))
    y: np.ndarray = field(default_factory=lambda: np.ones(2))
    t: float = 0.0
    table: dict = field(default_factory=lambda: {"a": 1.0, "b": 2.0})
    recent: deque = field(default_factory=lambda: deque([1.0, 2.0]))
    log: list = field(default_factory=list)


def advance(s):
    s.x += 1
    s.t += 1.0


def swap(s):
    s.x, s.y = s.y, s.x
    s.x *= 2


def rearrange(s):
    s.table["a"] = s.table.pop("a") * 2
    s.table["c"] = s.x + s.t
    s.recent.rotate()


def grow(s):
    s.log.append(s.t + len(s.log))
    s.table.pop("b", None)


def by_grad(update):
    return tg.grad(lambda s: update(s) or 1.0)


def in_a_branch(update):
    return tg.jit(lambda s: tg.cond(s.t > -1, update, update, s))


@pytest.mark.parametrize("update", [advance, swap, rearrange, grow])
@pytest.mark.parametrize(
    "transform",
    [
        tg.jit,
        by_grad,
        lambda f: tg.jit(by_grad(tg.jit(f))),
        lambda f: tg.jit(tg.checkpoint(f)),
        in_a_branch,
    ],
)
def test_three_calls_leave_what_python_leaves(transform, update):
    found, expected, function = State(), State(), transform(update)
    for _ in range(3):
        function(found), update(expected)
    assert repr(found) == repr(expected)


def test_arrays_that_change_places_are_the_callers_own():
    x, y = (s := State()).x, s.y
    tg.jit(swap)(s)
    assert s.x is y and s.y is x and y.tolist() == [2, 2]


def test_only_the_branch_that_is_taken_assigns():
    function, s = tg.jit(lambda s: tg.cond(s.t < 2, advance, lambda _: None, s)), State()
    for _ in range(3):
        function(s)
    assert (s.t, s.x.tolist()) == (2, [2, 2])


def test_mapped_assignments_are_stacked():
    def update(d):
        d["y"] = d["x"] * 2

    tg.vmap(update, in_axes=1)(data := {"x": np.arange(6.0).reshape(2, 3)})
    assert data["y"].tolist() == [[0, 2, 4], [6, 8, 10]]
    with pytest.raises(ValueError, match="assign to a copy"):
        tg.vmap(lambda _, d: update(d), (0, None))(np.ones(2), data)


@pytest.mark.parametrize("make", [State, lambda: SimpleNamespace(t=0.0)])
def test_an_argument_that_is_not_differentiated(make):
    def function(a, s):
        s.t = s.t + a * a
        return s.t

    s = make()
    assert [tg.grad(function)(3.0, s) for _ in range(2)] == [6, 6]
    assert type(s.t) is float and s.t == 18


@pytest.mark.parametrize("transform", [tg.jit, tg.grad])
def test_what_a_copy_could_not_show_raises(transform):
    shared = {"t": 0.0}

    def through_the_argument(d):
        d["t"] += 1
        return shared["t"]

    def through_the_closure(d):
        shared["t"] += 1
        return d["t"]

    for function, argument in [
        (through_the_argument, shared),
        (through_the_closure, shared),
        (lambda ds: ds[0].update(t=1.0) or ds[1]["t"], [shared, shared]),
    ]:
        with pytest.raises(ValueError, match="another way"):
            transform(function)(argument)
    with pytest.raises(TypeError, match="stores a Series"):
        transform(lambda d: d.update(t=pd.Series([1.0])) or 1.0)({"t": 0.0})


class Simulation:
    def __init__(self):
        self.t, self.x, self.log = 0, np.ones(2), []

    def step(self, rate):
        self.t += 1
        self.x = self.x * rate
        self.log.append(tnp.sum(self.x))
        return self.t * rate


@pytest.mark.parametrize("transform", [tg.jit, lambda f: tg.jit(tg.value_and_grad(f, 1))])
def test_a_method_that_changes_its_object(transform):
    found, step = Simulation(), transform(Simulation.step)
    assert [np.ravel(step(found, 2.0))[0] for _ in range(3)] == [2, 4, 6]
    assert (found.t, found.x.tolist(), found.log) == (3, [8, 8], [4, 8, 16])


@pytest.mark.parametrize("transform", [lambda f: f, tg.grad])
def test_an_attribute_that_is_only_written_needs_no_new_trace(transform):
    traces, first, model = [], SimpleNamespace(), None

    def function(x):
        traces.append(None)
        model.last = 2 * x
        return model.last * x

    compiled, model = tg.jit(transform(function)), first
    assert [(compiled(x), model.last)[1] for x in (1.0, 2.0, 3.0)] == [2, 4, 6] and len(traces) == 1
    model = SimpleNamespace()
    compiled(4.0)
    assert (first.last, model.last) == (6, 8)


def test_an_object_with_items_of_its_own_and_slots():
    class Buffer:
        __slots__ = ("last",)

        def __setitem__(self, _, value):
            self.last = value

    (buffer := Buffer()).last = 0.0
    store = tg.jit(lambda x: (repr(buffer), operator.setitem(buffer, 0, 2 * x))[1])
    for x in (1.0, 2.0):
        store(x)
        assert buffer.last == 2 * x


def test_a_clock_is_compiled_once_it_is_seen_to_run(monkeypatch):
    time = 0.0

    def tick(x):
        nonlocal time
        time += 0.5
        return x * time

    function = tg.jit(tick)
    assert [function(1.0) for _ in range(3)] == [0.5, 1, 1.5]
    monkeypatch.setattr("tangens.compiler.pipeline.load", None)
    with pytest.warns(RuntimeWarning, match="'time' changed"):
        assert [function(1.0) for _ in range(13)][-1] == 8


def test_a_write_that_changed_nothing_is_made_when_it_would():
    options = SimpleNamespace(is_used=True)
    function = tg.jit(lambda x: setattr(options, "is_used", True) or x)
    function(1.0)
    options.is_used = False
    function(1.0)
    assert options.is_used


@pytest.mark.usefixtures("with_and_without_source")
def test_a_list_that_is_appended_to_and_read_and_an_iterator():
    seen, data = [], SimpleNamespace(numbers=iter([1.0, 2.0, 3.0]))
    count, draw = tg.jit(lambda: seen.append(0) or len(seen)), tg.jit(lambda: next(data.numbers))
    assert [count() for _ in range(3)] == [draw() for _ in range(3)] == [1, 2, 3]


def test_a_column_of_a_table_that_is_an_argument():
    tg.jit(lambda d: d.__setitem__("a", d["a"] * 2))(
        table := pd.DataFrame({"a": [1.0, 2.0], "b": 3.0})
    )
    assert table.to_dict("list") == {"a": [2, 4], "b": [3, 3]}


def test_a_derivative_fills_no_private_cache_in_the_callers_tree():
    @dataclass
    class Spring:
        m: float
        _w: float = None

        def w(self):
            self._w = self.m**2 if self._w is None else self._w
            return self._w

    spring = Spring(3.0)
    assert [tg.grad(Spring.w)(spring).m for _ in range(2)] == [6, 6]


def test_a_stored_container_of_the_callers_stays_the_same_object():
    state, latest = {"m": 0.0}, {}

    @tg.jit
    def store(x):
        state["m"] = x
        latest["state"], latest["pair"] = state, (x, state)

    for x in (1.0, 2.0, 3.0):
        store(x)
        assert state == {"m": x} and latest["pair"][0] == x
        assert latest["state"] is state and latest["pair"][1] is state


class History(deque):
    pass


@pytest.mark.parametrize("kind", [deque, History])
def test_code_without_source_may_lengthen_a_sequence_that_it_reads(kind):
    scope = {"own": kind([1.25, 2.25])}
    exec("def f(x):\n    own.insert(0, 2.75)\n    return x * sum(own)", scope)
    compiled = tg.jit(scope["f"])
    assert [compiled(1.0), compiled(1.0)] == [6.25, 9.0]
    assert list(scope["own"]) == [2.75, 2.75, 1.25, 2.25]
