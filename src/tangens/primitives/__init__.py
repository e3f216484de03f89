"""The array primitives, each declared whole in one place."""
