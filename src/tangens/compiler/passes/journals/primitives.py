"""An undo log for an array that is written in place.

A journal is two tapes, of places and of the values that they held, and a count of its entries. The
tapes are changed in place, so these operations must stay in their order.
"""

from typing import Any

from tangens.core.primitive import Primitive
from tangens.core.types import DType, Type


class BlankTape(Primitive):
    """A new tape of scalars. Its `number` keeps it apart from others."""

    is_native, cost = True, 0

    def result_type(self, dtype: DType, number: int) -> Type:
        return Type((), dtype, is_tape=True)


class JournalStep(Primitive):
    """Its operands are one like its result, the two tapes, a count of entries, and its own."""

    is_native, is_update, cost = True, True, 0

    def result_type(self, first: Type, *others: Type, **params: Any) -> Type:
        return first


blank_tape = BlankTape("blank_tape")
# `make_room(count, places, values, total)` is `count`, once the tapes can hold `total` entries.
make_room = JournalStep("make_room")
# `remember(x, places, values, count, *indices, window)` is `x`, once that part of it is entered.
remember = JournalStep("remember")
# `rewind(x, places, values, count, mark)` is `x` as it was when there were `mark` entries.
rewind = JournalStep("rewind")
