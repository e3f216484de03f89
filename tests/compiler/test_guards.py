"""A change to anything that a compiled function read takes effect at the next call."""

import dataclasses
import gc
import importlib.util
import os
import sys
import threading
import weakref
from collections import ChainMap, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from decimal import Decimal
from functools import cache, partial, singledispatch
from types import MappingProxyType, ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.sparse
from support import needs_gil

import tangens as tg

STEP = 1.0


def helper():
    return STEP


def rebind_global():
    return helper, lambda: globals().update(STEP=STEP + 1)


def rebind_cell():
    value = 1.0

    def change():
        nonlocal value
        value += 1

    return lambda: value, change


def nested_item():
    config = {"solver": [{"dt": 1.0}]}
    return lambda: config["solver"][0]["dt"], lambda: config["solver"][0].update(dt=2.0)


def new_key():
    config = {}
    return lambda: config.get("dt", 1.0), lambda: config.update(dt=2.0)


def grown(kind):
    items = kind([1.0])
    return lambda: sum(items), lambda: (items.add if kind is set else items.append)(2.0)


def element(select):
    data = select(np.ones((9, 9)))
    return lambda: float(np.median(data) + data.max()), lambda: data.__setitem__(0, 5)


def attribute():
    options = SimpleNamespace(inner=SimpleNamespace(dt=1.0))
    return lambda: options.inner.dt, lambda: setattr(options.inner, "dt", 2.0)


def through_methods(change):
    class Base:
        factor = 1.0

        @property
        def step(self):
            return self.factor * self.dt

    class Model(Base):
        def __call__(self):
            return self.step

    model = Model()
    model.dt = 1.0
    return partial(model), lambda: change(model, Base)


def slot():
    class Slotted:
        __slots__ = ("dt",)

    holder = Slotted()
    holder.dt = 1.0
    return lambda: holder.dt, lambda: setattr(holder, "dt", 2.0)


def default():
    def read(values=[1.0]):  # noqa: B006
        return values[0]

    return read, lambda: read.__defaults__[0].insert(0, 2.0)


def custom_rule():
    state = {"slope": 1.0}
    function = tg.custom_jvp(lambda x: x)
    function.defjvps(lambda t, *_: state["slope"] * t)
    return lambda: tg.grad(function)(1.0), lambda: state.update(slope=2.0)


def inner_jit():
    state = [1.0]
    inner = tg.jit(lambda: state[0])
    return lambda: inner(), lambda: state.__setitem__(0, 2.0)


def made_inside():
    state = {"dt": 1.0}

    class Simulation:
        def __init__(self):
            self.h = state["dt"]

    return lambda: Simulation().h, lambda: state.update(dt=2.0)


def imported_inside():
    module = sys.modules["settings_of_a_test"] = ModuleType("settings_of_a_test")
    module.dt = 1.0

    def read():
        from settings_of_a_test import dt

        return dt

    return read, lambda: setattr(module, "dt", 2.0)


def hidden_by_a_subclass():
    class Base:
        dt = 1.0

    class Derived(Base):
        pass

    return lambda: Derived.dt, lambda: setattr(Derived, "dt", 2.0)


def optional_attribute():
    options = SimpleNamespace()
    return lambda: getattr(options, "dt", 1.0), lambda: setattr(options, "dt", 2.0)


def behind(wrap):
    data = {"dt": 1.0}
    read = wrap(data)
    return lambda: read("dt"), lambda: data.update(dt=2.0)


def inside_a_library_object():
    matrix, arrays = scipy.sparse.eye_array(2, format="csr"), deque([np.ones(2)])
    return lambda: (matrix @ arrays[0]).sum(), lambda: (
        matrix.data.fill(2),
        arrays.appendleft(np.ones(2)),
    )


def own_primitive():
    state = [1.0]
    scaled = tg.elementwise(
        "scaled", lambda x: state[0] * x, [lambda x, y: state[0]], expand=lambda x: state[0] * x
    )
    return lambda: tg.grad(lambda x: tg.fori_loop(0, 2, lambda _, y: scaled(y), x))(
        1.0
    ), lambda: state.insert(0, 2.0)


