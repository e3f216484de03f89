"""Printing from compiled, mapped and differentiated code."""

from typing import Any

from tangens.control.callback import callback
from tangens.core.errors import explain


def debug_print(format: str, /, *values: Any, **named: Any) -> None:
    """Print `format.format(*values, **named)` each time that the code runs, in order.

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
    callback(_print, None, format, values, named)


def _print(format: str, values: tuple[Any, ...], named: dict[str, Any]) -> None:
    print(format.format(*values, **named), flush=True)
