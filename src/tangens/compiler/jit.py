"""`jit`: traces a function once for each kind of arguments, and calls the compiled code."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, overload

from tangens.compiler.dispatcher import Dispatcher
from tangens.compiler.guards import returns
from tangens.compiler.native.calling import Dispatch
from tangens.compiler.native.functions import builtin
from tangens.compiler.native.layout import keeps_vectorcall
from tangens.compiler.pipeline import Program
from tangens.control.execution import is_jit_disabled
from tangens.core.boundary import positions_in, wraps
from tangens.core.errors import Line, explain, is_users_file, name_of, user_line
from tangens.core.interpreter import EVALUATION, current
from tangens.core.tracebacks import entry_point
from tangens.core.transformed import OnDevice, importable_name, rebuild
from tangens.core.types import Function
from tangens.tree.exact import exact_key

if TYPE_CHECKING:
    from scipy import LowLevelCallable

P = ParamSpec("P")
Rest = ParamSpec("Rest")


@keeps_vectorcall
class Compiled(partial[Any], Generic[P]):
    """A function under `jit`. It is a `partial` of native code, so a call need enter no Python."""

    _dispatcher: Dispatcher

    def __new__(
        cls,
        function: Function,
        static_argnums: Sequence[int],
        static_argnames: Sequence[str],
        device: str,
    ) -> Self:
        describe = wraps(function)
        static = _static_parameters(function, static_argnums, static_argnames)
        dispatcher = _dispatcher_for(device)(function, *static)
        dispatcher.made_at = _line_of_direct_call()
        modes = (returns(current, EVALUATION), returns(is_jit_disabled, False))
        native = builtin(Dispatch(modes, dispatcher.fast_paths, dispatcher))
        native.__module__ = getattr(function, "__module__", __name__)
        compiled = super().__new__(cls, native)
        compiled._dispatcher = dispatcher
        return describe(compiled)

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any: ...

    @entry_point
    def inspect(self, *args: Any, **kwargs: Any) -> Program:
        """The program for arguments like these, with its `.graph`, `.llvm` and `.assembly`."""
        return self._dispatcher.inspect(self._dispatcher.invocation(args, kwargs))

    @entry_point
    def export(
        self,
        path: str | PathLike[str],
        *args: Any,
        name: str | None = None,
        cpu: str | None = None,
        system: str | None = None,
    ) -> None:
        """Write `path.o` and `path.h`: this function for arguments like these, to be called from C.

        The C function is named after the file, unless it is given a `name`. It takes the leaves of
        the arguments and then those of the results, and returns 0 or the number of an error.
        It needs no Python, and runs on any machine of this one's architecture and system, unless
        `cpu` or `system` names another.
        """
        from tangens.compiler.export.files import export

        export(self._dispatcher, path, args, name, cpu, system)

    @entry_point
    def c_function(self, *examples: Any, arguments: int | None = None) -> LowLevelCallable:
        """This function as a `scipy.LowLevelCallable`, whose `.function` is a ctypes pointer.

        Given a number of `arguments`, it is a function of floats, as `quad` calls natively:
        `double (double)`, or for more `double (int, double *)`. It gives NaN in place of an error.
        Without the number, it has the function's own parameters, with their defaults.
        Given `examples` of the arguments instead, it has the signature that `export` would give it.
        It keeps the values that globals and closures have now.

        >>> from scipy.integrate import quad
        >>> round(quad(jit(lambda x, k: k * x**2).c_function(2), 0, 1, args=(6.0,))[0], 9)
        2.0
        """
        from tangens.compiler.export.in_process import c_function

        return c_function(
            self._dispatcher, examples if arguments is None else [*examples, arguments]
        )

    @overload
    def __get__(self, instance: None, _: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Compiled[Concatenate[Any, Rest]], instance: object, _: type | None = None
    ) -> _Method[Rest]: ...
    def __get__(self, instance: object, _: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        """A decorated function is pickled by name. Any other is compiled again by its receiver."""
        dispatcher = self._dispatcher
        static = tuple(dispatcher.positions), tuple(dispatcher.names)
        options = dispatcher.function, *static, dispatcher.device
        return importable_name(self) or (rebuild, (jit, options))

    def __repr__(self) -> str:
        return f"jit({self._dispatcher.function!r})"


@keeps_vectorcall
class _CompiledForGpu(Compiled[P], OnDevice):
    def transformed(
        self, transform: Function, args: Sequence[Any], options: dict[str, Any]
    ) -> Function:
        """It is kept, so that `grad(self)(x)` in a loop compiles once."""
        dispatcher = self._dispatcher
        made: dict[object, Function] = vars(self).setdefault("_transformed", {})
        if (key := (transform, exact_key((args, options)))) not in made:
            static = tuple(dispatcher.positions), tuple(dispatcher.names)
            function = transform(dispatcher.function, *args, **options)
            made[key] = jit(function, *static, dispatcher.device)
        return made[key]


@keeps_vectorcall
class _Method(partial[Any], Generic[P]):
    """A compiled function, bound to an instance. It has a bound method's name and signature."""

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any: ...

    else:
        __doc__ = property(lambda self: self.func.__doc__)
        __signature__ = property(lambda self: inspect.signature(MethodType(self.func, self)))

        def __getattr__(self, name: str) -> Any:
            if name not in ("__name__", "__qualname__"):
                raise AttributeError(f"a compiled method has no attribute {name!r}")
            return getattr(self.func, name)

    def inspect(self, *args: Any, **kwargs: Any) -> Program:
        assert isinstance(self.func, Compiled)
        return self.func.inspect(*self.args, *args, **kwargs)

    export = property(lambda self: self._closed().export)
    c_function = property(lambda self: self._closed().c_function)

    def _closed(self) -> Compiled[...]:
        """`jit` of the plain bound method, to which the instance is a constant."""
        assert isinstance(self.func, Compiled)
        own = self.func._dispatcher
        positions = [at - (at > 0) for at in own.positions if at]
        return jit(MethodType(own.function, *self.args), positions, device=own.device)

    def __reduce__(self) -> Any:
        """It is looked up on its instance again, as a bound method is, if it is found there."""
        (instance,), name = self.args, name_of(self.func)
        if getattr(getattr(instance, name, None), "func", None) is self.func:
            return getattr, (instance, name)
        return _Method, (self.func, instance)


