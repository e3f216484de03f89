"""Runs Python's own branches and loops on traced values. `frontend/flow` writes the calls."""
