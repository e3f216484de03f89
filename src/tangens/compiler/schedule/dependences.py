"""Whether the steps of a loop that writes in place can run side by side.

    for k in range(n): a[i * 100 + k] += g * b[k * 100 + j]

Each step touches an element of `a` that no other does, so a packet gives the bits that single steps
would. The test is made on the lowered loop, where each address is an affine form.
"""

from collections import defaultdict

from tangens.compiler.kernel.ir import LONGEST_RECORD, Buffer, Loop, Scalar, Store, buffers_of
from tangens.compiler.schedule.plans import Site, Split


def across_lanes(site: Site, loop: Loop) -> Split | None:
    """A plan for a loop that was lowered to run in turn, if its steps are independent."""
    statements = loop.body.statements
    if site.in_lanes or not site.machine.has_lanes or loop.carries:
        return None
    if not all(isinstance(x, Scalar | Store) for x in statements):
        return None
    addresses = defaultdict[Buffer, set[Scalar]](set)
    for statement in statements:
        for buffer in buffers_of(statement):
            addresses[buffer].add(statement.args[0])
    written = {x.buffer for x in statements if isinstance(x, Store)}
    if any(x.block is loop.body or not _never_meet(addresses[x], loop) for x in written):
        return None
    return Split(loop.count.high, lanes=True)


def _never_meet(addresses: set[Scalar], loop: Loop) -> bool:
    """Whether no two steps reach one element. Far apart, they are quicker stored one by one."""
    forms = [x.as_affine() for x in addresses]
    terms = [dict(zip(args, factors)) for args, factors, _ in forms]
    offsets = [offset for _, _, offset in forms]
    if any(x != terms[0] for x in terms) or not (stride := terms[0].get(loop.index)):
        return False
    is_affine = all(x is loop.index or x.block is not loop.body for x in terms[0])
    return is_affine and max(offsets) - min(offsets) < abs(stride) <= LONGEST_RECORD
