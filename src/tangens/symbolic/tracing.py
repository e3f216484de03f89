"""The interpreter that turns primitives into expressions.

Under it, any function written in `tangens.numpy` gives its formula, and so does a derivative rule.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tangens.control.call import call as graph_call
from tangens.control.map import map_
from tangens.core.interpreter import EVALUATION, Interpreter, Params
from tangens.core.primitive import Primitive
from tangens.core.staging import result_type
from tangens.core.tracer import Tracer, boxed, operand
from tangens.core.types import DType, Type, Value, type_of
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise, multiply
from tangens.primitives.indexing import rolled
from tangens.primitives.linear import Reduction
from tangens.symbolic.arrays import FormulaTracer, constant, is_object_array, literal
from tangens.symbolic.calls import call, item, reshaped, transposed
from tangens.symbolic.expression import Expression
from tangens.symbolic.matrices import as_outer, solution
from tangens.symbolic.nodes import Const, Var, placeholders
from tangens.transforms.batching import is_batchable
from tangens.transforms.custom import custom
from tangens.tree.containers import tree_map


class FormulaTracing(Interpreter):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.scope = self  # Like staging, it computes nothing, so no value is known.

    def symbol(self, expression: Expression, dtype: DType | None = None) -> Value:
        """An expression as an operand. Booleans and indices that are known stay plain."""
        if type(expression) is Const and not expression.type.is_float:
            return expression.value
        symbol = FormulaTracer()
        symbol.interpreter, symbol.expression = self, expression
        symbol.type = Type(expression.shape, dtype or expression.type.dtype)
        return symbol

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        type = result_type(primitive, list(map(type_of, args)), params)
        # Work on plain values is done at once, unless rounding would spoil an exact constant.
        rounds = isinstance(primitive, Elementwise | Reduction) or primitive is matmul
        if not (any(isinstance(x, Tracer) for x in args) or (rounds and type.is_float)):
            return self.parent.run(self.parent.apply, primitive, args, params)
        if _is_inlined(primitive, params):
            result = self.run(primitive.expand, *args, **params)
            return list(map(operand, result)) if primitive.has_many_results else operand(result)
        # The rules that simplify may call NumPy's functions, which must not come back here.
        results = self.parent.run(self.results, primitive, list(map(literal, args)), params)
        if primitive.has_many_results:
            return [self.symbol(x, own.dtype) for x, own in zip(results, type)]
        return self.symbol(results[0], type.dtype)

    def results(
        self, primitive: Primitive, args: Sequence[Expression], params: Params
    ) -> list[Expression]:
        if primitive is multiply and (product := as_outer(*args)) is not None:
            return [product]
        if primitive.name == "solve" and primitive.is_builtin and args[0].ndim == 2:
            return [_solved(*args, **params)]
        result = call(primitive, *args, **params)
        if primitive.has_many_results:
            return [item(result, position) for position in range(len(result.type))]
        return [result]


def _is_inlined(primitive: Primitive, params: Params) -> bool:
    """Whether to trace through a primitive that only wraps others, whose formula says more."""
    if primitive in (graph_call, map_):
        return is_batchable(params["body"])
    return primitive in (custom, rolled) or (
        not primitive.is_builtin and primitive.rules == {"expand"} and not primitive.meaning
    )


def _solved(a: Expression, b: Expression, **params: bool) -> Expression:
    a = transposed(a, (1, 0)) if params["transposed"] else a
    if b.shape[1] == 1:
        return reshaped(solution(a, reshaped(b, b.shape[:1])), b.shape)
    return solution(a, b)


def trace_formula(
    work: Callable[[FormulaTracing], Any], kind: type[FormulaTracing] = FormulaTracing
) -> Any:
    """Call `work` under this interpreter, and return its tree of results as expressions.

    Expressions belong to no transformation, so any that is current is set aside meanwhile.
    """

    def run() -> Any:
        with kind("a formula") as tracing:
            return tree_map(_as_expression, work(tracing))

    return EVALUATION.run(run)


def _as_expression(leaf: Any) -> Any:
    if isinstance(leaf, Tracer | np.ndarray | np.generic):
        leaf = operand(leaf)
        return literal(leaf) if leaf.dtype.kind == "b" else constant(leaf)
    return leaf


def from_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The formula of a function, called with expressions for some of its arguments.

    Most functions can simply be called on expressions. Through this one, they may also broadcast,
    write to arrays, loop with `tg.scan` and take `tg.grad`, as they could under `jit`.

    >>> import tangens as tg, tangens.numpy as tnp
    >>> from tangens.symbolic import var
    >>> from_function(tg.grad(lambda t: t * tnp.exp(t)), var("x"))
    x*exp(x) + exp(x)
    """

    def work(tracing: FormulaTracing) -> Any:
        def as_tracer(leaf: Any) -> Any:
            is_symbolic = isinstance(leaf, Expression) or is_object_array(leaf)
            return boxed(tracing.symbol(constant(leaf))) if is_symbolic else leaf

        positional, named = tree_map(as_tracer, (args, kwargs))
        return function(*positional, **named)

    return trace_formula(work)


def expansion(function: Primitive, params: Params, arity: int) -> tuple[list[Var], Expression]:
    """Placeholders for the scalar operands of a user's primitive, and its formula in them."""
    inputs = placeholders(arity)
    return inputs, from_function(function.expand, *inputs, **params)
