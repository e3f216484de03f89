"""Sorts against Python's `sorted`, which is stable."""

import numpy as np
import pytest
from support import RUNNERS, assert_same, assert_same_bits

import tangens as tg
import tangens.numpy as tnp
from tangens.algorithms.selection import _sample
from tangens.primitives.foreign import foreign

FLOATS = [-np.inf, -1.5, -1e-40, -0.0, 0.0, 1e-40, 2, np.inf, np.nan, -np.nan]
CHOICES = {
    np.float64: FLOATS,
    np.float32: FLOATS,
    np.int64: [-(2**63), -1, 0, 2**63 - 1],
    np.uint8: [0, 1, 255],
    bool: [False, True],
    complex: [complex(a, b) for a in (-0.0, 0.0, 1, np.nan) for b in (-1, -0.0, 0.0, np.nan)],
}


def order_of(row, descending):
    def key(at):
        parts = row[at].real, row[at].imag
        numbers = [0 if x != x else -x if descending else x for x in parts]
        return [x != x for x in parts] + numbers

    row = row.tolist()
    return sorted(range(len(row)), key=key)


def both_ways(x):
    return [f(x, descending=way) for way in (False, True) for f in (tnp.argsort, tnp.sort)]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("dtype", "length"),
    [(np.float64, n) for n in (0, 1, 2, 3, 13, 32, 33, 400)]
    + [(dtype, n) for dtype in list(CHOICES)[1:] for n in (7, 400)]
    + [(np.float32, 14)],
)
def test_equal_elements_keep_their_order(dtype, length):
    x = np.random.default_rng(length).choice(np.array(CHOICES[dtype], dtype), (20, length))
    expected = []
    for descending in (False, True):
        order = np.array([order_of(row, descending) for row in x], np.int64)
        expected += [order, np.take_along_axis(x, order, -1)]
    for run in RUNNERS if length in (3, 400) else RUNNERS[:2]:
        assert_same_bits(run(both_ways)(x), expected)


@pytest.mark.sweep
@pytest.mark.parametrize("length", [3, 18, 33])
def test_numpys_own_names(length):
    x = np.random.default_rng(length).choice(FLOATS, (length, 40))
    ordered = lambda x: (np.sort(x, 0), x.argsort(0, kind="stable"), np.lexsort(x[:3]))
    assert_same(tg.jit(ordered)(x), ordered(x))
    stably = lambda x: np.sort(x, 0, stable=True)
    assert_same_bits(tg.jit(stably)(x), stably(x))


@pytest.mark.parametrize("run", RUNNERS[:2])
@pytest.mark.parametrize("length", [5, 33, 1200])
def test_the_derivative_follows_each_tied_element(run, length):
    x, weights = np.random.default_rng(0).choice([1.0, 2, 3], length), np.arange(float(length))
    found = run(tg.grad(lambda x: tnp.sort(x, descending=True) @ weights))(x)
    assert_same(found[order_of(x, descending=True)], weights)


def test_other_axes_and_other_elements():
    x = np.array([[1, 3], [1, 3]])
    for run in RUNNERS[:2]:
        assert run(lambda x: tnp.argsort(x, None, descending=True))(x).tolist() == [1, 3, 0, 2]
        assert run(lambda x: tnp.argsort(x, 0, descending=True))(x).tolist() == [[0, 0], [1, 1]]
    assert tnp.argsort(["b", "c", "a", "c"], descending=True).tolist() == [1, 3, 0, 2]
    assert_same(tnp.sort([1, np.nan, 2], descending=True), np.array([2, 1, np.nan]))
    assert tnp.sort(["b", "a"]).tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="kind"):
        tg.jit(lambda x: np.sort(x, kind="bubble"))(x)


def hard_rows(dtype, length):
    """Distinct, tied, ordered and clustered rows, and one that misleads a sample of it."""
    rng, steps = np.random.default_rng(length), np.arange(length)
    misleading = steps.copy()
    misleading[_sample(steps)] += length
    rows = [
        rng.permutation(length) - 99,
        steps % 2,
        steps,
        misleading,
        rng.integers(40, size=length),
    ]
    rows = [*np.array(rows).astype(dtype), rng.choice(np.array(CHOICES[dtype], dtype), length)]
    if np.dtype(dtype).kind == "f":
        cluster = 1 + rng.integers(50, size=length) * np.finfo(dtype).eps
        rows += [np.where(steps == 5, -np.inf, cluster), np.where(steps % 3, np.nan, rows[0])]
    return np.array(rows, dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_long_rows_need_no_python(dtype):
    def function(x):
        return tnp.sort(x), tnp.argsort(x), np.argsort(x), tnp.argpartition(x, 1400)

    x, compiled = hard_rows(dtype, 2100), tg.jit(function)
    order, found = np.array([order_of(row, False) for row in x]), compiled(x)
    assert_same_bits(found, function(x))
    assert_same_bits(found[:2], (np.take_along_axis(x, order, -1), order))
    assert_same(found[3][:, 1400], order[:, 1400])
    assert_same(np.sort(found[3][:, :1400]), np.sort(order[:, :1400]))
    calls = [node for node in compiled.inspect(x).graph.walk() if node.primitive is foreign]
    assert calls and not any(node.params["function"].is_python for node in calls)


@pytest.mark.parametrize(("dtype", "kth"), [(np.float64, [-1, 0, 50]), (bool, 7), (complex, 3)])
def test_a_partition_has_one_order(dtype, kth):
    x = np.random.default_rng(0).choice(np.array(CHOICES[dtype], dtype), (30, 60))
    found = tg.jit(lambda x: tnp.partition(x, kth))(x)
    assert_same_bits(found, tnp.partition(x, kth))
    assert_same_bits(found[:, kth], np.sort(x, stable=True)[:, kth])
    with pytest.raises(ValueError, match="out of bounds"):
        tnp.partition(x, 60)


def test_quantiles_of_long_rows_are_selected():
    x, quantile = hard_rows(np.float64, 2100), tg.jit(lambda x, q: np.nanquantile(x, q, 1))
    x[np.isinf(x)] = 0
    assert "order_statistics" in str(tg.trace(lambda x: np.median(x, 1))(x))
    for q in (0.0, 0.001, 0.31, 0.5, 0.999, 1.0):
        assert_same(quantile(x, q), np.nanquantile(x, q, 1))
    assert_same(tg.jit(lambda x: np.median(x, 0))(x.T), np.median(x, 1))


@pytest.mark.parametrize("run", RUNNERS[:2])
def test_the_derivative_of_a_long_median_follows_its_elements(run):
    x, expected = hard_rows(np.float64, 2100)[4], np.zeros(2100)
    expected[order_of(x, False)[1049:1051]] = 0.5
    assert_same(run(tg.grad(np.median))(x), expected)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_long_table_is_searched_whether_or_not_it_is_evenly_spaced(side):
    search, even = tg.jit(lambda *args: np.searchsorted(*args, side)), np.linspace(-1, 1, 200)
    ends = np.r_[-np.inf, even[3:], np.inf, np.nan]
    values = np.r_[even, np.linspace(-2, 2, 333), even**3, ends[[0, -2, -1]]]
    for table in (even, even**3, even.round(1), 0 * even, ends):
        np.testing.assert_array_equal(search(table, values), np.searchsorted(table, values, side))
