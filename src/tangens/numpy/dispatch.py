"""How a call reaches NumPy when nothing is traced, and the traced implementation otherwise."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tangens.core.array_likes import Meaning, by_class, meaning_of, overrides
from tangens.core.demands import ARRAY
from tangens.core.errors import TracerError, explain
from tangens.core.interpreter import current
from tangens.core.labelled import labelled, labelled_like
from tangens.core.strides import laid_out
from tangens.core.tracer import Box, Tracer, Weak, if_known, is_weak, known, operand, tracer_in
from tangens.core.types import DTYPES, DType, Function, Value, type_of
from tangens.numpy.boxing import as_box
from tangens.numpy.rows import stacked_runs
from tangens.primitives.elementwise import common_shape, convert, select
from tangens.primitives.indexing import concatenate
from tangens.primitives.integers import converted
from tangens.primitives.linear import broadcast
from tangens.tree.containers import tree_leaves, tree_map

IMPLEMENTATIONS: dict[Function, Function] = {}
"""The traced form of each NumPy function that has one."""
UFUNC_LIBRARIES: dict[str, Callable[[], ModuleType]] = {}
"""For another library's module of ufuncs, a function that loads our module with the same names."""
_STORES: tuple[set[str], ...] = set(), {"out"}, {"out", "where"}
"""The options that such a ufunc may be given."""
_METHODS = """
    all any argmax argmin cumprod cumsum imag max mean min prod real round squeeze std sum
    transpose var
""".split()  # noqa: SIM905
"""The functions that NumPy hands to their first argument's method of the same name."""


def implements(original: Function) -> Callable[[Function], Function]:
    """Register the traced form of a NumPy function. The result takes plain and traced values."""

    def declare(compute: Function) -> Function:
        if "<" in getattr(compute, "__qualname__", ""):  # Python's own errors show this name.
            compute.__qualname__ = original.__name__

        def traced(*args: Any, **kwargs: Any) -> Any:
            return laid_out(compute(*args, **kwargs), original, args, kwargs)

        IMPLEMENTATIONS[original] = traced

        def function(*args: Any, **kwargs: Any) -> Any:
            if not current().has_tracers:
                return original(*args, **kwargs)
            for x in args:
                if type(x) is not Box and is_foreign(type(x)):
                    return _with_foreign(original, traced, args, kwargs)
            result = compute(*args, **kwargs)
            return laid_out(result, original, args, kwargs) if type(result) is Box else result

        function.__name__ = function.__qualname__ = original.__name__
        home = getattr(original, "__module__", None)
        home = home if home in ("numpy.fft", "numpy.linalg") else "numpy"
        function.__module__ = f"tangens.{home}"
        function.__doc__ = f"`{home}.{original.__name__}`, for traced values as well as plain ones."
        vars(traced)["__wrapped__"] = vars(function)["__wrapped__"] = compute
        return function

    return declare


@by_class
def is_foreign(kind: type) -> bool:
    """Whether NumPy's functions may treat this class otherwise than an array or a tracer."""
    has_hooks = overrides(kind, "__array_function__") or overrides(kind, "__array_ufunc__")
    return not issubclass(kind, Tracer) and (has_hooks or meaning_of(kind) is not Meaning.NUMBERS)


def _with_foreign(original: Function, traced: Function, args: Any, kwargs: Any) -> Any:
    """Let another library's array have its say wherever NumPy's own function would."""
    kinds = [kind for kind in map(type, args) if is_foreign(kind)]
    is_ufunc = isinstance(getattr(original, "__self__", original), np.ufunc)
    name = {"amax": "max", "amin": "min", "around": "round"}.get(original.__name__)
    name = name or original.__name__
    args = tuple(map(labelled, args))
    if original is np.clip and meaning_of(type(args[0])) is Meaning.NAMED:
        return labelled_like(traced(*args, **kwargs), args[0])  # NumPy would convert it.
    hook = "__array_ufunc__" if is_ufunc else "__array_function__"
    asks_hook = is_ufunc or hasattr(original, "_implementation")
    is_theirs = (
        any(not hasattr(kind, "__array__") for kind in kinds)
        or (asks_hook and any(is_foreign(type(x)) and overrides(type(x), hook) for x in args))
        or (name in _METHODS and type(args[0]) in kinds and hasattr(type(args[0]), name))
    )
    return (original if is_theirs else traced)(*args, **kwargs)


