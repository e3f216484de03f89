"""Values that a traced test or index picks among several. Python is the oracle."""

import collections
import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest

import tangens as tg


@dataclasses.dataclass
class Body:
    mass: float


class Plain:
    def __init__(self, mass):
        self.mass = mass


def assert_as_python(function, points=(-1.0, 2.0)):
    compiled = tg.jit(function)
    for x in points:
        np.testing.assert_array_equal(compiled(x), function(x))


HOLDERS = {
    "list": (lambda x: [x, 1.0], lambda it: it[0], lambda it: it.__setitem__(0, 9.0)),
    "dict": (lambda x: {"a": x}, lambda it: it["a"], lambda it: it.update(a=9.0)),
    "array": (lambda x: np.full(2, x), lambda it: it[0], lambda it: it.fill(9.0)),
    "nested": (lambda x: ([np.full(2, x)],), lambda it: it[0][0][1], lambda it: it[0][0].fill(9)),
    "dataclass": (Body, lambda it: it.mass, lambda it: setattr(it, "mass", 9.0)),
    "object": (Plain, lambda it: it.mass, lambda it: setattr(it, "mass", 9.0)),
}


def by_statement(x, pair):
    picked = pair[0]
    if x > 0:
        picked = pair[1]
    return picked


def by_loop(x, pair):
    picked = pair[0]
    while x > 0:
        x, picked = x - 1, pair[1]
    return picked


def by_nested_statements(x, pair):
    picked = copy.deepcopy(pair[0])
    if x > -5:
        picked = by_statement(x, pair)
    return picked


def by_iteration(x, pair):
    picked = pair[0]
    for item in [pair[1]] * 40:
        picked = item if x > 0 else picked
    return picked


PICKERS = {
    "statement": by_statement,
    "nest": by_nested_statements,
    "loop": by_loop,
    "iteration": by_iteration,
    "expression": lambda x, pair: pair[1] if x > 0 else pair[0],
    "max": lambda x, pair: max(pair, key=lambda it: x * (it is pair[1])),
    "index": lambda x, pair: pair[int(x > 0)],
}


@pytest.mark.sweep
@pytest.mark.parametrize("picker", PICKERS)
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_change_to_what_was_picked_is_seen_at_the_next_call(holder, picker):
    (make, read, change), pick = HOLDERS[holder], PICKERS[picker]
    if picker == "index" and holder not in ("array", "list"):
        pytest.skip("these make no table")
    pair = [make(2.0), make(3.0)]

    def function(x):
        return read(pick(x, pair)) * x

    compiled = tg.jit(function)
    for item in (None, *pair):
        change(item) if item is not None else None
        assert [compiled(x) for x in (-1.0, 2.0)] == [function(x) for x in (-1.0, 2.0)]


def test_a_loop_over_tuples_sees_a_change_to_their_arrays():
    rows = [(float(i), np.full(2, 1.0 + i)) for i in range(40)]

    def function(x):
        for weight, row in rows:
            x = np.sin(x) + weight * row[0]
        return x

    compiled = tg.jit(function)
    compiled(1.0)
    rows[-1][1][0] = -5.0
    assert compiled(1.0) == pytest.approx(function(1.0))


@pytest.mark.sweep
@pytest.mark.parametrize("is_original", [False, True])
@pytest.mark.parametrize("picker", PICKERS)
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_write_is_never_lost_between_a_pick_and_its_original(holder, picker, is_original):
    (make, read, change), pick = HOLDERS[holder], PICKERS[picker]

    def function(x):
        pair = [make(2.0), make(3.0)]
        picked = pick(x, pair)
        change(pair[1] if is_original else picked)
        return read(picked), read(pair[0]), read(pair[1])

    try:
        assert_as_python(function)
    except (tg.TracerError, ValueError) as error:
        assert "test_copies.py" in str(error)


@pytest.mark.parametrize("picker", ["statement", "loop", "max", "index"])
@pytest.mark.parametrize("holder", ["list", "array", "object"])
def test_is_cannot_tell_a_pick_from_its_original(holder, picker):
    def function(x):
        pair = [HOLDERS[holder][0](2.0), HOLDERS[holder][0](x)]
        return PICKERS[picker](x, pair) is pair[1]

    with pytest.raises(tg.TracerError):
        tg.jit(function)(2.0)


def test_is_compares_pythons_bools_by_value():
    def function(x):
        is_low, is_negative = bool(x < 5), bool(x < 0)
        return 1.0 if is_low is is_negative else 2.0

    assert_as_python(function)


