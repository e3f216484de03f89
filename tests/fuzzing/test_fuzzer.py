"""A seeded slice of the campaign, and checks of the fuzzer itself."""

import os
import runpy
import sys
import time
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random
from unittest import mock

import numpy as np
import pytest

import tangens as tg
from fuzzing import machines, stacks
from fuzzing.campaign import Runner
from fuzzing.cases import COMPARISONS
from fuzzing.holes import Holes
from fuzzing.judging import DisagreementError, Reference
from fuzzing.operations import GROUPS
from fuzzing.programs import generate, mapped, operation
from fuzzing.scope import NAME_OF, Setting
from tangens.compiler.cuda.program import compile_for_gpu
from tangens.control import execution
from tangens.core.graph import Node
from tangens.core.inlining import scalar_expansion
from tangens.core.primitive import Primitive
from tangens.core.tracer import operand
from tangens.core.types import DTYPES
from tangens.primitives.elementwise import Elementwise

pytestmark = pytest.mark.filterwarnings("ignore")
SLICE = 16


@pytest.mark.sweep
@pytest.mark.parametrize("comparison", COMPARISONS)
def test_a_slice_finds_nothing(comparison):
    start = SLICE * list(COMPARISONS).index(comparison)
    with Runner(comparison) as runner:
        outcomes = list(map(runner.run, range(start, start + SLICE)))
    faults = [f"seed {x.seed} {x.verdict}\n{x.case}\n{x.detail}" for x in outcomes if x.is_fault]
    assert not faults, "\n\n".join(faults)
    assert sum(x.verdict == "unstable" for x in outcomes) <= 1


def declared_primitives():
    layers = tuple(f"tangens.{x}." for x in ["primitives", "control", "numpy", "special", "random"])
    modules = [module for name, module in sys.modules.items() if name.startswith(layers)]
    return {x.name for module in modules for x in vars(module).values() if isinstance(x, Primitive)}


def program_of(group, line, size):
    """This one line and its gradient, on a square matrix if it takes one."""
    shapes = cycle([(size, size), (size, size), (3,)])

    def first(scope):
        x = scope.argument(next(shapes), np.dtype("f8" if "f" in group.kinds else "i8" if "i" in group.kinds else bool))  # fmt: skip
        with (
            mock.patch.object(scope, "pick", lambda *_: x),
            mock.patch.object(Holes, "y", lambda _: x),
        ):
            operation(scope, group, line)

    setting = Setting(Random(0), is_wild=not group.is_tame)
    program = generate(setting, 0, first)
    function = stacks.pure(program.function)
    slopes, _ = stacks.gradient(function, program.args, setting)
    return machines.traced(lambda *xs: (function(*xs), slopes(*xs)), program.args).graph


@pytest.mark.slow
def test_every_primitive_is_generated():
    """In a line, its gradient, or what the compiler makes of those."""
    seen, expanded = set(), set()
    scalar_expansion.cache_clear()  # Or what earlier tests expanded would go unseen.

    def expand(graph):
        for node in graph.walk():
            if node.bodies or any(str(x.type).startswith("c") for x in node.inputs):
                continue
            kind = (
                node.primitive,
                node.inputs[0].type.is_float
                if node.inputs and not node.inputs[0].primitive.has_many_results
                else None,
            )
            if kind not in expanded and "expand" in node.primitive.rules:
                expanded.add(kind)
                is_elementwise = isinstance(node.primitive, Elementwise)
                args = [np.ones(() if is_elementwise else x.type.shape, x.type.dtype)[()] for x in node.inputs]  # fmt: skip
                rule = partial(node.primitive.expand, **node.params)
                expand(machines.traced(lambda *xs, rule=rule: rule(*map(operand, xs)), args).graph)

    def noting(node, primitive, *rest, made=Node.__init__):
        seen.add(primitive.name)
        made(node, primitive, *rest)

    def guessed(graph, args):
        """Only the types of examples matter here, so nothing needs compiling."""
        return [np.ones(x.shape, x.dtype)[()] for x in graph.output_types]

    with (
        mock.patch.object(Node, "__init__", noting),
        mock.patch.object(execution, "run_compiled", guessed),
    ):
        for group in GROUPS:
            for line in group.lines:
                graph = program_of(group, line, 2)
                if "{matrix}" in line:  # A small one is inlined, and a large one goes to LAPACK.
                    expand(program_of(group, line, 18))
                expand(graph)
                if "1j" in line or "tnp.sin(" in line:
                    compile_for_gpu(graph)
        program = generate(Setting(Random(0)), 0, mapped)
        machines.traced(tg.jit(program.function, device="cuda"), program.args)
    # The first two are folded or expanded before they can reach a graph. The others only mark a
    # payoff's values.
    assert declared_primitives() - seen == {"times_pi", "contract", "variate", "log_density"}


def test_every_dtype_and_class_of_shape_is_generated():
    args = [x for seed in range(800) for x in generate(Setting(Random(seed)), 0).args]
    assert {x.dtype for x in args} == set(NAME_OF) == DTYPES
    assert {x.ndim for x in args} >= {0, 1, 2, 3}
    assert {int(np.searchsorted([0, 16, 256], x.size)) for x in args} == {0, 1, 2, 3}


def test_rounding_is_excused_and_no_more():
    args = (np.array([1e16, 1.0, -1e16]), np.array([1.0, 2.0]))
    reference = Reference(lambda x, y: (x.sum(), y.sum()), args)
    reference.require((np.float64(1), np.float64(3)), "a sum that cancels")
    with pytest.raises(DisagreementError, match="result 1"):
        reference.require((np.float64(1), np.float64(3 + 1e-12)), "a sum that does not")


@pytest.mark.parametrize("mode", [tg.jacfwd, tg.jacrev])
def test_noise_reaches_the_derivatives_of_scalars(mode):
    args = (np.float64(0.3), np.float64(0.7))
    reference = Reference(lambda x, y: (mode(lambda x: x * y - y * x)(x),), args)
    reference.require((np.float64(3e-17),), "terms that cancel")
    with pytest.raises(DisagreementError):
        reference.require((np.float64(1e-12),), "more than they could leave")


def crashes(case):
    os.abort()


def hangs(case):
    time.sleep(60)


@pytest.mark.parametrize(("comparison", "verdict"), [(crashes, "crashed"), (hangs, "hung")])
def test_a_campaign_outlives_its_child(comparison, verdict):
    with Runner(comparison, patience=60 if comparison is crashes else 0.01) as runner:
        assert runner.run(0).verdict == verdict
        runner.comparison, runner.patience = None, 120
        assert runner.run(0).verdict == "agreed"


def test_the_planted_faults_still_fit_the_source():
    script = runpy.run_path(Path(__file__).parents[2] / "scripts" / "plant_faults.py")
    for fault in script["FAULTS"]:
        assert fault.wrong in fault.planted_in(Path(tg.__file__).parent)
