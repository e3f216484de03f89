"""Primitives that expand into loops or into calls of NumPy: sorts, running sums and the FFT."""
