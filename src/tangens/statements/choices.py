"""A value that is one of several kinds, depending on the path that was taken.

After `best = None` and `if c: best = x`, `best` is a `Choice` of None and `x`, with a traced tag.
An operation on it is a branch on that tag, and each side does what Python does with its option.
"""

import operator
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import Any, NoReturn

import numpy as np

from tangens.core.errors import TracerError, explain, user_line
from tangens.core.references import Holder
from tangens.core.tracer import Tracer, operand
from tangens.core.types import Function, Value
from tangens.recording import hooks
from tangens.recording.library_calls import is_arithmetic
from tangens.recording.watcher import WATCHER
from tangens.statements.raising import PythonsError
from tangens.statements.refusal import Refusal
from tangens.tree.containers import register_tree

_LABELS = type(None), str, bytes, Enum, FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum)


def is_label(value: Any) -> bool:
    """Whether a value can vary between paths only by being an option of its own."""
    return issubclass(type(value), _LABELS)


class Choice(Holder):
    __slots__ = ("_line", "_options", "_tag")
    _line: Any
    _options: tuple[Any, ...]
    _tag: Value

    def __init__(self, tag: Value, options: Sequence[Any]) -> None:
        for name, value in zip(self.__slots__, (user_line(), tuple(options), tag)):
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"Traced<{' or '.join(map(_named, self._options))}>"

    def __bool__(self) -> bool:
        return bool(hooks.flow.truth(self))

    def __hash__(self) -> int:
        return hash(narrowed(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return applied(lambda x: getattr(hooks.attributes(x), name), self)

    def __setattr__(self, name: str, value: Any) -> None:
        applied(lambda x: setattr(hooks.stored_attributes(x), name, value), self)

    def __getitem__(self, key: Any) -> Any:
        return applied(lambda x: hooks.items(x)[key], self)

    def __setitem__(self, key: Any, value: Any) -> None:
        applied(lambda x: operator.setitem(hooks.stored_items(x), key, value), self)

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        return call_with_options(self, *args, **options)

    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return call_with_options(function, *args, **options)

    def as_operand(self) -> Value:
        return operand(narrowed(self))


def _named(option: Any) -> str:
    if isinstance(option, Tracer):
        return "an array" if option.shape else "a number"
    return repr(option) if is_label(option) else f"a {option.__class__.__name__}"


def parts_of(choice: Choice) -> tuple[Value, tuple[Any, ...]]:
    """Its tag and its options, which are from outside any block that it is from outside of."""
    if watcher := WATCHER.get():
        for option in choice._options:
            watcher.record.meet_beside(choice, option)
    return choice._tag, choice._options


def applied(
    function: Function, choice: Choice, is_total: bool = False, roots: Sequence[Any] = ()
) -> Any:
    """`function(option)`, for the option that the code will have when it runs.

    Unless it `is_total`, the function is first tried on None, where it must have no effect.
    It can reach the `roots`.
    """
    tag, options = parts_of(choice)
    if len(options) == 2 and not is_total and any(x is None for x in options):
        at = int(options[0] is not None)
        try:
            function(None)
        except (AttributeError, TypeError) as error:
            if not isinstance(error, TracerError):  # Then the other option needs no branch.
                raise_where(tag == at, error)
                return function(options[1 - at])

    def of_options(first: int) -> Any:
        own = partial(_of_option, function, options[first])
        if first == len(options) - 1:
            return own()
        return hooks.flow.choose(
            tag == first, own, partial(of_options, first + 1), [*options, *roots]
        )

    return of_options(0)


def _of_option(function: Function, option: Any) -> Any:
    try:
        return function(option)
    except (AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        if isinstance(error, TracerError) or not (is_label(option) or np.isscalar(option)):
            raise
        raise PythonsError(error) from None


def raise_where(test: Value, error: Exception) -> None:
    def fail() -> NoReturn:
        raise PythonsError(error)

    hooks.flow.choose(test, fail, lambda: None)


def call_with_options(function: Any, /, *args: Any, **named: Any) -> Any:
    """Call a function that is not converted, and so must not see a choice."""
    given = [function, *args, *named.values()]
    if Choice not in (kinds := list(map(type, given))):
        return hooks.call(function, *args, **named)()
    choice = given[kinds.index(Choice)]

    def call(option: Any) -> Any:
        first, *rest = (option if x is choice else x for x in given)
        return call_with_options(first, *rest[: len(args)], **dict(zip(named, rest[len(args) :])))

    return applied(call, choice, is_total=not (choice is function or is_arithmetic(function)))


def for_key(access: Function, key: Choice, container: Any) -> Any:
    """`access(key)`, which reads or writes a container's item. Only a dict takes None as a key."""
    return applied(access, key, is_total=type(container) is dict, roots=[container])


def narrowed(value: Any) -> Any:
    """For a use that needs one kind of value. If it is None after all, the code raises."""
    if type(value) is not Choice:
        return value
    tag, options = parts_of(value)
    others = [at for at, x in enumerate(options) if x is not None]
    cause = (
        f"a value that is {' or '.join(map(_named, options))} is used where its kind must be known"
    )
    origin = f"The statement at {value._line} decides which it is."
    cure = "Test it with `is` or `==`, or give it one shape and dtype on each path."
    if len(others) > 1:
        raise Refusal.of(cause, origin, cure)
    raise_where(tag != others[0], TracerError(explain(cause, "It is None.", origin, cure)))
    return options[others[0]]


def _operator(function: Function, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Choice, *others: Any) -> Any:
        operands = (*others, self) if is_reflected else (self, *others)
        return _of_operands(function, *operands)

    return method


def _of_operands(function: Function, *operands: Any) -> Any:
    for at, value in enumerate(operands):
        if type(value) is Choice:
            before, after = operands[:at], operands[at + 1 :]
            return applied(lambda x: _of_operands(function, *before, x, *after), value)  # noqa: B023
    is_written = function.__name__.startswith("i") and function is not operator.invert
    return function(
        (hooks.written if is_written else hooks.use)(operands[0]), *map(hooks.use, operands[1:])
    )


def _conversion(function: Function) -> Callable[..., Any]:
    return lambda self, *args, **options: function(hooks.peek(narrowed(self)), *args, **options)


def _install() -> None:
    methods: dict[str, Any] = {}
    for name in "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor".split():  # noqa: SIM905
        methods[name] = _operator(getattr(operator, f"__{name}__"))
        methods[f"r{name}"] = _operator(getattr(operator, f"__{name}__"), is_reflected=True)
        methods[f"i{name}"] = _operator(getattr(operator, f"i{name}"))
    for name in ("abs", "eq", "ge", "gt", "invert", "le", "lt", "ne", "neg", "pos"):
        methods[name] = _operator(getattr(operator, name))
    for function in (complex, float, format, int, iter, len, operator.index, str):
        methods[function.__name__] = _conversion(function)
    methods["array"] = _conversion(np.asarray)
    for name, method in methods.items():
        setattr(Choice, f"__{name}__", method)
    # A transformation's argument or result has one structure.
    register_tree(Choice, lambda x: ([narrowed(x)], None), lambda _, children: next(iter(children)))


_install()
