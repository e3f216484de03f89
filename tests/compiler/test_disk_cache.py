"""The disk cache saves LLVM's work, and whatever happens to it, the answers stay right."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from tangens.compiler.native import disk_cache, target
from tangens.compiler.native.disk_cache import cached
from tangens.core.system import IS_WINDOWS

needs_modes = pytest.mark.skipif(IS_WINDOWS, reason="its files have no modes")
PROGRAMS = """
import sys
clutter = [object() for _ in range(int(sys.argv[1]))][::3]
from random import Random
import numpy as np, tangens as tg, tangens.numpy as tnp
from random_programs import inputs, program
from tangens.compiler.native import target
if len(clutter):
    target._machine_code = None
for seed in (3,):
    print(tg.jit(program(Random(seed)))(*inputs(seed)))
print(tg.jit(tg.grad(lambda x: tnp.sin(x * np.arange(10**6)).sum()))(0.5))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TANGENS_CACHE_DIR", str(tmp_path))
    return tmp_path


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_second_process_makes_no_machine_code(tmp_path):
    def run(clutter):
        paths = os.pathsep.join([str(Path(__file__).parent.parent), *sys.path])
        settings = {k: v for k, v in os.environ.items() if "CACHE" not in k and k != "LOCALAPPDATA"}
        settings |= dict.fromkeys(["HOME", "USERPROFILE"], str(tmp_path))
        settings |= {"PYTHONHASHSEED": clutter, "PYTHONPATH": paths}
        return subprocess.check_output([sys.executable, "-c", PROGRAMS, clutter], env=settings)

    assert run("0") == run("7777")
    made = list((tmp_path / ".cache/tangens").rglob("*"))
    assert made
    assert IS_WINDOWS or not any(path.stat().st_mode & 0o077 for path in made)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"code", b"coda")),
        lambda path: path.write_bytes(b""),
        pytest.param(lambda path: path.chmod(0o666), marks=needs_modes),
        pytest.param(lambda path: path.parent.chmod(0o777), marks=needs_modes),
        lambda path: path.unlink() or path.mkdir(),
    ],
)
def test_a_damaged_or_exposed_entry_is_a_miss(folder, damage):
    assert cached("recipe", lambda: b"code") == cached("recipe", pytest.fail) == b"code"
    damage(*entries(folder))
    assert cached("recipe", lambda: b"fresh") == b"fresh"


def test_an_entry_under_another_name_is_a_miss(folder):
    cached("first", lambda: b"one")
    cached("second", lambda: b"two")
    first, second = entries(folder)
    contents = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(contents)
    assert [cached(name, lambda: b"fresh") for name in ("first", "second")] == [b"fresh"] * 2


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("step", ["mkdir", "open", "replace"])
def test_a_full_or_read_only_disk_only_costs_time(folder, monkeypatch, step, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(Path if step == "replace" else os, step, refuse)
        assert cached("recipe", lambda: b"code") == b"code"
    assert not entries(folder)


def test_racing_writers_stay_right_and_within_bounds(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_SHARDS", 2)
    monkeypatch.setattr(disk_cache, "_SHARD_BYTES", 2**16)
    codes = [bytes([k % 20]) * 20_000 for k in range(200)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda code: cached(str(code[0]), lambda: code), codes)) == codes
    for k in range(20, 40):
        cached(str(k), lambda: codes[0])
    assert 0 < sum(path.stat().st_size for path in entries(folder)) <= 2 * 2**16


def test_another_processor_or_version_has_its_own_entries(folder, monkeypatch):
    text, host = "define i64 @seven() { ret i64 7 }", target.current_target()
    target.load(text, host, ["seven"], {})
    target.load(text, host, ["seven"], {})
    assert len(entries(folder)) == 1
    target.load(text, replace(host, features="" if host.features else "+crc"), ["seven"], {})
    target.load(
        text, replace(host, cpu="cortex-a53" if host.cpu == "generic" else "generic"), ["seven"], {}
    )
    monkeypatch.setattr(target, "_toolchain", lambda: "a later version")
    target.load(text, host, ["seven"], {})
    assert len(entries(folder)) == 4
