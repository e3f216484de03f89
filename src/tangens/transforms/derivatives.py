"""`jvp`, `vjp`, `grad` and their kin: the two modes, on trees."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import isroutine
from operator import attrgetter
from types import MethodType
from typing import Any, ParamSpec

import numpy as np

from tangens.core.boundary import (
    Arguments,
    Leaves,
    is_flat_list,
    overlap,
    positions_in,
    release,
    stand_in,
    wraps,
    write_back,
)
from tangens.core.errors import explain, name_of
from tangens.core.interpreter import current
from tangens.core.labelled import labelled_like
from tangens.core.labelled_arguments import require_one_order
from tangens.core.objects import MAKE_A_TREE, hides_numbers
from tangens.core.primitive import Tangents
from tangens.core.tangent import Tangent
from tangens.core.tracebacks import entry_point
from tangens.core.tracer import Box, is_numeric, is_weak, operand, weakened
from tangens.core.transformed import numerical_transformation
from tangens.core.types import Function, Type, Value, type_of
from tangens.primitives import logic
from tangens.primitives.elementwise import convert
from tangens.primitives.linear import zeros
from tangens.recording.reach import reachable, reachable_addresses
from tangens.recording.updates import delivered, run_on_copies, without_result
from tangens.transforms.derived import DerivedAttribute, derived_attributes, leading_to
from tangens.transforms.forward import push_forward
from tangens.transforms.reverse import record, transpose_linear
from tangens.tree.containers import (
    NotDifferentiated,
    flatten_open,
    leaf_names,
    tree_flatten,
    without_remarks,
)
from tangens.tree.frozen import is_frozen

Argnums = int | Sequence[int]
Backward = Callable[[Tangents], Tangents]
P = ParamSpec("P")

_NO_AUX = Leaves(())
_is_float = attrgetter("is_float")


class Problem:
    """A user's function of trees, seen as a function of the operands that are differentiated.

    Its results are the output's operands, then those of the auxiliary data, of what it assigned in
    its arguments and of the output's frozen leaves, then what it wrote.
    """

    def __init__(
        self,
        name: str,
        function: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: Argnums | None,
        has_aux: bool,
    ) -> None:
        self.name, self.function, self.has_aux = name, function, has_aux
        self.given = args, kwargs
        self.objects = [function.__self__] if type(function) is MethodType else []
        """Those that are not trees, and in whose attributes it may leave traced values."""
        self.single = isinstance(argnums, int)
        self.positions = range(len(args)) if argnums is None else _positions(name, argnums, args)
        fixed, moving = list(args), []
        for position in self.positions:
            moving.append(args[position])
            fixed[position] = None
        self.inputs = tree = Arguments(moving, is_left_alone)
        # Copied, since the caller may write to its arrays while a pullback still needs them.
        self.values = [x.copy() if type(x) is np.ndarray else x for x in tree.values]
        self.types = list(map(type_of, self.values))
        self.derived = [] if tree.is_flat else derived_attributes(tree.all, tree.structure)
        self.fixed: Any = fixed, kwargs
        if kwargs or len(args) > len(moving):
            leaves = [x for x in (*fixed, kwargs or None) if x is not None]
            leaves = leaves if is_flat_list(leaves) else flatten_open(leaves)[0]
            may_overlap = False
            for leaf in leaves:
                if not is_numeric(leaf):
                    self.objects.append(leaf)
                for array in tree.originals:
                    may_overlap = may_overlap or overlap(leaf, array)
            if may_overlap:
                leaves, structure = flatten_open(self.fixed)
                self.fixed = structure.unflatten(map(self._locked_if_overlapping, leaves))

    def _locked_if_overlapping(self, leaf: Any) -> Any:
        reason = "It overlaps an argument that is being differentiated. Pass a copy of one of them."
        overlaps = any(overlap(leaf, array) for array in self.inputs.originals)
        return Box(operand(leaf), reason) if overlaps else leaf

    def require_floats(self) -> None:
        has_others = self.inputs.has_others and not all(map(is_left_alone, self.inputs.others))
        if not has_others and all(map(_is_float, self.types)):
            return
        for position, argument in zip(self.positions, self.inputs.rebuild(self.values)):
            leaves, structure = tree_flatten(argument, is_left_alone)
            for leaf, name in zip(leaves, leaf_names(f"args[{position}]", structure)):
                if not (is_left_alone(leaf) or (is_numeric(leaf) and leaf.dtype.kind in "fc")):
                    kind = leaf.dtype if is_numeric(leaf) else type(leaf).__name__
                    raise TypeError(
                        explain(
                            f"{self.name} requires real- or complex-valued inputs, "
                            f"but {name} of {name_of(self.function)} is {kind}",
                            "Write 3.0 for 3, leave the argument out of argnums, "
                            "or hide the leaf with tree_mask."
                            if is_numeric(leaf) or isinstance(leaf, str) or isroutine(leaf)
                            else f"{MAKE_A_TREE} If it is fixed, hide it with tree_mask.",
                        )
                    )

    def _following(self, derived: Sequence[DerivedAttribute], *values: Value) -> list[Value]:
        """The same operands, with these attributes computed from the others."""
        leaves = list(self.inputs.all)
        for at, value in zip(self.inputs.places, values):
            leaves[at] = labelled_like(stand_in(value, leaves[at]), leaves[at])
        for attribute in derived:
            attribute.follow(leaves)
        return [operand(leaves[at]) for at in self.inputs.places]

    def __call__(self, *values: Value) -> list[Value]:
        return self._run(*(self._following(self.derived, *values) if self.derived else values))

    def _run(self, *values: Value) -> list[Value]:
        if not (path := current().path):
            return self._results(*values)
        with path.transcript() as transcript:
            outputs, rest = self._results(*values), len(self.output.values)
        return [*transcript.with_jumps(outputs[:rest]), *outputs[rest:]]

    def _results(self, *values: Value) -> list[Value]:
        args = list(self.fixed[0])
        for position, argument in zip(self.positions, self.inputs.enter(values)):
            args[position] = argument
        result = run_on_copies(self.function, (args, self.fixed[1]), self.given, self.objects)
        result, update = without_result(result)
        if self.has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(
                explain(
                    f"has_aux=True, but {name_of(self.function)} does not return a pair",
                    "Return (result, aux).",
                )
            )
        output, aux = result if self.has_aux else (result, None)
        self.output = Leaves(output, is_frozen)
        is_bare = aux is update is None and not self.output.has_others
        self.aux = _NO_AUX if is_bare else Leaves((aux, update, *self.output.others))
        self.written = self.inputs.written()
        return [*self.output.values, *self.aux.values, *self.written.values()]

    def finish(self, results: Sequence[Value]) -> tuple[Any, Any]:
        """Write back to the arguments, and return the output and the auxiliary data."""
        middle = len(self.output.values)
        end = middle + len(self.aux.values)
        aux = update = None
        if self.aux is not _NO_AUX:
            aux, update, *others = self.aux.release(results[middle:end])
            self.output.replace_others(others)
        trees = self.output.release(results[:middle]), aux
        for leaves in (self.inputs, self.output):  # From here on they arrange derivatives.
            if not leaves.is_flat:
                leaves.structure = without_remarks(leaves.structure)
        if self.written or update:
            fixed = (x for at, x in enumerate(self.given[0]) if at not in self.positions)
            roots = self.function, *fixed, self.given[1]
            write_back(
                self.inputs.originals, dict(zip(self.written, results[end:])), reachable(*roots)
            )
            delivered(update, self.given, reachable_addresses(*roots))
        return trees

    def like_inputs(self, values: Sequence[Value]) -> Any:
        """One value for each input, arranged as `argnums` asks."""
        trees = self.inputs.release(values)
        return trees[0] if self.single else tuple(trees)

    def record(self) -> tuple[Any, Any, Backward]:
        results, pullback = record(self._run, self.values, [True] * len(self.values), self.name)
        backward = (
            partial(self._through_derived, pullback) if self.derived else pullback.without_marks
        )
        return *self.finish(results), backward

    def _through_derived(self, pullback: Backward, cotangents: Tangents) -> Tangents:
        """Only the formulas of the attributes that a cotangent reaches are evaluated."""
        cotangents = pullback(cotangents)
        reached = {at for at, x in zip(self.inputs.places, cotangents) if x}
        if not (needed := leading_to(reached, self.derived)):
            return cotangents
        following, active = partial(self._following, needed), [True] * len(self.values)
        return record(following, self.values, active, self.name)[1](cotangents)

    def gradient(self) -> tuple[Any, Any, Any]:
        """The value, the auxiliary data and the gradient."""
        self.require_floats()
        value, aux, pullback = self.record()
        _require_scalar(value, self.function)
        tangents = pullback([Tangent(value.dtype.type(1))])
        return value, aux, self.like_inputs(tangent_values(tangents, self.types))


def is_left_alone(tree: Any) -> bool:
    return isinstance(tree, NotDifferentiated)


def is_generator(tree: Any) -> bool:
    return is_left_alone(tree) and not is_frozen(tree)


def _positions(name: str, argnums: Argnums, args: Sequence[Any]) -> Sequence[int]:
    if type(argnums) is int and 0 <= argnums < len(args):
        return [argnums]
    wanted = [argnums] if isinstance(argnums, int) else positions_in("argnums", argnums)
    positions = [at % len(args) for at in wanted if -len(args) <= at < len(args)]
    if len(set(positions)) != len(wanted):
        raise TypeError(
            explain(
                f"{name} has argnums={argnums}, but the call has {len(args)} positional arguments",
                "Pass by position each argument that is differentiated, and list it once.",
            )
        )
    return positions


def matching_tangents(tree: Any, like: Leaves, what: str) -> list[Tangent | None]:
    """A user's tangents or cotangents, checked against the values that they belong to."""
    try:
        leaves = like.matching(tree)
    except ValueError:
        raise TypeError(
            explain(
                f"the {what}s are not arranged as their values are",
                f"Expected {like.structure}, but got {tree_flatten(tree)[1]}.",
            )
        ) from None
    for own, leaf in zip(like.all, leaves) if len(like.places) < len(leaves) else ():
        if leaf is not own and not is_numeric(own) and hides_numbers(leaf):
            cause = f"a {what} is a {leaf.__class__.__name__}, whose numbers would be passed over"
            raise TypeError(explain(cause, MAKE_A_TREE))
    tangents: list[Tangent | None] = []
    for place, original, type in zip(like.places, like.originals, map(type_of, like.values)):
        leaf = leaves[place]
        if leaf is None or not type.is_float:
            tangents.append(None)
            continue
        value = operand(leaf)
        require_one_order(leaf, original, f"a value and its {what}")
        if value.shape != type.shape:
            name = leaf_names(what, like.structure)[place]
            raise TypeError(
                explain(
                    f"{name} is {type_of(value)}, but belongs to a value of type {type}",
                    "Give it the same shape.",
                )
            )
        tangents.append(Tangent(convert(value, type.dtype)))
    return tangents


