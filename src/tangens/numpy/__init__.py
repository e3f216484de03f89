"""NumPy's functions, for traced values as well as plain ones.

Outside a transformation each is NumPy's own. A name that is not listed here is NumPy's too: it
takes plain arrays, and says so if it meets a traced one.
"""

from typing import Any

import numpy as _numpy

from tangens.numpy import linalg as linalg
from tangens.numpy import methods as _methods
from tangens.numpy.creation import *
from tangens.numpy.einstein import *
from tangens.numpy.matrices import *
from tangens.numpy.products import *
from tangens.numpy.reductions import *
from tangens.numpy.running import *
from tangens.numpy.shapes import *
from tangens.numpy.ufuncs import *

__all__ = sorted(name for name, x in globals().items() if getattr(x, "__module__", "") == __name__)

_methods.install()


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(_numpy, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_numpy, name)
