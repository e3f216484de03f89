"""`cond` and `switch` run one of several branches; the others contribute nothing."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tangens.control import execution
from tangens.control.execution import runs_in_python
from tangens.control.packing import Item, cut, pack, unpack
from tangens.core.boundary import Arguments, Leaves, release, scalar_operand, unshared, write_back
from tangens.core.errors import explain, name_of
from tangens.core.graph import PARAMETER, Graph, Node
from tangens.core.interpreter import Params, current, is_staging
from tangens.core.primitive import Applied, Primitive, Tangents
from tangens.core.staging import Closure, Staging
from tangens.core.tangent import Tangent, Zeros
from tangens.core.tracebacks import entry_point
from tangens.core.tracer import Tracer, is_weak, operand, weakened
from tangens.core.types import BOOL, INDEX, INT64, DType, Function, Type, Value, type_of
from tangens.primitives.arithmetic import maximum, minimum
from tangens.primitives.elementwise import convert
from tangens.primitives.integers import converted
from tangens.primitives.linear import filled_in
from tangens.recording.effects import Body, retried
from tangens.recording.hooks import run_as
from tangens.recording.reach import reachable, reachable_addresses
from tangens.recording.updates import Snapshot, delivered, updated_alike
from tangens.transforms.batching import is_batchable
from tangens.transforms.forward import push_forward
from tangens.transforms.reverse import record
from tangens.tree.containers import leaf_names

_USAGE = "A branch is a function of the operands that follow. To choose values, use tnp.where."


class Branch(Primitive):
    """`branch(index, *operands, branches)`, where the index is in range."""

    has_many_results = True
    is_native = True
    is_batchable = False
    accumulates = True

    def evaluate(self, index: Value, *args: Value, branches: Sequence[Graph]) -> list[Value]:
        return execution.evaluate(branches[index], args)

    def result_type(self, index: Type, *types: Type, branches: Sequence[Graph]) -> Any:
        outputs = branches[0].output_types
        signatures = [(graph.input_types, graph.output_types) for graph in branches]
        if index != INDEX or any(found != (list(types), outputs) for found in signatures):
            raise TypeError("the operands and the branches are not of the same types")
        return tuple(outputs)

    def forward(self, args: Sequence[Value], incoming: Tangents, params: Params) -> tuple[Any, Any]:
        def pushed(graph: Graph) -> list[Item]:
            results, tangents = push_forward(graph, args[1:], incoming[1:])
            return [*results, *tangents]

        items = choose_items(args[0], [partial(pushed, graph) for graph in params["branches"]])
        results, tangents = cut(items, len(items) // 2)
        return results, tangents

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        def pulled(graph: Graph) -> Tangents:
            return record(graph, applied.args[1:], applied.active[1:])[1](
                cotangent, applied.running[1:]
            )

        return [
            None,
            *choose_items(
                applied.args[0], [partial(pulled, g) for g in applied.params["branches"]]
            ),
        ]


branch = Branch("branch")


class _Branches:
    """The traced branches. Their graphs are closed only once their result types are unified."""

    def __init__(self, name: str, functions: Sequence[Callable[[], Any]]) -> None:
        self.stagings, self.results = [], []
        for function in functions:
            with Staging(name, lifts_floats=True, may_not_run=True) as staging:
                self.results.append(function())
            self.stagings.append(staging)

    def choose(self, index: Value, outputs: Callable[[Any], Sequence[Value]]) -> list[Value]:
        """Close each branch on `outputs(its result)`, and apply the one at `index`."""
        closures: list[Closure] = [
            staging.run(staging.close, staging.run(outputs, result))
            for staging, result in zip(self.stagings, self.results)
        ]
        return apply_branch(index, closures)


def apply_branch(index: Value, closures: Sequence[Closure]) -> list[Value]:
    """The results of the closure at `index`."""
    if not isinstance(index, Tracer) and (is_staging() or is_batchable(closures[index].graph)):
        return closures[index].graph(*closures[index].captured)
    # Every branch takes all that any of them captured. A tracer is passed only once.
    operands = {_key(node, x): x for closure in closures for node, x in closure.pairs}
    branches = []
    for closure in closures:
        own = {_key(node, value): node for node, value in closure.pairs}
        parameters = [
            own.get(key) or Node(PARAMETER, (), {}, type_of(value))
            for key, value in operands.items()
        ]
        branches.append(Graph(parameters, closure.graph.nodes, closure.graph.outputs))
    params = {"branches": tuple(branches)}
    return list(current().apply(branch, [index, *operands.values()], params))


def _key(parameter: Node, captured: Value) -> int:
    """Equal for one tracer in every branch. Each captured constant is an operand by itself."""
    return id(captured if isinstance(captured, Tracer) else parameter)


def choose_items(index: Value, functions: Sequence[Callable[[], Sequence[Item]]]) -> list[Item]:
    """`switch` for functions that return items. A branch's missing tangent is a masked zero."""
    traced = _Branches("cond", functions)
    pattern: list[Any] = []
    padded: dict[int, Type] = {}
    for place, items in enumerate(zip(*traced.results)):
        if tangents := [item for item in items if isinstance(item, Tangent)]:
            padded[place] = type_of(tangents[0].value)
            zeros = max(item.zeros if item else Zeros.MASKED for item in items)
            hazards = reduce(operator.or_, (tangent.hazards_without_masks for tangent in tangents))
            pattern.append((zeros, hazards, False, False))
        else:
            pattern.append(None if items[0] is None else "value")

    def outputs(items: Sequence[Item]) -> list[Value]:
        filled = (filled_in(x, padded[at]) if at in padded else x for at, x in enumerate(items))
        return pack(filled)[0]

    return unpack(traced.choose(index, outputs), tuple(pattern))


