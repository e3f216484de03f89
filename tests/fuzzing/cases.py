"""A case is a program, a stack of transformations and a comparison, all drawn from one seed."""

import ast
import re
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from random import Random

import numpy as np

import tangens as tg
from fuzzing import machines, stacks
from fuzzing.differences import slope_by_differences, slope_in_long_doubles
from fuzzing.fences import Fences
from fuzzing.judging import Reference, require_equal
from fuzzing.prelude import total
from fuzzing.programs import generate
from fuzzing.scope import Setting
from fuzzing.stacks import direction, of_floats
from tangens.compiler.pipeline import passes_for
from tangens.core.machine import CPU
from tangens.core.verify import verify

_MOST_LINES_RUN = 100
"""Plain Python runs a map row by row, so a long program gets few rows."""


class Case:
    def __init__(self, seed, comparison=None, source=None):
        """`source` stands in for the seed's program, as when that is being cut down."""
        self.random = random = Random(seed)
        (drawn,) = random.choices(list(COMPARISONS), COMPARISONS.values())
        self.comparison = comparison or drawn
        self.on_gpu = [_values, derivatives, mapped][seed % 3] if self.comparison is gpu else None
        has_slopes = derivatives in (self.comparison, self.on_gpu)
        self.setting = Setting(
            random,
            is_wild=not has_slopes and random.random() < 0.25,
            has_ties=not has_slopes and random.random() < 0.15,
            is_large=random.random() < (0.1 if self.comparison is threads else 0.002),
        )
        with _quietly():
            program = generate(self.setting, random.choice([1, 1, 1, 2, 2, 2, 2, 3, 3, 4]))
        self.program = replace(program, source=source or program.source)
        height = random.choice([0] * 15 + [1] * 4 + [2] if has_slopes else HEIGHTS)
        self.setting.repeats = _MOST_LINES_RUN // program.source.count("\n")
        self.function, self.args, self.layers = stacks.stacked(self.program, self.setting, height)
        self.is_exact = program.is_exact and set(self.layers).isdisjoint(stacks.DERIVATIVES)
        self._references = []

    def reference(self, function, args, is_exact=False):
        self._references.append(Reference(function, args, is_exact))
        return self._references[-1]

    def require(self, found, what):
        """That these are the function's results."""
        if not self._references:
            self.reference(self.function, self.args, self.is_exact)
        self._references[0].require(found, what)

    def run(self):
        """Raises if there is a fault. Otherwise it returns a verdict, and the reason for it."""
        with _quietly():
            try:
                self.comparison(self)
            except ValueError as error:
                if re.search(r"\bnan\b.* is not valid", str(error), re.DOTALL):
                    return "unstable", "an overflow made a distribution invalid"
                raise
        if any(x.is_unstable for x in self._references):
            return "unstable", "noise excused a large difference"
        return "agreed", ""

    def __str__(self):
        stack = (
            "".join(f"{x.__name__}(" for x in self.layers[::-1])
            + "program"
            + ")" * len(self.layers)
        )
        return f"{self.program.source}\n# {self.comparison.__name__}, on {stack}"

    @staticmethod
    def without(source, place):
        """The program without one of its parts, counted from the end, or None if it has no more."""
        tree = ast.parse(source)
        results = tree.body[0].body[-1].value.elts
        blocks = [x.body for x in ast.walk(tree) if isinstance(x, ast.FunctionDef)]
        parts = [(results, x) for x in results if len(results) > 1]
        parts += [(block, x) for block in blocks for x in block[-2::-1]]
        if place >= len(parts):
            return None
        owner, part = parts[place]
        owner.remove(part)
        return ast.unparse(tree)


def _quietly():
    return warnings.catch_warnings(action="ignore")


def compiled(case):
    """Against plain Python. With no transformation, what it writes to its arguments counts too."""
    args = [x.copy() for x in case.args]
    if case.layers:
        found = tg.jit(case.function)(*args)
    else:
        found = (*tg.jit(case.program.function)(*args), *(x for x in args if x.shape))
    case.require(found, "compiled against plain")


def eager(case):
    """Outside `jit`, where only loops are compiled and maps are batched."""
    case.require(case.function(*case.args), "outside jit against plain")


