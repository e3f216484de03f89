"""Finds what a piece of Python code reads from outside itself."""

import dis
import re
import sys
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from types import CodeType
from typing import Any, NamedTuple

_CELLS = {op for name, op in dis.opmap.items() if re.fullmatch("LOAD_.*DEREF", name)}
_GLOBAL, _NAME, _CONSTANT, _ITEM, _IMPORT, _EXTENDED, _CACHE = (
    dis.opmap[name]
    for name in (
        "LOAD_GLOBAL",
        "LOAD_NAME",
        "LOAD_CONST",
        "BINARY_SUBSCR",
        "IMPORT_NAME",
        "EXTENDED_ARG",
        "CACHE",
    )
)
Keys = tuple[Any, ...]
"""The constant keys that follow a variable, as in `config["solver"]["dt"]`."""


class Reads(NamedTuple):
    globals: frozenset[tuple[str, Keys]]
    cells: frozenset[tuple[str, Keys]]
    imports: frozenset[str]
    names: frozenset[str]
    """Every name that it might use as an attribute."""


@lru_cache(maxsize=1024)
def reads_of(code: CodeType) -> Reads:
    """What this code reads, the functions that it defines included."""
    inner = [reads_of(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    globals_ = set().union(*(reads.globals for reads in inner))
    cells = set().union(*(reads.cells for reads in inner))
    strings = (constant for constant in code.co_consts if isinstance(constant, str))
    names = {*code.co_names, *strings}.union(*(reads.names for reads in inner))
    variables = list(dict.fromkeys((*code.co_varnames, *code.co_cellvars))) + list(code.co_freevars)
    steps = list(_instructions(code))
    for at, (op, arg) in enumerate(steps):
        if op not in (_GLOBAL, _NAME) and op not in _CELLS:
            continue
        keys = []
        while [op for op, _ in steps[at + 1 : at + 3]] == [_CONSTANT, _ITEM]:
            keys.append(code.co_consts[steps[at + 1][1]])
            at += 2
        if op in _CELLS:
            cells.add((variables[arg], tuple(keys)))
        else:
            globals_.add((code.co_names[arg >> 1 if op == _GLOBAL else arg], tuple(keys)))
    imports = frozenset(
        "." * code.co_consts[steps[at - 2][1]] + code.co_names[arg]
        for at, (op, arg) in enumerate(steps)
        if op == _IMPORT
    )
    imports = imports.union(*(reads.imports for reads in inner))
    return Reads(frozenset(globals_), frozenset(cells), imports, frozenset(names))


def _instructions(code: CodeType) -> Iterator[tuple[int, int]]:
    # `dis.get_instructions` takes a good part of a first call.
    raw, high = code.co_code, 0
    for op, arg in zip(raw[::2], raw[1::2]):
        if op not in (_CACHE, _EXTENDED):
            yield op, high | arg
        high = (high | arg) << 8 if op == _EXTENDED else 0


def package_of(value: Any) -> str:
    """The top-level package of a function or class, or of a module's name."""
    value = value.func if isinstance(value, partial) else value
    module = value if isinstance(value, str) else getattr(value, "__module__", None)
    return module.partition(".")[0] if isinstance(module, str) else ""


@cache
def is_library(package: str) -> bool:
    """Whether this is Tangens, the standard library or an installed package."""
    if package == "tangens" or package in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return "site-packages" in file or "dist-packages" in file
