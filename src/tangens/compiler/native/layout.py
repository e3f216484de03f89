"""Where CPython's and NumPy's C structures keep what native code reads, in bytes."""

import ctypes
import platform
import sys
import sysconfig
from types import CellType, FunctionType
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.tree.frozen import Frozen

HEADER = object.__basicsize__
TYPE = HEADER - 8
NUMBER = LENGTH = CELL_CONTENTS = FIRST_SLOT = HEADER
LIST_ITEMS = FUNCTION_SELF = HEADER + 8
TUPLE_ITEMS = tuple.__basicsize__
BYTES_DATA = bytes.__basicsize__ - 1
FUNCTION_PARTS = {"__code__": HEADER + 32, "__defaults__": HEADER + 40}
FUNCTION_PARTS["__kwdefaults__"] = HEADER + 48
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES, ARRAY_DTYPE, ARRAY_FLAGS = (
    HEADER + offset for offset in (0, 8, 16, 24, 40, 48)
)
C_CONTIGUOUS_AND_ALIGNED, WRITEABLE = 0x101, 0x400


def require_known_layout() -> None:
    """Raise on a build of Python or NumPy where native code would read the wrong memory."""
    if unknown := _unknown_build() or _unknown_structure():
        cure = "Use a standard 64-bit build of CPython 3.11 or later, with NumPy 2."
        raise RuntimeError(explain(f"the compiler does not support {unknown}", cure))


def _unknown_build() -> str | None:
    if sys.implementation.name != "cpython":
        return platform.python_implementation()
    if sys.maxsize != 2**63 - 1 or sys.byteorder != "little":
        return "a 32-bit or big-endian processor"
    # Entry points borrow references, which only the GIL makes safe.
    return "free-threaded Python" if _is_free_threaded() else None


def _is_free_threaded() -> bool:
    return sys.version_info >= (3, 13) and bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def _unknown_structure() -> str | None:
    item, array = object(), np.zeros((3, 5))
    function = FunctionType(_word.__code__, {}, None, (item,))
    function.__kwdefaults__ = {}
    scalars = 1.5, np.float64(1.5), np.int64(np.float64(1.5).view(np.int64))
    words: list[tuple[Any, int, int]] = [
        (item, TYPE, id(object)),
        *((x, NUMBER, int(scalars[-1])) for x in scalars),
        *((x, LENGTH, 1) for x in ([item], (item,), {item: item})),
        ((item,), TUPLE_ITEMS, id(item)),
        (b"\x07" + bytes(7), BYTES_DATA, 7),
        (CellType(item), CELL_CONTENTS, id(item)),
        (Frozen(item), FIRST_SLOT, id(item)),
        (item.__sizeof__, FUNCTION_SELF, id(item)),
        *((function, at, id(getattr(function, name))) for name, at in FUNCTION_PARTS.items()),
        (array, ARRAY_DATA, array.ctypes.data),
        (array, ARRAY_DTYPE, id(array.dtype)),
    ]
    for example, offset, expected in words:
        if _word(id(example) + offset) != expected:
            return f"this build's layout of {type(example).__name__}"
    # Pointers are followed only now that the fields around them are known to be in place.
    counts = [_word(id(array) + at, ctypes.c_int32) for at in (ARRAY_NDIM, ARRAY_FLAGS)]
    if counts != [2, array.flags.num] or ~counts[1] & (C_CONTIGUOUS_AND_ALIGNED | WRITEABLE):
        return "this build's layout of ndarray"
    for example, offset, expected in [
        ([item], LIST_ITEMS, id(item)),
        (array, ARRAY_SHAPE, 3),
        (array, ARRAY_STRIDES, 40),
    ]:
        if _word(_word(id(example) + offset)) != expected:
            return f"this build's layout of {type(example).__name__}"
    return None


def _word(address: int, kind: Any = ctypes.c_int64) -> int:
    return int(kind.from_address(address).value)
