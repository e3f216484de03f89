"""A pass of a fast Fourier transform, as one nest of loops around a butterfly in registers."""

from itertools import product

from tangens.algorithms.butterflies import butterflies, butterfly
from tangens.compiler.lowering.arrays import Array, Place, allocate, single
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import for_each
from tangens.compiler.lowering.trials import Trial
from tangens.core.graph import Node


@lowers(butterflies)
def _butterflies(frame: Frame, node: Node, re: Array, im: Array, *twiddles: Array) -> Array:
    builder, (rows, radix, groups, columns) = frame.builder, re.shape
    body, result = butterfly(radix, re.dtype, bool(twiddles)), allocate(builder, node.type)

    def visit(place: Place) -> None:
        row, group, column = place
        points = [x.at([row, at, group, column]) for at in range(radix) for x in (re, im)]
        factors = [
            x.at([part, at, group]) for x in twiddles for at in range(radix - 1) for part in (0, 1)
        ]
        outputs = frame.call(body, [single(builder, x) for x in (*points, *factors)])
        for part, at in product((0, 1), range(radix)):
            result.set([part, row, group, at, column], outputs[2 * at + part].at(()))

    cost = len(body.nodes) + radix * (re.cost + im.cost + 4 * builder.machine.access_work)
    for_each(Trial(builder, (rows, groups, columns), visit), cost, may_unroll=False)
    return result
