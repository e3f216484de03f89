"""`jit`: traces a function once for each kind of arguments, and calls the compiled code."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial
from types import CellType
from typing import Any, Self, overload

from tangens.compiler.entry import Entry, Writes, admissible, make_entry
from tangens.compiler.guards import Guards
from tangens.compiler.native.table import Table, keeps_vectorcall, native_function
from tangens.compiler.pipeline import Program, compile_graph
from tangens.compiler.routes import Route, make_route
from tangens.control.call import Traced, call
from tangens.control.execution import is_jit_disabled
from tangens.core.boundary import Arguments, Leaves, is_array, wraps, write_back
from tangens.core.effects import no_side_effects
from tangens.core.errors import explain, name_of
from tangens.core.interpreter import EVALUATION, current, is_staging
from tangens.core.tracer import Tracer, is_numeric, is_weak, operand
from tangens.core.types import type_of
from tangens.tree.containers import flatten_in_order, noting_classes, static_parts
from tangens.tree.exact import exact_key

Function = Callable[..., Any]
_MOST_SPECIALIZATIONS = 256
_MOST_ROUTES = 16


class Static:
    """Hides a static argument from flattening."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Invocation:
    """One call's arguments, flattened. Its inputs are the numeric leaves that are not static."""

    def __init__(
        self, args: Sequence[Any], kwargs: dict[str, Any], static: Collection[int | str]
    ) -> None:
        self.args, self.kwargs, self.static = args, kwargs, static
        if static:
            args = tuple(Static(x) if at in static else x for at, x in enumerate(args))
            kwargs = {name: Static(x) if name in static else x for name, x in kwargs.items()}
        self.marked, self.structure = flatten_in_order((args, kwargs))
        self.leaves = [x.value if type(x) is Static else x for x in self.marked]

    @property
    def is_input(self) -> list[bool]:
        return list(map(is_numeric, self.marked))

    @property
    def inputs(self) -> list[Any]:
        return list(filter(is_numeric, self.marked))

    @property
    def statics(self) -> dict[int, Any]:
        return {at: x for at, x in enumerate(self.leaves) if not is_numeric(self.marked[at])}

    @property
    def key(self) -> Hashable:
        pairs = zip(self.leaves, self.is_input)
        return self.structure, *(_input_key(x) if flag else _static_key(x) for x, flag in pairs)

    def with_inputs(self, inputs: Iterable[Any]) -> list[Any]:
        rest = iter(inputs)
        return [next(rest) if flag else leaf for leaf, flag in zip(self.leaves, self.is_input)]

    def applied(self, function: Function) -> Function:
        """`function`, as a function of the inputs."""

        def of_inputs(*inputs: Any) -> Any:
            args, kwargs = self.structure.unflatten(self.with_inputs(inputs))
            return function(*args, **kwargs)

        return of_inputs


def _input_key(leaf: Any) -> Hashable:
    """An input counts by its type, and as a Python number, a NumPy one or an array."""
    return type_of(operand(leaf)), is_weak(leaf), is_array(leaf)


def _static_key(value: Any) -> Hashable:
    if isinstance(value, Tracer):
        cure = "Take it out of static_argnums, or pass a plain value."
        raise TypeError(explain(f"a static argument is a traced {value.type}", cure))
    return exact_key(value)