def reloaded(name):
    def read(value=1.0, *, scale=1.0):
        return value * scale

    def newer(value=2.0, *, scale=2.0):
        return 2 * value * scale

    return lambda: read(), lambda: setattr(read, name, getattr(newer, name))


def in_a_script(source, **changes):
    script = {"__name__": "script", "dt": 1.0, "name": "d"}
    exec(f"def read(): return {source}", script)
    return script["read"], lambda: script.update(changes)


def reordered():
    weights = {"a": 1.0, "b": 2.0}
    return lambda: next(iter(weights.values())), lambda: weights.update(a=weights.pop("a"))


def address_used_again():
    recent = deque([float("1")], maxlen=1)
    return lambda: recent[0], lambda: [recent.append(float(x)) for x in "23"]


def replaced_part(name):
    class Slow:
        def rate(self):
            return self.dt

    class Fast:
        def rate(self):
            return 2.0

    model = Slow()
    model.dt = 1.0
    return lambda: model.rate(), lambda: setattr(
        model, name, {"__class__": Fast}.get(name, {"dt": 2.0})
    )


def optional_slot(is_set):
    holder = type("Slotted", (), {"__slots__": ("dt",)})()
    toggle = [partial(setattr, holder, "dt", 2.0), partial(delattr, holder, "dt")]
    is_set and toggle[0]()
    return lambda: getattr(holder, "dt", 1.0), toggle[is_set]


def setting_of_a_library():
    return lambda: float(os.environ.get("DT_OF_A_TEST", "1")), lambda: os.environ.update(
        DT_OF_A_TEST=os.environ.get("DT_OF_A_TEST", "1") + "1"
    )


def computed_name():
    module, letter = ModuleType("settings"), "t"
    module.dt = 1.0
    return lambda: getattr(module, "d" + letter), lambda: setattr(module, "dt", 2.0)


def relative_import():
    module = sys.modules["package_of_a_test.settings"] = ModuleType("package_of_a_test.settings")
    sys.modules["package_of_a_test"] = ModuleType("package_of_a_test")
    module.dt, script = (
        1.0,
        {"__name__": "package_of_a_test.model", "__package__": "package_of_a_test"},
    )
    exec("def read():\n from .settings import dt\n return dt", script)
    return script["read"], lambda: setattr(module, "dt", 2.0)


def context_variable():
    variable = ContextVar("dt", default=1.0)
    return lambda: variable.get(), lambda: variable.set(2.0)


def weak_reference():
    reference = weakref.ref(data := np.ones(2))
    return lambda: float(reference()[0]), lambda: data.fill(2)


def record():
    row = (table := np.ones(2, [("dt", float)]))[0]
    return lambda: float(row["dt"]), lambda: table["dt"].fill(2)


def mask():
    data = np.ma.array([1.0, 3.0], mask=[False, False])
    return lambda: float(data.mean()), lambda: data.__setitem__(0, np.ma.masked)


def overload():
    state, read = [1.0], singledispatch(lambda _: 0.0)
    read.register(int, lambda _: state[0])
    return lambda: read(0), lambda: state.insert(0, 2.0)


def class_body():
    state = [1.0]

    def read():
        class Local:
            dt = state[0]

        return Local.dt

    return read, lambda: state.insert(0, 2.0)


def behind_a_cache(clears):
    settings = cache(lambda: SimpleNamespace(dt=1.0))
    settings().dt = 2.0
    return lambda: settings().dt, settings.cache_clear if clears else lambda: setattr(
        settings(), "dt", 3.0
    )


def in_a_table(read, change):
    table = pd.DataFrame({"a": np.arange(600.0), "b": 1.0, "text": "x"})
    return lambda: float(read(table)), lambda: change(table)


def through_an_operator(read):
    state = [1.0]

    class Number:
        value = 1.0

        def __add__(self, _):
            return self.value * state[0]

        def __iter__(self):
            yield self + 0

    return lambda: read(Number()), lambda: state.insert(0, 2.0)


