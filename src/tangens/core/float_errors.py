"""What `np.errstate` does, without its cost of several operations on small arrays.

NumPy keeps its response to floating-point errors in a context variable. So a value of that variable
can be made once, and set as often as needed.
"""

from contextvars import Context, ContextVar
from typing import Any

import numpy as np


def _setting(**responses: Any) -> tuple[ContextVar[Any], Any]:
    context = Context()
    context.run(np.seterr, **responses)
    (item,) = context.items()
    return item


ERROR_STATE, IGNORE_ALL = _setting(all="ignore")
RAISE_ON_UNDERFLOW = _setting(all="ignore", under="raise")[1]
