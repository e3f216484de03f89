"""A tree as the expression that would build it, on one line if that fits."""

import math
from collections.abc import Callable
from typing import Any

from tangens.models.outline import OutlineRow, leaf_repr, outline

_BRACKETS: dict[type, tuple[str, str]] = {list: ("[", "]"), tuple: ("(", ")"), dict: ("{", "}")}


def tree_repr(tree: Any, *, width: int = 80, tabwidth: int = 2, depth: float = math.inf) -> str:
    """A tree with the type, mean, standard deviation and range of each array.

    >>> import numpy as np
    >>> print(tree_repr({"size": 2, "w": np.array([1.0, 3.0])}))
    {'size': 2, 'w': f64[2](μ=2.00, σ=1.00, ∈[1.00,3.00])}
    """  # noqa: RUF002
    return _format(outline(tree, depth, None), leaf_repr, width, tabwidth)


def tree_str(tree: Any, *, width: int = 80, tabwidth: int = 2, depth: float = math.inf) -> str:
    """A tree with the elements of each array.

    >>> import numpy as np
    >>> print(tree_str({"size": 2, "w": np.array([1.0, 3.0])}))
    {'size': 2, 'w': [1. 3.]}
    """
    return _format(outline(tree, depth, None), _leaf_str, width, tabwidth)


def _leaf_str(leaf: Any) -> str:
    return leaf_repr(leaf) if callable(leaf) else str(leaf)


def _format(parts: list[OutlineRow], show: Callable[[Any], str], width: int, tabwidth: int) -> str:
    """Children are formatted before their parents, so that a deep tree needs no recursion."""
    done: list[str] = []
    for part in reversed(parts):
        head = part.mark if part.parent is None else _label(parts[part.parent], part) + part.mark
        indent = " " * (tabwidth * part.depth)
        if part.children is None:
            done.append(head + show(part.value).replace("\n", "\n" + indent + " " * len(head)))
            continue
        items = ["..."] if part.is_cut else [done.pop() for _ in range(part.children)]
        kind = type(part.value)
        opening, closing = _BRACKETS.get(kind, (f"{kind.__name__}(", ")"))
        comma = "," if kind is tuple and part.children == 1 else ""
        text = f"{head}{opening}{', '.join(items)}{comma}{closing}"
        if items and ("\n" in text or len(indent + text) > width):
            lines = "".join(f"{indent}{' ' * tabwidth}{item},\n" for item in items)
            text = f"{head}{opening}\n{lines}{indent}{closing}"
        done.append(text)
    return done[0]


def _label(parent: OutlineRow, part: OutlineRow) -> str:
    if isinstance(parent.value, dict):
        return f"{part.key!r}: "
    if not isinstance(part.key, str):
        return ""
    return f"{part.key}=" if part.key.isidentifier() else f"{part.key!r}="
