"""Removes what no output depends on: values, carries, whole loops, and stores never read."""

from collections import defaultdict
from collections.abc import Iterable

from tangens.compiler.kernel.ir import Block, Branch, Buffer, Effect, Loop, Scalar, Statement


def remove_dead(body: Block, outputs: Iterable[Buffer]) -> None:
    pending: list[Statement | Buffer | None] = list(outputs)
    writers = defaultdict[Buffer, list[Effect]](list)
    for statement in body.walk():
        if isinstance(statement, Effect):
            pending += [] if statement.written else [statement]  # Such as a call that prints.
            for buffer in statement.written:
                writers[buffer].append(statement)
        elif isinstance(statement, Scalar) and getattr(statement.detail, "raises", None):
            pending.append(statement)

    live: set[Statement | Buffer] = set()
    while pending:
        item = pending.pop()
        if item is None or item in live:
            continue
        live.add(item)
        if isinstance(item, Buffer):
            pending += writers[item]
            continue
        pending += item.args
        pending.append(item.block.owner)
        pending += item.buffers if isinstance(item, Effect) else ()
        if isinstance(item, Scalar) and isinstance(item.detail, Buffer | Branch):
            pending.append(item.detail)
    _sweep(body, live)


def _sweep(block: Block, live: set[Statement | Buffer]) -> None:
    block.statements = [statement for statement in block.statements if statement in live]
    for statement in block.statements:
        if isinstance(statement, Loop):
            statement.carries = [carry for carry in statement.carries if carry in live]
        elif isinstance(statement, Branch):
            statement.merges = [merge for merge in statement.merges if merge in live]
        for inner in statement.blocks:
            _sweep(inner, live)
