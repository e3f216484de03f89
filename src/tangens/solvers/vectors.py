"""Users' trees and functions, as the real vectors and graphs that solvers work on."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

import tangens.numpy as tnp
from tangens.core.array_likes import Meaning, is_table, meaning_of
from tangens.core.boundary import Leaves, as_data, release
from tangens.core.errors import explain
from tangens.core.interpreter import is_tracing
from tangens.core.labelled import labelled_like, searching
from tangens.core.labelled_arguments import require_one_order
from tangens.core.objects import require_open
from tangens.core.staging import Closure, Staging
from tangens.core.tracer import Box, is_numeric, operand, tracer_in
from tangens.core.types import FLOAT64, Function, Shape, Type, Value
from tangens.numpy.dispatch import as_dtype, as_operand
from tangens.primitives.complex import make_complex
from tangens.primitives.indexing import read_span
from tangens.primitives.linear import offsets, reshape
from tangens.recording.effects import solving
from tangens.recording.hooks import run
from tangens.transforms.derivatives import is_left_alone
from tangens.transforms.derived import derived_attributes
from tangens.tree.containers import Structure, leaf_names, tree_map, tree_structure


class Layout:
    """Where each number of a tree lies in one float64 vector. A complex leaf takes two spans.

    Frozen leaves, generators and strings have no place in it, and come back as they were.
    """

    def __init__(self, name: str, tree: Any, are_unknowns: bool = True) -> None:
        self.name, self.leaves = name, Leaves(tree_map(as_data, tree), is_left_alone)
        require_open(name, self.leaves.all, self.leaves.structure)
        if are_unknowns:
            for attribute in derived_attributes(self.leaves.all, self.leaves.structure):
                attribute.refuse(self.leaves.all)
        self.types = [
            Type(x.shape, x.dtype if x.dtype.kind in "fc" else FLOAT64) for x in self.leaves.values
        ]
        starts = offsets(x.size for x in self.types for _ in range(1 + (x.dtype.kind == "c")))
        self._spans, self.size = list(map(range, starts, starts[1:])), starts[-1]
        if not self.size:
            cure = "Pass numbers or arrays, at least one of which is not frozen."
            raise ValueError(explain(f"{name} holds no number to solve for", cure))

    @property
    def vector(self) -> Value:
        """The tree's own numbers."""
        return self._joined(self.leaves.values, ())

    def tree(self, vector: Value, rounded: bool = False) -> Any:
        """The tree for a vector, in double precision or `rounded` to each leaf's own.

        For a stack of vectors, each leaf has the stack's axes first.
        """
        return self.leaves.rebuild(self._leaves(vector, rounded))

    def argument(self, vector: Value) -> Any:
        """The tree for the user's function, whose leaves have their labels."""
        return self.leaves.rebuild(map(labelled_like, self._leaves(vector), self.leaves.originals))

    def _leaves(self, vector: Value, rounded: bool = False) -> Iterator[Value]:
        parts = (read_span(vector, vector.ndim - 1, span) for span in self._spans)
        for type in self.types:
            leaf = make_complex(next(parts), next(parts)) if type.dtype.kind == "c" else next(parts)
            leaf = reshape(leaf, (*vector.shape[:-1], *type.shape))
            yield release(as_dtype(leaf, type.dtype) if rounded else leaf)

    def like(self, tree: Any, what: str, leading: Shape = ()) -> Value:
        """The vector for a tree of the same structure, whose leaves have more `leading` axes."""
        parts = self._parts(tree, what)
        return self._joined(self._fitted(parts, what, leading), leading)

    def columns(self, tree: Any, what: str) -> Value:
        """As `like`. If each leaf has one more last axis, it gives a vector for each index."""
        parts = list(map(as_operand, self._parts(tree, what)))
        extra = {x.shape[type.ndim :] for x, type in zip(parts, self.types)}
        if len(extra) > 1 or len(leading := extra.pop()) > 1:
            cause = f"{what} has leaves of the shapes {', '.join(str(x.shape) for x in parts)}"
            cure = f"Give all the shapes of {self.name}'s, or all one more axis of one length."
            raise ValueError(explain(cause, cure))
        if leading:
            given = [tnp.moveaxis(x, -1, 0) for x in parts]
            return self._joined(self._fitted(given, what, leading), leading)
        return self.like(tree, what)

    @property
    def elements(self) -> int:
        """How many numbers the tree has, real or complex."""
        return sum(type.size for type in self.types)

    def for_each_part(self, reals: Value) -> Value:
        """The vector with a real for each of those numbers, in both parts of a complex one."""
        pieces = tnp.split(reals, offsets(type.size for type in self.types)[1:-1])
        pairs = zip(pieces, self.types)
        return tnp.concatenate(
            [x for x, type in pairs for _ in range(1 + (type.dtype.kind == "c"))]
        )

    def spread(self, tree: Any, what: str, absent: float) -> Value:
        """The vector for a setting, in which one number, or None, may stand for a whole branch."""
        if tree is None and not is_tracing():
            return np.full(self.size, absent, FLOAT64)
        is_sequence = self.leaves.structure.type in (list, tuple)
        if is_sequence and isinstance(tree, np.ndarray) and tree.shape == (len(self.types),):
            tree = list(tree) if all(x.shape == () for x in self.types) else tree
        parts = [absent if x is None else x for x in self._parts(tree, what, spreads=True)]
        # The two spans of a complex leaf share a setting.
        return self._joined(self._fitted(parts, what, ()), (), imag=tnp.real)

    def names(self) -> list[str]:
        """What the user calls each element of the vector."""
        return [
            name + (str(list(index)) if index else "") + part
            for name, type in zip(self._leaf_names(self.name), self.types)
            for part in ([".real", ".imag"] if type.dtype.kind == "c" else [""])
            for index in np.ndindex(type.shape)
        ]

    def _leaf_names(self, root: str) -> list[str]:
        names = leaf_names(root, self.leaves.structure)
        return [names[place] for place in self.leaves.places]

    def _parts(self, tree: Any, what: str, spreads: bool = False) -> list[Any]:
        def below(part: Any, branch: Structure) -> list[Any]:
            if branch.is_leaf() or (spreads and (part is None or is_numeric(part))):
                return [part] * branch.num_leaves
            if {branch.type, type(part)} == {list, tuple}:
                part = list(part) if branch.type is list else tuple(part)
            children = cast(Structure, branch.one_level()).flatten_up_to(part)
            return [x for pair in zip(children, branch.children()) for x in below(*pair)]

        try:
            parts = below(tree, self.leaves.structure)
        except ValueError:
            found = f"Expected {self.leaves.structure}, but got {tree_structure(tree)}."
            raise TypeError(explain(f"{what} is not arranged as {self.name} is", found)) from None
        return [parts[place] for place in self.leaves.places]

    def _fitted(self, parts: Sequence[Any], what: str, leading: Shape) -> Iterable[Value]:
        for place, (part, type) in enumerate(zip(map(as_operand, parts), self.types)):
            shape = (*leading, *type.shape)
            require_one_order(parts[place], self.leaves.originals[place], f"{what} and {self.name}")
            if part.shape not in (shape, ()):
                cause = f"{self._leaf_names(what)[place]} has the shape {part.shape}"
                raise ValueError(explain(cause, f"To go with {self.name}, it needs {shape}."))
            if part.dtype.kind == "c" and type.dtype.kind != "c":
                cure = f"Make {self._leaf_names(self.name)[place]} complex too."
                raise TypeError(explain(f"{self._leaf_names(what)[place]} is complex", cure))
            yield tnp.broadcast_to(part, shape)

    def _joined(self, values: Iterable[Value], leading: Shape, imag: Function = tnp.imag) -> Value:
        parts = [
            tnp.reshape(as_dtype(part, FLOAT64), (*leading, type.size))
            for value, type in zip(values, self.types)
            for part in ([tnp.real(value), imag(value)] if type.dtype.kind == "c" else [value])
        ]
        return operand(tnp.concatenate(parts, axis=-1))


def traced(
    name: str, function: Function, args: Sequence[Any], body: Function, types: Iterable[Type]
) -> Closure:
    """The graph of `body(bound, *inputs)`, where `bound(*x)` is `function(*x, *args)`.

    It captures a copy of all that the function reads, so new numbers give an equal graph.
    """
    with (
        searching(),
        Staging(name, lifts_floats=True) as staging,
        solving(name, function, args),
    ):
        shared = tree_map(_lent, tuple(args))
        closure = staging.close(
            body(lambda *x: run(function, *x, *shared), *staging.parameters(types))
        )
    return staging.path.hoisted(closure) if staging.path else closure


def _lent(leaf: Any) -> Any:
    """An array or a column as one that takes a traced index. Other kinds stay as they are."""
    is_column = is_table(leaf) and np.ndim(leaf) == 1
    if is_numeric(leaf) and (is_column or meaning_of(type(leaf)) is Meaning.NUMBERS):
        values: Value = np.asarray(leaf) if tracer_in(leaf) is None else operand(leaf)
        if is_numeric(values) and values.ndim:
            box = Box(operand(values), "Every call receives it. Write to a copy.")
            return labelled_like(box, leaf)
    return leaf
