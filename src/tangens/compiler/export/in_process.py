"""A compiled function as a pointer, which native code in this process calls directly."""

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np

from tangens.compiler.entry import program_of
from tangens.compiler.export.entry import entry_text
from tangens.compiler.export.signature import Parameter, Signature
from tangens.compiler.native.records import declared, load_word, require
from tangens.compiler.native.target import load
from tangens.control.in_python import EXCEPTIONS, RAISED_IN_PYTHON

if TYPE_CHECKING:
    from scipy import LowLevelCallable

_DOUBLE, _INT = ctypes.c_double, ctypes.c_int

# No Python caller is there to raise a callback's exception. A Ctrl-C becomes pending again, so that
# Python sees it once the native caller has returned.
_KERNEL = f"""
define internal void @kernel(ptr %slots, ptr %context) {{
  call void @program(ptr %slots, ptr %context)
  {load_word("status", "context", 0, "i64")}{load_word("key", "context", 8, "i64")}
  {require("has_raised", f"eq i64 %status, {RAISED_IN_PYTHON}", "done")}
  %answer = call i32 @drop_exception(i64 %key)
  {require("was_interrupted", "ne i32 %answer, 0", "done")}
  call void @PyErr_SetInterrupt()
  br label %done
done:
  ret void
}}
"""


def _drop_exception(key: int) -> bool:
    """Forget a callback's exception, and say whether it was Ctrl-C."""
    return isinstance(EXCEPTIONS.pop(key), KeyboardInterrupt)


_DROP_EXCEPTION = ctypes.CFUNCTYPE(_INT, ctypes.c_int64)(_drop_exception)


def with_status(signature: Signature) -> "LowLevelCallable":
    """The function that `export` would write."""
    return _loaded(signature, "", "entry", _INT, *map(_c_type, signature.parameters))


def of_floats(signature: Signature) -> "LowLevelCallable":
    """`double (double)` for one argument, and else `double (int count, double *arguments)`."""
    count = len(signature.parameters) - 1
    if count == 1:
        parameters, start, types = "double %x0", "", [_DOUBLE]
    else:
        parameters, types = "i32 %count, ptr %xs", [_INT, ctypes.POINTER(_DOUBLE)]  # type: ignore[list-item]
        start = require("has_count", f"eq i32 %count, {count}", "failed") + "".join(
            f"""
  %x{at}.at = getelementptr double, ptr %xs, i64 {at}
  %x{at} = load double, ptr %x{at}.at"""
            for at in range(count)
        )
    text = f"""
define double @call({parameters}) {{
  %result = alloca double
  {start}
  %status = call i32 @entry({"".join(f"double %x{at}, " for at in range(count))}ptr %result)
  {require("is_fine", "eq i32 %status, 0", "failed")}
  %value = load double, ptr %result
  ret double %value
failed:
  ret double 0x7FF8000000000000
}}
"""
    return _loaded(signature, text, "call", _DOUBLE, *types)


def _c_type(parameter: Parameter) -> Any:
    dtype = parameter.type.dtype
    element = np.ctypeslib.as_ctypes_type(np.finfo(dtype).dtype if dtype.kind == "c" else dtype)
    return ctypes.POINTER(element) if parameter.is_pointer else element


def _loaded(signature: Signature, text: str, name: str, *types: Any) -> "LowLevelCallable":
    from scipy import LowLevelCallable

    program = program_of(signature.graph, refuted=None)
    arrays = [np.array(x, order="C") for x in (*signature.constants, *program.tables)]
    imports = {f"array{at}": array.ctypes.data for at, array in enumerate(arrays)}
    text += entry_text(signature, len(program.tables)) + _KERNEL
    text += "".join(f"@{x} = external global i8\n" for x in imports)
    imports["program"] = program.library["kernel"]
    imports["drop_exception"] = ctypes.cast(_DROP_EXCEPTION, ctypes.c_void_p).value or 0
    library = load(declared(text), program.target, [name], imports)
    function: Any = ctypes.CFUNCTYPE(*types)(library[name])
    function.keeps_alive = program, library, arrays
    return LowLevelCallable(function)
