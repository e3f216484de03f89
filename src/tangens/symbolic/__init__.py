"""Typed symbolic expressions, on the same primitives, derivative rules and compiler as the rest.

>>> import tangens.numpy as tnp
>>> from tangens.symbolic import d, var
>>> x, y = var("x"), var("y")
>>> d(y * (tnp.sin(x * y) - x)) / d(x)
y*(y*cos(x*y) - 1)
"""

import lazy_loader as _lazy_loader

from tangens.symbolic import operators as _operators

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
_operators.install()
