"""Each folder imports only from those above it."""

import ast
from pathlib import Path

import pytest

import tangens

LAYERS = [
    "tree",
    "core",
    "primitives",
    "transforms",
    "control",
    "algorithms",
    "numpy",
    "compiler",
    "special",
    "random",
    "models",
    "symbolic",
    "solvers",
]
SOURCE = Path(tangens.__file__).parent


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_folder_is_a_layer():
    assert {file.parent.name for file in SOURCE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_upwards(layer):
    modules = {name for file in (SOURCE / layer).rglob("*.py") for name in imported_modules(file)}
    used = {name.split(".")[1] for name in modules if name.startswith("tangens.")}
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])
