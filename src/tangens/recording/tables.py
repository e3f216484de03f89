"""Reading one column of a pandas table, or its shape, does not depend on its other columns."""

from typing import Any

import numpy as np

from tangens.core.libraries import library_of
from tangens.recording.facts import EVERYWHERE, MISSING, Region, inherited
from tangens.recording.watcher import Watcher


def is_table(value: object) -> bool:
    return type(value).__name__ == "DataFrame" and library_of(value) == "pandas"


def note_table(watcher: Watcher, table: Any, name: Any, is_attribute: bool) -> bool:
    """Note `table[name]` or `table.name`, if this is a table and less than all of it is read."""
    if not (is_table(table) and type(name) is str and watcher.record.of(table)):
        return False
    if is_attribute and name in ("columns", "shape"):
        column = None
    elif (
        is_attribute and (inherited(type(table), name) is not MISSING or name in vars(table))
    ) or (column := _numbers_of(table, name)) is None:
        return False
    arrays = watcher.unwatched.follow_outline(table)
    watcher.use(table.columns)
    if column is None:
        return True
    watcher.use(table.index)
    # pandas keeps the columns of one dtype as the rows of one array.
    for array in arrays:
        rows = map(Region, range(len(array))) if array.ndim == 2 else [EVERYWHERE]
        for region in rows if np.may_share_memory(array, column) else ():
            if np.shares_memory(region.of(array), column):
                watcher.record.note_elements(array, region, may_write=True)
                return True
    return False


def _numbers_of(table: Any, name: str) -> Any:
    """A column's own array, if it has a dtype of NumPy's."""
    column = table.get(name)
    is_plain = getattr(column, "ndim", 0) == 1 and isinstance(column.dtype, np.dtype)
    return column.to_numpy() if is_plain and not column.dtype.hasobject else None