def array_function(_: Tracer, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
    """What NumPy calls when one of its functions meets a tracer."""
    if function in IMPLEMENTATIONS:
        return IMPLEMENTATIONS[function](*args, **kwargs)
    return _on_constants(function, f"{function.__module__}.{function.__name__}", args, kwargs)


def array_ufunc(_: Tracer, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    """What NumPy calls when a ufunc, or an array's operator, meets a tracer."""
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    if function in IMPLEMENTATIONS:
        return IMPLEMENTATIONS[function](*args, **kwargs)
    library, name = _library_of(ufunc), ufunc.__name__
    if library in UFUNC_LIBRARIES and function is ufunc and kwargs.keys() in _STORES:
        namesake = IMPLEMENTATIONS.get(vars(np).get(name, ufunc))  # Such as `log1p`.
        if ours := getattr(UFUNC_LIBRARIES[library](), name, namesake):
            return store(ours(*args), kwargs.get("out"), where=kwargs.get("where", True))
    name = f"{library}.{name}" if library else name
    name += "" if method == "__call__" else f".{method}"
    if method == "at":  # `ufunc.at` would write to a temporary copy, even a read-only one.
        raise _unsupported(name)
    return _on_constants(function, name, args, kwargs)


def _library_of(ufunc: np.ufunc) -> str:
    """The module that has this ufunc, perhaps inside a wrapper. It is "" if none is known to."""
    for library in ("numpy", *UFUNC_LIBRARIES):
        theirs = getattr(sys.modules.get(library), ufunc.__name__, None)
        if getattr(theirs, "__wrapped__", theirs) is ufunc:
            return library
    return ""


def array_namespace(_: object, *, api_version: str | None = None) -> ModuleType:
    """The array API's namespace for any traced value."""
    np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
    return sys.modules["tangens.numpy"]


def _on_constants(function: Function, name: str, args: Any, kwargs: Any) -> Any:
    """Call a NumPy function that has no traced form. That works if the tracers are constants."""

    def plain(leaf: Any) -> Any:
        return np.asarray(leaf)[()] if isinstance(leaf, Tracer) else leaf

    try:
        args, kwargs = tree_map(plain, (args, kwargs))
    except TracerError as error:
        if type(error) is not TracerError:
            raise
        raise _unsupported(name) from None
    return function(*args, **kwargs)


def _unsupported(name: str) -> TracerError:
    cure = (
        "Write it with the functions of tangens.numpy and tg.special, declare it with "
        "tg.Primitive, or call it through tg.callback."
    )
    return TracerError(explain(f"{name} is not supported on traced values", cure))


def supported(dtype: Any) -> DType:
    """The dtype that this names, provided that it can be traced."""
    found: DType = np.dtype(dtype)
    if found not in DTYPES:
        cause = f"the result would be of type {found}, which cannot be traced"
        raise TypeError(explain(cause, "Convert to float64 or float32 first, with astype."))
    return found


_SEQUENCES = list, tuple


def holds_tracers(tree: Any) -> bool:
    return any(tracer_in(leaf) is not None for leaf in tree_leaves(tree))


def as_operand(value: Any) -> Value:
    """An array-like as an operand. Lists may hold tracers."""
    if issubclass(type(value), _SEQUENCES) and holds_tracers([*value]):
        runs = list(stacked_runs(value, as_operand))
        if len({run.shape[1:] for run in runs}) > 1:
            found = ", ".join(str(type_of(run).row()) for run in runs)
            raise ValueError(explain(f"an array cannot be made of {found}", "Give rows one shape."))
        dtype = np.result_type(*(run.dtype for run in runs))
        return operand(concatenate([convert(run, dtype) for run in runs], 0))
    return operand(value)


def as_dtype(value: Any, dtype: DType) -> Value:
    """An array-like as an operand of this dtype. A Python integer that does not fit raises."""
    if (kind := type(value)) is int or kind is float:
        try:
            return dtype.type(value)
        except OverflowError:
            cause = f"the Python integer {value} does not fit in {dtype}: it is out of bounds"
            raise OverflowError(
                explain(cause, "Write it as a float, or use a wider dtype.")
            ) from None
    if kind is Weak:
        return converted(value, dtype)
    value = as_operand(value) if issubclass(kind, _SEQUENCES) else operand(value)
    return value if value.dtype == dtype else operand(convert(value, dtype))


def common_dtype(*values: Any) -> DType:
    """NumPy's type promotion, in which a Python number takes the precision of an array."""
    return supported(np.result_type(*map(_promotion_example, values)))


def _promotion_example(value: Any) -> Any:
    if isinstance(value, Tracer):
        return value.dtype.type(0).item() if issubclass(type(value), Weak) else value.dtype
    return value if is_weak(value) else as_operand(value).dtype


def store(result: Value, out: Any, casting: Any = "same_kind", where: Any = True) -> Value:
    """Write a result into `out`, if that is given, at the elements where `where` is true."""
    if type(out) is tuple:
        (out,) = out
    if out is None:
        return result
    if not np.can_cast(result.dtype, out.dtype, casting):
        cause = f"a result of type {result.dtype} cannot be stored in an array of {out.dtype}"
        raise TypeError(explain(cause, f"Make that array with dtype={result.dtype}."))
    if where is not True:
        result = select(where, convert(operand(result), out.dtype), out)
    if common_shape("storing", [result.shape, out.shape]) != out.shape:
        cause = f"a result of shape {result.shape} cannot be stored in an array of {out.shape}"
        raise ValueError(explain(cause, "Write x = x + y, which makes a new array."))
    value = operand(broadcast(convert(operand(result), out.dtype), out.shape))
    if type(out) is np.ndarray and isinstance(value := if_known(value, True), Tracer):
        out = as_box(out)
    if isinstance(out, Box):
        out.write(value)
    else:
        out[...] = known(value, ARRAY)
    return out