def test_a_pick_keeps_its_class():
    def function(x):
        row = [[1.0, 2.0], [3.0, 4.0]][int(x > 0)]
        return np.array(row + [5.0]) * isinstance(row, list)  # noqa: RUF005

    assert_as_python(function)


def test_the_greater_of_a_small_integer_and_a_python_one_does_not_wrap():
    def function(x):
        return max(np.int8(x), 100) + 100

    with pytest.raises(tg.TracerError, match="not the same kind"):
        tg.jit(function)(2.0)


class Countdown:
    """It has a length, but going over it changes it."""

    def __init__(self):
        self.left = 5

    def __len__(self):
        return self.left

    def __iter__(self):
        while self.left:
            self.left -= 1
            yield self.left


def test_a_break_leaves_the_rest_of_a_users_own_iterable():
    def function(x):
        items = Countdown()
        for item in items:
            if item < x:
                break
        return items.left

    assert_as_python(function, (-1.0, 2.0, 9.0))


def scaling(table):
    table *= 2


@pytest.mark.parametrize(
    "change",
    [
        scaling,
        lambda table: table.pop("a"),
        lambda table: table.insert(0, "c", 1.0),
        lambda table: table.update(table + 1),
        lambda table: table.loc.__setitem__((0, "a"), 5.0),
        lambda table: table.fillna(1.0, inplace=True),
    ],
)
def test_a_table_is_left_whole_when_a_branch_would_change_it(change):
    table = pd.DataFrame({"a": [1.0, np.nan], "b": [3.0, 4.0]})
    before = table.copy()

    def function(x):
        if x > 0:
            change(table)
        return x

    with pytest.raises(tg.TracerError, match="DataFrame"):
        tg.jit(function)(-1.0)
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize("use", [len, lambda s: s == "2.0", lambda s: s[0] == "2", lambda s: [*s]])
def test_the_text_of_a_traced_value_is_no_data_though_it_is_printed(use):
    def function(x):
        if x > 0:
            print(text := f"{x:.1f}")
            x = x + bool(use(text))
        return x

    with pytest.raises(tg.TracerError, match="text of a traced value"):
        tg.jit(function)(2.0)


def moving(entries, x):
    if x > 0:
        entries["a"] = entries.pop("a")


def moving_to_end(entries, x):
    if x > 0:
        entries.move_to_end("a")


def deleting(entries, x):
    if x > 0:
        del entries["a"]
        entries["a"] = x


def adding(entries, x):
    if x > 0:
        entries["c"], entries["d"] = x, 1.0
    else:
        entries["d"], entries["c"] = x, 1.0


@pytest.mark.parametrize("change", [moving, moving_to_end, deleting, adding])
def test_the_order_of_a_dict_may_not_depend_on_the_path(change):
    def function(x):
        entries = (collections.OrderedDict if change is moving_to_end else dict)(a=1.0, b=2.0)
        change(entries, x)
        return np.array([*entries.values()])

    with pytest.raises(tg.TracerError, match="order"):
        tg.jit(function)(2.0)


@pytest.mark.parametrize("key", "ab")
def test_a_branch_is_undone_in_an_ordered_dicts_own_order(key):
    def function(x):
        entries = collections.OrderedDict(a=1.0, b=2.0)
        entries.move_to_end("a")
        if x > 0:
            entries.update(b=x)
            collections.OrderedDict.move_to_end(entries, key)
        return np.array([*entries.values()])

    if key == "a":
        assert [tg.jit(function)(x).tolist() for x in (-1.0, 3.0)] == [[2, 1], [3, 1]]
    else:
        with pytest.raises(tg.TracerError, match="order"):
            tg.jit(function)(2.0)


def test_a_loop_may_return_a_new_plain_array_in_a_tuple():
    def function(x):
        for _ in range(20):
            if x > 0:
                return x, np.zeros(2)
        return -x, np.ones(2)

    assert [tg.jit(function)(x)[1][0] for x in (-1.0, 2.0)] == [1, 0]


def test_a_loop_that_may_raise_keeps_no_plain_array_alive():
    def function(x):
        stored = np.zeros(2)
        for at, item in enumerate(x * np.ones(20)):  # noqa: B007
            if x < -5:
                raise ValueError(at)
        stored[0] = x
        return stored + item

    assert_as_python(function)


def test_a_new_order_of_what_was_picked_is_seen_at_the_next_call():
    pair = [collections.OrderedDict(a=at, b=5.0) for at in (1.0, 2.0)]
    compiled = tg.jit(lambda x: next(iter(by_statement(x, pair).values())))
    assert compiled(1.0) == 2
    for entries in pair:
        entries.move_to_end("a")
    assert compiled(1.0) == 5
