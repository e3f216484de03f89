"""The minimum cut of a flow network, by augmenting paths."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise

SINK = object()
Edge = tuple[Hashable, Hashable, float]
"""From, to, and the capacity."""


def sink_side(supplies: Mapping[Hashable, float], edges: Iterable[Edge]) -> set[Hashable]:
    """The fewest vertices that a minimum cut leaves with the `SINK`.

    The source has an edge to each vertex in `supplies`, of that capacity. Each round finds a
    shortest path to the sink from every vertex at once, and fills them all.
    """
    left = dict(supplies)
    room = defaultdict[Hashable, dict[Hashable, float]](dict)  # By the edge's end, then its start.
    for start, end, capacity in edges:
        room[end][start] = capacity
        room[start].setdefault(end, 0)
    while True:
        onward, queue = dict[Hashable, Hashable]({SINK: None}), deque[Hashable]([SINK])
        while queue:
            end = queue.popleft()
            starts = [x for x, capacity in room[end].items() if capacity and x not in onward]
            onward |= dict.fromkeys(starts, end)
            queue += starts
        supplied = [x for x in onward if left.get(x)]
        if not supplied:
            return set(onward)
        for first in supplied:
            path = [first]
            while path[-1] is not SINK and room[onward[path[-1]]][path[-1]]:
                path.append(onward[path[-1]])
            if path[-1] is SINK:
                flow = min(left[first], *(room[end][start] for start, end in pairwise(path)))
                left[first] -= flow
                for start, end in pairwise(path):
                    room[end][start] -= flow
                    room[start][end] += flow
