"""`scan`, `fori_loop` and `while_loop`: loops on trees, which all become one primitive."""

import operator
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np

from tangens.control.carry import Carry
from tangens.control.counters import index_bounds
from tangens.control.execution import runs_in_python
from tangens.control.rows import Row, shared_by
from tangens.core.boundary import Leaves, as_data, scalar_operand, stand_in
from tangens.core.errors import explain, name_of
from tangens.core.interpreter import is_staging
from tangens.core.labelled import labelled_like
from tangens.core.labelled_arguments import require_rows_in_one_order, row_like
from tangens.core.objects import require_no_rows
from tangens.core.tracebacks import entry_point
from tangens.core.tracer import Tracer, operand, weakened
from tangens.core.types import INT64, Function, Value, type_of
from tangens.primitives.arithmetic import add, maximum, subtract
from tangens.primitives.elementwise import convert
from tangens.primitives.indexing import read_row, stack_rows
from tangens.primitives.integers import bounds_of, item_of
from tangens.recording.hooks import run_as
from tangens.tree.containers import flatten_open, leaf_names, tree_map

_ROWS_ARE_READ_ONLY = "It is a row of scan's xs. Write to a copy, and return it as an output."
_SCAN = "Write scan(f, init, xs), where f(carry, x) returns (carry, y)."
_FORI = "Write fori_loop(lower, upper, body, init), where body(i, carry) returns the carry."
_WHILE = "Write while_loop(condition, body, init), where both functions take the carry whole."


@entry_point
def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int = 1,
) -> tuple[Any, Any]:
    """Loop `carry, y = f(carry, x)` over the rows of `xs`; return the carry and the `y`s.

    All may be trees. Without `xs`, give the `length`. The loop is compiled, even outside `jit`.
    Frozen leaves of `xs` reach every step whole.
    `unroll` is accepted as in JAX, and changes nothing.

    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    carry, inputs = Carry("scan", f, init, xs), Leaves(tree_map(as_data, xs))
    frozen = set(inputs.frozen)
    sliced = {at: x for at, x in enumerate(inputs.values) if at not in frozen}
    length = _common_length(inputs, sliced, length)
    outputs: list[Row] = []
    given_leaves = flatten_open(xs)[0]
    originals = [given_leaves[place] for place in inputs.places]

    for leaf in inputs.others:
        require_no_rows("scan", leaf, 0, length)
    require_rows_in_one_order(((originals[at], 0) for at in sliced), "scan's xs")

    def row_of(at: int, value: Value) -> Value:
        if type(whole := originals[at]) is range:
            return item_of(whole, value)
        row = stand_in(value, None, _ROWS_ARE_READ_ONLY)
        return row_like(row, whole, 0) if at in sliced else labelled_like(row, whole)

    def step(index: Value, state: Any, rows: Sequence[Value]) -> tuple[Any, list[Value]]:
        own = dict(zip(sliced, rows))
        values = (own.get(at, x) for at, x in enumerate(inputs.values))
        x = inputs.rebuild(starmap(row_of, enumerate(values)))
        returned = carry.call(_SCAN, state, x)
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            cause = f"{name_of(f)} does not return a pair to scan"
            raise TypeError(explain(cause, "Return (carry, y), or (carry, None)."))
        outputs.append(row := Row(returned[1]))
        return returned[0], [row.values[at] for at in row.varying]

    if runs_in_python() and length:
        order = slice(None, None, -1 if reverse else 1)
        for index in map(np.int64, range(length)[order]):
            rows = [operand(read_row(x, index)) for x in sliced.values()]
            carry.advance(step(index, carry.enter(carry.values), rows)[0])
        columns = zip(*(output.values for output in outputs[order]))
        final, stacked = carry.result(), list(map(stack_rows, columns))
    else:
        final, stacked = carry.run(
            step, np.int64(length), list(sliced.values()), length=length, reverse=reverse
        )
    given = [x.values[at] for x in (carry.leaves, inputs) for at in x.frozen]
    values = dict(zip(outputs[-1].varying, stacked)) | shared_by(outputs, given)
    return final, outputs[-1].release(values[at] for at in range(len(values)))


def _common_length(inputs: Leaves, sliced: dict[int, Value], length: int | None) -> int:
    lengths = {x.shape[0] if x.shape else -1 for x in sliced.values()}
    if length is not None:
        scalar_operand(length, "iu", "scan's length", "It must be an integer.")
        lengths.add(operator.index(length))
    if len(lengths) == 1 and min(lengths) >= 0:
        return int(lengths.pop())
    names = leaf_names("xs", inputs.structure)
    found = [f"{names[inputs.places[at]]} is {type_of(x)}" for at, x in sliced.items()]
    raise ValueError(
        explain(
            "scan cannot tell how many steps to take",
            f"{', '.join([*found, f'length is {length}'])}.",
            "Pass arrays whose first axes are equally long, or None and a length of 0 or more. "
            "Turn a list or a range into an array with np.array.",
        )
    )


@entry_point
def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any) -> Any:
    """Loop `carry = body_fun(i, carry)` for `i in range(lower, upper)`. The bounds may be traced.

    >>> fori_loop(1, 5, lambda i, product: product * i, 1)
    np.int64(24)
    """
    what, cure = "a bound of fori_loop", "It must be an integer."
    start, stop = (convert(scalar_operand(x, "iu", what, cure), INT64) for x in (lower, upper))
    carry = Carry("fori_loop", body_fun, init_val)
    if runs_in_python():
        for index in range(start, stop):
            carry.advance(carry.call(_FORI, index, carry.enter(carry.values)))
        return carry.result()

    bounds = index_bounds(bounds_of(lower), bounds_of(upper))

    def step(index: Value, state: Any, _: Any) -> tuple[Any, list[Value]]:
        return carry.call(_FORI, weakened(add(index, start), bounds), state), []

    count = subtract(maximum(stop, start), start)
    # Outside `jit` the count stays an input, so that another one reuses the code.
    length = int(count) if is_staging() and not isinstance(count, Tracer) else None
    return carry.run(step, count, length=length)[0]


@entry_point
def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Loop `carry = body_fun(carry)` while `cond_fun(carry)` holds. Both modes differentiate it.

    >>> while_loop(lambda x: x < 100, lambda x: 2 * x, 3.0)
    np.float64(192.0)
    """
    carry = Carry("while_loop", body_fun, init_val, cond_fun)

    def holds(values: Sequence[Value]) -> Value:
        state = carry.enter(values, "A loop's condition may not write to the carry.")
        cure = "It must be one boolean. Reduce an array with tnp.any or tnp.all."
        return scalar_operand(run_as(_WHILE, cond_fun, state), "b", "while_loop's condition", cure)

    if runs_in_python():
        while holds(carry.values):
            carry.advance(carry.call(_WHILE, carry.enter(carry.values)))
        return carry.result()

    def step(index: Value, state: Any, _: Any) -> tuple[Any, list[Value]]:
        return carry.call(_WHILE, state), []

    unlimited = np.int64(np.iinfo(np.int64).max)
    return carry.run(step, unlimited, condition=holds)[0]
