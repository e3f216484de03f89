"""A case is a program about one subject, and a stack of transformations to call it under."""

import ast
import copy
import re
import warnings
from collections import deque
from dataclasses import fields, is_dataclass, replace
from functools import partial, reduce
from itertools import islice
from random import Random
from typing import NamedTuple
from unittest import mock

import numpy as np

import tangens as tg
from fuzzing.judging import DisagreementError
from fuzzing.objects import holders
from fuzzing.objects.holders import ARRAYS, CONSTANTS, DERIVED, OBJECTS, TABLES, TREES
from fuzzing.objects.programs import Program
from fuzzing.objects.worlds import in_new_world, installed, state_of
from tangens.core.errors import Explanation
from tangens.core.staging import Staging

_STEP = 2.0**-22
_DERIVATIVES = {"grad", "jacrev", "jacfwd"}
STACKS = holders.options("""
    jit ;; jit ;; jit ;; jit ;; jit ;; jit jit ;; jit checkpoint ;; grad ;; jacfwd ;; vmap
    jit grad ;; jit grad ;; grad jit ;; jit jacfwd ;; jacfwd jit ;; grad checkpoint
    jit vmap ;; vmap jit ;; vmap grad ;; jacrev vmap ;; jit vmap grad ;; jit jacrev vmap ;; vmap grad jit
""")
"""The outermost transformation comes first."""


def _anything(program, fewest=0):
    last = program.random.choice([None, None, ARRAYS, CONSTANTS, DERIVED, TABLES][: 6 if program.chance(0.5) else 4])  # fmt: skip
    return program.chain(TREES + OBJECTS, last, fewest)


def _tree(program, fewest=0):
    return program.chain(TREES, program.random.choice([None, ARRAYS]), fewest)


def _read(program, root):
    program.use(program.number_in(root), is_constant=root in program.roots and root.inside != "p")


def reads(program):
    """Of globals, closure variables, defaults and `self`."""
    for _ in range(program.random.randint(1, 2)):
        _read(program, program.closed_over(_anything(program)))


def trees(program):
    """Containers as arguments, which are often differentiated."""
    _read(program, program.passed(_tree(program)))
    return program.chance(0.6)


def objects(program):
    """Other objects as arguments, which are not differentiated."""
    _read(program, program.passed([program.random.choice(OBJECTS), *_anything(program)][:2]))


def locals_(program):
    """Objects that the function makes, changes and drops, and generators that it seeds."""
    is_draw = program.chance(0.15)
    root = program.local([program.random.choice(holders.GENERATORS)] if is_draw else _anything(program))  # fmt: skip
    if not (write := program.write(root))[0].startswith("type("):
        program.body += write
    program.body.append(f"k = k + {program.number_in(root)}")


def types(program):
    """Type tests on traced values."""
    root = program.passed(program.chain(TREES, None))
    tested = program.random.choice(["x", "x[0]", "(2 * x)", "x.sum()", *[program.number_in(root)] * 3])  # fmt: skip
    program.use(f"(1.0 + ({program.random.choice(holders.TYPE_TESTS).replace('IT', tested)}))")
    return program.chance(0.5)


def _write(program, root):
    program.use(program.number_in(root), program.write(root))
    if program.chance(0.5):
        _read(program, root)


def writes_in(program):
    """Writes to arguments."""
    is_tree = program.chance(0.7)
    _write(program, program.passed(_tree(program, 1) if is_tree else _anything(program, 1)))
    if program.chance(0.2):
        program.body.append("x[1] += 1")
    return is_tree and program.chance(0.3)


def writes_out(program):
    """Writes to what the function closes over."""
    _write(program, program.closed_over(_anything(program)))


def aliases(program):
    """A write through one name, and a read through another."""
    chain = _tree(program, 1) if program.chance(0.6) else _anything(program, 1)
    first = program.passed(chain) if program.chance(0.7) else program.closed_over(chain)
    if first.outside.startswith("f."):
        return _write(program, first)
    both = [first, program.closed_over(chain, first.outside)._replace(reads=first.reads)]
    written, read = program.random.sample(both, 2)
    program.use(program.number_in(written), program.write(written))
    return _read(program, read)


def parameters(program):
    """Derivatives with respect to objects, and to dataclasses with derived attributes."""
    _read(program, program.passed(program.chain(TREES, DERIVED + holders.NAMESPACES)))
    return True


def tables(program):
    """pandas objects as arguments."""
    _read(program, program.passed(program.chain(TREES, TABLES)))


def draws(program):
    """Generators and iterators that outlive the call."""
    chain = program.chain(TREES + OBJECTS, holders.GENERATORS)
    _read(program, program.passed(chain) if program.chance(0.4) else program.closed_over(chain))


SUBJECTS = {
    reads: 30, trees: 8, objects: 8, locals_: 6, types: 6,
    writes_in: 12, writes_out: 12, aliases: 6, parameters: 5, tables: 4, draws: 3,
}  # fmt: skip
"""Each writes the program, and returns true if derivatives are to be with respect to `p`."""
MAY_BE_REFUSED = {writes_in, writes_out, aliases, parameters, tables, draws}
"""The laws allow an error where these cannot be honoured. The others must work."""


class Call(NamedTuple):
    result: np.ndarray
    state: list
    traces: int = 0


