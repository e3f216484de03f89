"""The kernel builder that lowering uses, through which it also asks the scheduler for plans."""

from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec, TypeVar

from tangens.compiler.kernel.builder import Index, KernelBuilder
from tangens.compiler.kernel.ir import Scalar, Statement
from tangens.compiler.schedule.plans import Schedule, Site
from tangens.core.graph import Node
from tangens.core.machine import Machine
from tangens.core.types import Shape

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

    def tried(self, shape: Shape, visit: Visit) -> tuple[list[Statement], list[Scalar]]:
        """What `visit` does at a place, and that place. It leaves no mark on the kernel."""
        schedule, self._schedule = self._schedule, None
        with self.trial(shape) as (block, indices):
            visit(indices)
        self._schedule = schedule
        return list(block.walk()), indices
