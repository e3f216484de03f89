"""Plants one fault at a time in a copy of the source, and shows that the fuzzer finds it.

python scripts/plant_faults.py
python scripts/plant_faults.py 6 7  # only the sixth and the seventh
"""

import os
import re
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
    subject: str = ""
    """For a fault at the boundary with Python, what the programs that hunt it are about."""

    def planted_in(self, package: Path) -> str:
        text = (package / self.file).read_text("utf-8")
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
        "self(x, zeros(part), *indices, **params)",
        "x",
    ),
    Fault(
        "A NaN in the branch not taken reaches the derivative",
        "transforms/chain_rule.py",
        "cancels = zeros is Zeros.MASKED or",
        "cancels = False or",
    ),
    Fault(
        "Compiled `maximum` drops a NaN on its right",
        "primitives/arithmetic.py",
        "select(y != y, y, select(y > x, y, x))",
        "select(y > x, y, x)",
    ),
    Fault(
        "A batched running sum runs along the wrong axis",
        "algorithms/cumulative.py",
        'axis=params["axis"] + 1',
        'axis=params["axis"]',
    ),
    Fault(
        "A loop's backward sweep runs forwards",
        "control/loop.py",
        "reverse=not spec.reverse",
        "reverse=spec.reverse",
    ),
    Fault(
        "A map's reverse forgets the cotangent so far of what it captured",
        "control/map.py",
        "step, count, captured_running,",
        "step, count, [None] * len(captured),",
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
        "primitives/elementwise.py",
        "ac - bd",
        "ac + bd",
    ),
    Fault(
        "The last packet loads past the end, though it uses no such lane",
        "compiler/emit/access.py",
        "not width or (is_contiguous and (self.mask is None or _is_padded(buffer)))",
        "not width or is_contiguous",
    ),
    Fault(
        "A keyword's default is not guarded",
        "recording/record.py",
        'for part in ("__defaults__", "__kwdefaults__"):',
        'for part in ("__defaults__",):',
        "reads",
    ),
    Fault(
        "A closure's variable is not guarded",
        "recording/record.py",
        "self.note(facts.variable, cell, name)",
        "facts.variable(cell, name)",
        "reads",
    ),
    Fault(
        "A method is not guarded in its class",
        "recording/watcher.py",
        "self.record.note_inherited(self.record.note(facts.class_of, instance), name)",
        "facts.inherited(type(instance), name)",
        "reads",
    ),
    Fault(
        "A list that grew in an argument does not reach the caller",
        "recording/updates.py",
        "found[*path, _Special.ALL] = _entry(container, _Special.ALL)",
        "pass",
        "writes_in",
    ),
    Fault(
        "A container may be changed though it has an alias",
        "recording/updates.py",
        "if not repeated.isdisjoint(map(id, containers)):",
        "if False:",
        "aliases",
    ),
    Fault(
        "A loop's body may change what is outside it",
        "recording/effects.py",
        "names = [*map(record.describe, lost), *record.unseen]",
        "names, record.changed = [], []",
        "writes_out",
    ),
    Fault(
        "An advanced iterator goes unnoticed",
        "recording/unwatched.py",
        "self._record.note_unseen(iterator)",
        "pass",
        "draws",
    ),
    Fault(
        "A derived attribute does not follow its field",
        "transforms/derivatives.py",
        "attribute.follow(leaves)",
        "pass",
        "parameters",
    ),
]


def fuzz(source: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, ROOT / "scripts" / "fuzz.py", *arguments]
    environment = os.environ | {"PYTHONPATH": str(source)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def hunt(fault: Fault) -> str | None:
    """How the fuzzer first shows the fault, if it does."""
    only = ["--only", fault.subject] if fault.subject else []
    with TemporaryDirectory() as folder:
        package = Path(shutil.copytree(ROOT / "src" / "tangens", Path(folder) / "tangens"))
        (package / fault.file).write_text(fault.planted_in(package), "utf-8")
        report = fuzz(Path(folder), "0", str(SEEDS), "--first", *only).stdout
    found = re.search(r"^# (\w+): python \S+ (\d+).*?^# (\w+), on", report, re.M | re.S)
    if not found:
        return None
    verdict, seed, comparison = found.groups()
    if fuzz(ROOT / "src", seed, *only).returncode:
        raise RuntimeError(f"Seed {seed} fails with no fault planted. Mend that first.")
    return f"seed {seed}, `{comparison}` {verdict}"


def main() -> int:
    missed = 0
    for fault in [FAULTS[int(number) - 1] for number in sys.argv[1:]] or FAULTS:
        found = hunt(fault)
        missed += not found
        print(f"| {fault.name} | {found or 'MISSED'} |", flush=True)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
