"""A quick backward pass over NumPy's own values, which is tried before the careful one.

The rules of `chain_rule.py` change a product only where it is zero times infinity, or where a
divisor's partial underflows. This pass takes plain products of bare arrays, and keeps no marks. A
cotangent is only ever scaled, added or discarded, so a NaN that one of those rules would have
settled is either discarded by both passes or reaches a gradient. So if the gradients are finite and
no such partial has underflowed, they are the careful pass's, up to rounding and the sign of a zero.
"""

from cmath import isfinite
from collections.abc import Sequence
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numpy import float64, ndarray

from tangens.core.primitive import Applied
from tangens.core.types import Value
from tangens.primitives.arithmetic import divide
from tangens.primitives.elementwise import Gate, convert, one
from tangens.primitives.indexing import read, write_in_place
from tangens.primitives.plain import LARGE, in_planes, new_zeros, repeated, unrepeated

Steps = Sequence[tuple[Any, ...]]
"""Each has the fields of a `Step` of `reverse.py`."""

_new, _has_plain_vjp = tuple.__new__, attrgetter("has_plain_vjp")


def plain_sweep(
    steps: Steps, seeds: Sequence[tuple[Any, Value]], inputs: Sequence[Any]
) -> list[Value | None] | None:
    """The cotangents in the slots of the `inputs`, or None if it takes the careful pass to tell.

    `seeds` has a slot and a cotangent for each result.
    """
    if not all(map(_has_plain_vjp, map(itemgetter(0), steps))):
        return None
    sweep = _Sweep()
    with np.errstate(all="ignore", under="call", call=sweep.underflows.__setitem__):
        for slot, cotangent in seeds:
            sweep.add(slot, cotangent)
        if not sweep.run(steps):
            return None
        found = list(map(sweep.table.get, inputs))
        return found if all(x is None or isfinite(np.add.reduce(x, None)) for x in found) else None


class _Sweep:
    def __init__(self) -> None:
        self.table: dict[int, Value] = {}
        self.owned: set[int] = set()
        """The slots whose cotangent is an array that nothing else holds, so it may be added to."""
        self.underflows: dict[str, int] = {}

    def add(self, slot: int, term: Value, is_new: bool = False) -> None:
        """Add to a cotangent. If the term `is_new`, nothing else holds it."""
        if (total := self.table.get(slot)) is None:
            self.table[slot] = term
        elif slot in self.owned:
            total += term
        elif is_new:
            self.table[slot] = np.add(total, term, term)
        elif term.size < LARGE:
            self.table[slot] = total + term
        else:
            self.table[slot], is_new = in_planes(np.add, total, term), True
        if is_new:
            self.owned.add(slot)

    def run(self, steps: Steps) -> bool:
        """Go back through the steps. It gives False as soon as a divisor's partial underflows."""
        table, underflows = self.table, self.underflows
        for primitive, sources, target, result, args, params, _, vjp in reversed(steps):
            if vjp:
                self._by_rule(primitive, target, _new(Applied, (args, params, result, sources, ())))
                continue
            if (cotangent := table.pop(target, None)) is None:
                continue
            place, is_small = -1, type(cotangent) is float64 or cotangent.size < LARGE
            for rule in primitive.partials:
                place += 1
                if not (rule and (source := sources[place])):
                    continue
                if rule is one:
                    term = cotangent
                else:
                    underflows.clear()
                    factor = rule(*args, result, **params)
                    if underflows and primitive is divide:
                        return False
                    if is_small and type(factor) is not Gate:
                        term = cotangent * factor
                    else:
                        term = _times(cotangent, factor, args, result)
                if not type(term) is type(x := args[place]) is float64:
                    if term.ndim != x.ndim:
                        term = np.add.reduce(term, None)
                    if term.dtype is not x.dtype:
                        term = convert(term, x.dtype)
                    if not is_small and term.ndim:
                        self.add(source, term, term is not cotangent and term.flags.writeable)
                        continue
                table[source] = table[source] + term if source in table else term
        return True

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


def _times(cotangent: Value, partial: Any, args: Sequence[Value], result: Value) -> Value:
    """The cotangent itself, a read-only array, or a new value."""
    if (kind := type(partial)) is Gate:
        return partial.passing(_times(cotangent, partial.factor, args, result))
    if kind is int and partial == 1:
        return cotangent
    if cotangent.size < LARGE:
        return cotangent * partial
    if kind is not ndarray:
        product = unrepeated(cotangent) * partial
        return product if product.shape == cotangent.shape else repeated(product, cotangent.shape)
    is_temporary = partial.base is None and id(partial) not in map(id, (*args, result))
    is_alike = partial.strides == cotangent.strides or not any(cotangent.strides)
    if is_temporary and is_alike and partial.dtype == cotangent.dtype:
        return np.multiply(cotangent, partial, partial)
    return in_planes(np.multiply, cotangent, partial)
