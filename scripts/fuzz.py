"""Runs random programs in ways that must agree, and reports each fault with a reproduction.

python scripts/fuzz.py 0 100000
python scripts/fuzz.py 4711 --shrink
python scripts/fuzz.py 0 20000 --objects
python scripts/fuzz.py 0 20000 --statements
"""

import argparse
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from fuzzing.campaign import Outcome, Runner
from fuzzing.cases import COMPARISONS, Case
from fuzzing.objects.cases import ObjectCase
from fuzzing.objects.subjects import SUBJECTS
from fuzzing.statements.cases import StatementCase

BY_NAME = {comparison.__name__: comparison for comparison in (*COMPARISONS, *SUBJECTS)}


def summarize(outcomes: list[Outcome]) -> None:
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.comparison].append(outcome)
    row = "{:12} {:>9} {:>9} {:>8} {:>7} {:>12}".format
    print(row("comparison", "programs", "unstable", "refused", "faults", "CPU ms each"))
    for name, group in [*sorted(groups.items()), ("all", outcomes)]:
        counts = Counter(x.verdict for x in group)
        faults, mean = sum(x.is_fault for x in group), sum(x.seconds for x in group) / len(group)
        print(
            row(
                name,
                len(group),
                counts["unstable"],
                counts["refused"],
                faults,
                f"{1000 * mean:.1f}",
            )
        )
    slowest = max(outcomes, key=lambda outcome: outcome.seconds)
    print(f"The slowest was seed {slowest.seed}, with {slowest.seconds:.1f} s of CPU time.")
    refusals = defaultdict(list)  # An error's last line is its cure, which has no names in it.
    for outcome in outcomes:
        if outcome.verdict == "refused":
            refusals[outcome.detail.splitlines()[-1]].append(outcome)
    for group in sorted(refusals.values(), key=len, reverse=True):
        print(
            f"{len(group):6} refused like seed {group[0].seed}: {group[0].detail.splitlines()[0]}"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", help="the seed after the last")
    parser.add_argument("--objects", action="store_true", help="fuzz objects and change")
    parser.add_argument("--statements", action="store_true", help="fuzz branches and loops")
    parser.add_argument("--only", choices=BY_NAME, help="make this comparison on every program")
    parser.add_argument("--shrink", action="store_true", help="cut each faulty program down")
    parser.add_argument("--first", action="store_true", help="stop at the first fault")
    parser.add_argument("--patience", type=float, default=120, help="seconds before a case is hung")
    options = parser.parse_args()
    seeds = range(options.start, options.start + 1 if options.stop is None else options.stop)
    if not seeds:
        parser.error("stop must be greater than start")
    os.environ.setdefault("TANGENS_CACHE_DIR", os.devnull)  # Or it would push out real programs.
    outcomes = []
    only = BY_NAME.get(options.only)
    family = ObjectCase if only in SUBJECTS or (options.objects and not only) else Case
    flags = f" --only {options.only}" if only else " --objects" * options.objects
    if options.statements:
        family, flags = StatementCase, " --statements"
    with Runner(only, options.patience, family) as runner:
        try:
            for seed in seeds:
                outcome = runner.run(seed)
                if outcome.is_fault:
                    shown = runner.shrunk(outcome) if options.shrink else outcome
                    print(f"# {shown.verdict}: python scripts/fuzz.py {seed}{flags} --shrink")
                    print(shown.case, shown.detail, "", sep="\n", flush=True)
                outcomes.append(outcome._replace(case=""))
                if outcome.is_fault and options.first:
                    break
        except KeyboardInterrupt:
            print(f"Stopped at seed {seed}.")
    if outcomes:
        summarize(outcomes)
    return any(x.is_fault for x in outcomes)


if __name__ == "__main__":
    sys.exit(main())
