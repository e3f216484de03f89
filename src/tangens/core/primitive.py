"""The operations that graphs are made of."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeAlias

from tangens.core.caching import cached_property
from tangens.core.errors import explain
from tangens.core.interpreter import EVALUATION, Params, current
from tangens.core.libraries import library_of
from tangens.core.tangent import Tangent
from tangens.core.tracer import Box, boxed, is_numeric, operand
from tangens.core.types import Value
from tangens.tree.containers import tree_leaves

Rule: TypeAlias = Callable[..., Any]
OptionalRule: TypeAlias = Rule | Literal[False] | None
"""False means that a primitive needs no such rule. None means that nobody has written one."""
Tangents: TypeAlias = Sequence[Tangent | None]


class Applied(NamedTuple):
    """One application of a primitive, as its derivative rules see it."""

    args: Any
    """The operands, or whatever the primitive's `record` kept in their place."""
    params: Params
    result: Any
    active: Sequence[bool] = ()
    """Which operands need a cotangent."""
    running: Tangents = ()
    """The operands' cotangents so far, if the primitive `accumulates`."""


class Section(NamedTuple):
    """How to compute a result at one index along one axis, without that axis."""

    axes: Sequence[int | None]
    """For each operand, the axis along which only that index is needed, or None for all of it."""
    compute: Callable[..., Value]
    """Takes the index, and the operands without those axes."""


class Pieces(NamedTuple):
    """Where a function of real numbers has steps or kinks, between which it is smooth.

    Each element of the result lies on one piece, which a number or a boolean labels. `x < y` has
    the pieces True and False, `floor(x)` has one for each integer, and `abs(x)` one for each sign.
    """

    margins: Rule
    """`(label, *operands)` gives one or two smooth values, which are positive inside that piece.

    At each of its borders one of them passes through zero.
    """
    label: Rule | None = None
    """`(*operands)` gives the piece that they lie on. By default the result is its own label."""
    formula: Rule | None = None
    """`(label, *operands)` gives the result on that piece, and goes on smoothly past its ends."""
    is_kink: bool = False
    """Whether the result is continuous at the borders, so that only its derivative jumps."""


