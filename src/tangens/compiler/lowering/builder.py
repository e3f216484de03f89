"""The kernel builder that lowering uses, through which it also asks the scheduler for plans."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from typing import Concatenate, ParamSpec, TypeVar

from tangens.compiler.kernel.builder import Index, KernelBuilder
from tangens.compiler.kernel.ir import Scalar, Statement, buffers_of
from tangens.compiler.schedule.plans import Breakpoints, Schedule, Site, Strides
from tangens.core.graph import Node
from tangens.core.machine import Machine
from tangens.core.types import INT64, Shape

Facts = ParamSpec("Facts")
Plan = TypeVar("Plan")
Visit = Callable[[Sequence[Index]], object]


class Builder(KernelBuilder):
    def __init__(self, machine: Machine, schedule: Schedule | None) -> None:
        super().__init__()
        self.machine, self._schedule = machine, schedule

    @property
    def site(self) -> Site:
        block = self.block
        return Site(self.machine, block.in_lanes, block.in_threads, block is self.root, block.runs)

    def plan(
        self,
        choose: Callable[Concatenate[Site, Facts], Plan],
        *args: Facts.args,
        **kwargs: Facts.kwargs,
    ) -> Plan:
        """The scheduler's plan for work at this place in the kernel. The schedule records it."""
        plan = choose(self.site, *args, **kwargs)
        self.record(self.node, plan)
        return plan

    def record(self, node: Node | None, plan: object) -> None:
        if self._schedule and plan is not None:
            self._schedule.plans[node].append(plan)

    def strides(self, shape: Shape, visit: Visit) -> Strides:
        """Those of the loads and stores that `visit` makes."""

        @cache
        def measure() -> list[list[int | None]]:
            statements, indices = self._tried(shape, visit)
            addresses = [x.args[0] for x in statements if buffers_of(x)]
            return [[_stride(address, index) for address in addresses] for index in indices]

        return measure

    def breakpoints(self, shape: Shape, visit: Visit) -> Breakpoints:
        """The indices at which the tests that `visit` makes of its place change their answers."""

        def find(axis: int) -> set[int]:
            statements, indices = self._tried(shape, visit)
            tests = (x for x in statements if isinstance(x, Scalar) and x.op == "less")
            return {_turning_point(test, indices[axis]) for test in tests}

        return find

    def _tried(self, shape: Shape, visit: Visit) -> tuple[list[Statement], list[Scalar]]:
        """What `visit` does at a place, and that place, found by lowering it once on trial."""
        schedule, self._schedule = self._schedule, None
        with self.trial(shape) as (block, indices):
            visit(indices)
        self._schedule = schedule
        return list(block.walk()), indices


def _turning_point(less: Scalar, index: Scalar) -> int:
    """The first value of an index at which a test differs from before. 0 if that is not known."""
    lines = []
    for side in less.args:
        terms, factors, offset = side.as_affine()
        if side.dtype != INT64 or (side.op != "constant" and terms != (index,)):
            return 0
        lines.append((0, side.low) if side.op == "constant" else (factors[0], offset))
    (a, b), (c, d) = lines
    steps = range(index.high + 1)
    return bisect_left(steps, True, key=lambda i: (a * i + b < c * i + d) != (b < d))


def _stride(address: Scalar, index: Scalar) -> int | None:
    args, factors, _ = address.as_affine()
    terms = dict(zip(args, factors))
    stride = abs(terms.pop(index, 0))
    return None if any(_depends(term, index) for term in terms) else stride


def _depends(value: Scalar, index: Scalar) -> bool:
    pending, seen = [value], set()
    while pending:
        seen.add(value := pending.pop())
        pending += [arg for arg in value.args if arg not in seen and arg.block is index.block]
    return index in seen
