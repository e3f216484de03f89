"""The command line that the scripts share, and the cases that it selects."""

from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from itertools import chain, product
from pathlib import Path

from .cases import Case
from .catalog import PROGRAMS

AXES = {
    "size": ["small", "large"],
    "dtype": ["float64", "float32"],
    "form": ["value", "gradient", "jacobian", "hvp"],
    "mode": ["compiled", "plain"],
}
DEFAULTS = {"size": AXES["size"], "dtype": ["float64"], "form": ["gradient"], "mode": ["compiled"]}
GROUPS = ["main", "held-out", "fresh", "jobs"]


def parser_for(description):
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    names = f"programs, or the groups {', '.join(GROUPS)} (default: main)"
    parser.add_argument("names", nargs="*", type=programs_named, help=names)
    for axis, choices in AXES.items():
        default = DEFAULTS[axis]
        parser.add_argument(
            f"--{axis}",
            nargs="+",
            choices=[*choices, "all"],
            default=default,
            help=f"default: {' '.join(default)}",
        )
    parser.add_argument("--budget", type=float, default=0.3, help="seconds of timing for each case")
    results = Path(__file__).parents[1] / "results"
    parser.add_argument("--out", type=Path, default=results, help="folder for all that is saved")
    return parser


def programs_named(word):
    names = [name for name, program in PROGRAMS.items() if word in (name, program.group)]
    if not names:
        raise ArgumentTypeError(f"{word!r} is not one of {', '.join([*GROUPS, *PROGRAMS])}")
    return names


def select(options):
    chosen = [AXES[axis] if "all" in (given := getattr(options, axis)) else given for axis in AXES]
    cases = []
    for name in chain.from_iterable(options.names or [programs_named("main")]):
        if PROGRAMS[name].group == "jobs":
            cases.append(Case(name, size="fixed", form="job"))
        else:
            cases += [Case(name, *choice) for choice in product(*chosen)]
    return [
        case for case in dict.fromkeys(cases) if case.form != "jacobian" or case.program.residuals
    ]