def called_back(call):
    options = SimpleNamespace(dt=1.0)
    return lambda: call(lambda *_: options.dt), lambda: setattr(options, "dt", 2.0)


def part_of_a_large_array(index, written):
    data = np.ones((100, 100))
    return lambda: float(np.sum(data[index])), lambda: data.__setitem__(written, 2.0)


def unpacked():
    pairs = [[1.0, 1.0]]
    return lambda: sum(a * b for a, b in pairs), lambda: pairs[0].__setitem__(0, 2.0)


def in_a_converter():
    options = SimpleNamespace(dt=1.0)

    @tg.autoinit
    class Step(tg.TreeClass):
        size: float = tg.field(on_setattr=[lambda x: x * options.dt])

    return lambda: Step(1.0).size, lambda: setattr(options, "dt", 2.0)


def held_by(wrap):
    options = SimpleNamespace(dt=1.0)
    held = wrap(lambda *_: options.dt)
    read = lambda: held(np.ones(1))[0] if callable(held) else held.copy()["missing"]
    return read, lambda: setattr(options, "dt", 2.0)


def attribute_dict():
    options = type("Options", (dict,), {"__getattr__": dict.__getitem__})(dt=1.0)
    return lambda: options.dt, lambda: options.update(dt=2.0)


def behind_a_proxy():
    (options := type("Options", (), {})()).dt = 1.0
    proxy = weakref.proxy(options)
    return lambda: proxy.dt, lambda: setattr(options, "dt", 2.0)


def searched(kind):
    items = kind({1: 1})
    return lambda: 1.0 + (2 in items), lambda: (items.extend if kind is list else items.update)(
        {2: 2}
    )


def event():
    flag = threading.Event()
    return lambda: 1.0 + flag.is_set(), flag.set


def in_a_pattern():
    options = SimpleNamespace(mode="a")

    def read():
        match "a":
            case options.mode:
                return 1.0
        return 2.0

    return read, lambda: setattr(options, "mode", "b")


