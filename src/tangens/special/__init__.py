"""Special functions, with SciPy's names."""
