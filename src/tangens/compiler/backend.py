"""The compiler as the `Backend` that lower layers use (see `control/backend.py`)."""

from tangens.compiler.entry import run_compiled
from tangens.compiler.native.functions import c_callback
from tangens.compiler.native.sorts import sort_address

__all__ = ["c_callback", "run_compiled", "sort_address"]