CASES = [
    *(partial(held_by, wrap) for wrap in (defaultdict, tg.numpy.vectorize, lambda f: np.frompyfunc(f, 1, 1))),
    attribute_dict, behind_a_proxy, event, *(partial(searched, kind) for kind in (dict, set, list)),
    in_a_converter, unpacked, in_a_pattern, partial(behind_a_cache, False), partial(behind_a_cache, True),
    *(partial(through_an_operator, read) for read in (lambda x: x + 1, sum, lambda x: max(*x, 0))),
    *(partial(called_back, call) for call in (
        lambda f: next(map(f, [0])), lambda f: tg.tree_map(f, [0])[0], lambda f: float(np.vectorize(f)(0)),
        lambda f: min([1, 2], key=lambda x: x * (1.5 - f())), lambda f: scipy.integrate.quad(f, 0, 1)[0],
    )),
    *(partial(part_of_a_large_array, *pair) for pair in [
        ((3, 4), (3, 4)), (3, (3, 9)), (np.s_[:, 5], (9, 5)), (([1, 7], [2, 2]), (7, 2)), (np.s_[::-1, :50], (0, 0)),
    ]),
    *(partial(in_a_table, *pair) for pair in [
        (lambda t: t["a"].sum(), lambda t: t.iloc.__setitem__((5, 0), 0.0)),
        (lambda t: t.b.sum(), lambda t: t.__setitem__("b", 2.0)),
        (lambda t: t["a"][0], lambda t: setattr(t, "index", t.index[::-1])),
        (lambda t: t["a"].sum(), lambda t: setattr(t, "columns", ["b", "a", "text"])),
        (lambda t: len(t), lambda t: t.loc.__setitem__(600, [0.0, 0.0, "x"])),
        (lambda t: (t.text == "x").sum(), lambda t: t.loc.__setitem__((5, "text"), "y")),
    ]),
    reordered, address_used_again, setting_of_a_library, computed_name, relative_import, context_variable,
    weak_reference, record, mask, overload, class_body, partial(optional_slot, False), partial(optional_slot, True),
    *(partial(reloaded, name) for name in ("__code__", "__defaults__", "__kwdefaults__")),
    *(partial(replaced_part, name) for name in ("__class__", "__dict__")),
    *(partial(in_a_script, source, dt=2.0) for source in ("eval('dt')", "globals()[name + 't']")),
    partial(in_a_script, "abs(-1.0)", abs=float),
    made_inside, imported_inside, hidden_by_a_subclass, optional_attribute, inside_a_library_object, own_primitive,
    *(partial(behind, wrap) for wrap in (lambda d: d.get, lambda d: ChainMap(d).get, lambda d: MappingProxyType(d).get)),
    rebind_global, rebind_cell, nested_item, new_key, attribute, slot, default, custom_rule, inner_jit,
    *(partial(grown, kind) for kind in (list, set, deque)),
    *(partial(element, select) for select in (np.ravel, np.transpose, lambda x: x[::-1, 2])),
    partial(through_methods, lambda model, _: setattr(model, "dt", 2.0)),
    partial(through_methods, lambda model, _: setattr(model, "factor", 2.0)),
    partial(through_methods, lambda _, base: setattr(base, "factor", 2.0)),
]  # fmt: skip


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("with_and_without_source")
def test_a_change_takes_effect(case):
    read, change = case()
    function, derivative = tg.jit(lambda x: x * read()), tg.grad(tg.jit(lambda x: x * read()))
    before = read()
    assert function(1.0) == function(1.0) == derivative(1.0) == derivative(1.0) == before
    change()
    assert function(1.0) == derivative(1.0) == read() != before


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "change",
    [
        lambda x: setattr(x, "shape", (3, 2)),
        lambda x: setattr(x, "dtype", np.int64),
        lambda x: x.resize((400, 3), refcheck=False),
        lambda x: x.__setstate__(np.ones((2, 3)).__reduce__()[2]),
    ],
)
def test_an_array_that_is_remade_in_place(change):
    data = np.arange(6.0).reshape(2, 3).copy()
    read = lambda: float(data[1, 0]) + 10 * len(data)
    function, before = tg.jit(lambda x: x * read()), read()
    assert function(1.0) == function(1.0) == before
    change(data)
    assert function(1.0) == read() != before


def test_attributes_of_self():
    class Model:
        @tg.jit
        def apply(self, x):
            return self.dt * x

    first, second = Model(), Model()
    first.dt, second.dt = 1.0, 2.0
    assert (first.apply(1.0), second.apply(1.0), first.apply(1.0)) == (1, 2, 1)
    first.dt = 3.0
    assert first.apply(1.0) == 3


def test_what_was_not_read_may_change_freely():
    traces, state, holder = [], {"dt": 2.0, "log": 0}, SimpleNamespace(rate=3.0, visits=0)
    function = tg.jit(lambda x: traces.append(None) or x * state["dt"] * holder.rate)
    for step in range(3):
        state["log"] = holder.visits = step
        assert function(1.0) == 6
    assert len(traces) == 1


def test_new_values_in_a_closed_over_array_reuse_the_code(monkeypatch):
    data = np.ones(30)
    function = tg.jit(lambda x: data @ x)
    assert function(np.ones(30)) == 30
    monkeypatch.setattr("tangens.compiler.pipeline.load", None)
    data[0] = 11
    assert function(np.ones(30)) == 40


def test_the_static_part_of_a_tree_counts_by_bits_and_is_watched():
    class Scaled:
        def __init__(self, value, settings):
            self.value, self.settings = value, settings

    tg.register_tree(
        Scaled, lambda s: ([s.value], s.settings), lambda static, xs: Scaled(*xs, static)
    )
    function = tg.jit(lambda s: s.value * getattr(s.settings, "factor", s.settings))
    assert [repr(function(Scaled(1, x)).item()) for x in (1, 1.0, 0.0, -0.0)] == [
        "1",
        "1.0",
        "0.0",
        "-0.0",
    ]
    settings = SimpleNamespace(factor=2)
    assert function(Scaled(1, settings)) == 2
    settings.factor = 3
    assert function(Scaled(1, settings)) == 3


