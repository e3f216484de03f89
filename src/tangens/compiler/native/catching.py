"""A built-in function that catches the errors of a Python function which C code calls."""

from typing import NamedTuple

from tangens.compiler.native.records import METH_FASTCALL, load_word, methods, own_record, require


class Catch(NamedTuple):
    """Calls `function`. If that raises, it calls `failed(error, the last argument)`."""

    function: object
    failed: object


_CATCH = f"""
define internal ptr @catch(ptr %self, ptr %arguments, i64 %count) {{
  %raised = alloca [3 x ptr]
  {own_record("catch", Catch)}
  %result = call ptr @PyObject_Vectorcall(ptr %catch.function, ptr %arguments, i64 %count, ptr null)
  {require("has_raised", "eq ptr %result, null", "fine")}
  %error.at = getelementptr ptr, ptr %raised, i64 1
  %traceback.at = getelementptr ptr, ptr %raised, i64 2
  call void @PyErr_Fetch(ptr %raised, ptr %error.at, ptr %traceback.at)
  call void @PyErr_NormalizeException(ptr %raised, ptr %error.at, ptr %traceback.at)
  %type = load ptr, ptr %raised
  %error = load ptr, ptr %error.at
  %traceback = load ptr, ptr %traceback.at
  ; The error and the last argument now stand side by side, as the arguments of `failed`.
  %end = getelementptr ptr, ptr %arguments, i64 %count
  {load_word("last", "end", -8)}
  store ptr %last, ptr %traceback.at
  %handled = call ptr @PyObject_Vectorcall(ptr %catch.failed, ptr %error.at, i64 2, ptr null)
  call void @Py_DecRef(ptr %type)
  call void @Py_DecRef(ptr %error)
  call void @Py_DecRef(ptr %traceback)
  ret ptr %handled
fine:
  ret ptr %result
}}
"""

TEXT = _CATCH + methods(Catch=("catch", METH_FASTCALL))
