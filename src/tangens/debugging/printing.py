"""Printing from compiled, mapped and differentiated code."""

import string
from dataclasses import dataclass
from typing import Any

import numpy as np

from tangens.control.callback import callback
from tangens.core.errors import Line, explain, user_line

_ONE_FIELD_EACH = 'Pass a value for each field, as in debug_print("{} {y:.2f}", x, y=y).'


def debug_print(format: str, /, *values: Any, **named: Any) -> None:
    """Print `format.format(*values, **named)` each time that the code runs, in order.

    A field such as `{:.2f}` serves each element of an array. Values with no field come last.
    `vmap` prints once for each row. Reverse mode prints on its way forward only.

    >>> import tangens as tg
    >>> def step(i, x):
    ...     debug_print("step {}: x = {:.2f}", i, x)
    ...     return x / 2
    >>> tg.jit(tg.grad(lambda x: tg.fori_loop(0, 2, step, x)))(3.0)
    step 0: x = 3.00
    step 1: x = 1.50
    np.float64(0.25)
    """
    if not isinstance(format, str):
        cause = f"debug_print's format is {type(format).__name__}"
        raise TypeError(explain(cause, 'Start with a string, as in debug_print("x = {}", x).'))
    if "Traced<" in format:
        cure = 'Leave out the f, and pass the values after it: debug_print("x = {}", x).'
        raise ValueError(explain("debug_print's format was filled in while tracing", cure))
    callback(_Printer(format, user_line()), None, values, named)


@dataclass(frozen=True)
class _Printer:
    format: str
    line: Line
    __name__ = "debug_print"

    def __call__(self, values: tuple[Any, ...], named: dict[str, Any]) -> None:
        formatter = _Formatter()
        try:
            text = formatter.vformat(self.format, values, named)
        except (LookupError, TypeError, ValueError) as error:
            cause = f"debug_print cannot fill in {self.format!r}: {error}"
            raise ValueError(explain(cause, _ONE_FIELD_EACH, line=self.line)) from None
        print(text, *(x for at, x in enumerate(values) if at not in formatter.used), flush=True)


class _Formatter(string.Formatter):
    def check_unused_args(self, used: set[int | str], *_: Any) -> None:
        self.used = used

    def format_field(self, value: Any, spec: str) -> Any:
        if spec and isinstance(value, np.ndarray):
            return np.array2string(value, formatter={"all": lambda x: format(x, spec)})
        return format(value, spec)
