"""`cached_property` without the lock that Python 3.11 shares among all instances.

With it, one thread's compiling would stall every other's, and hang a child forked meanwhile.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self.compute, self.__doc__ = compute, compute.__doc__

        def __set_name__(self, _: type, name: str) -> None:
            self.name = name

        def __get__(self, instance: Any, _: type | None = None) -> Any:
            if instance is None:
                return self
            # Threads that race all get the value that was stored first.
            return vars(instance).setdefault(self.name, self.compute(instance))
