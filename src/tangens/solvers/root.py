"""Roots of equations, with derivatives from the implicit function theorem."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.control.call import enclosed
from tangens.control.jacobian import jacfwd
from tangens.core.errors import explain, name_of
from tangens.core.graph import Graph
from tangens.core.interpreter import EVALUATION, Params, current, is_staging
from tangens.core.primitive import Primitive, Slopes
from tangens.core.tracebacks import entry_point
from tangens.core.tracer import operand
from tangens.core.types import FLOAT64, Type, Value, type_of
from tangens.numpy.dispatch import as_dtype
from tangens.numpy.linalg.solving import eliminate
from tangens.primitives.logic import stop_gradient
from tangens.solvers.newton import OUTCOMES, bracketed, newton
from tangens.solvers.vectors import Function, Layout, traced
from tangens.transforms.forward import apply_linear, push_forward
from tangens.transforms.reverse import record, transpose_linear
from tangens.tree.containers import tree_leaves


class Implicit(Primitive):
    """`implicit(x, *parameters)` is `x`, a root of `residual(x, *parameters)` that follows them."""

    has_many_results = True
    is_batchable = False
    accumulates = True

    def expand(self, x: Value, *_: Value, residual: Graph) -> list[Value]:
        return [x]

    evaluate = expand

    def result_type(self, x: Type, *_: Type, residual: Graph) -> Any:
        return (x,)

    def forward(self, args: Sequence[Value], slopes: Slopes, params: Params) -> tuple[Any, Any]:
        (x,), residual = current().apply(self, args, params), params["residual"]
        _, changes = push_forward(residual, [x, *args[1:]], [None, *slopes[1:]])
        return [x], apply_linear(_correction(residual, x, args[1:]), [type_of(x)], changes)

    def pull(
        self,
        cotangent: Any,
        running: Slopes,
        active: Sequence[bool],
        result: Any,
        args: Any,
        params: Params,
    ) -> Slopes:
        (x,), residual = result, params["residual"]
        _, back = transpose_linear(_correction(residual, x, args[1:]), [type_of(x)], [True])
        _, pullback = record(residual, [x, *args[1:]], [False, *active[1:]])
        return pullback(back(cotangent), running)


_implicit = Implicit("implicit")


def _correction(residual: Graph, x: Value, parameters: Sequence[Value]) -> Function:
    """The move of the root that makes up for a small change of the residual."""
    jacobian = operand(jacfwd(lambda x: residual(operand(x), *parameters)[0])(x))
    if len(x) == 1:
        return lambda change: [operand(-change / jacobian[0])]
    return lambda change: [operand(-eliminate(jacobian, change[:, None])[:, 0])]


class _Equations:
    """A user's residual, as a graph from a vector of unknowns to one of residuals."""

    def __init__(self, name: str, residual: Function, guess: Any, args: Sequence[Any]) -> None:
        self.unknowns = unknowns = Layout("guess", guess)

        def flat(bound: Function, x: Value) -> list[Value]:
            self.residuals = Layout(f"{name_of(residual)}(...)", bound(unknowns.tree(x)))
            if self.residuals.size != unknowns.size:
                counts = f"{self.residuals.size} equations in {unknowns.size} unknowns"
                cure = "Return one residual for each unknown, or use tg.least_squares."
                raise ValueError(explain(f"{name} has {counts}", cure))
            return [self.residuals.vector]

        types = [Type((unknowns.size,), FLOAT64)]
        self.graph, self.parameters = traced(name, residual, args, flat, types)
        self.fixed = [operand(stop_gradient(x)) for x in self.parameters]

    def fixed_residual(self, x: Any) -> Any:
        """The user's function, with no derivative in what it closes over."""
        return self.residuals.tree(self.graph(self.unknowns.like(x, "x"), *self.fixed)[0])

    def solution(self, x: Value, factor: Value = 1.0) -> Any:
        operands = [operand(stop_gradient(x)), *self.parameters]
        (x,) = current().apply(_implicit, operands, {"residual": self.graph})
        return self.unknowns.tree(x * factor, rounded=True)


