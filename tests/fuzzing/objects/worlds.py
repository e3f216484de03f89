"""Runs a program in modules of its own, and records each call and the state that it leaves."""

import re
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import contextmanager
from contextvars import Context, ContextVar
from functools import cached_property, partial, reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from types import CellType, FunctionType, MethodType, ModuleType
from unittest import mock

import numpy as np
import pandas as pd

import tangens as tg
from fuzzing.objects.programs import EDITED, NO_SOURCE
from tangens.core.tracer import Tracer


@contextmanager
def installed(source):
    """Writes a program's files, and gives the code of each module by its name."""
    _, *parts = re.split(r"^# (\S+\.py)(.*)\n", source, flags=re.M)
    with TemporaryDirectory() as folder:
        modules = {}
        for name, remark, text in zip(parts[::3], parts[1::3], parts[2::3]):
            file = Path(folder, name)
            file.parent.mkdir(exist_ok=True)
            if NO_SOURCE not in remark:
                file.write_text(_edited(text) if EDITED in remark else text)
            modules[file.stem] = compile(text, str(file), "exec")
        yield modules


def _edited(text):
    """Other code, in the same lines and columns."""
    return text.replace("k + ", "k - ").replace("self.a", "self.b").replace("[0]", "[1]")


def in_new_world(modules, run):
    """`run(main)`, on a main module and a library that have just been imported."""
    before = {name: sys.modules.get(name) for name in modules}

    def imported():
        for name, code in modules.items():
            sys.modules[name] = module = ModuleType(name)
            module.__file__ = code.co_filename
            exec(code, vars(module))
        return run(module)

    try:
        return Context().run(imported)
    finally:
        for name, module in before.items():
            sys.modules.pop(name, None)
            if module:
                sys.modules[name] = module


def _while_loop(goes_on, step, carry):
    while goes_on(carry):
        carry = step(carry)
    return carry


def in_plain_python():
    """While this is entered, the transformations and loops in a program are Python's own."""
    return mock.patch.multiple(
        tg,
        jit=lambda f: f,
        checkpoint=lambda f: f,
        vmap=lambda f: lambda rows: np.array([f(row) for row in rows]),
        cond=lambda holds, yes, no: yes() if holds else no(),
        while_loop=_while_loop,
        fori_loop=lambda start, stop, step, first: reduce(
            lambda carry, i: step(i, carry), range(start, stop), first
        ),
        scan=lambda step, first, rows: (reduce(lambda c, row: step(c, row)[0], rows, first), None),
    )


def state_of(variables):
    """A path and a value for each number in these, and a path and a type for all else, in order."""
    return [part for name, x in variables.items() for part in _parts(name, x, ())]


def variables_of(modules):
    """Those that the program can change, in the world that is running."""
    spaces = {module: vars(sys.modules[module]) for module in modules}
    return {
        f"{module}.{name}": space[name]
        for module, space in spaces.items()
        for name in space
        if re.fullmatch(r"f|p|g\d+", name)
    }


def _parts(path, x, above):
    if issubclass(type(x), Tracer):
        x = np.asarray(x + 0)[()]  # One that has escaped must raise here, as at any other use.
    if isinstance(x, int | float | np.number):
        yield path, float(x)
    elif id(x) not in above:
        yield path, x if type(x) is str else type(x).__name__
        for key, child in _children(x):
            yield from _parts(f"{path}[{key!r}]", child, (*above, id(x)))


def _children(x):
    match x:
        case pd.Series() | pd.DataFrame():
            return enumerate([*map(list, x.axes), x.to_numpy()])
        case Mapping():
            return x.items()
        case list() | tuple() | deque() | bytearray():
            return enumerate(x)
        case np.ndarray():
            return enumerate(x.ravel())
        case set():
            return enumerate(sorted(x))
        case FunctionType():
            return [*enumerate([x.__closure__, x.__defaults__, x.__kwdefaults__]), *vars(x).items()]
        case CellType():
            return [(0, x.cell_contents)]
        case MethodType():
            return [(0, x.__self__)]
        case partial():
            return enumerate([x.args, x.keywords])
        case ContextVar():
            return [(0, x.get())]
    # The `a` may be the class's. Whether a cache has been filled yet is no difference.
    names = sorted({*getattr(type(x), "__slots__", ()), *getattr(x, "__dict__", ()), "a"})
    return [
        (name, getattr(x, name))
        for name in names
        if not (re.match("_[_a-z]", name) or type(getattr(type(x), name, None)) is cached_property)
        and hasattr(x, name)
    ]
