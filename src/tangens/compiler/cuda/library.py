"""What CuPy computes on a GPU: what BLAS, LAPACK and NumPy compute for the CPU's compiled code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from tangens.compiler.passes.products import Library
from tangens.control.in_python import InPython
from tangens.core.errors import explain
from tangens.core.graph import Node
from tangens.core.primitive import Primitive
from tangens.core.staging import result_type, stage_expansion
from tangens.core.types import Type, Value, type_of
from tangens.numpy.linalg.generated import Generated
from tangens.numpy.linalg.primitive import MatrixPrimitive
from tangens.primitives.contraction import matmul
from tangens.primitives.foreign import foreign

_WORTH_CUBLAS = 2**21
_NARROWEST_FOR_CUBLAS = 16


def _nan_unless(xp: Any, is_fine: Any, *results: Any) -> list[Any]:
    return [xp.where(is_fine[(..., *[None] * (x.ndim - is_fine.ndim))], x, np.nan) for x in results]


def _is_finite(xp: Any, a: Any) -> Any:
    return xp.isfinite(a).all((-2, -1))


def _solve(xp: Any, a: Any, b: Any, transposed: bool) -> list[Any]:
    x = xp.linalg.solve(a.swapaxes(-2, -1) if transposed else a, b)
    return _nan_unless(xp, _is_finite(xp, x) | ~_is_finite(xp, b), x)


def _substitute(xp: Any, a: Any, b: Any, transposed: bool, lower: bool, unit: bool) -> list[Any]:
    linalg = import_module("cupyx.scipy.linalg")
    x = linalg.solve_triangular(a, b, int(transposed), lower, unit, check_finite=False)
    return [x] if unit else _nan_unless(xp, a.diagonal(0, -2, -1).all(-1), x)


def _cholesky(xp: Any, a: Any) -> list[Any]:
    # A factorization that stops half way leaves a diagonal element that is not positive.
    factor = xp.linalg.cholesky(xp.tril(a) + xp.tril(a, -1).swapaxes(-2, -1).conj())
    return _nan_unless(xp, (factor.diagonal(0, -2, -1).real > 0).all(-1), factor)


def _iterative(xp: Any, factorize: Callable[[Any], Any], a: Any) -> list[Any]:
    is_finite = _is_finite(xp, a)
    return _nan_unless(xp, is_finite, *factorize(xp.where(is_finite[..., None, None], a, 0)))


def _eigh(xp: Any, a: Any, lower: bool, vectors: bool) -> list[Any]:
    side, triangle = ("L", xp.tril(a)) if lower else ("U", xp.triu(a))
    if vectors:
        return _iterative(xp, lambda x: xp.linalg.eigh(x, side), triangle)
    return _iterative(xp, lambda x: [xp.linalg.eigvalsh(x, side)], triangle)


def _svd(xp: Any, a: Any, vectors: bool, complete: bool) -> list[Any]:
    if vectors:
        return _iterative(xp, lambda x: xp.linalg.svd(x, complete), a)
    return _iterative(xp, lambda x: [xp.linalg.svd(x, compute_uv=False)], a)


def _fourier(xp: Any, x: Any, kind: str, length: int, axis: int) -> list[Any]:
    norm = "forward" if kind.startswith("i") else "backward"
    return [getattr(xp.fft, kind)(x, length, axis, norm)]


_ROUTINES: dict[str, Callable[..., Sequence[Any]]] = {
    "argsort": lambda xp, x, stable, kth=(): [xp.argsort(x, kind="stable")],
    "cholesky": _cholesky,
    "det": lambda xp, a: [xp.linalg.det(a)],
    "eigh": _eigh,
    "fourier": _fourier,
    "matmul": lambda xp, a, b, absorbing: [a @ b],
    "qr": lambda xp, a, width: xp.linalg.qr(a, "complete" if width == a.shape[-2] else "reduced"),
    "slogdet": lambda xp, a: xp.linalg.slogdet(a),
    "solve": _solve,
    "solve_triangular": _substitute,
    "sort": lambda xp, x, stable: [xp.take_along_axis(x, xp.argsort(x, kind="stable"), -1)],
    "svd": _svd,
}


@dataclass(frozen=True)
class DeviceRoutine(InPython):
    name: str
    params: tuple[tuple[str, Any], ...]
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]

    def run(self, xp: Any, args: Sequence[Value], results: Sequence[Value]) -> None:
        for target, result in zip(results, _ROUTINES[self.name](xp, *args, **dict(self.params))):
            target[...] = result

    def __str__(self) -> str:
        return self.name


def _by_cupy(primitive: Primitive, *args: Value, **params: Any) -> Any:
    types = tuple(map(type_of, args))
    found = result_type(primitive, types, params)
    outputs = found if primitive.has_many_results else (found,)
    results = DeviceRoutine(primitive.name, tuple(params.items()), types, outputs).bind(*args)
    return results if primitive.has_many_results else results[0]


def expand_for_gpu(node: Node, *args: Value) -> Any:
    """The expansion of a node's primitive, with CuPy in place of the CPU's libraries."""
    primitive, params = node.primitive, node.params
    if isinstance(params.get("function"), InPython):
        _refuse(f"the callback {params['function']}", node)
    if primitive.is_builtin and (
        primitive.name in _ROUTINES or isinstance(primitive, MatrixPrimitive)
    ):
        usual, _ = stage_expansion(
            primitive, map(type_of, args), partial(primitive.expand, **params)
        )
        if any(x.primitive is foreign or isinstance(x.primitive, Generated) for x in usual.walk()):
            if primitive.name not in _ROUTINES:
                _refuse(f"linalg.{primitive}", node)
            return _by_cupy(primitive, *args, **params)
    return primitive.expand_for_gpu(*args, **params)


def _refuse(what: str, node: Node) -> NoReturn:
    cure = "Call it outside this function, or compile for device='cpu'."
    raise NotImplementedError(explain(f"{what} cannot run on a GPU", cure, line=node.line))


def _suits_cublas(a: Type, b: Type) -> bool:
    sides = *a.shape[-2:], b.shape[-1]
    is_large = a.size * sides[-1] >= _WORTH_CUBLAS and min(sides) >= _NARROWEST_FOR_CUBLAS
    return a.dtype.kind == "f" and is_large


CUBLAS = Library(_suits_cublas, partial(_by_cupy, matmul, absorbing=False))
