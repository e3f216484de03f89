"""mypy, pyright and the run itself accept and reject the same programs."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tangens.symbolic import ShapeError

ROOT = Path(__file__).parents[2]
PROGRAM = Path(__file__).with_name("typed_program.py")
LINES = PROGRAM.read_text("utf-8").splitlines()
REJECTED = {number for number, line in enumerate(LINES, 1) if line.endswith("# rejected")}
MYPY_SETTINGS = """
[mypy]
strict = True
mypy_path = src
follow_imports = silent
[mypy-tangens.*]
follow_imports = skip
[mypy-tangens.symbolic.*,tangens.numpy,tangens.numpy.ufuncs,tangens.numpy.ufunc_calls]
follow_imports = silent
"""


def output_of(*command):
    pytest.importorskip(command[0])
    return subprocess.run(
        [sys.executable, "-m", *command, PROGRAM], cwd=ROOT, capture_output=True, text=True
    ).stdout


def test_mypy(tmp_path):
    # The rest of the package has no bearing on these types, and would take long to read.
    (tmp_path / "mypy.ini").write_text(MYPY_SETTINGS)
    report = output_of("mypy", "--config-file", tmp_path / "mypy.ini", "--cache-dir", os.devnull)
    assert set(map(int, re.findall(r"typed_program\.py:(\d+): error", report))) == REJECTED, report


def test_pyright():
    report = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable))
    errors = [x for x in report["generalDiagnostics"] if x["severity"] == "error"]
    assert {x["range"]["start"]["line"] + 1 for x in errors} == REJECTED, errors


def test_the_run():
    program = runpy.run_path(str(PROGRAM))
    program["good"]()
    assert len(program["bad"]) == len(REJECTED)
    for action in program["bad"]:
        with pytest.raises(ShapeError):
            action()
