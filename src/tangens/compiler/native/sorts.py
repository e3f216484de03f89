"""NumPy's C routines for sorting, as functions that take nothing but pointers.

Each dtype lists them in its `PyArray_ArrFuncs`, which is part of NumPy's binary interface. Those
for numbers touch no Python object, so they run on any thread without the GIL.
"""

import ctypes
from functools import cache

import numpy as np

from tangens.compiler.native.functions import numpy_function
from tangens.compiler.native.layout import word_at
from tangens.compiler.native.runtime import load_for_good
from tangens.core.errors import explain
from tangens.core.types import DType

_GET_ARRFUNCS = 365
"""The place of `PyDataType_GetArrFuncs` in the table of NumPy's C interface."""
_WORDS = {"sort": 33, "argsort": 36, "stable_argsort": 38}
"""Where `PyArray_ArrFuncs` keeps each routine."""


@cache
def sort_address(name: str, dtype: DType) -> int:
    """The address of `void sort(values, length, status)`, or of an argsort.

    That is `void argsort(values, order, length, status)`, which reorders the places in `order`.
    """
    routines_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)
    routines = routines_of(numpy_function(_GET_ARRFUNCS))(dtype)
    if not (routine := word_at(routines + 8 * _WORDS[name])):
        cause = f"NumPy {np.__version__} offers compiled code no {name} of {dtype}"
        raise RuntimeError(explain(cause, "Install a NumPy from 2.2 to 2.6."))
    arrays = "ptr %values" if name == "sort" else "ptr %values, ptr %order"
    # The routine's last argument is the array, from which only strings and records read anything.
    text = f"""
define void @tangens_sort({arrays}, ptr %length.at, ptr %status.at) {{
  %length = load i64, ptr %length.at
  %status = call i32 @routine({arrays}, i64 %length, ptr null)
  store i32 %status, ptr %status.at
  ret void
}}
"""
    return load_for_good(text, {"routine": routine})["tangens_sort"]
