"""Runs a program in modules of its own, and records each call and the state that it leaves."""

import re
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import contextmanager
from contextvars import Context, ContextVar
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import CellType, FunctionType, MethodType, ModuleType
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzing.objects.programs import EDITED, NO_SOURCE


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
                file.write_text(text.replace("k + ", "k - ").replace("self.a", "self.b") if EDITED in remark else text)  # fmt: skip
            modules[file.stem] = compile(text, str(file), "exec")
        yield modules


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


class Part(NamedTuple):
    path: str
    value: object


def state_of(main):
    """Each number that the program's variables hold, and the type of each holder, in order."""
    library = next(x for x in vars(main).values() if _is_beside(x, main))
    variables = {**vars(main), **{f"library.{name}": x for name, x in vars(library).items()}}
    roots = [item for item in variables.items() if re.fullmatch(r"f|p|(library\.)?g\d+", item[0])]
    return [part for name, x in roots for part in _parts(name, x, ())]


def _is_beside(x, main):
    return type(x) is ModuleType and getattr(x, "__file__", "").startswith(str(Path(main.__file__).parents[1]))  # fmt: skip


def _parts(path, x, above):
    if issubclass(type(x), int | float | np.number):  # A tracer may pass `isinstance`.
        yield Part(path, float(x))
    elif id(x) not in above:
        yield Part(path, x if type(x) is str else type(x).__name__)
        for key, child in _children(x):
            yield from _parts(f"{path}[{key!r}]", child, (*above, id(x)))


def _children(x):
    if type(x).__module__.startswith("tangens"):
        return []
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
    names = [*getattr(type(x), "__slots__", ()), *getattr(x, "__dict__", ()), "a"]
    is_cached = lambda name: name == "w" and type(x).__name__ == "Lazy"
    names = sorted({name for name in names if not name.startswith("__") and not is_cached(name)})
    return [(name, getattr(x, name)) for name in names if hasattr(x, name)]