class Specialization:
    """A function traced for one key, with guards on all else that it read."""

    def __init__(self, function: Function, invocation: Invocation) -> None:
        self.statics = invocation.statics
        self.roots = [function, *self.statics.values(), *static_parts(invocation.structure)]
        with no_side_effects("jit", *self.roots), noting_classes() as self._flattened:
            self.traced = Traced(
                "jit", invocation.applied(function), Arguments((invocation.inputs, {}))
            )
        self._program: Program | None = None
        self.watch()

    def watch(self) -> None:
        self.guards = Guards(self.roots, self._flattened)
        self._entry: Entry | None = None
        self.known_route: Route | None = None

    @property
    def program(self) -> Program:
        self._program = self._program or compile_graph(self.traced.graph)
        return self._program

    def run(self, invocation: Invocation) -> Any:
        """Its guards have just been checked."""
        traced = self.traced
        if current() is not EVALUATION:
            operands = [*map(operand, invocation.inputs), *traced.captured]
            outputs = current().apply(call, operands, {"body": traced.graph, "checkpoint": False})
            return traced.finish(outputs, invocation.inputs, self.roots)
        leaves = self._leaves(invocation)
        result = self._guarded_entry(invocation)(*leaves)
        if result is NotImplemented:  # Compiling, or another thread, has changed something since.
            result = self._new_entry(invocation, Table())(*leaves)
        return traced.finish(result, invocation.inputs, self.roots) if traced.written else result

    def route(self, invocation: Invocation) -> Route:
        if not self.known_route:
            given = invocation.args, invocation.kwargs, invocation.static, len(invocation.leaves)
            entry_of = self._writing_entry if self.traced.written else self._guarded_entry
            self.known_route = make_route(entry_of(invocation), *given)
        return self.known_route

    def _leaves(self, invocation: Invocation) -> list[Any]:
        return [
            self.statics[at] if at in self.statics else admissible(x)
            for at, x in enumerate(invocation.leaves)
        ]

    def _guarded_entry(self, invocation: Invocation) -> Entry:
        self._entry = self._entry or self._new_entry(invocation, self.guards.table)
        return self._entry

    def _new_entry(self, invocation: Invocation, guards: Table) -> Entry:
        """If the function writes to its arguments, this returns every output."""
        finish = tuple if self.traced.written else self.traced.result.assembler()
        return self._entry_maker(invocation)(finish, guards)

    def _writing_entry(self, invocation: Invocation) -> Entry:
        """This writes to the arguments itself, so it must get the caller's own arrays."""
        finish, writes = (
            self.traced.result.assembler(),
            Writes(self.traced.written, self.guards.arrays),
        )
        return self._entry_maker(invocation)(finish, self.guards.table, writes)

    def _entry_maker(self, invocation: Invocation) -> Callable[..., Entry]:
        leaves = self._leaves(invocation)
        return partial(make_entry, self.program, leaves, invocation.is_input, self.traced.captured)


