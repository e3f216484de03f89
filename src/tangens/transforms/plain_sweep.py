"""A quick backward pass over NumPy's own values, which is tried before the careful one.

The rules of `chain_rule.py` change a product only where it is zero times infinity, or where a
divisor's partial underflows. This pass takes plain products of bare arrays, and keeps no marks. A
cotangent is only ever scaled, added or discarded, so a NaN that one of those rules would have
settled is either discarded by both passes or reaches a gradient. So if the gradients are finite and
no such partial has underflowed, they are the careful pass's, up to rounding and the sign of a zero.
"""

import sys
from cmath import isfinite
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from tangens.core.float_errors import ERROR_STATE, error_state
from tangens.core.primitive import Applied, Rule
from tangens.core.types import FLOAT64, Type, Value
from tangens.primitives.arithmetic import divide
from tangens.primitives.elementwise import Elementwise, Gate, convert, one
from tangens.primitives.indexing import read, write_in_place
from tangens.primitives.plain import LARGE, add_to, in_planes, new_zeros, repeated, unrepeated

Steps = Sequence[tuple[Any, ...]]
"""Each has the fields of a `Step` of `reverse.py`."""
Share = tuple[int, Rule | None, bool]
"""An operand's place, its partial unless that is 1, and whether it is a scalar among arrays."""

_new = tuple.__new__


def _on_underflow(*_: Any) -> None:
    """NumPy calls this from the frame whose operation has underflowed."""
    if sys._getframe(1).f_code in _QUOTIENT_RULE:
        raise FloatingPointError


_QUOTIENT_RULE = [rule.__code__ for rule in divide.partials if rule]
_WATCHING_UNDERFLOW = error_state(all="ignore", under="call", call=_on_underflow)


def plain_sweep(
    steps: Steps, seeds: Sequence[tuple[Any, Value]], inputs: Sequence[Any]
) -> list[Value | None] | None:
    """The cotangents in the slots of the `inputs`, or None if it takes the careful pass to tell.

    `seeds` has a slot and a cotangent for each result.
    """
    for step in steps:
        if not (step[-1] or step[0].has_plain_vjp):
            return None
    sweep = _Sweep()
    token = ERROR_STATE.set(_WATCHING_UNDERFLOW)
    try:
        for slot, cotangent in seeds:
            sweep.add(slot, cotangent)
        sweep.run(steps)
        found = list(map(sweep.table.get, inputs))
        for x in found:
            if not (x is None or isfinite(np.add.reduce(x, None))):
                return None
        return found
    except FloatingPointError:
        return None
    finally:
        ERROR_STATE.reset(token)


def shares_of(
    primitive: Elementwise, types: Sequence[Type], active: Iterable[int]
) -> list[Share] | None:
    """How small operands of these types get their cotangents, if plain products will do."""
    size = max(x.size for x in types)
    if size >= LARGE or any(x.dtype != FLOAT64 for x in types[primitive.conditions :]):
        return None
    rules, is_array = primitive.partials, any(x.shape for x in types)
    return [
        (place, None if rules[place] is one else rules[place], is_array and not types[place].shape)
        for place in active
        if rules[place]
    ]


