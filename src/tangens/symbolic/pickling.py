"""Pickles an expression as a flat list of its distinct parts, so that pickle does not recurse."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tangens.symbolic.arithmetic import as_power
from tangens.symbolic.arrays import literal
from tangens.symbolic.expression import Expression, postorder
from tangens.symbolic.nodes import (
    Call,
    Chain,
    Const,
    Power,
    Product,
    Scaled,
    Sum,
    Table,
    Var,
    placeholders,
)
from tangens.symbolic.partials import partial_of

Record = tuple[str, list[int], Any]
"""A node's kind, the places of its operands in the list, and whatever else it holds."""


def reduce_expression(root: Expression) -> tuple[object, ...]:
    order = postorder([root])
    places = {node: place for place, node in enumerate(order)}
    records = [(type(x).__name__, [places[y] for y in x.operands], _payload(x)) for x in order]
    return _restore, (records,)


def _payload(node: Expression) -> Any:
    match node:
        case Var():
            return node.name, node.field, node.shape
        case Const():
            return node.value
        case Sum():
            return [node.weights[term] for term in node.operands]
        case Call():
            # A special function's derivative has no name to import, so it goes as a recipe.
            origin = getattr(node.function, "origin", None) or (node.function, ())
            return origin, node.params, node.type, node.traits
    return None


def _restore(records: Sequence[Record]) -> Expression:
    nodes: list[Expression] = []
    for kind, places, payload in records:
        nodes.append(_node(kind, [nodes[place] for place in places], payload))
    return nodes[-1]


def _node(kind: str, operands: list[Any], payload: Any) -> Expression:
    match kind:
        case "Var":
            return Var.of(*payload)
        case "Const" if isinstance(payload, int | Fraction):
            return Const.exact(payload)
        case "Const":
            return literal(payload) if isinstance(payload, np.ndarray) else Const.opaque(payload)
        case "Sum":
            return Sum.of(Table(zip(operands, payload)))
        case "Product":
            return Product.of(Table(map(as_power, operands)))
        case "Scaled":
            return Scaled.by(operands[0].value, operands[1])
        case "Chain":
            return Chain.in_order(tuple(operands))
        case "Power":
            return Power.of(*operands)
    source, *rest = payload
    return Call.of(_primitive(*source), operands, *rest)


def _primitive(function: Any, places: Sequence[int]) -> Any:
    for place in places:
        slope = partial_of(function, place, placeholders(len(function.partials)), {})
        function = vars(slope)["function"]
    return function
