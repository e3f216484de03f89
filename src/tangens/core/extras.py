"""Importing the libraries that are installed only on request."""

from importlib import import_module
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra of Tangens brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {module.partition('.')[0]}, which is not installed\n"
            f'  In a clone of Tangens, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