class Dispatcher:
    """Finds or makes the specialization for a call that no native route took."""

    def __init__(self, function: Function, positions: set[int], names: set[str]) -> None:
        self.function, self.positions, self.names = function, positions, names
        self.routes = CellType(())
        """Those used last, for the native code to try in turn."""
        self._specializations: dict[Hashable, Specialization] = {}
        self._tracing = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_jit_disabled():
            return self.function(*args, **kwargs)
        invocation = self.invocation(args, kwargs)
        if is_staging():
            return self._inlined(invocation)
        specialization = self.specialization(invocation)
        if current() is EVALUATION:
            route = specialization.route(invocation)
            others = (x for x in self.routes.cell_contents if x is not route)
            self.routes.cell_contents = (route, *others)[:_MOST_ROUTES]
        return specialization.run(invocation)

    def invocation(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Invocation:
        positions = {at + len(args) if at < 0 else at for at in self.positions}
        return Invocation(args, kwargs, positions | self.names)

    def _inlined(self, invocation: Invocation) -> Any:
        """Inside a graph that is being traced, the function simply runs."""
        arguments = Arguments(invocation.inputs)
        result = Leaves(invocation.applied(self.function)(*arguments.enter(arguments.values)))
        write_back(
            arguments.originals, arguments.written(), [self.function, *invocation.statics.values()]
        )
        return result.release(result.values)

    def specialization(self, invocation: Invocation) -> Specialization:
        key = invocation.key
        with self._tracing:
            found = self._specializations.get(key)
            if found and found.guards.hold():
                return found
            valid = {key: x for key, x in self._specializations.items() if x.guards.hold()}
            found = Specialization(self.function, invocation)
            for other in valid.values():
                # What tracing itself changed, such as a count, is no change.
                if not other.guards.hold():
                    other.watch()
            if not any(isinstance(value, Tracer) for value in found.traced.captured):
                valid[key] = found
            self._specializations = dict(list(valid.items())[-_MOST_SPECIALIZATIONS:])
            self.routes.cell_contents = tuple(
                x.known_route for x in reversed(self._specializations.values()) if x.known_route
            )[:_MOST_ROUTES]
            return found


@keeps_vectorcall
class Compiled(partial[Any]):
    """A function under `jit`. It is a `partial` of native code, so a call enters no Python."""

    _dispatcher: Dispatcher

    def __new__(
        cls, function: Function, static_argnums: Sequence[int], static_argnames: Sequence[str]
    ) -> Self:
        describe = wraps(function)
        static = _static_parameters(function, static_argnums, static_argnames)
        dispatcher = Dispatcher(function, *static)
        getters: list[Any] = [current, is_jit_disabled]
        interpreter, disabled = (get.__self__ for get in getters)
        state = dispatcher.routes, dispatcher, interpreter, EVALUATION, disabled, False
        # LLVM starts here, once for the process, rather than inside some call.
        native = native_function("tangens_dispatch", state)
        native.__module__ = getattr(function, "__module__", __name__)
        compiled = super().__new__(cls, native)
        compiled._dispatcher = dispatcher
        return describe(compiled)

    def inspect(self, *args: Any, **kwargs: Any) -> Program:
        """The program for arguments like these, with its `.graph`, `.llvm` and `.assembly`."""
        dispatcher = self._dispatcher
        return dispatcher.specialization(dispatcher.invocation(args, kwargs)).program

    def __get__(self, instance: Any, _: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        """It compiles again where it is loaded. One that replaced its function goes by name."""
        name = getattr(self, "__qualname__", "")
        if (
            getattr(sys.modules.get(self.__module__), name, None) is self
            and self.__module__ != "__main__"
        ):
            return name
        dispatcher = self._dispatcher
        return Compiled, (dispatcher.function, list(dispatcher.positions), list(dispatcher.names))

    def __repr__(self) -> str:
        return f"jit({self._dispatcher.function!r})"


@keeps_vectorcall
class _Method(partial[Any]):
    """A compiled function, bound to an instance."""

    def inspect(self, *args: Any, **kwargs: Any) -> Program:
        assert isinstance(self.func, Compiled)
        return self.func.inspect(*self.args, *args, **kwargs)


def _static_parameters(
    function: Function, positions: Sequence[int], names: Sequence[str]
) -> tuple[set[int], set[str]]:
    """A parameter that is static is so whether it is passed by position or by name."""
    if not (positions or names):
        return set(), set()
    parameters = inspect.signature(function).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    ordered = [name for name, x in parameters.items() if x.kind <= x.POSITIONAL_OR_KEYWORD]
    unknown: list[Any] = [
        x for x in names if x not in parameters and inspect.Parameter.VAR_KEYWORD not in kinds
    ]
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        unknown += [at for at in positions if not -len(ordered) <= at < len(ordered)]
        positions = [at % len(ordered) for at in positions if at not in unknown]
    if unknown:
        cause = f"{name_of(function)} has no parameter {unknown[0]!r} to make static"
        raise ValueError(explain(cause, f"Its parameters are {', '.join(parameters)}."))
    named = {*names, *(ordered[at] for at in positions if 0 <= at < len(ordered))}
    return {*positions, *(at for at, name in enumerate(ordered) if name in named)}, named


@overload
def jit(
    function: Function,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    device: str = "cpu",
) -> Compiled: ...
@overload
def jit(
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    device: str = "cpu",
) -> Callable[[Function], Compiled]: ...
def jit(
    function: Function | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    device: str = "cpu",
) -> Any:
    """Compile a function, loops and all, to one native function. Also a decorator.

    It is traced again for new shapes, dtypes or static arguments, and whenever a global, a
    closure or an attribute that it read has changed. Static arguments stay plain Python values.

    >>> @jit(static_argnames="times")
    ... def halve(x, times):
    ...     for _ in range(times):
    ...         x = x / 2
    ...     return x
    >>> halve(12.0, times=2)
    np.float64(3.0)
    """
    if device != "cpu":
        raise ValueError(explain(f"jit cannot compile for the device {device!r}", "Use 'cpu'."))
    positions = [static_argnums] if isinstance(static_argnums, int) else list(static_argnums)
    names = [static_argnames] if isinstance(static_argnames, str) else list(static_argnames)
    compiled = partial(Compiled, static_argnums=positions, static_argnames=names)
    return compiled if function is None else compiled(function)