@entry_point
def custom_root(residual: Function, guess: Any, solve: Function) -> Any:
    """`solve(residual, guess)`, differentiated as a root of `residual` rather than through `solve`.

    Derivatives of any order, in what `residual` closes over, come from the implicit function
    theorem, by a dense linear solve. `guess` is a tree, and `residual` returns as many numbers.

    >>> import tangens as tg
    >>> def by_iteration(residual, x):
    ...     return tg.fori_loop(0, 60, lambda _, x: x - residual(x) / 5, x)
    >>> tg.grad(lambda a: custom_root(lambda x: x * x - a, 1.0, by_iteration))(4.0)
    np.float64(0.25)
    """
    if current() is EVALUATION:
        return solve(residual, guess)
    equations = _Equations("custom_root", residual, guess, ())
    unknowns = equations.unknowns
    start = unknowns.tree(operand(stop_gradient(unknowns.vector)), rounded=True)
    # Where the values are at hand, `solve` gets plain ones, so it may be any Python function.
    found = solve(equations.fixed_residual, start)
    return equations.solution(unknowns.like(found, f"{name_of(solve)}(...)"))


@entry_point
def root(
    residual: Function,
    guess: Any = None,
    *,
    args: Sequence[Any] = (),
    bracket: tuple[Any, Any] | None = None,
    rtol: Any = 1e-12,
    max_steps: Any = 200,
) -> Any:
    """The `x`, a tree like `guess`, at which `residual(x, *args)` is zero.

    It uses Newton's method, and shortens a step until that brings it nearer. One unknown may have
    a `bracket` over which the residual changes sign: then it needs no guess, and cannot go astray.
    It stops once a step is below `rtol` of `x`, or is only rounding error.

    It compiles and maps, and is differentiated as `custom_root` is. If it finds no root it raises
    `RuntimeError`; compiled or mapped, it gives NaN.

    >>> import tangens as tg
    >>> tg.value_and_grad(lambda a: root(lambda x: x**3 - a, bracket=(0, 10)))(8.0)
    (np.float64(2.0), np.float64(0.08333333333333333))
    """
    ends = [] if bracket is None else _ends(bracket, guess)
    if guess is None and not ends:
        raise TypeError(explain("root has nowhere to start", "Pass a guess, or bracket=(a, b)."))
    equations = _Equations("root", residual, ends[0] if guess is None else guess, args)
    settings = [equations.unknowns.vector, rtol, max_steps, *ends]
    settings = [operand(stop_gradient(as_dtype(x, FLOAT64))) for x in settings]
    method = bracketed if ends else newton

    def search(settings: list[Value], parameters: list[Value]) -> Sequence[Value]:
        return method(lambda x: equations.graph(operand(x), *parameters)[0], *settings)

    x, outcome = enclosed(search, [settings, equations.fixed], equations.graph, method)
    if not is_staging() and outcome:
        cause, cure = OUTCOMES[int(outcome)]
        last = f"It stopped at {equations.unknowns.tree(x)}."
        raise RuntimeError(
            explain(f"root found no zero of {name_of(residual)}: {cause}", last, cure)
        )
    # As a factor, the NaN reaches the derivatives too.
    return equations.solution(x, tnp.where(outcome == 0, 1.0, np.nan))


def _ends(bracket: Any, guess: Any) -> list[Value]:
    ends = list(bracket) if np.iterable(bracket) else []
    if len(ends) != 2 or any(map(np.ndim, ends)) or sum(map(np.size, tree_leaves(guess))) > 1:
        cure = "Pass bracket=(a, b) for one unknown. To solve many such equations, use tg.vmap."
        raise ValueError(explain("root's bracket is not two numbers around one unknown", cure))
    return ends
