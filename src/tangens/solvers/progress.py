"""Progress bars for long runs."""

import sys
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import Any

from tangens.core.extras import import_extra


def progress_bar(is_wanted: bool | None, **options: Any) -> AbstractContextManager[Any]:
    """Gives a tqdm bar or None. Unless told, a run on a terminal shows one after a second."""
    is_possible = sys.stderr and sys.stderr.isatty() and find_spec("tqdm")
    if not (is_possible if is_wanted is None else is_wanted):
        return nullcontext()
    tqdm = import_extra("tqdm", "progress").tqdm
    bar: AbstractContextManager[Any] = tqdm(delay=0 if is_wanted else 1.0, **options)
    return bar
