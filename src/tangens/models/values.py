"""A tree's values taken together: as one vector, or compared with another tree's."""

import operator
from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.core.boundary import Leaves
from tangens.core.errors import explain
from tangens.core.objects import require_open
from tangens.core.tracer import Tracer, is_numeric, is_weak
from tangens.core.types import Value, type_of
from tangens.transforms.derivatives import is_left_alone
from tangens.tree.containers import flatten_whole, tree_flatten
from tangens.tree.frozen import is_frozen, unfreeze


def tree_ravel(tree: Any) -> tuple[Value, Callable[[Value], Any]]:
    """A tree's numbers laid end to end, and the function from such a vector back to a tree.

    Both can be traced. Frozen leaves, generators and strings are not in the vector, and come back
    as they were. Leaves of several dtypes are promoted to one, and each comes back in its own.

    >>> vector, unravel = tree_ravel({"b": np.array([2.0, 3.0]), "a": 1.0})
    >>> vector
    array([1., 2., 3.])
    >>> unravel(2 * vector)
    {'b': array([4., 6.]), 'a': np.float64(2.0)}
    """
    leaves = Leaves(tree, is_left_alone)
    require_open("tree", leaves.all, leaves.structure)
    types = list(map(type_of, leaves.values))
    starts = [0, *accumulate(type.size for type in types)]
    is_mixed = len({type.dtype for type in types}) > 1

    def unravel(vector: Value) -> Any:
        vector = tnp.asarray(vector)
        if vector.shape != (starts[-1],):
            cause = f"a vector of shape {vector.shape} cannot fill a tree of {starts[-1]} numbers"
            raise ValueError(explain(cause, f"Pass one of shape ({starts[-1]},)."))
        parts = []
        for start, type in zip(starts, types):
            stop = start + type.size
            part = vector[start:stop].reshape(type.shape) if type.shape else vector[start]
            if is_mixed:
                part = (part if type.dtype.kind == "c" else part.real).astype(type.dtype)
            parts.append(part)
        return leaves.release(parts)

    pieces = [tnp.ravel(value) for value in leaves.values]
    return (tnp.concatenate(pieces) if pieces else tnp.zeros(0)), unravel


def tree_equal(tree: Any, *others: Any) -> Any:
    """Whether trees have one structure and equal leaves, frozen ones included.

    Arrays must agree in shape and dtype too. If a leaf is traced, so is the answer.

    >>> tree_equal({"w": np.ones(2)}, {"w": np.ones(2)}), tree_equal([1.0], (1.0,))
    (True, False)
    """
    leaves, structure = flatten_whole(tree)
    verdicts: list[Any] = []
    for other_leaves, other_structure in map(flatten_whole, others):
        if other_structure != structure:
            return False
        verdicts += map(_leaves_equal, leaves, other_leaves)
    traced = [verdict for verdict in verdicts if isinstance(verdict, Tracer)]
    if not all(verdict for verdict in verdicts if not isinstance(verdict, Tracer)):
        return False
    return reduce(operator.and_, traced) if traced else True


def _leaves_equal(a: Any, b: Any) -> Any:
    if is_frozen(a) or is_frozen(b):
        return is_frozen(a) and is_frozen(b) and tree_equal(unfreeze(a), unfreeze(b))
    if is_left_alone(a) or is_left_alone(b):
        (parts, structure), (other_parts, other_structure) = tree_flatten(a), tree_flatten(b)
        return structure == other_structure and tree_equal(parts, other_parts)
    if not any(is_numeric(x) or isinstance(x, np.ndarray) for x in (a, b)):
        return a is b or bool(a == b)
    if is_numeric(a) != is_numeric(b) or np.shape(a) != np.shape(b):
        return False
    dtypes = {getattr(x, "dtype", None) for x in (a, b) if not is_weak(x)}
    return len(dtypes) <= 1 and np.all(a == b)
