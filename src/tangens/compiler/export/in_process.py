"""A compiled function as a pointer, which native code in this process calls directly."""

import ctypes
import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tangens.compiler.dispatcher import Dispatcher
from tangens.compiler.emit.text import literal, memory_type
from tangens.compiler.entry import program_of
from tangens.compiler.export.entry import entry_text
from tangens.compiler.export.signature import Parameter, Signature, positional, signature_of
from tangens.compiler.native.records import declared, load_word, require
from tangens.compiler.native.target import load
from tangens.control.in_python import EXCEPTIONS, RAISED_IN_PYTHON
from tangens.core.boundary import is_plain_integer
from tangens.core.errors import explain, name_of
from tangens.core.types import SCALAR, DType, Function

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


def c_function(own: Dispatcher, arguments: Sequence[Any]) -> "LowLevelCallable":
    """The `arguments` are examples, or their number, or absent."""
    if len(arguments) > 1 or not all(map(is_plain_integer, arguments)):
        signature = signature_of(own, arguments)
        return _loaded(signature, "", "entry", _INT, *map(_c_type, signature.parameters))
    count, defaults = (int(arguments[0]), []) if arguments else _own_arguments(own.function)
    if count < 1:
        raise ValueError(explain(f"c_function has {count} arguments", "Give 1 or more."))
    signature, name = signature_of(own, [0.0] * count), name_of(own.function)
    results = [x.type for x in signature.parameters if x.is_result]
    if len(signature.parameters) - len(results) != count:
        cure = "Make none of them static, or give c_function the number of those before it."
        raise TypeError(explain(f"{name} has a static argument among its first {count}", cure))
    if len(results) != 1 or results[0].shape or results[0].dtype.kind == "c":
        cause = f"{name} returns {', '.join(map(str, results)) or 'no number'}"
        raise TypeError(explain(cause, "Return a single real number."))
    return _of_floats(signature, defaults)


def _own_arguments(function: Function) -> tuple[int, list[float]]:
    """How many floats a function takes, and the defaults of the last."""
    inner = inspect.unwrap(function, stop=lambda x: hasattr(x, "nin"))
    if hasattr(inner, "nin"):  # It is a ufunc.
        return inner.nin, []
    parameters = positional(function)
    for x in parameters:
        if x.kind is x.VAR_POSITIONAL or not (x.default is x.empty or isinstance(x.default, float)):
            cause = f"c_function cannot tell whether {name_of(function)} will be given {x.name}"
            cure = "Give the number of arguments, with those in quad's args, as in c_function(2)."
            raise TypeError(explain(cause, cure))
    return len(parameters) or 1, [x.default for x in parameters if x.default is not x.empty]


def _of_floats(signature: Signature, defaults: Sequence[float]) -> "LowLevelCallable":
    """`double (double)` for one argument, and else `double (int count, double *arguments)`."""
    *arguments, result = signature.parameters
    if (count := len(arguments)) == 1:
        parameters, start, types = "double %x0", "", [_DOUBLE]
    else:
        parameters, types = "i32 %count, ptr %xs", [_INT, ctypes.POINTER(_DOUBLE)]  # type: ignore[list-item]
        start = _unpacked(count, defaults)
    text = f"""
define double @call({parameters}) {{
  %result = alloca double
  {start}
  %status = call i32 @entry({"".join(f"double %x{at}, " for at in range(count))}ptr %result)
  {require("is_fine", "eq i32 %status, 0", "failed")}
  %found = load {memory_type(result.type.dtype)}, ptr %result
  %value = {_conversion(result.type.dtype)} {memory_type(result.type.dtype)} %found to double
  ret double %value
failed:
  ret double 0x7FF8000000000000
}}
"""
    return _loaded(signature, text, "call", _DOUBLE, *types)


def _unpacked(count: int, defaults: Sequence[float]) -> str:
    """Sets `%x0` and so on from the array `%xs`, or past its `%count` from the defaults."""
    least = count - len(defaults)
    text = f"%all = alloca [{count} x double]"
    for at in range(count):
        text += f"\n  %x{at}.at = getelementptr double, ptr %all, i64 {at}"
    for at, x in enumerate(defaults, least):
        text += f"\n  store double {literal(np.float64(x))}, ptr %x{at}.at"
    text += f"""
  {require("has_enough", f"sge i32 %count, {least}", "failed")}
  {require("has_no_more", f"sle i32 %count, {count}", "failed")}
  %given = zext i32 %count to i64
  %bytes = mul i64 %given, 8
  call ptr @memcpy(ptr %all, ptr %xs, i64 %bytes)"""
    return text + "".join(f"\n  %x{at} = load double, ptr %x{at}.at" for at in range(count))


def _conversion(dtype: DType) -> str:
    """The instruction that makes a double of a real number."""
    if dtype.kind == "f":
        return "bitcast" if dtype == SCALAR.dtype else "fpext"
    return "sitofp" if dtype.kind == "i" else "uitofp"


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
