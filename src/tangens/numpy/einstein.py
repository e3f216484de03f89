"""`einsum`: NumPy picks the order, and each pair of factors is one batched matrix product."""

import math
import string
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.types import Value
from tangens.numpy.creation import asarray
from tangens.numpy.dispatch import common_dtype, implements, store, supported
from tangens.numpy.matrices import diagonal_view
from tangens.numpy.shapes import transpose
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import multiply
from tangens.primitives.linear import reduce_sum, reshape

__all__ = ["einsum"]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_MAX_FACTORS_FOR_OPTIMAL = 5


class Factor(NamedTuple):
    """An array with a letter for each axis."""

    value: Value
    letters: str

    def arranged(self, letters: str) -> Value:
        return transpose(self.value, list(map(self.letters.index, letters)))

    def only(self, wanted: str) -> "Factor":
        """The factor summed over every axis whose letter is not wanted."""
        axes = [axis for axis, letter in enumerate(self.letters) if letter not in wanted]
        return Factor(reduce_sum(self.value, axes), _among(self.letters, wanted))

    def without_repeats(self) -> "Factor":
        """The factor's diagonal, for each letter that occurs twice."""
        for first, letter in enumerate(self.letters):
            if (second := self.letters.find(letter, first + 1)) > 0:
                value = diagonal_view(self.value, 0, first, second)
                return Factor(value, self.letters.replace(letter, "", 2) + letter).without_repeats()
        return self

    def without_broadcast(self, lengths: dict[str, int]) -> "Factor":
        """The factor without those axes of length 1 that are longer in another factor."""
        pairs = zip(self.letters, self.value.shape)
        return self.only("".join(letter for letter, length in pairs if length == lengths[letter]))


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    optimize: Any = True,
    order: str = "K",
    casting: Any = "safe",
) -> Value:
    subscripts, arrays = _subscripts_and_arrays(operands)
    working = supported(dtype or common_dtype(*arrays))
    if not np.can_cast(given := common_dtype(*arrays), working, casting):
        cause = f"einsum cannot convert {given} to {working} with casting={casting!r}"
        raise TypeError(explain(cause, "Convert the operands first, with astype."))
    factors, output = _parse(subscripts, [asarray(x, working) for x in arrays])
    lengths = _lengths(factors)
    factors = [factor.without_repeats().without_broadcast(lengths) for factor in factors]
    is_view = len(factors) == 1 and len(factors[0].letters) == len(output) > 0
    for group in _contraction_path(factors, output, optimize):
        product, *rest = (factors.pop(at) for at in sorted(group, reverse=True))
        while rest:
            left = rest.pop(0)
            wanted = output + "".join(factor.letters for factor in (*factors, *rest))
            product = _contract(left, product, wanted, lengths)
        factors.append(product)
    result = factors[0].only(output).arranged(output)
    return store(result if is_view else release(result), out, casting)


def _among(letters: str, others: str, present: bool = True) -> str:
    return "".join(letter for letter in letters if (letter in others) == present)


def _contract(a: Factor, b: Factor, wanted: str, lengths: dict[str, int]) -> Factor:
    a, b = a.only(wanted + b.letters), b.only(wanted + a.letters)
    shared = _among(a.letters, b.letters)
    batch, inner = _among(shared, wanted), _among(shared, wanted, False)
    rows, columns = _among(a.letters, shared, False), _among(b.letters, shared, False)

    def grouped(factor: Factor, *groups: str) -> Value:
        shape = [math.prod(lengths[letter] for letter in group) for group in groups]
        return reshape(factor.arranged("".join(groups)), shape)

    letters = batch + rows + columns
    if not inner:  # Nothing is summed, so a broadcast product will do and no axes are merged.
        own = ([_among(letter, x.letters) for letter in letters] for x in (a, b))
        return Factor(multiply(*(grouped(x, *axes) for x, axes in zip((a, b), own))), letters)
    product = matmul(grouped(a, *batch, rows, inner), grouped(b, *batch, inner, columns))
    return Factor(reshape(product, [lengths[letter] for letter in letters]), letters)


def _contraction_path(factors: Sequence[Factor], output: str, optimize: Any) -> Any:
    """Which factors to contract at each step, in the format of `numpy.einsum_path`."""
    if len(factors) < 3:
        return [range(len(factors))]
    if isinstance(optimize, bool):
        search = "optimal" if len(factors) <= _MAX_FACTORS_FOR_OPTIMAL else "greedy"
        optimize = (search, sys.maxsize)
    subscripts = ",".join(factor.letters for factor in factors) + "->" + output
    shapes = (np.broadcast_to(0.0, factor.value.shape) for factor in factors)
    return np.einsum_path(subscripts, *shapes, optimize=optimize)[0][1:]


def _subscripts_and_arrays(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Reads the form `einsum(a, [0, 1], b, [1, 2], [0, 2])` as well as the usual one."""
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]

    def spelled(labels: Sequence[Any]) -> str:
        return "".join("..." if label is ... else _LETTERS[label] for label in labels)

    output = "->" + spelled(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(spelled, operands[1::2])) + output, operands[:-1:2]


def _parse(subscripts: str, arrays: Sequence[Value]) -> tuple[list[Factor], str]:
    """The factors and the result's letters, with spare letters in place of `...`."""
    inputs, arrow, output = subscripts.partition("->")
    terms, spare = inputs.split(","), _among(_LETTERS, subscripts, False)
    counts = [max(x.ndim - len(t) + 3, 0) if "..." in t else 0 for t, x in zip(terms, arrays)]
    ellipsis = spare[: max(counts, default=0)]
    factors = [
        Factor(x, term.replace("...", ellipsis[len(ellipsis) - count :], 1))
        for term, x, count in zip(terms, arrays, counts)
    ]
    if not arrow:
        output = "..." + "".join(x for x in _LETTERS if inputs.count(x) == 1)
    output = output.replace("...", ellipsis, 1)
    letters = "".join(factor.letters for factor in factors)
    if not (
        len(terms) == len(arrays)
        and all(len(factor.letters) == factor.value.ndim for factor in factors)
        and set(ellipsis) <= set(output) <= set(letters) <= set(_LETTERS)
        and len(set(output)) == len(output)
    ):
        shapes = ", ".join(str(x.shape) for x in arrays)
        cure = "Give each array a letter for each axis, and the result some of those, once each."
        raise ValueError(explain(f"einsum's {subscripts!r} does not fit the shapes {shapes}", cure))
    return factors, output


def _lengths(factors: Sequence[Factor]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for value, letters in factors:
        for letter, length in zip(letters, value.shape):
            other = lengths.get(letter, 1)
            own = value.shape[letters.index(letter)]
            if own != length or (length != other and 1 not in (length, other)):
                cause = f"einsum's axis {letter!r} has the lengths {other} and {length}"
                raise ValueError(explain(cause, "Give axes that share a letter one length."))
            lengths[letter] = other if length == 1 else length
    return lengths
