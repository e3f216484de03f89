"""Where compiled code would call BLAS, LAPACK or NumPy on the CPU, on a GPU it calls CuPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from tangens.control.in_python import InPython
from tangens.core.errors import explain
from tangens.core.graph import Node
from tangens.core.primitive import Primitive
from tangens.core.staging import result_type, stage_expansion
from tangens.core.types import Type, Value, type_of
from tangens.numpy.linalg.generated import Generated
from tangens.primitives.contraction import matmul
from tangens.primitives.foreign import foreign


@dataclass(frozen=True)
class DeviceRoutine(InPython):
    """A call of a primitive's `evaluate_on_gpu`, which the launcher makes between kernels."""

    primitive: Primitive
    params: tuple[tuple[str, Any], ...]
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]

    def run(self, xp: Any, args: Sequence[Value], results: Sequence[Value]) -> None:
        assert self.primitive.evaluate_on_gpu
        found = self.primitive.evaluate_on_gpu(xp, *args, **dict(self.params))
        for target, result in zip(results, found if self.primitive.has_many_results else [found]):
            target[...] = result

    def __str__(self) -> str:
        return self.primitive.name


def _by_cupy(primitive: Primitive, *args: Value, **params: Any) -> Any:
    types = tuple(map(type_of, args))
    found = result_type(primitive, types, params)
    outputs = found if primitive.has_many_results else (found,)
    results = DeviceRoutine(primitive, tuple(params.items()), types, outputs).bind(*args)
    return results if primitive.has_many_results else results[0]


def expand_for_gpu(node: Node, *args: Value) -> Any:
    """The expansion of a node's primitive, or its CuPy routine if the expansion needs the CPU."""
    primitive, params = node.primitive, node.params
    if _is_in_python(node):
        _refuse(f"the callback {params['function']}", node)
    expand = partial(primitive.expand_for_gpu, **params)
    nodes = list(stage_expansion(primitive, map(type_of, args), expand).graph.walk())
    calls_library = any(x.primitive is foreign or isinstance(x.primitive, Generated) for x in nodes)
    if primitive.evaluate_on_gpu and (calls_library or any(map(_is_in_python, nodes))):
        return _by_cupy(primitive, *args, **params)
    return _refuse(primitive.name, node) if calls_library else expand(*args)


def _is_in_python(node: Node) -> bool:
    return isinstance(node.params.get("function"), InPython)


def _refuse(what: str, node: Node) -> NoReturn:
    cure = "Call it outside this function, or compile for device='cpu'."
    raise NotImplementedError(explain(f"{what} cannot run on a GPU", cure, line=node.line))


by_cublas = partial(_by_cupy, matmul, absorbing=False)
