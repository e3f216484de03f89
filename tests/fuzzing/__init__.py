"""Differential fuzzing: random programs, run in two ways that must agree. See docs/testing.md."""