def tangent_values(tangents: Tangents, types: Sequence[Type]) -> list[Value]:
    return [x.value if x else zeros(type) for x, type in zip(tangents, types)]


@entry_point
def jvp(
    function: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Forward mode: `function(*primals)` and its derivative along `tangents`.

    >>> jvp(lambda x: x**3, (2.0,), (1.0,))
    (np.float64(8.0), np.float64(12.0))
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError(
            explain("jvp takes its primals and tangents as tuples", "Write jvp(f, (x,), (dx,)).")
        )
    problem = Problem("jvp", function, primals, {}, None, has_aux)
    changes = matching_tangents(list(tangents), problem.inputs, "tangent")
    given = problem.inputs.matching(list(tangents))
    if any(_moves_an_integer(x, given[at]) for x, at in zip(problem.types, problem.inputs.places)):
        problem.require_floats()
    results, changes = push_forward(problem, problem.values, changes)
    output, aux = problem.finish(results)
    types = list(map(type_of, problem.output.values))
    tangent = problem.output.release(tangent_values(changes, types))
    return (output, tangent, aux) if has_aux else (output, tangent)


def _moves_an_integer(type: Type, tangent: Any) -> bool:
    plain = isinstance(tangent, np.ndarray | np.generic | int | float)
    return not type.is_float and plain and bool(np.any(tangent))


@entry_point
def vjp(function: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Reverse mode: `function(*primals)`, and a function from its cotangent to the arguments'.

    >>> product, pullback = vjp(lambda x, y: x * y, 2.0, 3.0)
    >>> pullback(1.0)
    (np.float64(3.0), np.float64(2.0))
    """
    problem = Problem("vjp", function, primals, {}, None, has_aux)
    output, aux, pullback = problem.record()

    @entry_point
    def backward(cotangent: Any) -> Any:
        cotangents = pullback(matching_tangents(cotangent, problem.output, "cotangent"))
        return problem.like_inputs(tangent_values(cotangents, problem.types))

    # An object's cotangent must not be the object itself, whose numbers would pass for it.
    problem.inputs.replace_others([None if hides_numbers(x) else x for x in problem.inputs.others])

    return (output, backward, aux) if has_aux else (output, backward)


@entry_point
def linearize(function: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*primals)`, and its derivative there as a function of tangents.

    >>> square, derivative = linearize(lambda x: x * x, 3.0)
    >>> derivative(0.5)
    np.float64(3.0)
    """
    problem = Problem("linearize", function, primals, {}, None, has_aux)
    output, aux, pullback = problem.record()
    types = list(map(type_of, problem.output.values))

    def backward(*cotangents: Value) -> list[Value]:
        return tangent_values(pullback(list(map(Tangent, cotangents))), problem.types)

    _, transposed = transpose_linear(backward, types, [True] * len(types))

    @entry_point
    def push(*tangents: Any) -> Any:
        changes = transposed(matching_tangents(list(tangents), problem.inputs, "tangent"))
        return problem.output.release(tangent_values(changes, types))

    return (output, push, aux) if has_aux else (output, push)


@numerical_transformation
def value_and_grad(
    function: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[P, Any]:
    """Like `grad`, but the new function returns `(value, gradient)`.

    With `has_aux` it returns `((value, aux), gradient)`.

    >>> value_and_grad(lambda x: x**2)(3.0)
    (np.float64(9.0), np.float64(6.0))
    """
    positions_in("argnums", argnums)

    @wraps(function)
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        value, aux, gradient = Problem("grad", function, args, kwargs, argnums, has_aux).gradient()
        return ((value, aux) if has_aux else value), gradient

    return value_and_gradient


def _require_scalar(value: Any, function: Function) -> None:
    if is_numeric(value) and not value.shape and value.dtype.kind == "f":
        return
    found = type_of(value) if is_numeric(value) else type(value).__name__
    if value is None:
        cure = "Is a `return` missing?"
    elif not is_numeric(value):
        cure = "Pass has_aux=True if it is a pair (loss, aux), or use tg.jacobian."
    elif value.shape:
        cure = "Sum the result, or use tg.jacobian for every derivative."
    elif value.dtype.kind == "c":
        cure = "Return its real part, or its absolute value."
    else:
        cure = "Return a float. A comparison or a count has no derivative: use a smooth stand-in."
    cause = f"grad needs a real scalar, but {name_of(function)} returns {found}"
    raise TypeError(explain(cause, cure))


@numerical_transformation
def grad(
    function: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[P, Any]:
    """The gradient of a scalar function in the arguments at `argnums`, which may be trees.

    With `has_aux`, `function` returns `(value, aux)` and the new one `(gradient, aux)`.

    >>> grad(lambda p: p["a"] * p["b"] ** 2)({"a": 2.0, "b": 3.0})
    {'a': np.float64(9.0), 'b': np.float64(12.0)}
    """
    positions_in("argnums", argnums)

    @wraps(function)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        _, aux, found = Problem("grad", function, args, kwargs, argnums, has_aux).gradient()
        return (found, aux) if has_aux else found

    return gradient


def stop_gradient(tree: Any) -> Any:
    """The same values, which every derivative takes as constants.

    >>> grad(lambda x: x * stop_gradient(x))(3.0)
    np.float64(3.0)
    """
    leaves, params = Leaves(tree), {"by_user": True} if current().path else {}

    def stopped(value: Value, leaf: Any) -> Value:
        constant = operand(logic.stop_gradient(value, **params))
        return weakened(constant) if is_weak(leaf) else release(constant)

    return leaves.rebuild(map(stopped, leaves.values, leaves.originals))
