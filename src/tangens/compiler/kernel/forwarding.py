"""Hands what one step of a loop stores to the next step in a register.

    for j in range(n): x[j + 1] += x[j]     becomes
    last = x[0]; for j in range(n): last = x[j + 1] = x[j + 1] + last

This is predictive commoning. Each step of a recurrence waits for the last, and would otherwise
wait for the trip through memory too.
"""

from tangens.compiler.kernel.builder import KernelBuilder
from tangens.compiler.kernel.ir import Loop, Scalar, Store


def forward_stores(builder: KernelBuilder, loop: Loop) -> None:
    """For a serial loop that is still open, and whose statements are all written."""
    statements = loop.body.statements
    if loop.count.low < 2 or loop.reverse or loop.proceed or builder.block.in_lanes:
        return
    if not all(isinstance(x, Scalar | Store) for x in statements):
        return
    stores = [x for x in statements if isinstance(x, Store) and x.buffer.block is not loop.body]
    for buffer, last in {x.buffer: x for x in stores}.items():
        address, value = last.args
        terms, offset = _form(address)
        stride = terms.get(loop.index)
        is_alone = all(x.args[0] is address for x in stores if x.buffer is buffer)
        if not (stride and is_alone) or any(
            x.block is loop.body for x in terms.keys() - {loop.index}
        ):
            continue
        for load in [x for x in statements if isinstance(x, Scalar) and x.detail is buffer]:
            if _form(load.args[0]) == (terms, offset - stride):
                fixed = [(x, n) for x, n in terms.items() if x is not loop.index]
                first = builder.scalar(builder.affine(fixed, offset - stride))
                initial = Scalar("load", buffer.dtype, (first,), buffer, loop.block)
                loop.block.statements.append(initial)
                load.op, load.args, load.detail = "carry", (initial, value), None
                statements.remove(load)
                loop.carries.append(load)


def _form(address: Scalar) -> tuple[dict[Scalar, int], int]:
    args, factors, offset = address.as_affine()
    return dict(zip(args, factors)), offset
