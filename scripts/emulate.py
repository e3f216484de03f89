"""Run the tests on Arm Linux under QEMU, or on Windows under Wine.

    python scripts/emulate.py arm tests/compiler -x     # the rest goes to pytest
    python scripts/emulate.py windows --wheel           # runs the main example from a built wheel

It needs `micromamba` and `uv`, and Debian's `qemu-user`, or its `wine` and `wine64`. The first run
installs that platform's Python from conda-forge, and its wheels, under `--folder`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
VERSION = "3.12"
FOR_TESTS = ["cloudpickle", "graphviz", "hypothesis", "matplotlib", "pandas", "pytest-xdist"]
FOR_TESTS += ["safetensors==0.4.3", "sympy", "tqdm"]  # Later ones need a DLL that Wine 8 lacks.
# QEMU itself aborts if a forked child of a process with threads starts a thread, as these do.
NOT_UNDER_QEMU = [
    "tests/compiler/test_process.py::test_the_pool_",
    "tests/fuzzing/test_objects.py::test_a_slice_finds_nothing",
]


class Platform(NamedTuple):
    conda: str
    packages: list[str]
    wheels: str
    site: str


PLATFORMS = {
    "arm": Platform(
        "linux-aarch64",
        ["sysroot_linux-aarch64=2.28", "libstdcxx"],
        "aarch64-manylinux_2_28",
        f"lib/python{VERSION}/site-packages",
    ),
    "windows": Platform("win-64", [], "windows", "Lib/site-packages"),
}


def run(*command, cwd=None, **variables):
    subprocess.run(list(map(str, command)), cwd=cwd, env=os.environ | variables, check=True)


def install_wheels(platform, target, *requirements):
    where = "--target", target, "--python-platform", platform.wheels, "--python-version", VERSION
    run("uv", "pip", "install", "--quiet", "--only-binary", ":all:", *where, *requirements)


def install(name, prefix):
    platform = PLATFORMS[name]
    create = "micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "--no-pyc"
    packages = "--platform", platform.conda, f"python={VERSION}", *platform.packages
    run(*create, *packages, CONDA_OVERRIDE_GLIBC="2.28", CONDA_OVERRIDE_WIN="10")
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    install_wheels(platform, prefix / platform.site, *needed, *FOR_TESTS, "colorama", "tzdata")
    if name == "windows":
        run("wine", "winecfg", "-v", "win10", **variables_for(name, prefix))
        start = "import sys; sys.modules['_wmi'] = None\n"  # Wine has no WMI.
    else:  # The tests start other Pythons, which must be emulated too.
        sysroot = prefix / "aarch64-conda-linux-gnu" / "sysroot"
        emulator = f"qemu-aarch64 -cpu neoverse-n1 -L '{sysroot}' -E LD_LIBRARY_PATH='{prefix}/lib'"
        launcher = prefix / "emulated"
        launcher.write_text(f"#!/bin/sh\nexec {emulator} '{prefix}/bin/python' \"$@\"\n")
        launcher.chmod(0o755)
        start = f"import sys; sys.executable = {str(launcher)!r}\n"
    (prefix / platform.site / "emulated.pth").write_text(start)


def variables_for(name, prefix):
    wine = {
        "WINEPREFIX": str(prefix / "wine"),
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree=;mshtml=",
        "WINEDEBUG": "-all",
    }
    return wine if name == "windows" else {}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("platform", choices=PLATFORMS)
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache" / "tangens-emulated")
    parser.add_argument("--wheel", action="store_true")
    options, rest = parser.parse_known_args()
    name, prefix = options.platform, options.folder.resolve() / options.platform
    if not (prefix / PLATFORMS[name].site / "emulated.pth").exists():
        install(name, prefix)
    python = ["wine", prefix / "python.exe"] if name == "windows" else [prefix / "emulated"]
    variables = variables_for(name, prefix) | {"MPLBACKEND": "Agg"}
    if not options.wheel:
        rest += [f"--deselect={x}" for x in NOT_UNDER_QEMU if name == "arm"]
        run(*python, "-m", "pytest", *rest, cwd=ROOT, PYTHONPATH=str(ROOT / "src"), **variables)
        return
    with tempfile.TemporaryDirectory() as outside:
        run("uv", "build", "--quiet", "--wheel", "--out-dir", outside, ROOT)
        site = Path(outside, "site")
        install_wheels(PLATFORMS[name], site, "--no-deps", *Path(outside).glob("*.whl"))
        example = shutil.copy(ROOT / "examples" / "fit_ode.py", outside)
        run(*python, example, cwd=outside, PYTHONPATH=str(site), **variables)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