class _Sweep:
    def __init__(self) -> None:
        self.table: dict[int, Value] = {}
        self.owned: set[int] = set()
        """The slots whose cotangent is an array that nothing else holds, so it may be added to."""

    def add(self, slot: int, term: Value, is_new: bool = False) -> None:
        """Add to a cotangent. If the term `is_new`, nothing else holds it."""
        if (total := self.table.get(slot)) is None:
            self.table[slot] = term
        elif slot in self.owned:
            add_to(total, term)
        elif is_new:
            add_to(term, total)
            self.table[slot] = term
        elif term.size < LARGE:
            self.table[slot] = total + term
        else:
            self.table[slot], is_new = in_planes(np.add, total, term), True
        if is_new:
            self.owned.add(slot)

    def run(self, steps: Steps) -> None:
        """Go back through the steps. It raises as soon as a partial of a quotient underflows."""
        table = self.table
        for primitive, sources, target, result, args, params, _, vjp, shares in reversed(steps):
            if vjp:
                self._by_rule(primitive, target, _new(Applied, (args, params, result, sources, ())))
            elif (cotangent := table.pop(target, None)) is None:
                continue
            elif shares is None:
                applied = _new(Applied, (args, params, result, sources, ()))
                self._by_partials(primitive, cotangent, target in self.owned, applied)
            else:
                for place, rule, is_summed in shares:
                    if rule is None:
                        term = cotangent
                    elif params:
                        term = cotangent * rule(*args, result, **params)
                    else:
                        term = cotangent * rule(*args, result)
                    if is_summed:
                        term = np.add.reduce(term, None)
                    source = sources[place]
                    table[source] = table[source] + term if source in table else term

    def _by_partials(
        self, primitive: Elementwise, cotangent: Value, is_owned: bool, applied: Applied
    ) -> None:
        """If the cotangent `is_owned`, the last operand that needs it may have its memory."""
        args, params, result, sources, _ = applied
        operands = zip(primitive.partials, args, sources)
        pending = [(rule, x, source) for rule, x, source in operands if rule and source]
        while pending:
            rule, x, source = pending.pop()
            is_spare = is_owned and not pending
            factor = 1 if rule is one else rule(*args, result, **params)
            term = _times(cotangent, factor, is_spare, (*args, result))
            if term.ndim != x.ndim:
                term = np.add.reduce(term, None)
            if term.dtype is not x.dtype:
                term = convert(term, x.dtype)
            is_new = (is_spare or term is not cotangent) and type(term) is ndarray
            self.add(source, term, is_new and term.flags.writeable)
            is_owned = is_owned and self.table[source] is not cotangent

    def _by_rule(self, primitive: Any, targets: Sequence[Any], applied: Applied) -> None:
        table, sources = self.table, applied.active
        if primitive.has_many_results:
            cotangent = [table.pop(slot, None) for slot in targets]
            if all(x is None for x in cotangent):
                return
        elif (cotangent := table.pop(targets[0], None)) is None:
            return
        if primitive is read and applied.args[0].shape:
            (x, *indices), slot = applied.args, sources[0]
            if slot not in self.owned:
                total = table.get(slot)
                table[slot] = new_zeros(x.shape, x.dtype) if total is None else np.array(total)
                self.owned.add(slot)
            write_in_place(table[slot], cotangent, indices, applied.params["window"], "add")
            return
        for slot, term in zip(sources, primitive.plain_vjp(cotangent, applied)):
            if slot and term is not None:
                self.add(slot, term)


def _times(cotangent: Value, factor: Any, is_spare: bool, kept: Sequence[Value]) -> Value:
    """The cotangent itself, a read-only array, or a new value.

    It is stored over the cotangent if that `is_spare`, or over a factor that is none of the `kept`.
    """
    if (kind := type(factor)) is Gate:
        return factor.passing(_times(cotangent, factor.factor, is_spare, kept))
    if kind is int and factor == 1:
        return cotangent
    if cotangent.size < LARGE:
        return cotangent * factor
    fits = kind is int or kind is float or getattr(factor, "dtype", complex) == cotangent.dtype
    if kind is not ndarray:
        if is_spare and fits:
            return np.multiply(cotangent, factor, cotangent)
        product = unrepeated(cotangent) * factor
        return product if product.shape == cotangent.shape else repeated(product, cotangent.shape)
    if fits and (factor.strides == cotangent.strides or not any(cotangent.strides)):
        if is_spare:
            return np.multiply(cotangent, factor, cotangent)
        if factor.base is None and id(factor) not in map(id, kept):
            return np.multiply(cotangent, factor, factor)
    return in_planes(np.multiply, cotangent, factor)
