"""The exact remainder of floats, for which processors have no instruction."""

import numpy as np

from tangens.compiler.kernel.ir import Scalar
from tangens.compiler.lowering.builder import Builder
from tangens.core.types import BOOL

_MOST_STEPS = 1024  # The largest quotient has 42 digits, and the k-th takes k steps to reach.


def float_remainder(builder: Builder, x: Scalar, y: Scalar) -> Scalar:
    """Long division, with digits as wide as a mantissa. Nearly always, one digit is enough."""

    def apply(op: str, *args: Scalar | float) -> Scalar:
        values = (a if isinstance(a, Scalar) else builder.constant(x.dtype.type(a)) for a in args)
        return builder.value(op, BOOL if op.startswith(("less", "and")) else x.dtype, tuple(values))

    base = 2.0 ** (np.finfo(x.dtype).nmant - 1)
    size, divisor = apply("copysign", x, 1), apply("copysign", y, 1)
    is_defined = apply("and", apply("less", size, np.inf), apply("less", 0, divisor))
    start = apply("select", is_defined, size, np.nan)
    goes_at_all = apply("less_equal", divisor, start)
    with builder.loop(_MOST_STEPS) as loop:
        goes, rest, unit = (builder.carry(loop, first) for first in (goes_at_all, start, divisor))
        loop.proceed = goes
        digit = apply("trunc", apply("divide", rest, unit))
        left = apply("fma", apply("negative", digit), unit, rest)
        left = apply("select", apply("less", left, 0), apply("add", left, unit), left)
        fits = apply("less_equal", digit, base)
        left = apply("select", fits, left, rest)
        builder.advance(goes, apply("less_equal", divisor, left))
        builder.advance(rest, left)
        builder.advance(unit, apply("select", fits, divisor, apply("multiply", unit, base)))
    return apply("copysign", builder.result(rest), x)