class Primitive:
    """An operation, with all that each interpreter needs to know of it.

    To declare one, subclass this and write `expand`: the operation in terms of others. That is
    enough to run, map, differentiate and compile it. Add `jvp` for a better derivative than the
    expansion's, and `evaluate` for a faster plain run. Operands are positional, and static
    parameters are hashable keywords. For an operation on single elements, see `elementwise`.

    >>> import numpy as np, tangens as tg, tangens.numpy as tnp
    >>> class Length(tg.Primitive):
    ...     def expand(self, x):
    ...         return tnp.sqrt(tnp.sum(x * x))
    ...     def jvp(self, tangents, length, x):
    ...         return tnp.where(length > 0, x @ tangents[0] / length, 0)
    >>> tg.jit(tg.grad(Length("length")))(np.array([3.0, 4.0])).round(3)
    array([0.6, 0.8])
    """

    has_many_results = False
    """Whether results, their types and their tangents come as lists."""
    is_native = False
    """Whether the compiler lowers it itself, rather than its expansion."""
    is_differentiable = True
    """If not, its results are constants to both modes."""
    is_batchable = True
    """If not, a `map` that holds it stays a `map`."""
    accumulates = False
    """Whether `vjp` takes over the operands' running cotangents, to add to them in place."""
    has_plain_vjp = False
    """Whether `plain_vjp` may be tried. It must have no effects, and be cheap to run twice."""
    is_update = False
    """Whether compiled code does it in place, in its first operand."""
    is_view = False
    """Whether it only picks or reorders elements of its first operand, and so costs nothing."""
    cost = 1
    """Roughly how many additions one element of the result is worth."""

    # The rules for other numbers and other machines.

    expand_complex: OptionalRule = None
    """The expansion for complex operands. A native primitive's may give the result's two parts."""
    is_partwise = False
    """Whether it acts on the real parts and on the imaginary parts apart, as addition does."""
    meaning: OptionalRule = None
    """`(m, *operands)` gives the exact function, where `m` is mpmath or SymPy."""
    evaluate_on_gpu: OptionalRule = None
    """`(cupy, *operands)` gives the result, where the expansion calls a library or a callback."""

    def __init__(self, name: str) -> None:
        self.name = name
        if self.expand_complex and not self.is_builtin:  # The compiler expands it before it splits.
            vars(self)["expand"] = partial(_real_or_complex, self.expand, self.expand_complex)

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Any, **params: Any) -> Value:
        try:
            return bind(self, *args, **params)
        except TypeError as error:
            return defer(self, args, params, error)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Pickle by name if an importable module declares it, so that it keeps its identity."""
        from pkgutil import resolve_name

        if self.is_builtin:
            homes = [name for name in list(sys.modules) if name.startswith("tangens.")]
        else:
            homes = [getattr(rule, "__module__", "") for rule in self._definitions]
        for home in homes:
            for name, value in list(getattr(sys.modules.get(home), "__dict__", {}).items()):
                if value is self and home != "__main__":
                    return resolve_name, (f"{home}:{name}",)
        return super().__reduce_ex__(protocol)

    @cached_property
    def rules(self) -> frozenset[str]:
        """The names of the optional rules that this primitive has."""
        return frozenset(
            rule
            for rule in ("expand", "jvp", "forward", "record", "vjp", "batch")
            if rule in vars(self) or getattr(type(self), rule) is not getattr(Primitive, rule)
        )

    @cached_property
    def is_builtin(self) -> bool:
        """Whether its rules are Tangens's own. Others may read globals, which forbids caching."""
        return all(map(_is_ours, self._definitions))

    @property
    def _definitions(self) -> list[Any]:
        partials = getattr(self, "partials", ())
        rules = [type(self), vars(self).get("expand"), self.expand_complex, *partials]
        return [rule for rule in rules if rule]

    # The rules that users write.

    def expand(self, *args: Any, **params: Any) -> Any:
        """The operation, written in other primitives."""
        cause = f"the primitive {self.name} has no expansion, which is needed here"
        cure = "Give it an `expand` that computes it with tangens.numpy's functions."
        raise NotImplementedError(explain(cause, cure))

    def evaluate(self, *args: Any, **params: Any) -> Any:
        """The result on NumPy values, which must be left as they are."""
        return operand(self.expand(*args, **params))

    def result_type(self, *types: Any, **params: Any) -> Any:
        """The result's type, from the operands'. None means that of the expansion."""
        return None

    def jvp(self, tangents: Sequence[Value], result: Value, *args: Any, **params: Any) -> Value:
        """The result's tangent, linear in the operands'. Reverse mode transposes it."""
        raise NotImplementedError

    def pieces(self, *types: Any, **params: Any) -> Pieces | None:
        """Its steps or kinks, if it has any on operands of these types."""
        return None

    # The rules that let the library's primitives keep zeros symbolic and updates in place.

    def simplify(self, *args: Any, **params: Any) -> Value | None:
        """A cheaper value that is equal in IEEE arithmetic, if there is one."""
        return None

    def forward(self, args: Sequence[Value], tangents: Tangents, params: Params) -> tuple[Any, Any]:
        """Forward mode: the result and its tangent."""
        raise NotImplementedError

    def record(
        self, args: Sequence[Value], active: Sequence[bool], params: Params
    ) -> tuple[Any, Any]:
        """Reverse mode's forward pass: the result, and what `vjp` needs in place of `args`.

        Without this rule, `vjp` receives the operands themselves.
        """
        raise NotImplementedError

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        """Reverse mode's backward pass: the cotangent of each active operand."""
        raise NotImplementedError

    def plain_vjp(self, cotangent: Any, applied: Applied) -> Sequence[Value | None]:
        """The same on NumPy values without marks, in which zero times infinity may give NaN."""
        if self.has_many_results:
            given: Any = [None if x is None else Tangent(x) for x in cotangent]
        else:
            given = Tangent(cotangent)
        active = list(map(bool, applied.active))
        found = self.vjp(given, applied._replace(active=active, running=[None] * len(active)))
        return [x and x.value for x in found]

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        """The results for a whole batch. It and the mapped operands have one more leading axis."""
        raise NotImplementedError

    def section(self, axis: int, /, *types: Any, **params: Any) -> Section | None:
        """The inverse of `batch`, where each index along this axis can be computed by itself."""
        return None


def _is_ours(rule: Any) -> bool:
    rule = rule.func if isinstance(rule, partial) else getattr(rule, "__func__", rule)
    return library_of(rule) == "tangens"


def _real_or_complex(real: Rule, complex: Rule, /, *args: Value, **params: Any) -> Any:
    return (complex if any(x.dtype.kind == "c" for x in args) else real)(*args, **params)


def bind(primitive: Primitive, *args: Any, **params: Any) -> Value:
    """Apply a primitive under the current interpreter."""
    here, operands = current(), list(map(operand, args))
    if here is EVALUATION:
        result = primitive.evaluate(*operands, **params)
        return list(result) if primitive.has_many_results else result
    result = here.apply(primitive, operands, params)
    if primitive.has_many_results:
        return list(map(boxed, result))
    return Box(result) if result.shape and here.has_tracers else result


def defer(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Params, error: TypeError
) -> Any:
    """Hand a failed call to an argument with its own `__array_function__`, such as an expression.

    If there is none, raise `error` again. Looking only after a failure keeps other calls quick.
    """
    for leaf in tree_leaves((args, kwargs)):
        # A slice or a selection whose length is unknown.
        is_slice = hasattr(type(leaf), "as_operand") or hasattr(type(leaf), "whole_for")
        if hasattr(type(leaf), "__array_function__") and (is_slice or not is_numeric(leaf)):
            return leaf.__array_function__(function, (type(leaf),), args, kwargs)
    raise error