def passes(case):
    """Each keeps the graph well formed, and the last gives IR that compiles for AArch64."""
    graph = machines.traced(case.function, case.args).graph
    types = graph.input_types, graph.output_types
    verify(graph)
    for improve in passes_for(CPU):
        verify(graph := improve(graph))
        assert (graph.input_types, graph.output_types) == types
    assert "ret" in machines.arm_assembly(case.function, case.args)


def derivatives(case, jit=tg.jit):
    """Forward mode against reverse mode against finite differences."""

    def loss_and_floats(args):
        smooth, floats = of_floats(case.function, args)
        return lambda xs: total(*smooth(*xs)), floats

    def forward(*args):
        loss, floats = loss_and_floats(args)
        return (tg.jvp(loss, (floats,), (tuple(map(direction, floats)),))[1],)

    def reverse(*args):
        loss, floats = loss_and_floats(args)
        terms = (np.sum(x * direction(x)).real for x in tg.grad(loss)(floats))
        return (sum(terms, np.float64(0)),)

    first, second = case.random.sample([forward, reverse], 2)
    expected = case.reference(first, case.args)
    found = jit(second)(*case.args) if case.random.random() < 0.8 else second(*case.args)
    peer = Reference(second, case.args)
    expected.require(found, f"{second.__name__} mode against {first.__name__}", peer=peer)
    if not case.program.has_differences:
        return
    estimate = None if case.layers else slope_in_long_doubles(case.program)
    if not estimate and not _has_single_precision(case):
        estimate = slope_by_differences(case.function, case.args, 2.0**-14)
    if estimate and np.isfinite(estimate[1]):
        expected.require(
            (np.float64(estimate[0]),), f"differences against {first.__name__} mode", estimate[1]
        )


def _has_single_precision(case):
    """Small integers become float32 too, so the graph is asked."""
    nodes = machines.traced(case.function, case.args).graph.walk()
    types = (x.type for x in nodes if x.inputs and not x.primitive.has_many_results)
    return any(x.dtype.char in "fF" for x in (*types, *case.args))


def mapped(case, jit=tg.jit):
    """Against a loop in Python, which shares no code with `vmap`."""
    rows = stacks.some_rows(case.args, case.setting)
    batch, axes = stacks.batch(case.args, case.setting, rows)

    def looped(*batch):
        def row(at):
            return (
                x if axis is None else np.moveaxis(x, axis, 0)[at] for x, axis in zip(batch, axes)
            )

        return tuple(map(np.stack, zip(*(case.function(*row(at)) for at in range(rows)))))

    function = tg.vmap(case.function, axes)
    found = (jit(function) if case.random.random() < 0.7 else function)(*batch)
    case.reference(looped, batch, case.is_exact).require(found, "mapped against looped")


def threads(case):
    function = tg.jit(case.function)
    with nullcontext() if case.setting.is_large else machines.as_if_large():
        with machines.threads(1):
            alone = function(*case.args)
        with machines.threads(case.random.choice([2, 3, 5])):
            require_equal(function(*case.args), alone, "many threads against one")
    case.require(alone, "in chunks against plain")


def widths(case):
    results, targets = [], case.random.sample(machines.targets(), 2)
    for target in targets:
        with machines.compiling_for(target):
            results.append(tg.jit(case.function)(*case.args))
    require_equal(*results, " against ".join(f"{x.cpu} at width {x.forced_width}" for x in targets))


def fenced(case):
    """Between guard pages, at any width, and often on threads."""
    target, chunks = case.random.choice(machines.targets()), case.random.random() < 0.3
    with machines.compiling_for(target), machines.as_if_large() if chunks else nullcontext():
        found = Fences(at_end=case.random.random() < 0.7).run(case.function, case.args)
    case.require(found, f"fenced on {target.cpu} at width {target.forced_width} against plain")


def _values(case, jit):
    case.require(jit(case.function)(*case.args), "compiled against plain")


def gpu(case):
    """The program, its derivative or a map of it, on the simulated GPU."""
    try:
        case.on_gpu(case, partial(machines.on_gpu, as_if_large=case.random.random() < 0.8))
    except NotImplementedError as error:
        if "cannot run on a GPU" not in str(error):
            raise
        case.on_gpu(case, tg.jit)  # A GPU is right to refuse it.


HEIGHTS = [0] * 22 + [1] * 14 + [2] * 3 + [3]
COMPARISONS = {
    compiled: 24,
    eager: 18,
    derivatives: 10,
    mapped: 11,
    threads: 6,
    widths: 3,
    fenced: 13,
    gpu: 2,
    passes: 2,
}
