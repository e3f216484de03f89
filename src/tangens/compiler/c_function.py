"""A compiled function of floats as a C function, which native code calls with no Python between."""

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tangens.compiler.native.records import require
from tangens.compiler.native.target import load
from tangens.compiler.pipeline import Program
from tangens.core.types import Value

if TYPE_CHECKING:
    from scipy import LowLevelCallable

_NAN = "0x7FF8000000000000"


def c_function(program: Program, count: int, constants: Sequence[Value]) -> "LowLevelCallable":
    """`double (double)` for one argument, and else `double (int count, double *arguments)`."""
    from scipy import LowLevelCallable

    arrays = [np.ascontiguousarray(x) for x in (*constants, *program.tables)]
    imports = {f"array{at}": array.ctypes.data for at, array in enumerate(arrays)}
    given, named = [f"%argument{at}" for at in range(count)], [f"@{name}" for name in imports]
    buffers = [*given, *named[: len(constants)], "%result", *named[len(constants) :]]
    text = _wrapper(count, buffers) + "".join(f"{x} = external global i8\n" for x in named)
    library = load(text, program.target, ["call"], imports | {"kernel": program.library["kernel"]})
    several = ctypes.c_int, ctypes.POINTER(ctypes.c_double)
    signature = ctypes.CFUNCTYPE(ctypes.c_double, *([ctypes.c_double] if count == 1 else several))
    function: Any = signature(library["call"])
    function.keeps_alive = program, library, arrays
    return LowLevelCallable(function)


def _wrapper(count: int, buffers: Sequence[str]) -> str:
    if count == 1:
        parameters = "double %x"
        start = "%arguments = alloca double\n  store double %x, ptr %arguments"
    else:
        parameters = "i32 %count, ptr %arguments"
        start = require("has_count", f"eq i32 %count, {count}", "failed")
    places = (
        f"%argument{at} = getelementptr double, ptr %arguments, i64 {at}" for at in range(count)
    )
    slots = (
        f"%slot{at} = getelementptr ptr, ptr %slots, i64 {at}\n  store ptr {buffer}, ptr %slot{at}"
        for at, buffer in enumerate(buffers)
    )
    lines = "\n  ".join([*places, *slots])
    return f"""
declare void @kernel(ptr, ptr)

define double @call({parameters}) {{
  %slots = alloca [{len(buffers)} x ptr]
  %result = alloca double
  %context = alloca [4 x i64]
  store [4 x i64] zeroinitializer, ptr %context
  {start}
  {lines}
  call void @kernel(ptr %slots, ptr %context)
  %status = load i64, ptr %context
  {require("is_fine", "eq i64 %status, 0", "failed")}
  %value = load double, ptr %result
  ret double %value
failed:
  ret double {_NAN}
}}
"""
