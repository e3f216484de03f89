"""Each layer imports only from those listed before it, and no circle of imports crosses a folder."""

import ast
import fnmatch
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import tangens

LAYERS = [
    "tree",
    "core",
    "frontend",
    "recording",
    "primitives",
    "transforms",
    "control",
    "algorithms",
    "numpy",
    "sparse",
    "sparsity",
    "debugging",
    "compiler",
    "special",
    "twins",
    "statements",
    "random",
    "constraints",
    "models",
    "symbolic",
    "solvers",
    "scipy",
]
SOURCE = Path(tangens.__file__).parent
STRING_IMPORTS = {"import_module", "__import__", "import_extra"}
PASS_ON_A_NAME = {"tangens.core.extras"}
"""These import the module that their caller names, so it is the callers that are read."""


def name_of(file):
    return ".".join(file.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


FILES = {name_of(file): file for file in SOURCE.rglob("*.py")}


def imported_names(module, source):
    """All that a module imports, at any depth. A string that is partly computed is a pattern."""
    package = module if FILES[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(home, names, level):
                home = resolve_name("." * level + (home or ""), package)
                yield from (x if (x := f"{home}.{y.name}") in FILES else home for y in names)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [first, *_]) if (
                name in STRING_IMPORTS or name.lstrip("_") in STRING_IMPORTS
            ) and module not in PASS_ON_A_NAME:
                parts = first.values if isinstance(first, ast.JoinedStr) else [first]
                pattern = "".join(x.value if isinstance(x, ast.Constant) else "*" for x in parts)
                yield resolve_name(pattern, package)


def imported_modules(module, source):
    return {x for name in imported_names(module, source) for x in fnmatch.filter(FILES, name)}


@pytest.fixture(scope="module")
def imports():
    return {
        module: imported_modules(module, file.read_text("utf-8")) for module, file in FILES.items()
    }


def folder_of(module):
    """A layer that is a single file counts as a folder."""
    file = FILES[module].relative_to(SOURCE)
    return file.parent.parts or ((file.stem,) if file.stem in LAYERS else ())


def circles(graph):
    """The groups of two or more nodes in which each leads to every other."""
    nodes = sorted({*graph, *(x for targets in graph.values() for x in targets)})
    edges = np.array([[b in graph.get(a, ()) for b in nodes] for a in nodes])
    count, labels = connected_components(edges, connection="strong")
    groups = ([x for x, label in zip(nodes, labels) if label == at] for at in range(count))
    return [group for group in groups if len(group) > 1]


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n from tangens.compiler import jit",
        "from ..compiler.jit import jit",
        "import_module('tangens.compiler.jit')",
        "importlib.import_module('..compiler.jit', __package__)",
        "import_module(f'tangens.{name}')",
        "__import__(name)",
    ],
)
def test_every_kind_of_import_is_seen(source):
    assert "tangens.compiler.jit" in imported_modules("tangens.control.call", source)


def test_every_folder_is_a_layer():
    folders = {file.parent.name for file in SOURCE.glob("*/__init__.py")}
    assert folders == set(LAYERS) - {file.stem for file in SOURCE.glob("*.py")}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_earlier_ones(imports, layer):
    allowed = {(name,) for name in LAYERS[: LAYERS.index(layer) + 1]}
    own = (module for module in imports if folder_of(module)[:1] == (layer,))
    assert [(a, b) for a in own for b in imports[a] if folder_of(b)[:1] not in allowed] == []


def test_no_circle_of_modules_crosses_a_folder(imports):
    # `tangens.numpy` offers `linalg` as an attribute, loaded on first use, and never calls it.
    offered = set(fnmatch.filter(FILES, "tangens.numpy.linalg*"))
    graph = imports | {"tangens.numpy": imports["tangens.numpy"] - offered}
    assert [group for group in circles(graph) if len(set(map(folder_of, group))) > 1] == []


def test_sibling_folders_form_no_circle(imports):
    graph = defaultdict(set)
    for module, targets in imports.items():
        for target in targets:
            a, b = folder_of(module), folder_of(target)
            if depth := next((at for at, (x, y) in enumerate(zip(a, b), 1) if x != y), 0):
                graph["/".join(a[:depth])].add("/".join(b[:depth]))
    assert circles(graph) == []
