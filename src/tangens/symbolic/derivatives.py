"""Jacobians, made from as few sweeps as the shapes allow.

If a formula reads an array variable entry by entry, each entry is a source of its own, and the
result is an explicit array. Otherwise one sweep, seeded with a placeholder, gives a formula that
is linear in the seed, and the core maps that over the basis. For `a @ sin(v)`, the sweep gives
`a @ (cos(v)*seed)`, whose size does not grow with the length of `v`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

import tangens.numpy as tnp
from tangens.control.vmap import vmap
from tangens.core.errors import explain
from tangens.core.types import Type, Value
from tangens.primitives.arithmetic import divide
from tangens.primitives.elementwise import absorbing_multiply, multiply
from tangens.primitives.linear import broadcast
from tangens.symbolic.arrays import MAX_EXPLICIT, array_of, constant, entries_of, fill, is_explicit
from tangens.symbolic.calls import INDEX, all_entries, reshaped, transposed
from tangens.symbolic.entrywise import COMPLEX_PARTS
from tangens.symbolic.expression import (
    COMPLEX,
    NONCOMMUTING,
    Expression,
    Rational,
    downstream,
    joint_traits,
    postorder,
)
from tangens.symbolic.floats import Floats
from tangens.symbolic.horner import lower
from tangens.symbolic.nodes import ONE, ZERO, Call, Const, Var, is_call, placeholders
from tangens.symbolic.substitution import substitute
from tangens.symbolic.sweeps import Sweep
from tangens.symbolic.tracing import FormulaTracing, trace_formula

Mode: TypeAlias = Literal["forward", "reverse"] | None


_FEW_COLUMNS = 9


def directional_derivative(y: Expression, seeds: Mapping[Any, Expression]) -> Expression:
    """The derivative of `y` as each source moves along its seed."""
    return Sweep([y], list(seeds)).forward(y, seeds)


def _is_reverse(sweep: Sweep, mode: Mode, inputs: int, outputs: int) -> bool:
    if mode not in ("forward", "reverse", None):
        raise ValueError(explain(f"there is no mode {mode!r}", "Use 'forward' or 'reverse'."))
    traits = joint_traits([*sweep.sources, *sweep.order])
    if any(type(x) is Call and x.function in COMPLEX_PARTS for x in sweep.order):
        if any(x.traits & COMPLEX for x in sweep.sources):
            cause = "real, imag, conjugate and abs have no complex derivative"
            raise TypeError(explain(cause, "Give diff a direction=, such as 1 or 1j."))
        traits |= NONCOMMUTING  # Conjugation does not commute with a complex factor.
    if mode == "reverse" and traits & NONCOMMUTING:
        cause = "reverse mode cannot pass through conjugates or products that do not commute"
        raise ValueError(explain(cause, "Leave out mode=, or use 'forward'."))
    return mode == "reverse" if mode else inputs > outputs and not traits & (COMPLEX | NONCOMMUTING)


def derivative(y: Expression, x: Var, mode: Mode = None) -> Expression:
    """The derivative of `y` with respect to `x`. It has the axes of `y`, then those of `x`."""
    if x.traits & NONCOMMUTING:
        return directional_derivative(y, {x: Var.of(f"d{x.name}", x.field, x.shape)})
    if not x.shape:
        return by_entries(y, [x], mode)
    if not _is_used_by_entries(y, x):
        whole = _by_arrays(y, x, mode)
        if max(x.type.size, y.type.size) > _FEW_COLUMNS or not _broadcasts(whole):
            return whole
    entries = all_entries(x)
    return by_entries(substitute(y, {x: array_of(entries, x.shape)}), entries, mode, x.shape)


def _by_arrays(y: Expression, x: Var, mode: Mode) -> Expression:
    """The derivative in operations on whole arrays, so that its size is not that of the arrays."""
    sweep = Sweep([y], [x])
    if not _is_reverse(sweep, mode, x.type.size, y.type.size):
        (seed,) = placeholders(1, x.field, x.shape)
        rows = _on_basis(sweep.forward(y, {x: seed}), seed)
        return transposed(rows, (*range(x.ndim, rows.ndim), *range(x.ndim)))
    if not y.shape:
        return sweep.reverse(y, ONE).get(x, fill(ZERO, x.shape))
    (seed,) = placeholders(1, x.field, y.shape)
    return _on_basis(sweep.reverse(y, seed).get(x, fill(ZERO, x.shape)), seed)


def _broadcasts(node: Expression) -> bool:
    """Whether it holds a broadcast, in which case a small result reads better explicit."""
    return any(is_call(x, broadcast) and x.operands[0].shape for x in postorder([node]))


def _is_used_by_entries(y: Expression, x: Var) -> bool:
    reads = sum(is_call(node, INDEX) and node.operands[0] is x for node in postorder([y]))
    return math.prod(x.shape) <= MAX_EXPLICIT * reads


def by_entries(
    y: Expression, sources: Sequence[Expression], mode: Mode, shape: tuple[int, ...] = ()
) -> Expression:
    """The derivative with respect to scalars, which are the entries of an array of this shape."""
    sweep = Sweep([y], sources)
    if _is_reverse(sweep, mode, len(sources), y.type.size):
        outputs = all_entries(y)
        sweep = Sweep(outputs, sources) if y.shape else sweep
        rows = (sweep.reverse(output, ONE) for output in outputs)
        return array_of([row.get(x, ZERO) for row in rows for x in sources], (*y.shape, *shape))
    columns = [sweep.forward(y, {x: ONE}) for x in sources]
    if not shape:
        return columns[0]
    if all(map(is_explicit, columns)):
        entries = [x for row in zip(*map(entries_of, columns)) for x in row]
        return array_of(entries, (*y.shape, *shape))
    return reshaped(tnp.stack(columns, axis=-1), (*y.shape, *shape))


def _on_basis(linear: Expression, seed: Var) -> Expression:
    """A function that is linear in `seed`, at every basis vector at once, by the core's `vmap`."""
    order = postorder([linear])
    varying, shape = downstream(order, [seed]), (*seed.shape, *linear.shape)
    if linear not in varying:
        return fill(ZERO, shape)
    lowered = lower(linear, {x for x in order if x not in varying and isinstance(x.type, Type)})
    size = seed.shape[0] if seed.ndim == 1 else seed.type.size

    def work(tracing: FormulaTracing) -> Value:
        def row(unit: Value) -> Value:
            leaves = [unit if x is seed else tracing.symbol(x) for x in lowered.leaves]
            return lowered.run(_OnBasis(tracing), *leaves)

        basis = tracing.symbol(reshaped(constant(np.eye(size)), (size, *seed.shape)))
        basis.type = seed.type.stacked(size)  # This names its axes.
        return vmap(row)(basis)

    return reshaped(trace_formula(work), shape)


class _OnBasis(Floats):
    """Runs a lowered expression on symbols. Its fractions are symbols too, so none is rounded."""

    def __init__(self, tracing: FormulaTracing) -> None:
        super().__init__()
        self.tracing = tracing
        self.operators |= {multiply: _masked, divide: lambda a, b: _masked(a, b**-1)}

    def fraction(self, value: Rational) -> Value:
        return self.tracing.symbol(Const.exact(value))


def _masked(a: Value, b: Value) -> Value:
    """A basis vector's zeros cancel singular partials, such as that of `sqrt` at 0."""
    return absorbing_multiply(a, b) if a.shape and b.shape else multiply(a, b)
