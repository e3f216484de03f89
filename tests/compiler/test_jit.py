import contextlib
import copy
import dataclasses
import gc
import operator
import pickle
import sys
from collections import deque

import numpy as np
import pytest
from support import assert_same, needs_gil

import tangens as tg
import tangens.numpy as tnp


def counted(function, **options):
    traces = []

    def noted(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return tg.jit(noted, **options), traces


def test_one_trace_for_each_kind_of_arguments():
    double, traces = counted(lambda x: 2 * x)
    kinds = [
        1.5,
        2,
        True,
        np.float64(3),
        np.float32(4),
        np.array(5.0),
        np.ones(3),
        np.ones(4),
        np.ones(3, int),
    ]
    for x in kinds * 2:
        assert_same(double(x), 2 * x)
    assert len(traces) == len(kinds)


def test_static_values_count_by_type_and_bits():
    describe, traces = counted(lambda value: repr(value), static_argnums=0)
    values = [
        1,
        1.0,
        True,
        0.0,
        -0.0,
        (1,),
        (1.0,),
        [1],
        {"a": 1},
        "1",
        None,
        np.ones(2),
        np.zeros(2),
    ]
    assert [describe(value) for value in values * 2] == [repr(value) for value in values * 2]
    assert len(traces) == len(values)


def test_a_static_parameter_is_so_by_name_and_by_position():
    for options in ({"static_argnums": 1}, {"static_argnames": "n"}, {"static_argnums": -1}):
        function = tg.jit(**options)(lambda x, n: x + tnp.arange(n))
        assert function(1.0, 2).tolist() == function(1.0, n=2).tolist() == [1, 2]


def test_strings_and_functions_in_a_tree_are_static():
    function = tg.jit(lambda options, x: options["f"](x) * len(options["name"]))
    assert function({"f": tnp.negative, "name": "ab"}, 1.0) == -2
    assert function({"f": tnp.square, "name": "abc"}, 2.0) == 12


def test_a_tuple_of_one_is_not_its_item():
    function = tg.jit(lambda x: x)
    assert [function(1.0), function((1.0,)), function(1.0), function(None)] == [1, (1,), 1, None]


def test_methods():
    class Model:
        scale = 3.0

        @tg.jit
        def apply(self, x):
            return self.scale * x

    assert Model().apply(2.0) == 6
    assert "multiply" in str(Model().apply.inspect(2.0).graph)


def odd_layouts():
    x = np.arange(40.0)
    unaligned = np.zeros(8 * 40 + 1, np.uint8)[1:].view(float)
    unaligned[:] = x
    return [x, x[::-1], np.repeat(x, 2)[::2], x.astype(">f8"), np.broadcast_to(1.0, 40), unaligned]


def test_any_layout_of_an_array():
    function, traces = counted(lambda x: x * np.arange(40))
    for x in odd_layouts():
        assert_same(function(x), x * np.arange(40))
    assert len(traces) == 1
    matrix = np.arange(6.0).reshape(2, 3)
    assert_same(tg.jit(lambda x: x[0])(matrix.T), matrix.T[0])


def test_integers_beyond_int64_raise():
    function = tg.jit(lambda n: n + 1)
    assert function(2**62) == 2**62 + 1
    for n in (2**63, 2**70):
        with pytest.raises(OverflowError):
            function(n)


def test_inspect():
    program = tg.jit(lambda x: tnp.sqrt(x) + 1).inspect(np.ones(100))
    assert "sqrt" in str(program.graph)
    assert "define void @kernel" in program.llvm
    assert "sqrt" in program.assembly


def test_under_a_plain_derivative_it_is_traced_once():
    function, traces = counted(lambda x: tnp.sum(x**3))
    assert [tg.grad(function)(np.array([x])).item() for x in (1.0, 2.0)] == [3, 12]
    assert len(traces) == 1


def test_closing_over_a_differentiated_value():
    gradient = tg.grad(lambda a: tg.jit(lambda x: a * a * x)(2.0))
    assert [gradient(1.0), gradient(3.0)] == [4, 12]


def test_an_elementwise_chain_and_its_sum_are_one_loop_without_memory():
    llvm = tg.jit(lambda x: tnp.sum(tnp.exp(x[1:] - x[:-1]) * 2 + 1)).inspect(np.ones(5000)).llvm
    assert "borrow" not in llvm
    assert "x i8], align 64" not in llvm.replace("[192 x i8]", "")  # The running totals.


def test_a_small_state_stays_in_registers():
    def solve(u):
        return tg.fori_loop(0, 100, lambda _, u: u + 0.1 * tnp.stack([u[1], -u[0]]), u)

    llvm = tg.jit(solve).inspect(np.ones(2)).llvm
    body = llvm[llvm.index("\nhead") : llvm.index("\ndone")]
    assert "load" not in body
    assert "store" not in body


@tg.jit
def cube(x):
    return x**3


def test_it_pickles_and_copies():
    assert pickle.loads(pickle.dumps(tg.jit(operator.neg)))(2.0) == -2
    assert copy.deepcopy(cube)(2.0) == 8


def test_repeated_gathers_take_linear_code():
    def squared(p):
        for _ in range(12):
            p = p[p]
        return p

    p = np.random.default_rng(0).permutation(40)
    assert_same(tg.jit(squared)(p), squared(p))
    assert tg.jit(squared).inspect(p).llvm.count("\n") < 3000


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_very_large_product_goes_to_blas(dtype):
    rng = np.random.default_rng(0)
    a, b = (
        rng.normal(size=(2, 800, 820)).astype(dtype),
        rng.normal(size=(2, 830, 820)).astype(dtype),
    )
    function = tg.jit(lambda a, b: a @ b.mT)
    assert "gemm" in str(function.inspect(a, b).graph)
    assert_same(function(a, b), a @ b.mT, atol=2000 * np.finfo(dtype).eps)  # 820 terms cancel.


def test_a_large_product_drops_masked_rows():
    x, w = np.random.default_rng(0).normal(size=(2, 60, 60))
    x[7, 3] = np.nan
    complete = ~np.isnan(x).any(axis=1, keepdims=True)
    gradient = tg.jit(tg.grad(lambda w, x: tnp.sum(tnp.where(complete, x @ w, 0))))
    for given in (x, np.nan_to_num(x)):
        assert_same(gradient(w, given), x[complete[:, 0]].T @ np.ones((59, 60)))


def test_a_softmax_needs_no_memory_but_its_result():
    def softmax(x):
        weights = tnp.exp(x - x.max())
        return weights / weights.sum()

    x, function = np.sin(np.arange(50_001.0)), tg.jit(softmax)
    assert_same(function(x), softmax(x))
    assert "borrow" not in function.inspect(x).llvm


def test_results_that_share_an_intermediate():
    def function(x):
        y = tnp.exp(x)
        total = y.sum()
        return y / total, y[::-1] * 2, y + 1, y[:20] * 3, y.reshape(5, 8) - 1

    assert_same(tg.jit(function)(np.arange(40.0) / 40), function(np.arange(40.0) / 40))


@pytest.mark.filterwarnings("ignore:jit has traced")
def test_trees_and_keywords_that_differ_slightly_each_get_their_own_code():
    Record, Other = (dataclasses.make_dataclass(name, "ab") for name in ("Record", "Other"))
    echo, traces = counted(lambda *args, **kwargs: (args, kwargs))

    def calls(x):
        key = "".join(["ke", "y"])  # Equal at each call, but another object.
        trees = [[x], (x,), [x, x], [[x]], [None], {key: x}, {"k": x}, {(1, 2): x}, {(1, 3): x}]
        trees += [Record(x, key), Record(x, "k"), Other(x, key), deque([x]), deque([x, x])]
        return [((tree,), {}) for tree in trees] + [
            ((x,), {"a": x}),
            ((x,), {"self": [x]}),
            ((), {"a": x, "b": 2 * x}),
            ((), {"b": 2 * x, "a": x}),
        ]

    for x in np.arange(1.0, 4.0):
        for args, kwargs in calls(x):
            assert (
                repr(echo(*args, **kwargs)) == repr(echo(*args, **kwargs)) == repr((args, kwargs))
            )
    assert len(traces) == len(calls(1.0))


def python_calls(function, *args, **kwargs):
    """The names of the Python functions that one call enters."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        function(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return names


@needs_gil
def test_a_repeated_call_on_arrays_and_numbers_enters_no_python():
    table, settings, rates = np.ones((2, 3)).T, {"unit": 2.0}, [1.0, 2.0]

    def function(x, n, label, *, y):
        return x @ table * sum(settings.values()) * sum(rates) + y, n + len(label)

    compiled, x = tg.jit(function), np.ones(3)
    compiled(x, 1, "label", y=1.0)
    assert python_calls(compiled, x, 2, "".join(["lab", "el"]), y=2.0) == []


def test_a_repeated_call_on_trees_takes_a_fast_path():
    function, x = tg.jit(lambda tree: tree["a"][0]), np.ones(3)
    trees = {"a": [x]}, {"a": (x, tg.freeze(1), tg.freeze(x), None)}, {"a": deque([x])}
    assert all("specialization" in python_calls(function, tree) for tree in trees)
    assert not any("specialization" in python_calls(function, tree) for tree in trees)


def equal_copies(x):
    """Arrays like `x`, whose dtypes are equal to its own but are other objects."""
    yield from (pickle.loads(pickle.dumps(x, protocol)) for protocol in (2, 4, 5))
    yield x.view(x.dtype.newbyteorder().newbyteorder())
    yield x.view(np.dtype(x.dtype, metadata={"unit": "m"}))
    yield x.view(np.longlong) if x.dtype == np.int64 else x


@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "u4", "f4", "f8", "c16"])
@needs_gil
def test_an_equal_dtype_takes_the_fast_path(dtype):
    function, x = tg.jit(lambda x: x[::-1]), np.arange(6).astype(dtype)
    function(pickle.loads(pickle.dumps(x)))
    for given in [x, *equal_copies(x)]:
        assert python_calls(function, given) == []
        assert_same(function(given), x[::-1])
    assert_same(function(x.astype(x.dtype.newbyteorder())), x[::-1])


def test_errors_on_the_fast_path_leak_no_results():
    function, x = tg.jit(lambda tree, i: (tree[0] + 1, tree[0][i])), np.ones(3, np.float32)
    function([x], 0)
    gc.collect()
    before = sys.getrefcount(x), sys.getrefcount(x.dtype)
    for _ in range(20):
        with contextlib.suppress(IndexError):
            function([x], 3)
    gc.collect()
    assert (sys.getrefcount(x), sys.getrefcount(x.dtype)) == before


def test_calls_leak_no_references():
    function, x = tg.jit(lambda tree: (tree[0], 3)), np.ones(3)
    trees = [x], [x, deque([x])], [x, deque([x, x])]
    constant = [function(tree) for tree in trees][-1][1]
    before = sys.getrefcount(x), sys.getrefcount(constant)
    for _ in range(5):
        for place in range(3):
            function(trees[place])
    assert (sys.getrefcount(x), sys.getrefcount(constant)) == before


@pytest.mark.parametrize(
    "result", [lambda _: None, tnp.sum, lambda x: (x + 0, 1), lambda x: {0: x}]
)
def test_repeated_calls_write_to_their_arguments(result):
    def function(tree, step, empty):
        tree["total"][...] += step
        tree["x"][1:] += tree["total"]
        empty[:] = 0
        return result(tree["x"])

    compiled, found, expected = (
        tg.jit(function),
        *({"total": np.array(0.0), "x": np.zeros(3)} for _ in range(2)),
    )
    for step in (1.0, 2.0, 3.0):
        results = compiled(found, step, np.ones(0)), function(expected, step, np.ones(0))
        assert tg.tree_equal(*results)
        assert tg.tree_equal(found, expected)


def test_a_repeated_call_still_refuses_what_it_cannot_write_to():
    outside, memory = np.ones(4), np.ones(8)

    @tg.jit
    def add(target, source):
        target += source * outside

    add(memory[:4], memory[4:])
    add(memory[:4], memory[4:])
    add(memory[::2], memory[1::2])
    assert memory.tolist() == [6, 3, 6, 3, 2, 1, 2, 1]
    locked = np.ones(4)
    locked.flags.writeable = False
    for target, source in [(memory[:4], memory[3:7]), (outside, memory[:4]), (locked, memory[:4])]:
        with pytest.raises(ValueError, match=r"overlaps|read-only"):
            add(target, source)


def test_the_cycle_collector_is_left_as_it_was():
    assert tg.jit(lambda x: x + gc.isenabled())(1.0) == 2
    assert gc.isenabled()
    gc.disable()
    try:
        assert tg.jit(lambda x: x + 0.375)(1.0) == 1.375
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_each_call_gets_containers_of_its_own():
    function = tg.jit(lambda x: {"b": [x, None], "a": (x + 1, {}), "kept": tg.freeze("text")})
    for _ in range(3):
        found = function(1.0)
        assert found == {"b": [1, None], "a": (2, {}), "kept": tg.freeze("text")}
        found["b"].clear()
        found["a"][1]["key"] = 0
