"""Editors find every public name, and transformed functions look like the originals."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest

import tangens as tg
import tangens.numpy as tnp

MODULES = tg, tnp, tnp.linalg, tnp.fft, tg.special, tg.random, tg.symbolic, tg.constraints, tg.optim
KEEP_TYPES = [
    "grad",
    "value_and_grad",
    "jacfwd",
    "jacrev",
    "jacobian",
    "hessian",
    "checkpoint",
    "jit",
]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_dir_lists_every_public_name(module):
    assert set(module.__all__) <= set(dir(module))
    assert all(hasattr(module, name) for name in dir(module))


def test_dir_lists_what_comes_from_numpy():
    assert {"pi", "float32", "linalg", "fft"} <= set(dir(tnp))


@pytest.mark.parametrize("name", [*KEEP_TYPES, "vmap", "custom_jvp", "custom_vjp"])
def test_name_docstring_and_signature(name):
    transform = getattr(tg, name)

    def energy(self, x: float, *, mass=1.0):
        """In joules."""

    for function in (transform(energy), tg.jit(transform(tg.jit(energy)))):
        method = type("Body", (), {"energy": function})().energy
        for found in (function, method):
            assert (found.__name__, found.__doc__) == ("energy", "In joules.")
        assert inspect.signature(function) == inspect.signature(energy)
        assert str(inspect.signature(method)) == "(x: float, *, mass=1.0)"


PROGRAM = """
import tangens as tg

def energy(x: float, *, mass: float = 1.0) -> float: ...

class Body:
    @tg.jit
    def speed(self, t: float) -> float: ...
    @tg.jit(static_argnames="n")
    def orbit(self, n: int) -> float: ...

Body().speed(1.0), Body().orbit(n=2), Body.speed(Body(), 1.0), tg.jit(energy).inspect(1.0)
tg.__version__.split(".")
Body().speed()  # rejected
Body().orbit("twice")  # rejected
"""


def test_pyright_knows_the_names_and_the_signatures(tmp_path):
    pytest.importorskip("pyright")
    lines = PROGRAM.splitlines()
    for name in KEEP_TYPES:
        lines += [
            f"tg.{name}(energy)(1.0, mass=2.0)",
            f"tg.{name}(energy)(1.0, mas=2.0)  # rejected",
        ]
    # Unlike an attribute, a starred name cannot come from a module's `__getattr__`.
    lines += ["from tangens import *", f"print({', '.join(tg.__all__)})"]
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = (
        sys.executable,
        "-m",
        "pyright",
        "--outputjson",
        "--pythonpath",
        sys.executable,
        tmp_path,
    )
    report = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True).stdout
    errors = [x for x in json.loads(report)["generalDiagnostics"] if x["severity"] == "error"]
    rejected = {at for at, line in enumerate(lines) if line.endswith("# rejected")}
    assert {x["range"]["start"]["line"] for x in errors} == rejected, [x["message"] for x in errors]


def test_a_custom_rule_on_a_method():
    class Spring(tg.TreeClass):
        @tg.custom_jvp
        def force(self, x):
            return -x

        force.defjvp(lambda primals, tangents: (-primals[1], -2 * tangents[1]))

    assert tg.grad(Spring().force)(1.0) == -2


def test_a_function_of_an_expression_names_its_variables():
    x, y = map(tg.symbolic.var, "xy")
    assert str(inspect.signature(tg.symbolic.to_function(x * y, y, x))) == "(y, x)"


def test_a_name_of_numpys_points_to_tangens_numpy():
    with pytest.raises(AttributeError, match=r"tnp\.sin"):
        tg.sin  # noqa: B018
