"""Nested containers of arrays, flattened by optree."""
