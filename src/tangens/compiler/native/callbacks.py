"""Python functions that compiled code calls, none of whose exceptions may be lost."""

import ctypes
from collections.abc import Callable
from typing import Any

from tangens.compiler.native.runtime import ARGUMENTS, ZERO
from tangens.compiler.native.table import Table


def c_callback(
    function: Callable[..., None], pointers: int, failed: Callable[[BaseException, int], None]
) -> Any:
    """A C function of pointers. An error that escapes goes to `failed`, with the last of them.

    Python handles a pending Ctrl-C as it enters a function, before any `try` there begins. ctypes
    would print that error and go on, so it is caught here, natively.
    """
    table = Table()
    count = table.number(pointers)
    result = table.call("PyObject_Vectorcall", table.object(function), ARGUMENTS, count, ZERO)
    table.call("Py_DecRef", result)
    kind, error, traceback = slots = [table.slots() for _ in range(3)]
    addresses = [table.address(slot) for slot in slots]
    table.call("PyErr_Fetch", *addresses)
    table.require(kind)  # Without an error, this returns.
    table.call("PyErr_NormalizeException", *addresses)

    pair = table.offset(error, 0, into=table.slots(2))
    table.load(ARGUMENTS, 8 * (pointers - 1), into=pair + 1)
    given = table.address(pair), table.number(2), ZERO
    result = table.call("PyObject_Vectorcall", table.object(failed), *given)
    for slot in (kind, error, traceback):
        table.call("Py_DecRef", slot)
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * pointers)
    return signature(table.function(pointers, result))