def _choose(name: str, index: Value, functions: Sequence[Function], operands: Sequence[Any]) -> Any:
    if runs_in_python():
        return unshared(run_as(_USAGE, functions[index], *operands))
    arguments = Arguments(operands)

    def run(function: Function, body: Body) -> tuple[Any, dict[int, Value], Snapshot]:
        copies = arguments.enter(arguments.values)
        snapshot = Snapshot((copies, {}), (operands, {}))
        with body.watched() as results:
            results.append(run_as(_USAGE, function, *copies))
        return results[0], arguments.written(), snapshot

    runs = [partial(run, x, Body(name, x, operands, is_branch=True)) for x in functions]
    traced = retried(_Branches, name, runs)
    trees = updated_alike([(result, snapshot) for result, _, snapshot in traced.results])
    results = [staging.run(Leaves, tree) for staging, tree in zip(traced.stagings, trees)]
    traced.results = [(x, writes) for x, (_, writes, _) in zip(results, traced.results)]
    dtypes = _common_dtypes(name, functions, results)
    for other in results[1:]:
        results[0].admit(other)
    written = sorted({place for _, writes in traced.results for place in writes})

    def outputs(returned: tuple[Leaves, dict[int, Value]]) -> list[Value]:
        result, writes = returned
        numbers = (x if is_weak(x) else y for x, y in zip(result.originals, result.values))
        finals = (writes.get(place, arguments.values[place]) for place in written)
        return [*map(converted, numbers, dtypes), *finals]

    values, finals = cut(traced.choose(index, outputs), len(dtypes))
    weak = (all(map(is_weak, leaves)) for leaves in zip(*(result.originals for result in results)))
    tree = results[0].rebuild(weakened(x) if flag else release(x) for x, flag in zip(values, weak))
    write_back(arguments.originals, dict(zip(written, finals)), reachable(*functions))
    return delivered(tree, (operands, {}), reachable_addresses(*functions))


def _common_dtypes(name: str, functions: Sequence[Function], results: list[Leaves]) -> list[DType]:
    def mismatch(what: str, found: Sequence[object], cure: str) -> TypeError:
        details = [f"{name_of(function)} returns {x}" for function, x in zip(functions, found)]
        return TypeError(explain(f"the branches of {name} differ in {what}", *details, cure))

    first = results[0]
    if not all(x.is_like(first) and x.others == first.others for x in results):
        found = [x.with_types() for x in results]
        raise mismatch("structure", found, "Return the same containers from each.")
    dtypes = []
    for at, place in enumerate(first.places):
        types = [type_of(result.values[at]) for result in results]
        weak = [is_weak(result.originals[at]) for result in results]
        examples = (t.dtype.type(0).item() if w else t.dtype for t, w in zip(types, weak))
        dtype = np.result_type(*examples)
        is_widened = any(t.dtype != dtype and not w for t, w in zip(types, weak))
        if is_widened or len({t.shape for t in types}) > 1:
            what = leaf_names("result", first.structure)[place]
            raise mismatch(what, types, "Return the same shape and dtype from each.")
        dtypes.append(dtype)
    return dtypes


@entry_point
def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands)` if the scalar `pred` holds, else `false_fun(*operands)`.

    >>> import tangens as tg, tangens.numpy as tnp
    >>> tg.jit(tg.grad(lambda x: cond(x > 0, tnp.sqrt, tnp.negative, x)))(-4.0)
    np.float64(-1.0)
    """
    cure = "It must be a scalar. To choose element by element, use tnp.where."
    holds = convert(scalar_operand(pred, "biuf", "cond's predicate", cure), BOOL)
    return _choose("cond", operand(convert(holds, INT64)), [false_fun, true_fun], operands)


@entry_point
def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    """`branches[index](*operands)`. An index out of range takes the nearest branch.

    >>> switch(1, [lambda x: x - 1, lambda x: x * 10, lambda x: -x], 2.0)
    20.0
    """
    if callable(branches):
        cure = "Pass them in a list, as in switch(index, [f, g], x)."
        raise TypeError(explain("switch's branches are one function", cure))
    if not branches:
        raise ValueError(explain("switch has no branches", "Pass at least one function."))
    chosen = scalar_operand(index, "biu", "switch's index", "It must be one integer.")
    nearest = minimum(maximum(convert(chosen, INT64), 0), len(branches) - 1)
    return _choose("switch", operand(nearest), branches, operands)
