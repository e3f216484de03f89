"""Fit the math functions' polynomials with mpmath, and write `primitives/coefficients.py`."""

from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 60
DESTINATION = Path(__file__).parent.parent / "src/tangens/primitives/coefficients.py"
HEADER = '''"""Constants of the math functions, written by scripts/fit_coefficients.py.

Polynomials list their lowest power first. Other constants are sums of ever smaller pieces.
"""

from tangens.core.types import FLOAT32, FLOAT64

COEFFICIENTS = {
'''


def of_square(function):
    return lambda square: function(mp.sqrt(square))


LOG_RANGE = [0, (3 - 2 * mp.sqrt(2)) ** 2]
# Each is the function, its interval, and how many terms float64 and float32 need.
POLYNOMIALS = {
    "exp": (lambda r: mp.hyp1f1(1, 3, r) / 2, [-0.347, 0.347], 11, 6),
    "log": (of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3), LOG_RANGE, 7, 3),
    "power": (of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5), LOG_RANGE, 8, 0),
    "sin": (of_square(lambda r: (mp.sin(r) - r) / r**3), [0, 0.625], 7, 4),
    "cos": (of_square(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4), [0, 0.625], 6, 3),
    "arctan": (of_square(lambda x: (mp.atan(x) - x) / x**3), [0, 0.25], 13, 6),
    "tanh": (of_square(lambda x: (mp.tanh(x) - x) / x**3), [0, 0.625**2], 12, 5),
    "sinh": (of_square(lambda x: (mp.sinh(x) - x) / x**3), [0, 1], 7, 4),
    "arcsin": (of_square(lambda x: (mp.asin(x) - x) / x**3), [0, 0.25], 13, 6),
    "inverse_cbrt": (lambda f: 1 / mp.cbrt(1 + f), [mp.sqrt(0.5) - 1, mp.sqrt(2) - 1], 11, 5),
}
# Each is the number, and how many pieces float64 and float32 need.
CONSTANTS = {
    "ln2": (mp.ln2, 2, 2),
    "log2_e": (1 / mp.ln2, 2, 2),
    "log10_e": (1 / mp.ln10, 2, 2),
    "log10_2": (mp.log10(2), 2, 2),
    "half_pi": (mp.pi / 2, 3, 3),
    "two_thirds": (mp.mpf(2) / 3, 2, 0),
}


def pieces(number, count, rounded):
    found = []
    for _ in range(count):
        found.append(float(rounded(number - mp.fsum(found))))
    return found


def table(column, rounded):
    for name, (number, *counts) in CONSTANTS.items():
        if counts[column]:
            yield name, pieces(number, counts[column], rounded)
    for name, (function, interval, *counts) in POLYNOMIALS.items():
        if counts[column]:
            fitted = mp.chebyfit(function, interval, counts[column])
            yield name, [float(rounded(coefficient)) for coefficient in reversed(fitted)]


def main():
    lines = []
    for column, (dtype, rounded) in enumerate(
        {"FLOAT64": np.float64, "FLOAT32": np.float32}.items()
    ):
        lines.append(f"    {dtype}: {{")
        for name, numbers in table(column, rounded):
            lines += [
                f'        "{name}": (',
                *(f"            {x!r}," for x in numbers),
                "        ),",
            ]
        lines.append("    },")
    DESTINATION.write_text(HEADER + "\n".join([*lines, "}\n"]))


if __name__ == "__main__":
    main()
