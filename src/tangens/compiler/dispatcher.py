"""What a compiled function does in Python: it finds a specialization, or traces one."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Sequence
from types import CellType

from tangens.compiler.invocation import Invocation
from tangens.compiler.pipeline import Program
from tangens.compiler.retracing import Retracing
from tangens.compiler.specialization import FastPath, Specialization
from tangens.control.execution import is_jit_disabled
from tangens.core.boundary import Arguments, Leaves, unshared, write_back
from tangens.core.errors import Line
from tangens.core.interpreter import EVALUATION, current, is_staging
from tangens.core.tracebacks import entry_point
from tangens.core.tracer import Tracer, is_weak
from tangens.core.types import Function

_MOST_SPECIALIZATIONS = 256
_MOST_FAST_PATHS = 16


class Dispatcher:
    """Finds or makes the specialization for a call that no fast path took."""

    device = "cpu"
    made_at: Line | None = None
    """Where the user called `jit`."""

    def __init__(self, function: Function, positions: set[int], names: set[str]) -> None:
        self.function, self.positions, self.names = function, positions, names
        self.fast_paths = CellType(())
        """Those that were used last, which the native code tries in turn."""
        self._specializations: dict[Hashable, Specialization] = {}
        self._retracing = Retracing(function)
        self._locks: dict[int, threading.RLock] = {}
        """One for each process, since a fork copies a lock without the thread that holds it."""

    @entry_point
    def __call__(self, /, *args: object, **kwargs: object) -> object:
        if is_jit_disabled():
            return unshared(self.function(*args, **kwargs))
        invocation = self.invocation(args, kwargs)
        if is_staging():
            return self._inlined(invocation)
        specialization = self.specialization(invocation)
        if current() is EVALUATION and invocation.is_plain:
            self._try_first(specialization.fast_path(invocation))
        return specialization.run(invocation)

    def _try_first(self, path: FastPath) -> None:
        others = (x for x in self.fast_paths.cell_contents if x is not path)
        self.fast_paths.cell_contents = (path, *others)[:_MOST_FAST_PATHS]

    def invocation(self, args: Sequence[object], kwargs: dict[str, object]) -> Invocation:
        positions = {at + len(args) if at < 0 else at for at in self.positions}
        return Invocation(args, kwargs, positions | self.names)

    def inspect(self, invocation: Invocation) -> Program:
        program: Program = self.specialization(invocation).program
        return program

    def _trace(self, invocation: Invocation) -> Specialization:
        return Specialization(self.function, invocation)

    def _inlined(self, invocation: Invocation) -> object:
        """Inside a graph that is being traced, the function simply runs."""
        arguments = Arguments(invocation.inputs)
        result = Leaves(invocation.applied(self.function)(*arguments.enter(arguments.values)))
        write_back(
            arguments.originals, arguments.written(), [self.function, *invocation.statics.values()]
        )
        return result.hand_back(result.values, map(is_weak, result.originals))

    def specialization(self, invocation: Invocation) -> Specialization:
        key = invocation.key, current().keeps_lines
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            found = self._specializations.get(key)
            if found and found.guards.hold():
                return found
            self._retracing.note(invocation, found.guards if found else None, self.made_at)
            valid = {key: x for key, x in self._specializations.items() if x.guards.hold()}
            found = self._trace(invocation)
            for other in valid.values():
                # What the tracing itself changed, such as a counter, leaves other traces valid.
                if not other.guards.hold():
                    other.watch()
            if not any(isinstance(value, Tracer) for value in found.traced.captured):
                valid[key] = found
            self._specializations = dict(list(valid.items())[-_MOST_SPECIALIZATIONS:])
            paths = (x.known_fast_path for x in reversed(self._specializations.values()))
            self.fast_paths.cell_contents = tuple(filter(None, paths))[:_MOST_FAST_PATHS]
            return found
