"""Decides when the search of a plain fit is worth compiling.

On a small model, Python's own steps take most of a search's time, but compiling them takes as long
as hundreds of fits. So they are compiled once fits of one model have spent about that long in
Python. The count is of evaluations and not of seconds, so a program does the same on every run.
"""

from dataclasses import dataclass
from functools import lru_cache

from tangens.core.graph import Graph
from tangens.solvers.fitting.search import Cost
from tangens.solvers.fitting.walk import Limits

EVALUATIONS_IN_PYTHON = 2000
_MOST_UNKNOWNS, _MOST_NODES, _MOST_ELEMENTS = 16, 200, 2000


@dataclass
class Tally:
    """Of the searches that Python has run for one model."""

    is_small: bool
    evaluations: int = 0

    @property
    def is_worth_compiling(self) -> bool:
        return self.is_small and self.evaluations >= EVALUATIONS_IN_PYTHON


def tally_of(graph: Graph, cost: Cost, limits: Limits) -> Tally:
    is_fixed = graph.is_cacheable and cost.is_fixed
    return _tally(graph, cost, limits) if is_fixed else Tally(False)


@lru_cache(maxsize=64)
def _tally(graph: Graph, *_: object) -> Tally:
    nodes = list(graph.walk())
    is_light = all(not x.bodies and all(y.size <= _MOST_ELEMENTS for y in x.types) for x in nodes)
    return Tally(
        is_light and len(nodes) <= _MOST_NODES and graph.input_types[0].size <= _MOST_UNKNOWNS
    )
