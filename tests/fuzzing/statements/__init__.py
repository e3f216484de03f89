"""Fuzzes branches, loops and jumps, written as source files, against Python itself."""
