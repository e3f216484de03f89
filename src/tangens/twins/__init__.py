"""What converted code calls in place of Python's built-ins, `math` and NumPy's functions.

Each twin first does just what its original does, so plain values give plain results. Only where
that would need the value of a tracer, or lose its derivative, does it compute with tracers instead.
"""

from tangens.twins import arrays, functions, numbers, sequences, subscripts

__all__ = ["arrays", "functions", "numbers", "sequences", "subscripts"]
