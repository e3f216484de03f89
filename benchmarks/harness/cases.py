"""A case is one program at one size and precision, in one form, plain or compiled."""

from argparse import ArgumentTypeError
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import optree
import programs  # noqa: F401

from .catalog import PROGRAMS

AXES = {
    "size": ["small", "large"],
    "dtype": ["float64", "float32"],
    "form": ["value", "gradient", "jacobian", "hvp"],
    "mode": ["compiled", "plain"],
}
DEFAULTS = {"size": AXES["size"], "dtype": ["float64"], "form": ["gradient"], "mode": ["compiled"]}
GROUPS = ["main", "held-out", "jobs"]


class Case(NamedTuple):
    name: str
    size: str = "large"
    """One of the program's sizes, or "tenfold" for ten times the large one."""
    dtype: str = "float64"
    form: str = "gradient"
    mode: str = "compiled"

    def __str__(self):
        return " ".join(self)

    @property
    def program(self):
        return PROGRAMS[self.name]

    @property
    def dimensions(self):
        if self.size != "tenfold":
            return self.program.sizes[self.size]
        large, axis = self.program.sizes["large"], self.program.linear_in
        return large | {axis: 10 * large[axis]}

    def build(self, lib):
        """The function to time and its arguments, which are NumPy's and the same every time."""
        rng = np.random.default_rng(0)
        if self.program.group == "jobs":
            return self.program.build(lib, rng)
        model = self.program.build(lib, rng, **self.dimensions)
        args = (model.params, *model.data)
        if self.form == "hvp":
            args = (optree.tree_map(lambda x: rng.normal(size=np.shape(x)), model.params), *args)
        function = in_form(lib, model, self.form)
        return (
            lib.jit(function) if self.mode == "compiled" else function,
            optree.tree_map(self.cast, args),
        )

    def cast(self, leaf):
        leaf = np.asarray(leaf)
        return leaf.astype(self.dtype if leaf.dtype.kind == "f" else np.int32, order="C")


def in_form(lib, model, form):
    def hessian_product(direction, params, *data):
        return lib.jvp(lambda p: lib.grad(model.loss)(p, *data), (params,), (direction,))[1]

    if form == "gradient":
        return lib.grad(model.loss)
    return {"value": model.loss, "jacobian": model.jacobian, "hvp": hessian_product}[form]


def add_selection(parser, axes=tuple(AXES)):
    """Give a command line the arguments that `select` reads."""
    names = f"programs, or the groups {', '.join(GROUPS)} (default: main)"
    parser.add_argument("names", nargs="*", type=programs_named, help=names)
    parser.set_defaults(**DEFAULTS)
    for axis in axes:
        default = f"default: {' '.join(DEFAULTS[axis])}"
        parser.add_argument(f"--{axis}", nargs="+", choices=[*AXES[axis], "all"], help=default)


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
