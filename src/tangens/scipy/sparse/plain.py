"""What happens when one of SciPy's own matrices meets a traced value.

An operator or a method is carried out on a stand-in. A change in place turns the matrix itself into
a stand-in, so that every reference to it sees the change. That is sound only for a matrix that the
traced function has made.
"""

import dis
import inspect
import operator
import sys
from functools import cache
from typing import Any

import numpy as np

from tangens.core.tracer import Tracer
from tangens.core.types import Function
from tangens.frontend.calls import STORED_BY_TWIN
from tangens.scipy.adapting import ADAPTERS, is_traced, unsupported
from tangens.scipy.sparse.array import EDITS, TracedSparse, changed_from_outside, stand_in
from tangens.scipy.sparse.ownership import is_own, is_recorded_outside, notes_of
from tangens.scipy.sparse.storage import KINDS
from tangens.tree.containers import STAND_INS

_OPERATORS: dict[Any, Function] = {
    np.add: operator.add,
    np.divide: operator.truediv,
    np.matmul: operator.matmul,
    np.multiply: operator.mul,
    np.power: operator.pow,
    np.subtract: operator.sub,
}
_IN_PLACE: dict[bytes, Function] = {
    bytes([x.opcode, x.arg or 0]): operator.imul if x.argrepr == "*=" else operator.itruediv
    for x in dis.get_instructions(compile("a *= b; a /= b", "", "exec"))
    if x.opname == "BINARY_OP"
}
"""By instruction, since nothing else tells a tracer that `A * x` is an `A *= x` that SciPy left."""
_WRITING = "__setitem__", "resize", "setdiag"


@cache
def _class_for(kind: Any) -> type:
    """A stand-in's class to which an object of this class can be changed: one laid out alike."""
    while kind.__dictoffset__:
        kind = kind.__base__ or object
    bases: tuple[type, ...]
    bases, refused = (type("Layout", (kind,), {}), TracedSparse), set[str]()
    if kind is dict:
        bases, refused = (TracedSparse, dict), {*dir(dict)} - {*dir(TracedSparse)} | {"__iter__"}
    made = type("TracedSparse", bases, dict.fromkeys(refused, _refuse_as_dict))
    STAND_INS[made] = TracedSparse
    return made


def _refuse_as_dict(*_: Any) -> None:
    raise unsupported("using a dok as a dict", "Index it, or convert it with A.tocoo().")


def _become_stand_in(matrix: Any) -> TracedSparse:
    traced = stand_in(matrix)
    if not is_own(matrix):
        raise changed_from_outside()
    matrix.__class__ = _class_for(matrix.__class__)
    vars(matrix).clear()
    vars(matrix).update(vars(traced), _plain=None)
    notes_of(matrix).note_making()
    return matrix  # type: ignore[no-any-return]


def follow_data(matrix: Any) -> None:
    """The user has just written to this matrix's `data`, which may now be traced."""
    if isinstance(matrix.data, Tracer):
        _become_stand_in(matrix)


def operate(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    """A tracer's operator, whose other operand is one of SciPy's matrices."""
    if ufunc not in _OPERATORS:
        raise unsupported(f"{ufunc.__name__} of a sparse matrix", "Use A.toarray() or A.data.")
    if isinstance(left, Tracer):
        return _OPERATORS[ufunc](left, stand_in(right))
    frame = sys._getframe(2)
    if frame.f_code.co_name in ("__iadd__", "__isub__") and left.format == "lil":
        _become_stand_in(left)  # SciPy's method is about to store the result in it.
    instruction = frame.f_code.co_code[frame.f_lasti :][:2]
    if instruction in _IN_PLACE and not right.shape:
        return _IN_PLACE[instruction](_become_stand_in(left), right)
    return _OPERATORS[ufunc](stand_in(left), right)


def _method(name: str, original: Function) -> Function:
    def method(matrix: Any, /, *args: Any, **options: Any) -> Any:
        if not (isinstance(matrix, TracedSparse) or is_traced(matrix, args, options)):
            if name in _WRITING and is_recorded_outside(matrix):  # It would happen just once.
                raise changed_from_outside()
            return original(matrix, *args, **options)
        is_written = name in (*_WRITING, *EDITS) and type(matrix) in KINDS
        traced = _become_stand_in(matrix) if is_written else stand_in(matrix)
        return getattr(traced, name)(*args, **options)

    return method


for _kind in KINDS:
    STORED_BY_TWIN.add(_kind)
    for _name, _original in inspect.getmembers_static(_kind, inspect.isfunction):
        if not _name.startswith("_") or _name in _WRITING:
            ADAPTERS[id(_original)] = _method(_name, _original)
