"""What `eigh`, `eig` and `svd` share: the derivatives of their values.

A value's first derivative needs its vectors, but no gap. So that the second fails only where a tie
bears on the result, these rules use vectors whose own derivative ignores ties, and add a guard.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tangens.numpy as tnp
from tangens.core.interpreter import Params
from tangens.core.primitive import Applied, Tangents
from tangens.core.tangent import Tangent, Zeros
from tangens.core.tracer import Tracer, operand
from tangens.core.types import BOOL, Value, type_of
from tangens.numpy.linalg.guards import gradient_guard, tangent_guard
from tangens.numpy.linalg.matrices import as_column, as_row, diagonal_of, flip, total
from tangens.numpy.linalg.primitive import MatrixPrimitive
from tangens.numpy.linalg.ties import gaps, tolerance, undefined, within, zero_by_chance
from tangens.primitives.complex import magnitude
from tangens.primitives.elementwise import add_tangents, convert
from tangens.primitives.linear import broadcast, full
from tangens.primitives.logic import stop_gradient
from tangens.transforms.reverse import transpose_linear


class Diagonalized(NamedTuple):
    """`left @ a @ right` is `diag(values)`."""

    left: Value
    values: Value
    right: Value

    def coupling(self, da: Value) -> Value:
        """A change of the matrix, in these bases. Its diagonal is the change of the values."""
        return self.left @ da @ self.right


class Spectral(MatrixPrimitive):
    """Gives values, and their vectors too if `vectors`."""

    def __init__(self, name: str, ignores_ties: bool = False) -> None:
        super().__init__(name)
        self.ignores_ties = ignores_ties
        """If so, the vectors' derivative leaves out the mixing of tied pairs."""

    def read(self, a: Value, **params: Any) -> Value:
        """The matrix that the operand stands for."""
        return a

    def diagonalize(self, a: Value, results: list[Value], **params: Any) -> Diagonalized:
        """With vectors whose derivative ignores ties."""
        raise NotImplementedError

    def ties(self, a: Value, form: Diagonalized) -> Value:
        """Which pairs of values tie.

        A value is as uncertain as the rows that its vector lies in are large. In a graded matrix
        that is far less than the norm, so its small values need not tie.
        """
        left, a = (magnitude(stop_gradient(x)) for x in (form.left, a))
        sizes = tnp.sum(left * left * as_row(tnp.max(a, -1, initial=0)), -1)
        return within(form.values, as_row(tolerance(a) * (sizes + magnitude(form.values))))

    def changes(self, coupling: Value, a: Value, form: Diagonalized) -> Value:
        """The tangents of the values."""
        return convert(diagonal_of(coupling), form.values.dtype)

    def corners(self, values: Value) -> Value | None:
        """Which values, if any, have no second derivative even without a tie."""
        return None

    def place_of_values(self, results: Sequence[Any]) -> int:
        return 0

    def value_tangents(self, da: Value, a: Value, results: list[Value], **params: Any) -> Value:
        form = self.diagonalize(a, results, **params)
        a, da = self.read(a, **params), self.read(da, **params)
        coupling = form.coupling(da)
        changes = self.changes(coupling, a, form)
        if not _may_be_differentiated(a):
            return changes
        return changes + tangent_guard(form.coupling(a), coupling, form.values, self.ties(a, form))

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        (a,), params, result, *_ = applied
        at = self.place_of_values(result)
        of_values, of_vectors = cotangent[at], [x for x in cotangent if x is not cotangent[at]]
        if not any(of_vectors):
            return [self._vjp_values(of_values, a, result, params)]
        (da,) = super().vjp(cotangent, applied)
        return [add_tangents(da, _lost_terms(cotangent, at, a, result)) if of_values else da]

    def _vjp_values(
        self, tangent: Tangent, a: Value, results: Any, params: Params
    ) -> Tangent | None:
        form, matrix = self.diagonalize(a, results, **params), self.read(a, **params)

        def linear(da: Value) -> list[Value]:
            coupling = form.coupling(self.read(da, **params))
            return [self.changes(coupling, matrix, form), coupling, da]

        guards: Tangents = [None, None]
        if _may_be_differentiated(matrix):
            guards = self._guards(tangent, a, matrix, form)
        return transpose_linear(linear, [type_of(a)], [True])[1]([tangent, *guards])[0]

    def _guards(self, tangent: Tangent, a: Value, matrix: Value, form: Diagonalized) -> Tangents:
        """For the coupling and for the matrix, in a gradient whose values have the weights `g`.

        A pair's term in the second derivative is the gap in `g` over the gap in the values. It is
        zero if `g` is constant and equal, as for a sum, or if neither value is used. But at an
        exact tie a varying `g` may be zero by chance, as is that of a sum of squares at zero.
        """
        g, is_tied, is_masked = (
            tangent.value,
            self.ties(matrix, form),
            tangent.zeros is Zeros.MASKED,
        )
        is_zero = g == 0
        is_structural = is_zero & (~tangent.support.get() if tangent.support else is_masked)
        is_unused = _both(is_structural) | (_both(is_zero) & (gaps(form.values) != 0))
        fixed, varying = is_tied & (gaps(g) != 0), is_tied & ~is_unused
        at_ties = Tangent(gradient_guard(form.coupling(matrix), g, fixed, varying))
        if is_masked or (corners := self.corners(form.values)) is None:
            return [at_ties, None]
        has_corner = broadcast(tnp.any(corners, -1)[..., None, None], a.shape)
        return [at_ties, Tangent(gradient_guard(a, g, full(a.shape, False, BOOL), has_corner))]


def _both(holds: Value) -> Value:
    return as_row(holds) & as_column(holds)


def _may_be_differentiated(a: Value) -> bool:
    """Whether a rule that is running on this operand may itself be differentiated."""
    return isinstance(operand(a), Tracer)


def _lost_terms(cotangent: Tangents, at: int, a: Value, results: Sequence[Value]) -> Tangent:
    """Undefined where `v @ diag(f(w)) @ v.T` has an exact tie at which `f` is zero.

    The two vectors then have no cotangent, as if they were unused, yet the derivative has a term in
    `f'` for their mixing.
    """
    values, cotangents = results[at], [(k, x) for k, x in enumerate(cotangent) if x and k != at]
    is_idle = full(values.shape, True, BOOL)
    for place, incoming in cotangents:
        vectors: Value = (
            flip(incoming.value) if place == 2 else incoming.value
        )  # An SVD's last are rows.
        is_idle = is_idle & tnp.all(vectors[..., : values.shape[-1]] == 0, -2)
    meaning = max(incoming.zeros for _, incoming in cotangents)
    of_values = cotangent[at]  # If one index has marked both, it was applied to their product.
    is_used = of_values and of_values.zeros is meaning and of_values.value != 0
    is_lost = total(zero_by_chance(values, is_idle, meaning, is_used))
    return Tangent(undefined(full(a.shape, 1, a.dtype), as_column(as_column(is_lost)), raises=True))
