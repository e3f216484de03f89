"""Finds every read and write of an array in a loop's body, with what is known of each index.

This is the dependence analysis behind `independent.py`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from tangens.control.cond import branch
from tangens.control.loop import loop
from tangens.control.repetition import LoopSpec, Repetition
from tangens.core.graph import ITEM, LITERAL, Graph, Node
from tangens.core.machine import CPU
from tangens.core.primitive import Primitive
from tangens.core.types import INDEX
from tangens.primitives.arithmetic import add, subtract
from tangens.primitives.elementwise import multiply, negative, select
from tangens.primitives.indexing import read, write
from tangens.primitives.logic import check, less

_STEP = 0
"""The number of the value that is the loop's own index."""
_FACTORS: dict[Primitive, Sequence[int]] = {
    add: (1, 1),
    subtract: (1, -1),
    negative: (-1,),
    check: (0, 1),
}


class Form(NamedTuple):
    """A value, as a sum of other values times integers, plus an `offset`."""

    number: int
    """Values with the same number are computed in the same way."""
    terms: frozenset[tuple[int, int]]
    offset: int = 0
    varies: bool = False
    """Whether it may differ between steps, or within one."""
    may_raise: bool = False
    wrapped: tuple[int, Form] | None = None
    """If it is a user's index, checked and made positive: the axis's length, and that index."""

    def at_steps(self, steps: int, length: int) -> range | None:
        """Where this index points at each step, if that is a new place of an axis each time."""
        match list(self.terms):
            case [(term, stride)] if term == _STEP and not self.may_raise:
                first = self.offset + length * (self.offset < 0)
                places = range(first, first + stride * steps, stride)
                return places if 0 <= first < length and 0 <= places[-1] < length else None
        return None


_ANYWHERE = Form(-1, frozenset([(-1, 1)]), varies=True)
"""Stands for the places of a slice whose start is traced."""


class Index(NamedTuple):
    """It equals its `form`, modulo the length of its axis."""

    node: Node
    form: Form


class Access(NamedTuple):
    node: Node
    """A read or a write."""
    axes: list[Index | range]
    runs: int
    """How many times for each step of the loop."""
    is_nested: bool
    """Whether it is inside an inner loop or branch."""

    @property
    def elements(self) -> int:
        part = self.node.inputs[1] if self.node.primitive is write else self.node
        return int(self.runs * part.type.size)


