"""Plants one fault at a time in a copy of the source, and shows that the fuzzer finds it.

python scripts/plant_faults.py
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
SEEDS = 10_000


class Fault(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str

    def planted_in(self, package: Path) -> str:
        text = (package / self.file).read_text()
        if text.count(self.right) != 1:
            raise ValueError(f"{self.file} should hold {self.right!r} once. Update this fault.")
        return text.replace(self.right, self.wrong)


FAULTS = [
    Fault(
        "A quotient's partial in its divisor is 0.1% off",
        "primitives/arithmetic.py",
        "-result / y]",
        "-1.001 * result / y]",
    ),
    Fault(
        "An overwritten element keeps its cotangent",
        "primitives/indexing.py",
        "self(cotangent.value, zeros(part), *indices, **params)",
        "cotangent.value",
    ),
    Fault(
        "A NaN in the branch not taken reaches the derivative",
        "primitives/elementwise.py",
        "(absorbing_multiply if wins else multiply)",
        "multiply",
    ),
    Fault(
        "Compiled `maximum` drops a NaN on its right",
        "primitives/arithmetic.py",
        "select(y != y, y, select(y > x, y, x))",
        "select(y > x, y, x)",
    ),
    Fault(
        "A batched running sum runs along the wrong axis",
        "control/cumulative.py",
        'axis=params["axis"] + 1',
        'axis=params["axis"]',
    ),
    Fault(
        "A loop's backward sweep runs forwards",
        "control/loop.py",
        "reverse=not schedule.reverse",
        "reverse=schedule.reverse",
    ),
    Fault(
        "A map's reverse forgets the cotangent so far of what it captured",
        "control/map.py",
        "self.repeat(step, count, captured_running,",
        "self.repeat(step, count, [None] * len(captured),",
    ),
    Fault(
        "`prune` puts branches in the wrong order",
        "compiler/passes/prune.py",
        "kept) for body in bodies)",
        "kept) for body in bodies[::-1])",
    ),
    Fault(
        "`hoist` hands a body two of its invariants in the wrong order",
        "compiler/passes/hoist.py",
        "[*inputs[:varying], *captured]",
        "[*inputs[:varying], *captured[:: -1 if len({x.type for x in captured}) < 2 else 1]]",
    ),
    Fault(
        "`split_complex` has a wrong sign in a product",
        "compiler/passes/complex_formulas.py",
        "by(a, c) - by(b, d)",
        "by(a, c) + by(b, d)",
    ),
    Fault(
        "The last packet loads past the end, though it uses no such lane",
        "compiler/emit/values.py",
        "not width or (is_contiguous and (self.mask is None or _is_padded(buffer)))",
        "not width or is_contiguous",
    ),
]


def hunt(fault: Fault) -> str | None:
    """How the fuzzer first shows the fault, if it does."""
    with TemporaryDirectory() as folder:
        package = Path(shutil.copytree(ROOT / "src" / "tangens", Path(folder) / "tangens"))
        (package / fault.file).write_text(fault.planted_in(package))
        command = [sys.executable, ROOT / "scripts" / "fuzz.py", "0", str(SEEDS), "--first"]
        environment = os.environ | {"PYTHONPATH": folder}
        lines = subprocess.run(command, env=environment, capture_output=True, text=True).stdout
    headings = [line.split() for line in lines.splitlines() if line.startswith("# ")]
    if len(headings) < 2:
        return None
    (_, verdict, _, _, seed, _), (_, comparison, *_) = headings
    return f"seed {seed}, `{comparison.rstrip(',')}` {verdict.rstrip(':')}"


def main() -> int:
    missed = 0
    for fault in FAULTS:
        found = hunt(fault)
        missed += not found
        print(f"| {fault.name} | {found or 'MISSED'} |", flush=True)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