class ObjectCase:
    def __init__(self, seed, comparison=None, source=None):
        random = Random(seed)
        (drawn,) = random.choices(list(SUBJECTS), SUBJECTS.values())
        self.comparison = comparison or drawn
        self.argnum = 1 if self.comparison(program := Program(random)) else 0
        self.stack = random.choice(STACKS).split()
        self.source = source or str(program)

    def __str__(self):
        source = self.source.partition("\n# on ")[0].rstrip()
        wrt = f", with respect to {'xp'[self.argnum]}" * self._has_derivative
        return f"{source}\n# on {'('.join([*self.stack, 'f'])}{')' * len(self.stack)}{wrt}"

    @property
    def _has_derivative(self):
        return not _DERIVATIVES.isdisjoint(self.stack)

    def run(self):
        with installed(self.source) as modules, warnings.catch_warnings(action="ignore"):
            try:
                expected = self._expected(modules)
            except Exception as error:
                raise InvalidProgramError from error
            found, refusal = in_new_world(modules, self._transformed)
        for at, (mine, plain) in enumerate(zip(found, expected), 1):
            _require_same(mine, plain, f"call {at}")
        if refusal:
            cause = re.sub(r" \(\S+:\d+\)", "", refusal.splitlines()[0])
            if self.comparison in MAY_BE_REFUSED:
                return "refused", cause
            raise DisagreementError(f"a sound program was refused: {refusal}")
        if found[-1].traces and "jit" in self.stack and self.comparison not in MAY_BE_REFUSED:
            raise DisagreementError("traced again: nothing changed before the last two calls")
        return "agreed", ""

    def _x(self, at):
        x = np.array([1.0, 1.5, 0.75]) + at / 8
        return np.stack([x, x + 0.5]) if "vmap" in self.stack else x

    def _transformed(self, main):
        """The calls that returned, and the message of the error that ended them, if one did."""

        def transformed(function, name):
            options = [self.argnum] if name in _DERIVATIVES else [(0, None)] * (name == "vmap")
            return getattr(tg, name)(function, *options)

        function, calls = reduce(transformed, reversed(self.stack), main.f), []
        for at, p in enumerate(main.steps()):
            args = self._x(at), p
            direction = copy.deepcopy(_numbers(args[self.argnum])) if self._has_derivative else None
            with mock.patch.object(
                Staging, "__init__", autospec=True, side_effect=Staging.__init__
            ) as spy:
                try:
                    result = function(*args)
                except Exception as error:
                    if error.args and isinstance(error.args[0], Explanation):
                        return calls, error.args[0]
                    raise
            if self._has_derivative:
                rows = (2,) * ("vmap" in self.stack)
                terms = (
                    np.reshape(a * b, (*rows, -1)) for a, b in zip(_numbers(result), direction)
                )
                result = sum(x.sum(-1) for x in terms)
            traces = sum(x.args[1] == "jit" for x in spy.call_args_list)
            calls.append(Call(result, _state(main, args), traces))
        return calls, None

    def _plain(self, main, moved=None):
        """The calls in plain Python. In the call that is `moved`, the argument is a little larger."""
        for at, p in enumerate(main.steps()):
            args = [self._x(at), p]
            if at == moved:
                args[self.argnum] = _scaled(args[self.argnum], 1 + _STEP)
            with tg.disable_jit():
                x, p = args
                result = np.array([main.f(row, p) for row in x] if x.ndim > 1 else main.f(x, p))
            assert result.dtype == float
            yield Call(result, _state(main, args) if moved is None else [])

    def _moved(self, at, main):
        return next(islice(self._plain(main, at), at, None))

    def _expected(self, modules):
        """A call may change the state, so each difference runs all the steps before it again."""
        calls = in_new_world(modules, lambda main: list(self._plain(main)))
        for at, call in enumerate(calls if self._has_derivative else []):
            moved = in_new_world(modules, partial(self._moved, at))
            calls[at] = call._replace(result=(moved.result - call.result) / _STEP)
        return calls

    @staticmethod
    def without(source, place):
        """The text without one of its statements, counted from the end, or None if it has no more."""
        statements = [x for x in ast.walk(ast.parse(source)) if isinstance(x, ast.stmt)]
        spans = [(min(x.lineno for x in [x, *getattr(x, "decorator_list", [])]), x.end_lineno) for x in statements]  # fmt: skip
        if place >= len(spans):
            return None
        first, last = sorted(spans, key=lambda span: (-span[1], span[0]))[place]
        lines = source.splitlines()
        return "\n".join(lines[: first - 1] + lines[last:])


class InvalidProgramError(Exception):
    """It fails in plain Python."""


def _state(main, args):
    return state_of(main) + [(f"x[{at}]", x) for at, x in enumerate(args[0].ravel().tolist())]


def _require_same(found, expected, what):
    if np.shape(found.result) != np.shape(expected.result) or not np.allclose(
        found.result, expected.result, 1e-4, 1e-5
    ):
        raise DisagreementError(f"result: {what} gives {found.result}, not {expected.result}")
    for (path, a), (plain_path, b) in zip(found.state, expected.state):
        is_close = type(a) is type(b) is float and abs(a - b) <= 1e-12 * abs(b)
        if path != plain_path or not (a == b or is_close):
            raise DisagreementError(f"state: {what} leaves {path} = {a}, not {plain_path} = {b}")


def _scaled(x, factor, seen=None):
    """A copy, with each number times `factor`. A dataclass derives its other attributes anew."""
    scaled = lambda child: _scaled(child, factor, seen)
    if isinstance(x, float | np.ndarray):
        if seen is not None:
            seen.append(x)
        return x * factor
    if isinstance(x, list | tuple | deque):
        return getattr(x, "_make", type(x))(map(scaled, x))
    if is_dataclass(x):
        return replace(x, **{field.name: scaled(getattr(x, field.name)) for field in fields(x)})
    result = copy.copy(x)
    items = result if isinstance(result, dict) else getattr(result, "__dict__", {})
    items.update({key: scaled(items[key]) for key in sorted(items)})
    return result


def _numbers(x):
    _scaled(x, 1, seen := [])
    return seen