def test_what_the_methods_of_an_argument_read():
    settings = {"scale": 2.0}

    class Model(tg.TreeClass):
        shift = 0.0

        def __call__(self, x):
            return settings["scale"] * x + self.shift

    apply = tg.jit(lambda model, x: model(x))
    assert apply(Model(), 1.0) == 2
    settings["scale"] = 3.0
    assert apply(Model(), 1.0) == 3
    Model.shift = 1.0
    assert apply(Model(), 1.0) == 4


@pytest.mark.parametrize("make", [dataclasses.dataclass, tg.autoinit])
def test_a_closed_over_tree_that_is_flattened(make):
    bases = (tg.TreeClass,) if make is tg.autoinit else ()
    tree = make(type("Tree", bases, {"__annotations__": {"unnamed": object}}))(array := np.ones(2))
    total = tg.jit(lambda: sum(leaf.sum() for leaf in tg.tree_leaves(tree)))
    assert total() == 2
    array[0] = 2
    assert total() == 3


def test_a_closed_over_compiled_method():
    class Model:
        scale = 2.0

        @tg.jit
        def apply(self, x):
            return self.scale * x

    bound = (model := Model()).apply
    function = tg.jit(lambda x: bound(x))
    assert function(1.0) == 2
    model.scale = 3.0
    assert function(1.0) == 3


def test_each_thread_sees_its_own_locals():
    local = threading.local()
    function = tg.jit(lambda x: x * local.dt)

    def run(dt):
        local.dt = dt
        return function(1.0)

    with ThreadPoolExecutor(1) as pool:
        assert [run(2.0), pool.submit(run, 3.0).result(), function(1.0)] == [2, 3, 2]


def test_static_values_that_cannot_be_hashed():
    function = tg.jit(lambda x, options: x * options["rates"][-1], static_argnums=1)
    options = {"rates": [2.0]}
    assert function(1.0, options) == function(1.0, options) == 2
    options["rates"].append(3.0)
    assert (function(1.0, options), function(1.0, {"rates": [2.0]})) == (3, 2)
    options["rates"] = rates = np.ones(2)
    assert function(1.0, options) == 1
    rates[-1] = 4
    assert function(1.0, options) == 4


def test_static_values_that_are_equal_but_not_alike():
    class Tagged(list):
        pass

    first, second = Tagged(), Tagged()
    first.tag, second.tag = "a", "bb"
    function = tg.jit(lambda x: len(str(getattr(x, "tag", x))), static_argnums=0)
    assert list(map(function, [first, second, Decimal("1"), Decimal("1.00")])) == [1, 2, 1, 4]


def test_a_generator_without_a_seed_raises():
    def noisy(x, seed):
        return x + np.random.default_rng(seed).normal()

    function = tg.jit(noisy, static_argnums=1)
    assert function(1.0, 5) == noisy(1.0, 5)
    with pytest.raises(RuntimeError, match=r"tg\.random"):
        function(1.0, None)
    assert sys.getprofile() is None