class Accesses:
    """Those of the body of one loop."""

    def __init__(self, spec: LoopSpec) -> None:
        self._spec, self._numbers = spec, dict[Hashable, int]()
        self._fresh = count(_STEP)
        own = [self._unknown(True) for _ in range(1 + spec.carries + spec.sliced)]
        captured = [self._unknown(False) for _ in spec.body.parameters[len(own) :]]
        self._forms = self._forms_in(spec.body, [*own, *captured])

    def of(self, position: int) -> list[Access] | None:
        """Of one parameter and its updated versions. None if the body uses those in any other way.

        A carry must come out again in its own place.
        """
        found: list[Access] = []
        expected = {position - 1} if position <= self._spec.carries else set()
        outputs = self._collect(self._spec.body, self._forms, {position}, 1, found)
        return found if outputs == expected else None

    def _collect(
        self, body: Graph, forms: dict[Node, Form], given: set[int], runs: int, found: list[Access]
    ) -> set[int] | None:
        """Which outputs are versions of the array, if these parameters are."""
        versions, results = {body.parameters[at] for at in given}, dict[Node, set[int]]()
        for node in body.nodes:
            used = {at for at, source in enumerate(node.inputs) if source in versions}
            if node.primitive is ITEM:
                if node.params["position"] in results.get(node.inputs[0], ()):
                    versions.add(node)
            elif used == {0} and node.primitive in (read, write):
                axes = list(_axes(node, forms))
                found.append(Access(node, axes, runs, body is not self._spec.body))
                versions.update([node] * (node.primitive is write))
            elif used:
                if (inner := self._through(node, forms, used, runs, found)) is None:
                    return None
                results[node] = inner
        return {at for at, output in enumerate(body.outputs) if output in versions}

    def _through(
        self, node: Node, forms: dict[Node, Form], used: set[int], runs: int, found: list[Access]
    ) -> set[int] | None:
        """Which results of an inner loop or branch are versions, if these operands are."""
        operands = [forms[source] for source in node.inputs]
        if node.primitive is branch:
            given = {at - 1 for at in used}
            first, *others = (
                self._collect(side, self._forms_in(side, operands[1:]), given, runs, found)
                for side in node.bodies
            )
            return first if all(other == first for other in others) else None
        if not isinstance(node.primitive, Repetition):
            return None
        spec = LoopSpec(**node.params)
        own = 1 + spec.carries + spec.sliced
        carried = {at - 1 for at in used if at < own}
        if any(at >= spec.carries or node.primitive is not loop for at in carried):
            return None
        inner = self._forms_in(
            spec.body, [*(self._unknown(True) for _ in range(own)), *operands[own:]]
        )
        runs *= spec.length or spec.capacity or CPU.assumed_steps
        return carried if self._collect(spec.body, inner, used, runs, found) == carried else None

    def _unknown(self, varies: bool, number: int | None = None) -> Form:
        number = next(self._fresh) if number is None else number
        return Form(number, frozenset([(number, 1)]), varies=varies)

    def _forms_in(self, body: Graph, parameters: Sequence[Form]) -> dict[Node, Form]:
        forms = dict(zip(body.parameters, parameters))
        for node in body.nodes:
            form = self._form(node, [forms[source] for source in node.inputs])
            forms[node] = form._replace(wrapped=_wrapped(node, forms))
        return forms

    def _form(self, node: Node, inputs: Sequence[Form]) -> Form:
        # Two checks that differ only in their lines raise together.
        params = node.params["fault"][:-1] if node.primitive is check else node.params.items()
        key = node.primitive, *params, *(x.number for x in inputs)
        number = self._numbers.setdefault(key, next(self._fresh))
        unknown = self._unknown(any(x.varies for x in inputs), number)
        if node.type != INDEX:
            return unknown
        if node.primitive is LITERAL:
            return Form(number, frozenset(), int(node.params["constant"].value))
        if (factors := _factors(node, inputs)) is None:
            return unknown
        terms = Counter[int]()
        for form, factor in zip(inputs, factors):
            terms.update({term: factor * n for term, n in form.terms})
        return unknown._replace(
            terms=frozenset((term, n) for term, n in terms.items() if n),
            offset=sum(form.offset * factor for form, factor in zip(inputs, factors)),
            may_raise=node.primitive is check or any(x.may_raise for x in inputs),
        )


def _factors(node: Node, inputs: Sequence[Form]) -> Sequence[int] | None:
    """If an integer is a sum of its operands times integers, those."""
    if node.primitive is multiply:
        x, y = inputs
        return (y.offset, 0) if not y.terms else (0, x.offset) if not x.terms else None
    return _FACTORS.get(node.primitive)


def _axes(access: Node, forms: dict[Node, Form]) -> Iterator[Index | range]:
    indices = iter(access.inputs[1 + (access.primitive is write) :])
    for span, length in zip(access.params["window"], access.inputs[0].type.shape):
        if span is None:
            form = forms[index := next(indices)]
            modulus, original = form.wrapped or (0, form)
            yield Index(index, original if modulus == length else form)
        else:
            yield span if isinstance(span, range) else Index(next(indices), _ANYWHERE)


def _wrapped(node: Node, forms: dict[Node, Form]) -> tuple[int, Form] | None:
    """Recognizes the `select(i < 0, i + length, i)` that follows an index's range check."""
    if node.primitive is not select or node.type != INDEX:
        return None
    test, shifted, checked = node.inputs
    is_checked = checked.primitive is check and checked.params["fault"].kind is IndexError
    if not (is_checked and test.primitive is less and test.inputs[0] is checked):
        return None
    limit, before, after = forms[test.inputs[1]], forms[checked], forms[shifted]
    if limit.terms or limit.offset or after.terms != before.terms:
        return None
    return after.offset - before.offset, forms[checked.inputs[1]]
