"""Putting expressions in the place of others."""

from collections.abc import Callable, Mapping

from tangens.symbolic.calls import rebuild
from tangens.symbolic.expression import Expression, Kind, postorder


def substitute(
    root: Expression,
    replacements: Mapping[Kind, Expression],
    rule: Callable[[Expression], Expression] | None = None,
) -> Expression:
    """Rebuild from the leaves up, with the `replacements`, and then `rule` applied to each part.

    All the replacements are made at once, so none applies to the result of another.
    """
    new = dict[Expression, Expression](replacements.items())
    for node in postorder([root], lambda node: () if node in new else node.operands):
        if node not in new:
            operands = [new[x] for x in node.operands]
            is_same = all(a is b for a, b in zip(operands, node.operands))
            result = node if is_same else rebuild(node, operands)
            new[node] = rule(result) if rule else result
    return new[root]