def installed(folder, name, source):
    """A module of the user's, wherever it lies and whatever it is called."""
    (folder / "site-packages").mkdir()
    (path := folder / "site-packages" / f"{name}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(name, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.mark.parametrize("name", ["physics", "wave"])
def test_a_module_of_the_users_wherever_it_is_installed(tmp_path, monkeypatch, name):
    source = (
        "SCALE = 1.0\nclass Planet:\n    def weight(self, m):\n        return SCALE * self.g * m\n"
    )
    monkeypatch.setitem(sys.modules, name, module := installed(tmp_path, name, source))
    (planet := module.Planet()).g = 9.81
    function = tg.jit(lambda m: planet.weight(m))
    assert function(1.0) == 9.81
    planet.g = 1.62
    assert function(1.0) == 1.62
    module.SCALE = 2.0
    assert function(1.0) == 3.24


def test_all_that_an_operator_of_the_users_installed_package_could_read(tmp_path, monkeypatch):
    source = "class Mixture:\n    def __mul__(self, x):\n        return x * SPECIES[-1]['mass']\n"
    source += "SPECIES = [{'mass': 1.0} for _ in range(300)]"
    monkeypatch.setitem(sys.modules, "mixtures", module := installed(tmp_path, "mixtures", source))
    (metadata := tmp_path / "site-packages" / "mixtures-1.0.dist-info").mkdir()
    for name, text in {
        "direct_url.json": "{}",
        "INSTALLER": "pip",
        "RECORD": "mixtures.py,,",
    }.items():
        (metadata / name).write_text(text)
    function = tg.jit(lambda x: module.Mixture() * x)
    assert function(1.0) == 1
    module.SPECIES[-1]["mass"] = 2.0
    assert function(1.0) == 2


def test_only_the_part_that_was_read_is_watched():
    traces, data, table = (
        [],
        np.ones(5000),
        pd.DataFrame({"a": np.ones(5000), "b": 1.0, "text": "x"}),
    )
    layers = [SimpleNamespace(size=2.0, visits=0)]

    def read(x):
        traces.append(None)
        return x * data[7] * len(data) * table["a"].sum() * len(table) * sum(x.size for x in layers)

    function = tg.jit(read)
    for step in range(3):
        data[8] = table.iloc[0, 1] = layers[0].visits = step
        assert function(1.0) == 2 * 5000**3 == 2 * table.a.mean() * 5000**3
    assert len(traces) == 1


class Kept:
    """Its method is compiled once for all instances, which lead back to themselves."""

    __slots__ = ("parts", "weights")

    def __init__(self):
        self.weights = np.ones(3)
        self.parts = {"weights": [self.weights]}

    @tg.jit
    def apply(self, x):
        return x * self.parts["weights"][0].sum()


class KeptInCycle(Kept):
    def __init__(self):
        super().__init__()
        self.parts["scale"] = lambda: len(self.weights)

    @tg.jit
    def apply(self, x):
        return x * self.parts["scale"]() * self.weights[0]


@pytest.mark.parametrize("kind", [Kept, KeptInCycle])
@needs_gil
def test_a_dropped_object_is_freed(kind):
    references = []
    for _ in range(3):
        model = kind()
        assert model.apply(1.0) == model.apply(1.0) == 3
        references.append(weakref.ref(model.weights))
    del model
    gc.collect()
    # An object without weak references is let go at the next trace.
    assert [x() is None for x in references] == [True, True, kind is KeptInCycle]


@needs_gil
def test_a_dropped_variable_is_freed_and_its_address_means_nothing():
    options = {"data": [np.full(3, 1.0)]}
    function = tg.jit(lambda x: x * options["data"][0].sum())
    for value in range(2, 6):
        assert function(1.0) == 3 * (value - 1)
        reference, options = weakref.ref(options["data"][0]), None
        assert reference() is None
        options = {"data": [np.full(3, float(value))]}


def test_a_thread_local_object_may_die_while_the_collector_runs():
    local = threading.local()
    local.data = [np.ones(3)]
    function, thresholds = tg.jit(lambda x: x * local.data[0][0]), gc.get_threshold()
    assert function(1.0) == 1
    gc.set_threshold(1)
    try:
        local = SimpleNamespace(data=[np.zeros(3)])
    finally:
        gc.set_threshold(*thresholds)
    assert function(1.0) == 0


@pytest.mark.parametrize(
    "hide", [tg.freeze, lambda x: tg.freeze({"in": [x]}), lambda x: tg.Partial(x.get)]
)
def test_an_object_inside_a_frozen_leaf_is_watched(hide):
    class Options:
        def get(self):
            return self.dt

    def read(hidden):
        found = tg.unfreeze(hidden)
        return found() if callable(found) else tg.tree_leaves(found)[0].dt

    (options := Options()).dt = 1.0
    function = tg.jit(lambda tree: tree[0] * read(tree[1]))
    assert function([1.0, hide(options)]) == 1
    options.dt = 2.0
    assert function([1.0, hide(options)]) == 2
