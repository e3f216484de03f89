"""Converts the user's functions: rewrites their syntax trees, so that calls go through hooks."""
