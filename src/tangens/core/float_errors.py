"""What `np.errstate` does, without its cost of several operations on small arrays.

NumPy keeps its response to floating-point errors in a context variable. So a value of that variable
can be made once, and set as often as needed.
"""

from contextvars import Context, ContextVar
from typing import Any

import numpy as np


def error_state(**responses: Any) -> Any:
    """The value that `np.errstate(**responses)` gives to `ERROR_STATE`."""
    return _setting(responses)[1]


def _setting(responses: dict[str, Any]) -> tuple[ContextVar[Any], Any]:
    context = Context()
    context.run(np.errstate(**responses).__enter__)
    (item,) = context.items()
    return item


ERROR_STATE, IGNORE_ALL = _setting({"all": "ignore"})
