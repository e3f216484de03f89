"""Converted code does what the original does, and looks like it from outside."""

import doctest
import importlib.util
import linecache
import subprocess
import sys
import traceback
import warnings
from dataclasses import dataclass
from functools import partial, wraps

import numpy as np
import pytest

import tangens as tg
from tangens.frontend.source import source_of

TRANSFORMS = [
    tg.jit,
    lambda f: lambda x: tg.value_and_grad(f)(x)[0],
    lambda f: lambda x: tg.fori_loop(0, 1, lambda _, y: f(y), x),
]


def is_float(x):
    """Only converted code can tell this of a traced number."""
    return 1.0 if type(x) is float else 100.0


class Base:
    def scale(self, x):
        return is_float(x) * x

    @property
    def size(self):
        return 2.0


class Derived(Base):
    def __init__(self, x):
        self.__hidden = is_float(x)

    def scale(self, x, /, *rest, factor=2.0, **options):
        return factor * super().scale(x) * self.__hidden * super().size

    def __call__(self, x):
        return (lambda: self.__hidden)() * is_float(x) * x

    @classmethod
    def made(cls, x):
        return cls(x)


@dataclass
class Point:
    x: float


def doubled(function):
    @wraps(function)
    def wrapper(*args):
        return 2 * function(*args)

    return wrapper


@doubled
def decorated(
    x,
    unused=lambda: None,
):
    return is_float(
        x,
    )


def methods(x):
    return (
        Derived.made(x).scale(x) + Derived(x)(x) + partial(Derived.scale, factor=3)(Derived(x), x)
    )


def closures(x):
    total = 0.0

    def add(value):
        nonlocal total
        total += value * is_float(value)

    add(x), add(x)
    first, second = (lambda: is_float(x)), (lambda: 2 * is_float(x))
    return total + first() + 10 * second() + decorated(x)


def generators(x):
    def values():
        yield is_float(x)
        yield from (is_float(x) * k for k in (1, 2))

    table = {k: is_float(x) for k, (_, _) in enumerate(["ab", "cd"])}
    return x * sum(values()) + sum(map(is_float, [x])) + sum(table.values())


def statements(x):
    a, (b, *rest), table = x, (1, 2, 3), {"k": [0.0, 1.0]}
    table["k"][1:] = [x]
    table["k"][0] += is_float(x)
    del rest[0]
    with np.errstate(all="ignore"):
        b: float = b + len(f"{rest!r:>{9}}")
    try:
        table["missing"]
    except KeyError as error:
        b += len(error.args)
    match Point(x):
        case Point(x=float() as found) if b := b + 1:
            a = a + found
    return a * b + sum(table["k"]) + len(locals())


def recursive(x, depth=200):
    return recursive(x, depth - 1) if depth else x * is_float(x)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("function", [methods, closures, generators, statements, recursive])
def test_the_same_result(transform, function):
    assert transform(function)(1.5) == function(1.5)


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_a_file_that_was_edited_after_its_import(tmp_path):
    (path := tmp_path / "model.py").write_text("def f(x):\n    return abs(x) * 2\n")
    function = load(path).f
    assert source_of(function.__code__, function.__globals__)
    path.write_text("def f(x):\n    return abs(x) * 30\n")
    assert source_of(function.__code__, function.__globals__) is None
    assert (tg.jit(function)(1.0), tg.grad(function)(1.0)) == (2, 2)


def test_the_ways_that_a_module_changes_its_functions_code(tmp_path):
    (path := tmp_path / "model.py").write_text(
        "from __future__ import annotations\n"
        "from fractions import Fraction\n"
        "def f(x: Unknown):\n"
        "    def inner(y: Unknown): return y\n"
        "    return inner(x) * float(Fraction.from_float(2.0)) if type(x) is float else x\n"
        "π = 3; g = lambda x: π * x if type(x) is float else x\n",
        encoding="utf-8",
    )
    module = load(path)
    assert (tg.grad(module.f)(1.0), tg.jit(module.g)(1.0)) == (2, 3)


def test_a_notebook_cell_and_a_doctest(monkeypatch):
    text, names = "def f(x):\n    return np.abs(x) * (type(x) is float)\n", {"np": np, "tg": tg}
    monkeypatch.setitem(
        linecache.cache, "<cell>", (len(text), None, text.splitlines(True), "<cell>")
    )
    exec(compile(text, "<cell>", "exec"), names)
    assert tg.jit(names["f"])(2.0) == 2
    session = ">>> print(tg.jit(lambda x: x * (type(x) is float))(2.0))\n2.0\n"
    test = doctest.DocTestParser().get_doctest(session, names, "page", None, 0)
    assert not doctest.DocTestRunner().run(test).failed


def test_a_command_line():
    text = "import tangens as tg\nprint(tg.grad(lambda x: x * (type(x) is float))(2.0))"
    assert subprocess.check_output([sys.executable, "-c", text, "more"], text=True) == "1.0\n"


def fails(x):
    options = Point(1.0)
    return x * options.missing


def careful(x):
    warnings.warn("careful", stacklevel=1)
    return x


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_errors_warnings_and_debuggers_see_the_users_lines(transform):
    with pytest.raises(AttributeError, match="'Point' object has no attribute") as caught:
        transform(fails)(1.0)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.name, last.line[last.colno - 4 :]) == ("fails", "options.missing")
    lines, before = [], sys.gettrace()

    def debugger(frame, event, _):
        if frame.f_code.co_name == "careful":
            lines.extend([frame.f_lineno - careful.__code__.co_firstlineno] * (event == "line"))
            return debugger
        return None

    sys.settrace(debugger)
    try:
        with pytest.warns(UserWarning) as warned:
            transform(careful)(1.0)
    finally:
        sys.settrace(before)
    assert (lines, warned[0].filename) == ([1, 2], __file__)
