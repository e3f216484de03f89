"""A tree as a table, as an indented drawing, and as Mermaid or Graphviz source."""

import math
import re
from typing import Any

import numpy as np

from tangens.core.tracer import Tracer
from tangens.models.outline import OutlineRow, leaf_repr, one_line, outline, type_name
from tangens.tree.containers import IsLeaf, flatten_whole, tree_leaves
from tangens.tree.frozen import NotDifferentiated, is_frozen, unfreeze


def tree_summary(tree: Any, *, depth: float = math.inf, is_leaf: IsLeaf = None) -> str:
    """A table of each leaf's path, type, count of numbers, bytes in arrays, and frozen count.

    >>> import tangens as tg
    >>> print(tree_summary({"w": np.ones((2, 3)), "b": tg.freeze(np.ones(3, np.float32))}))
    ┌───────┬──────────┬───────┬───────┬────────┐
    │ Name  │ Type     │ Count │ Bytes │ Frozen │
    ├───────┼──────────┼───────┼───────┼────────┤
    │ ['w'] │ f64[2,3] │     6 │    48 │     no │
    │ ['b'] │ #f32[3]  │     3 │    12 │    yes │
    ├───────┼──────────┼───────┼───────┼────────┤
    │ Σ     │ dict     │     9 │    60 │ 3 of 9 │
    └───────┴──────────┴───────┴───────┴────────┘
    """
    parts = outline(tree, depth, is_leaf, shows_all=True)
    paths: list[str] = []
    frozen: list[bool] = []
    rows = []
    for part in parts:
        paths.append(part.name if part.parent is None else paths[part.parent] + part.name)
        frozen.append(part.is_frozen or (part.parent is not None and frozen[part.parent]))
        if part.parent is not None and (part.is_cut or part.children is None):
            rows.append(_row(paths[-1], part.value, frozen[-1]))
    header = ["Name", "Type", "Count", "Bytes", "Frozen"]
    return _table([[header], rows, [_row("Σ", parts[0].value, frozen[0])]])


def _row(name: str, value: Any, is_inside_frozen: bool) -> list[str]:
    count, size, frozen = _totals(value)
    is_all = is_inside_frozen or (frozen and frozen == count)
    verdict = "yes" if is_all else f"{frozen:,} of {count:,}" if frozen else "no"
    kind = "#" * is_inside_frozen + type_name(value)
    return [one_line(name), one_line(kind), f"{count:,}", f"{size:,}" if size else "", verdict]


def _totals(tree: Any) -> tuple[int, int, int]:
    """How many numbers it holds, its arrays' bytes, and how many of the numbers are frozen."""
    count = size = frozen = 0
    for leaf in flatten_whole(tree)[0]:
        if isinstance(leaf, NotDifferentiated):
            inner, inner_size, _ = _totals(unfreeze(leaf) if is_frozen(leaf) else tree_leaves(leaf))
            count, size, frozen = count + inner, size + inner_size, frozen + inner * is_frozen(leaf)
        elif isinstance(leaf, np.ndarray | np.generic | Tracer):
            count, size = count + leaf.size, size + leaf.size * leaf.dtype.itemsize
        else:
            count += isinstance(leaf, int | float | complex)
    return count, size, frozen


def _table(sections: list[list[list[str]]]) -> str:
    widths = [max(map(len, column)) for column in zip(*(row for x in sections for row in x))]

    def rule(left: str, middle: str, right: str) -> str:
        return left + middle.join("─" * (width + 2) for width in widths) + right

    def line(row: list[str]) -> str:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>>", widths))
        return f"│ {' │ '.join(cells)} │"

    blocks = ("\n".join(map(line, section)) for section in sections if section)
    return "\n".join([rule(*"┌┬┐"), f"\n{rule(*'├┼┤')}\n".join(blocks), rule(*"└┴┘")])


def _caption(part: OutlineRow) -> str:
    if part.children is None:
        joint, text = "=", leaf_repr(part.value)
    else:
        joint, text = ":", type(part.value).__name__ + "(...)" * part.is_cut
    return one_line(f"{part.name}{joint if part.name else ''}{part.mark}{text}")


def tree_diagram(
    tree: Any, *, depth: float = math.inf, is_leaf: IsLeaf = None, tabwidth: int = 4
) -> str:
    """A tree drawn with one part to a line.

    >>> print(tree_diagram({"a": [1, 2.0], "b": "text"}))
    dict
    ├── ['a']:list
    │   ├── [0]=1
    │   └── [1]=2.0
    └── ['b']='text'
    """
    lines: list[str] = []
    margins: list[str] = []
    for part in outline(tree, depth, is_leaf):
        if part.parent is None:
            start = margin = ""
        else:
            corner, rail = ("└", " ") if part.is_last else ("├", "│")
            start = margins[part.parent] + corner.ljust(tabwidth - 1, "─") + " "
            margin = margins[part.parent] + rail.ljust(max(tabwidth, 2))
        lines.append(start + _caption(part))
        margins.append(margin)
    return "\n".join(lines)


def tree_mermaid(tree: Any, *, depth: float = math.inf, is_leaf: IsLeaf = None) -> str:
    """The source of a Mermaid flowchart.

    >>> print(tree_mermaid([1.5]))
    flowchart LR
        n0["list"]
        n0 --- n1["[0]=1.5"]
    """
    lines = ["flowchart LR"]
    for number, part in enumerate(outline(tree, depth, is_leaf)):
        # Mermaid reads HTML, Markdown, mathematics, icons and directives inside quotes.
        text = re.sub(r"""[^\w .,=()\[\]'+-]|_|(?<=\])\(""", _entity, _caption(part))
        link = "" if part.parent is None else f"n{part.parent} --- "
        lines.append(f'    {link}n{number}["{text}"]')
    return "\n".join(lines)


def _entity(match: re.Match[str]) -> str:
    return f"#{ord(match[0])};"


def tree_graph(tree: Any, *, depth: float = math.inf, is_leaf: IsLeaf = None) -> str:
    """The source of a Graphviz graph, which `graphviz.Source` draws.

    >>> print(tree_graph([1.5]))
    digraph {
        n0 [label="list", shape=box];
        n1 [label="[0]=1.5", shape=box];
        n0 -> n1;
    }
    """
    lines = []
    for number, part in enumerate(outline(tree, depth, is_leaf)):
        text = _caption(part).translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"})
        lines.append(f'    n{number} [label="{text}", shape=box];')
        lines += [] if part.parent is None else [f"    n{part.parent} -> n{number};"]
    return "\n".join(["digraph {", *lines, "}"])
