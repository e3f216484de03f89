"""Primitives by which a pass asks for an array to be stored in a certain order."""

from tangens.compiler.kernel.ir import WIDEST_PACKET
from tangens.core.primitive import Primitive
from tangens.core.types import Type

PANEL = WIDEST_PACKET


class LaidOut(Primitive):
    """Its result equals its operand."""

    is_native = True

    def result_type(self, x: Type) -> Type:
        return x


in_order = LaidOut("in_order")
"""Stores an array in C's order."""
in_panels = LaidOut("in_panels")
"""Stores a matrix as panels. A panel is `PANEL` columns, whose rows lie end to end."""
