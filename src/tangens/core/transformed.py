"""The functions that transformations return, and how they are pickled.

Pickle sends a plain function by its name, but `grad(f)` carries the name of `f`. So a transformed
function is an object that remembers the call which made it, and the receiver repeats that call.
"""

import sys
from collections.abc import Iterable, Sequence
from functools import partial, reduce, wraps
from traceback import walk_stack
from types import MethodType
from typing import Any, Self, TypeVar, cast

from tangens.core.types import Function

Transformation = TypeVar("Transformation", bound=Function)

_PICKLERS_OF_CODE = {"cloudpickle", "dill"}


def importable_name(function: object) -> str | None:
    """The name to pickle a decorated function by, if its module has it under its own name.

    Under cloudpickle or dill, a function of `__main__` has no such name, since the receiver may not
    have the script. `multiprocessing` uses plain pickle, and its workers do have the script.
    """
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    found = reduce(lambda x, part: getattr(x, part, None), name.split("."), sys.modules.get(module))
    return name if found is function and not _is_sent_as_code(module) else None


def _is_sent_as_code(module: str) -> bool:
    """`__reduce__` is not told which pickler asks, so this looks at its callers."""
    cloudpickle = sys.modules.get("cloudpickle")
    registered = cloudpickle.list_registry_pickle_by_value() if cloudpickle else ()
    if not any(f"{module}.".startswith(f"{name}.") for name in ("__main__", *registered)):
        return False
    callers = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(sys._getframe()))
    return any(_PICKLERS_OF_CODE.intersection(caller.split(".")) for caller in callers)


def rebuild(make: Function, args: Sequence[Any], options: Iterable[tuple[str, Any]] = ()) -> Any:
    """Repeat a call of a transformation where a pickle is loaded."""
    return make(*args, **dict(options))


class Transformed(partial[Any]):
    """What a transformation returned. It binds and copies as a plain function does."""

    __slots__ = ("_made_by",)
    _made_by: tuple[Function, Sequence[Any], Sequence[tuple[str, Any]]]

    def __get__(self, instance: object, _: type | None = None) -> Function:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return importable_name(self) or (rebuild, self._made_by, vars(self))

    def __setstate__(self, attributes: Any) -> None:
        vars(self).update(attributes)

    def __deepcopy__(self, _: object = None) -> Self:
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return f"{self._made_by[0].__name__}({vars(self)['__wrapped__']!r})"


class OnDevice:
    """A function that is compiled for a device other than the CPU."""

    def transformed(
        self, transform: Function, args: Sequence[Any], options: dict[str, Any]
    ) -> Function:
        """`transform(function, *args, **options)`, compiled as this function is."""
        raise NotImplementedError


def transformation(make: Transformation, keeps_device: bool = False) -> Transformation:
    """Mark a function that transforms a function, so that what it returns can be pickled."""

    @wraps(make)
    def transform(*args: Any, **options: Any) -> Function:
        if keeps_device and args and isinstance(args[0], OnDevice):
            return args[0].transformed(transform, args[1:], options)
        made = make(*args, **options)
        transformed = Transformed(made)
        transformed._made_by = transform, args, tuple(options.items())
        attributes = vars(transformed)
        for name in ("__module__", "__name__", "__qualname__", "__doc__", "__wrapped__"):
            attributes[name] = getattr(made, name)
        return transformed

    return cast(Transformation, transform)


def numerical_transformation(make: Transformation) -> Transformation:
    """A `transformation` whose result can be compiled, and so goes inside a `jit` for a GPU.

    That makes `grad(jit(f, device="cuda"))` into `jit(grad(f), device="cuda")`, which takes arrays
    that are on the GPU.
    """
    return transformation(make, keeps_device=True)