def _line_of_direct_call() -> Line | None:
    """The user's line, unless it is another part of Tangens that calls `jit`."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    return user_line() if is_users_file(frame.f_code.co_filename) else None


def _dispatcher_for(device: str) -> type[Dispatcher]:
    if device == "cuda":
        from tangens.compiler.cuda.calls import GpuDispatcher  # It loads on first use.

        return GpuDispatcher
    if device != "cpu":
        raise ValueError(explain(f"jit has no device {device!r}", "Use 'cpu' or 'cuda'."))
    return Dispatcher


def _static_parameters(
    function: Function, positions: Sequence[int], names: Sequence[str]
) -> tuple[set[int], set[str]]:
    """The positions and the names of the static parameters, as a call may use either."""
    if not (positions or names):
        return set(), set()
    parameters = inspect.signature(function).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    ordered = [name for name, x in parameters.items() if x.kind <= x.POSITIONAL_OR_KEYWORD]
    unknown: list[int | str] = [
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
    function: Callable[P, Any],
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    device: str = "cpu",
) -> Compiled[P]: ...
@overload
def jit(
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    device: str = "cpu",
) -> Callable[[Callable[P, Any]], Compiled[P]]: ...
def jit(
    function: Function | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    device: str = "cpu",
) -> Any:
    """Compile a function, loops and all, to one native function. Also a decorator.

    It is traced again for new shapes, dtypes or static arguments, and whenever a global, a
    closure or an attribute that it read has changed. Static arguments stay plain Python values.
    With `device="cuda"` it runs on an NVIDIA GPU.

    >>> @jit(static_argnames="times")
    ... def halve(x, times):
    ...     for _ in range(times):
    ...         x = x / 2
    ...     return x
    >>> halve(12.0, times=2)
    np.float64(3.0)
    """
    names = [static_argnames] if isinstance(static_argnames, str | int) else list(static_argnames)
    if isinstance(static_argnums, str) or not all(isinstance(name, str) for name in names):
        cure = "static_argnums takes positions, and static_argnames takes names."
        raise TypeError(explain("jit's static arguments are mixed up", cure))
    positions = positions_in("static_argnums", static_argnums)
    kind = Compiled if device == "cpu" else _CompiledForGpu
    compiled = partial(kind, static_argnums=positions, static_argnames=names, device=device)
    return compiled if function is None else compiled(function)
