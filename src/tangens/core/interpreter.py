"""The one current interpreter, which gives primitives their meaning."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from tangens.core.caching import cached_property
from tangens.core.errors import user_line
from tangens.core.float_errors import ERROR_STATE, IGNORE_ALL
from tangens.core.types import Value

if TYPE_CHECKING:
    from tangens.core.graph import Graph
    from tangens.core.primitive import Primitive

Params: TypeAlias = dict[str, Any]
Result = TypeVar("Result")


class Interpreter:
    """One transformation's way of applying primitives, in a chain that ends at `Evaluation`.

    It takes its own tracers apart, and has its parent apply the primitive to what they hold. In
    `jit(grad(f))`, `Reverse` writes a step on its tape, and its parent `Staging` writes a node.

    It is current inside its `with` block. Its `scope` is the nearest interpreter, itself or an
    ancestor, that does not pass work on: a staging, or evaluation.
    """

    has_tracers = True
    """Whether functions see tracers and boxes under it, rather than NumPy's own values."""
    keeps_lines = False
    """Whether work that is done again later, such as a derivative's, keeps the user's line."""
    may_not_run = False
    """Whether this is inside a branch, or a loop that may take no step."""
    is_mapped = False
    """Whether this is inside a `map`, whose rows run side by side."""
    is_for_gpu = False
    """Whether what is traced will run on a GPU, for which an algorithm may have another form."""
    is_standalone = False
    """Whether what is traced will run without Python and LAPACK, as an exported function does."""
    has_magnitudes = False
    """Whether a tracer of its own or of an ancestor's may have a `smooth_square`."""
    is_linear = False
    """Whether it is differentiating a user's rule, which is linear in the tangents it is given."""
    is_plain = False
    """Whether it is reverse mode directly over NumPy, so that each step costs Python's time."""
    specialize: Callable[..., Any] | None = None
    """Gives its `apply` for one elementwise primitive on given types. See `promotion.py`."""
    path: Any = None
    """Inside the payoff of an expectation: the `Path` that draws and derivatives are told to."""
    frame: FrameType | None = None
    """The frame that has its `with` block, while that runs."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.line = user_line()
        self.parent: Interpreter = current()
        self.scope: Interpreter = self.parent.scope
        self.keeps_lines = self.keeps_lines or self.parent.keeps_lines
        self.is_for_gpu = self.is_for_gpu or self.parent.is_for_gpu
        self.is_standalone = self.is_standalone or self.parent.is_standalone
        self.has_magnitudes, self.path = self.parent.has_magnitudes, self.parent.path
        self.lineage: frozenset[Interpreter] = self.parent.lineage | {self}
        self.arrays: dict[int, Any] = {}
        """What `numpy/boxing.py` knows of the plain arrays that were made under it, by address."""
        self.situations: set[Hashable] = set()
        """Those in which it has found that nothing but variables held such an array."""
        self.on_exit: list[Callable[[bool], object]] = []
        """These are called as its block ends, and told whether that is by an exception."""

    @cached_property
    def iterated(self) -> WeakValueDictionary[int, Any]:
        """What holds the plain arrays that loops under it are going over."""
        return WeakValueDictionary()

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        """Return the primitive's result, or a list of them if it has several."""
        return self.parent.apply(primitive, args, params)

    def instrumented(self, graph: Graph) -> Graph:
        """The graph to compile and run in place of this one."""
        return graph

    def adopt(self, box: Any) -> bool:
        """Take over an array from an outer scope, if it may be written to under this one."""
        return False

    def deliver(self, value: Value) -> None:
        """See a value that is about to be handed to the user."""

    def run(self, function: Callable[..., Result], *args: Any, **options: Any) -> Result:
        """Call `function` with this interpreter current."""
        token = _current.set(self)
        try:
            return function(*args, **options)
        finally:
            _current.reset(token)

    def __enter__(self) -> Self:
        self._token, self.frame = _current.set(self), sys._getframe(1)
        # Rules also compute the branch not taken, and NumPy should not warn about its NaNs.
        self._quiet = ERROR_STATE.set(IGNORE_ALL)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        ERROR_STATE.reset(self._quiet)
        _current.reset(self._token)
        self.frame = None
        self.arrays.clear()
        if self.on_exit:
            with ExitStack() as pending:  # Each is called, even if one raises.
                while self.on_exit:
                    pending.callback(self.on_exit.pop(), failure is not None)


class Evaluation(Interpreter):
    """The root of every chain of interpreters: computes with NumPy."""

    has_tracers = False

    def __init__(self) -> None:
        self.name, self.arrays = "evaluation", {}
        self.parent = self.scope = self
        self.lineage = frozenset([self])

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        return primitive.evaluate(*args, **params)


class ForGpu(Interpreter):
    """It changes nothing, but tells those under it which machine they trace for."""

    is_for_gpu = True


class Standalone(Interpreter):
    """It tells those under it to choose algorithms that call no library."""

    is_standalone = True


EVALUATION = Evaluation()
_current: ContextVar[Interpreter] = ContextVar("interpreter", default=EVALUATION)
current: Callable[[], Interpreter] = _current.get


@contextmanager
def made_current(interpreter: Interpreter) -> Iterator[None]:
    token = _current.set(interpreter)
    try:
        yield
    finally:
        _current.reset(token)


def is_tracing() -> bool:
    """Whether some transformation is running."""
    return current().has_tracers


def is_staging() -> bool:
    """Whether operations end up in a graph, rather than being computed now."""
    return current().scope is not EVALUATION
