"""Where CPython's and NumPy's C structures keep the few fields that native code reads, in bytes.

These are the fields that C extensions read through macros. All else goes through C functions.
"""

import ctypes
import sys
from typing import TypeVar

import numpy as np

from tangens.core.errors import explain
from tangens.core.system import unknown_build

HEADER = object.__basicsize__
TYPE, NUMBER, LENGTH, LIST_ITEMS = HEADER - 8, HEADER, HEADER, HEADER + 8
TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES, ARRAY_DTYPE, ARRAY_FLAGS = (
    HEADER + offset for offset in (0, 8, 16, 24, 40, 48)
)
C_CONTIGUOUS_AND_ALIGNED, WRITEABLE = 0x101, 0x400
_TYPE_FLAGS, _HAS_VECTORCALL = HEADER + 152, 1 << 11


def word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def require_known_layout() -> None:
    """Raise on a build of Python or NumPy where native code would read the wrong memory."""
    if unknown := unknown_build() or _unknown_structure():
        cure = "Use a standard 64-bit build of CPython, with NumPy 2."
        raise RuntimeError(explain(f"the compiler does not support {unknown}", cure))


def _unknown_structure() -> str | None:
    item, array, bits = object(), np.zeros((3, 5)), int(np.float64(1.5).view(np.int64))
    words: list[tuple[object, int, int]] = [
        (item, TYPE, id(object)),
        *((x, NUMBER, bits) for x in (1.5, 1.5 + 2j, np.float64(1.5), np.int64(bits))),
        *((x, LENGTH, 3) for x in ([item] * 3, (item,) * 3)),
        ((item,), TUPLE_ITEMS, id(item)),
        (array, ARRAY_DATA, array.ctypes.data),
        (array, ARRAY_DTYPE, id(array.dtype)),
    ]
    for example, offset, expected in words:
        if word_at(id(example) + offset) != expected:
            return f"this build's layout of {type(example).__name__}"
    # Pointers are followed only now that the fields around them are known to be in place.
    ndim, flags = (word_at(id(array) + at) & 0xFFFFFFFF for at in (ARRAY_NDIM, ARRAY_FLAGS))
    if (ndim, flags) != (2, array.flags.num) or ~flags & (C_CONTIGUOUS_AND_ALIGNED | WRITEABLE):
        return "this build's layout of ndarray"
    words = [([item], LIST_ITEMS, id(item)), (array, ARRAY_SHAPE, 3), (array, ARRAY_STRIDES, 40)]
    for example, offset, expected in words:
        if word_at(word_at(id(example) + offset)) != expected:
            return f"this build's layout of {type(example).__name__}"
    return None


Class = TypeVar("Class", bound=type)


def keeps_vectorcall(cls: Class) -> Class:
    """Let a subclass be called without a tuple, as its base is. From 3.12 on, Python does this."""
    if sys.version_info < (3, 12):
        flags = ctypes.c_ulong.from_address(id(cls) + _TYPE_FLAGS)
        if flags.value == cls.__flags__:
            flags.value |= cls.__mro__[1].__flags__ & _HAS_VECTORCALL
    return cls
