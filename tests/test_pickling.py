"""Transformed functions travel by cloudpickle, and compile where they arrive."""

import copy
import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest
from support import assert_same

import tangens as tg
import tangens.numpy as tnp

MODULES = tg, tnp, tnp.linalg, tnp.fft, tg.special, tg.random, tg.symbolic, tg.constraints, tg.optim
softsign = tg.elementwise(
    "softsign", lambda x: x / (1 + abs(x)), [lambda x, _: (1 + abs(x)) ** -2], expand=lambda x: x / (1 + abs(x))
)  # fmt: skip


@pytest.fixture(scope="module")
def parcel():
    return subprocess.check_output(
        [sys.executable, Path(__file__).with_name("travelling_program.py")]
    )


def test_a_scripts_functions_run_in_another_process(parcel):
    calls, expected = pickle.loads(parcel)
    assert_same({name: f(*args) for name, (f, *args) in calls.items()}, expected)


def test_the_receiver_compiles_for_its_own_processor(parcel, monkeypatch):
    monkeypatch.setenv("TANGENS_SIMD_WIDTH", "2")
    function, x = pickle.loads(parcel)[0]["already compiled"]
    assert function.inspect(x).target.forced_width == 2
    assert (function.__name__, function.__doc__) == ("energy", "Its docstring.")
    assert str(inspect.signature(function)) == "(x)"


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_public_functions_keep_their_identity(module):
    for value in filter(callable, (getattr(module, name) for name in module.__all__)):
        assert pickle.loads(cloudpickle.dumps(value)) is value


def test_a_primitive_of_an_importable_module_goes_by_name():
    assert copy.deepcopy(softsign) is softsign
