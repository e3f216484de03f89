"""Runs the tests with the oldest and with the newest version of everything that Tangens needs.

python scripts/test_versions.py --oldest python3.11 --newest python3.15
python scripts/test_versions.py --oldest python3.11 -- tests/solvers  # the rest goes to pytest

Each run gets a fresh environment. The oldest versions are the floors in pyproject.toml.
"""

import argparse
import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]


def floors() -> list[str]:
    """A pip constraint for each requirement that states a least version."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"].values()
    pins = set()
    for requirement in [*project["dependencies"], *(x for extra in extras for x in extra)]:
        name, has_floor, versions = requirement.partition(">=")
        if has_floor:
            pins.add(f"{name.partition('[')[0]}=={versions.partition(',')[0]}")
    return sorted(pins)


def passes(python: str, constraints: list[str], pytest_arguments: list[str]) -> bool:
    with TemporaryDirectory() as folder:
        pinned, own = Path(folder, "constraints.txt"), Path(folder, "venv", "bin", "python")
        pinned.write_text("\n".join(constraints), encoding="utf-8")
        steps = [
            [python, "-m", "venv", Path(folder, "venv")],
            [own, "-m", "pip", "install", "-q", "-c", pinned, "-e", ".[dev]"],
            [own, "-m", "pip", "freeze", "--exclude-editable"],
            [own, "-m", "pytest", "-q", "-n", "auto", *pytest_arguments],
        ]
        return all(subprocess.run(step, cwd=ROOT).returncode == 0 for step in steps)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--oldest", metavar="PYTHON", help="the Python for the oldest versions")
    parser.add_argument("--newest", metavar="PYTHON", help="the Python for the newest versions")
    parser.add_argument("pytest_arguments", nargs="*")
    options = parser.parse_args()
    runs = [(options.oldest, floors()), (options.newest, [])]
    if not (options.oldest or options.newest):
        parser.error("give --oldest, --newest or both")
    failures = sum(not passes(x, pins, options.pytest_arguments) for x, pins in runs if x)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
