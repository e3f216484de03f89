"""Finds what a piece of Python code reads from outside itself."""

import dis
import sys
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from types import CodeType
from typing import Any, NamedTuple

_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELL_LOADS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_CONSTANT_LOADS = {"LOAD_CONST", "LOAD_SMALL_INT"}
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
    imports = set().union(*(reads.imports for reads in inner))
    steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        if step.opname in _GLOBAL_LOADS:
            globals_.add((step.argval, _keys_from(steps, at + 1)))
        elif step.opname in _CELL_LOADS:
            cells.add((step.argval, _keys_from(steps, at + 1)))
        elif step.opname == "IMPORT_NAME":  # Its operands are the level and the names to import.
            imports.add("." * steps[at - 2].argval + step.argval)
    return Reads(frozenset(globals_), frozenset(cells), frozenset(imports), frozenset(names))


def _keys_from(steps: Sequence[dis.Instruction], at: int) -> Keys:
    """The constants that the instructions from `at` on index by, one after another."""
    keys = []
    while steps[at].opname in _CONSTANT_LOADS and _is_subscript(steps[at + 1]):
        keys.append(steps[at].argval)
        at += 2
    return tuple(keys)


def _is_subscript(step: dis.Instruction) -> bool:
    """From Python 3.14 on, a subscript is one of the binary operators."""
    return step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")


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
