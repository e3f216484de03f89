"""The twins of library functions that call a function which they are given, and so convert it."""

from functools import reduce
from typing import Any

from tangens.core.types import Function
from tangens.frontend.twins import twin_of
from tangens.recording.hooks import converted
from tangens.tree.containers import tree_map, tree_map_with_path


def _converting(original: Function) -> Function:
    def twin(*args: Any, **options: Any) -> Any:
        if args and callable(args[0]):
            args = converted(args[0]), *args[1:]
        return original(*args, **options)

    return twin


def install() -> None:
    for original in (filter, map, reduce, tree_map, tree_map_with_path):
        twin_of(original)(_converting(original))
