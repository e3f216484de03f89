"""Operations on single elements. `transforms/chain_rule.py` differentiates them."""

import cmath
import math
import operator
from collections.abc import Sequence
from functools import lru_cache, partial, wraps
from itertools import repeat
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy import float64, ndarray

from tangens.core.errors import explain
from tangens.core.interpreter import EVALUATION, Params, current
from tangens.core.primitive import OptionalRule, Pieces, Primitive, Rule, Section, defer
from tangens.core.tangent import EVERYWHERE, Tangent, Zeros, derived
from tangens.core.tracer import Weak, operand
from tangens.core.types import BOOL, FLOAT64, DType, Shape, Type, Value
from tangens.primitives.linear import (
    batch_length,
    broadcast,
    broadcast_rows,
    made_by,
)
from tangens.primitives.plain import LARGE, in_planes, where
from tangens.primitives.promotion import NUMBERS, Argument, Change, Plan, call_promoted

Function = TypeVar("Function", bound=Rule)


_WEAK = NUMBERS | {Weak}
_shape_of = operator.attrgetter("shape")
_broadcast_shapes = lru_cache(maxsize=1024)(np.broadcast_shapes)


class Gate(NamedTuple):
    """A partial that is `factor` where `condition` equals `when`, and a masked zero elsewhere."""

    condition: Value
    when: bool = True
    factor: Value = 1

    def __rmul__(self, value: Value) -> Value:
        is_unit = type(self.factor) is int and self.factor == 1
        return self.passing(value if is_unit else value * self.factor)

    def passing(self, value: Value) -> Value:
        return select(self.condition, *((value, 0) if self.when else (0, value)))


cast(Any, Gate).__array_ufunc__ = None  # So NumPy leaves a product with one to `__rmul__`.


class Limits(NamedTuple):
    """How a result behaves at the extremes of one operand, for settling zero times infinity."""

    has_pole: bool = False
    """Whether the partial is infinite at some point, as that of `sqrt` or `log` is at 0."""
    overflows: bool = False
    """Whether a large operand makes the result and the partial overflow, as in `exp`."""
    saturates: bool | Rule = False
    """Whether an infinite operand can give a finite result, or a rule of the operands for where."""
    keeps_zero: bool = False
    """Whether the result is zero wherever this operand is, if it is a number at all."""
    near_pole: Rule | None = None
    """Of the operands: false where an infinite partial comes from an infinity, not the pole."""
    is_numerator: bool = False
    """Whether the result is infinite wherever the other operand is zero."""
    matters: Rule | None = None
    """Of the other operand: false where that alone decides the result, as a zero factor does."""


def is_nonzero(x: Value) -> Value:
    return x != 0


class Elementwise(Primitive):
    """A primitive whose operands have the result's shape or are scalars.

    partials: for each operand, `(*operands, result) -> partial`: a value, a `Gate` or None.
    expand: the operation in simpler ones. Without it, the code emitter knows it by name.
    expand_complex, partwise, meaning: as in `Primitive`.
    on_scalars: Python's operator, which on scalars is quicker than NumPy's function.
    conditions: how many leading operands are booleans; the others share one dtype.
    dtype: the result's, if it is not theirs.
    floating: whether integer operands become floats.
    has_poles: whether a partial can be infinite where the result is not.
    limits: the `Limits` of each operand, or a function from the static parameters to them.
    pieces: where it has steps or kinks, on real floats.
    exact: whether it is correctly rounded, so that NumPy may compute it for constant operands.
    """

    def __init__(
        self,
        name: str,
        evaluate: Rule,
        partials: Sequence[Rule | None] = (),
        *,
        expand: Rule | None = None,
        expand_complex: OptionalRule = None,
        partwise: bool = False,
        meaning: OptionalRule = None,
        simplify: Rule | None = None,
        on_scalars: Rule | None = None,
        conditions: int = 0,
        dtype: DType | None = None,
        floating: bool = False,
        has_poles: bool = False,
        limits: Sequence[Limits] | Rule = (),
        pieces: Pieces | None = None,
        exact: bool = True,
        cost: int = 1,
    ) -> None:
        self.expand_complex, self.is_partwise, self.meaning = expand_complex, partwise, meaning
        self.function, self.partials, self.shortcut = evaluate, partials, simplify
        self.on_scalars = on_scalars
        self.conditions, self.dtype, self.floating = conditions, dtype, floating
        self.has_poles, self.exact, self.cost = has_poles, exact, cost
        self._limits = limits or [Limits(has_pole=has_poles)] * len(partials)
        self.is_differentiable, self._pieces = bool(partials), pieces
        if expand:
            vars(self)["expand"] = expand
        super().__init__(name)
        self.is_native = self.has_plain_vjp = self.is_builtin

    def __call__(self, *args: Any, **params: Any) -> Value:
        kind = type(args[0]) if len(args) == 1 and current() is EVALUATION else None
        if kind is float64 or (kind is ndarray and args[0].dtype is FLOAT64 and args[0].ndim):
            return self.evaluate(*args, **params)
        if (result := call_promoted(self.plan, args, params)) is not None:
            return result
        try:
            operands = [arg if type(arg) in _WEAK else operand(arg) for arg in args]
        except TypeError as error:
            return defer(self, args, params, error)
        return call_promoted(self.plan, operands, params)

    def plan(self, arguments: Sequence[Argument]) -> Plan:
        """A Python number takes the others' dtype, whatever its kind. Scalars are not broadcast."""
        rest = arguments[self.conditions :]
        given = {x.dtype for x in rest if not x.is_weak} or {x.dtype for x in rest}
        dtype = given.pop() if len(given) == 1 else np.result_type(*given)
        dtype = FLOAT64 if self.floating and dtype.kind not in "fc" else dtype
        dtypes = [x.dtype for x in arguments[: self.conditions]] + [dtype] * len(rest)
        changes: list[Change] = []
        for place, x in enumerate(arguments):
            if x.is_weak:
                changes.append((place, operand if x.is_traced else dtype.type))
            if x.dtype != dtypes[place] and (x.is_traced or not x.is_weak):
                changes.append((place, partial(_applied, convert, {"dtype": dtype})))
        shapes = [x.shape for x in arguments]
        shape = common_shape(self.name, shapes) if len({(), *shapes}) > 2 else max(shapes)
        widen = partial(_applied, broadcast, {"shape": shape})
        changes += [(place, widen) for place, own in enumerate(shapes) if own and own != shape]
        return Plan(changes, self, [Type(own and shape, x) for own, x in zip(shapes, dtypes)])

    def as_magnitude(self, operands: Sequence[Value], result: Value) -> Value:
        """A magnitude that is scaled passes on its smooth square. See `squares.py`."""
        if len(operands) == 1 and (smooth := getattr(operands[0], "smooth_square", None)):
            return smooth.under(self, operands[0], result)
        if self is multiply or self.name == "divide":
            x, y = operands
            if smooth := getattr(x, "smooth_square", None):
                return smooth.passed_on(self, x, y, result)
            if self is multiply and (smooth := getattr(y, "smooth_square", None)):
                return smooth.passed_on(self, y, x, result)
        return result

    def evaluate(self, *args: Any, **params: Any) -> Value:
        if self.on_scalars and type(args[0]) is float64:
            return self.on_scalars(*args)
        result = self.function(*args, **params)
        return result if result.ndim else result[()]

    def evaluator(self, result: Type) -> Rule:
        """The quickest way to `evaluate` it, for a result of this type that no user will hold."""
        is_ufunc = isinstance(self.function, np.ufunc)
        if type(self).evaluate is not Elementwise.evaluate or not (result.shape or is_ufunc):
            return self.evaluate
        if is_ufunc and result.size >= LARGE:
            return partial(in_planes, self.function)
        return self.on_scalars or self.function

    def result_type(self, *types: Type, **params: Any) -> Type:
        widest = last = types[-1]
        for place, other in enumerate(types):
            if other is not last or place < self.conditions:
                widest = widest if widest.shape else other
                expected = BOOL if place < self.conditions else last.dtype
                if (other.shape and other.shape != widest.shape) or other.dtype != expected:
                    raise TypeError(f"{self.name} does not take {', '.join(map(str, types))}")
        dtype = params.get("dtype", self.dtype or last.dtype)
        is_same = dtype is widest.dtype and not widest.is_tape
        return widest if is_same else Type(widest.shape, dtype)

    def simplify(self, *args: Any, **params: Any) -> Value | None:
        if self.exact and all(map(issubclass, map(type, args), repeat(np.generic))):
            return self.evaluate(*args, **params)
        return self.shortcut(*args, **params) if self.shortcut else None

    def limits(self, params: Params) -> Sequence[Limits]:
        return self._limits(**params) if callable(self._limits) else self._limits

    def pieces(self, *types: Type, **params: Any) -> Pieces | None:
        return self._pieces if types[-1].dtype.kind == "f" else None

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        rows, shapes = list(args), list(map(_shape_of, args))
        if len({(), *shapes}) > 2 or list(map(bool, shapes)) != mapped:
            length = batch_length(args, mapped)
            shape = max([own[flag:] for own, flag in zip(shapes, mapped)], key=len)
            for place, (own, flag) in enumerate(zip(shapes, mapped)):
                if own and not (flag and own[1:] == shape):
                    rows[place] = operand(broadcast_rows(args[place], flag, length, shape))
        return call_promoted(self.plan, rows, params)

    def section(self, axis: int, *types: Type, **params: Any) -> Section | None:
        axes = [axis if type.shape else None for type in types]
        return Section(axes, lambda _, *args: current().apply(self, args, params))


def _applied(primitive: Primitive, params: Params, x: Value) -> Value:
    return operand(current().apply(primitive, [x], params))


def elementwise(
    name: str,
    evaluate: Rule,
    partials: Sequence[Rule | None],
    *,
    expand: Rule,
    expand_complex: OptionalRule = None,
    meaning: OptionalRule = None,
    cost: int = 20,
    has_poles: bool = False,
    limits: Sequence[Limits] = (),
    pieces: Pieces | None = None,
) -> Elementwise:
    """Declare a function of floats from its plain form, its partials and its expansion.

    `evaluate` computes it on NumPy values. Each partial takes the operands and the result, and
    serves both modes at every order. `expand` computes it from other operations, for the compiler,
    and `expand_complex` takes its place for complex operands. `meaning(m, *operands)` is the exact
    function for expressions, where `m` is mpmath or SymPy.

    >>> import numpy as np, tangens as tg, tangens.numpy as tnp
    >>> sinh = tg.elementwise(
    ...     "sinh", np.sinh, [lambda x, result: tnp.sqrt(1 + result**2)],
    ...     expand=lambda x: (tnp.expm1(x) - tnp.expm1(-x)) / 2,
    ... )
    >>> tg.jit(tg.value_and_grad(sinh))(0.0)
    (np.float64(0.0), np.float64(1.0))
    """
    return Elementwise(
        name,
        evaluate,
        partials,
        expand=expand,
        expand_complex=expand_complex,
        meaning=meaning,
        cost=cost,
        has_poles=has_poles,
        limits=limits,
        pieces=pieces,
        floating=True,
        exact=False,
    )


def deferring(function: Function) -> Function:
    """Let a function of arrays take symbolic expressions too."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            return defer(function, args, kwargs, error)

    return cast(Function, wrapper)


def common_shape(name: str, shapes: Sequence[Shape]) -> Shape:
    """The shape that operands broadcast to."""
    try:
        return _broadcast_shapes(*map(tuple, shapes))
    except ValueError:
        raise ValueError(
            explain(
                f"{name} cannot broadcast the shapes {' and '.join(map(str, shapes))}",
                "From the last axis back, lengths must be equal or 1. Add an axis with x[:, None].",
            )
        ) from None


def is_literal(value: Value, number: float) -> bool:
    return issubclass(type(value), np.generic) and bool(value == number)


def is_regular(value: Any) -> bool:
    """Whether this is one known number, neither zero nor infinite nor NaN."""
    is_number = issubclass(type(value), np.generic | int | float)
    return is_number and bool(value) and cmath.isfinite(value)


def add_tangents(a: Tangent | None, b: Tangent | None) -> Tangent | None:
    """Their sum, in which a zero is structural only if it is so in both."""
    if not (a and b):
        return a or b
    x, y = a.value, b.value
    is_finite = type(x) is type(y) is float64 and math.isfinite(x)
    total = Tangent(
        x + y if is_finite else accumulate(x, y), max(a.zeros, b.zeros), a.hazards | b.hazards
    )
    if a.support or b.support or bool(a.zeros) != bool(b.zeros):
        left, right = a.full_support(), b.full_support()
        if left is EVERYWHERE or right is EVERYWHERE:
            total.support = EVERYWHERE if total.zeros else None
        else:
            total.support = left if left is right else derived(operator.or_, left, right)
    total.poles = a.poles or b.poles
    if a.poles and b.poles and a.poles is not b.poles:
        total.poles = derived(operator.or_, a.poles, b.poles)
    if a.saturated is not None or b.saturated is not None:
        total.saturated = _both_saturated(a, b)
    return total


def _both_saturated(*cotangents: Tangent) -> Value | None:
    """Where each of two uses of a value either saturates or is in a branch not taken."""
    if any(x.saturated is None and x.zeros is not Zeros.MASKED for x in cotangents):
        return None
    a, b = (~x.full_support().get() if x.saturated is None else x.saturated for x in cotangents)
    return operand(a & b)


def signed(is_negative: Value, x: Value) -> Value:
    return select(is_negative, -x, x)


def truncation_margins(whole: Value, x: Value) -> list[Value]:
    """How far `x` is inside the numbers whose whole part this is."""
    whole = convert(whole, x.dtype)
    return [x - select(whole > 0, whole, whole - 1), select(whole < 0, whole, whole + 1) - x]


class Convert(Elementwise):
    def __call__(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else super().__call__(x, dtype=dtype)

    def pieces(self, *types: Type, **params: Any) -> Pieces | None:
        truncates = types[0].dtype.kind == "f" and params["dtype"].kind in "iu"
        return Pieces(truncation_margins) if truncates else None


class AbsorbingMultiply(Elementwise):
    """A product that is zero if either factor is, even where the other is infinite or NaN."""

    def evaluate(self, x: Value, y: Value) -> Value:
        product = x * y
        if product.shape and product.dtype.kind == "f" and not np.isnan(product).any():
            product += 0  # It turns -0.0 into 0.0.
            return product
        return np.where((x == 0) | (y == 0), x.dtype.type(0), product)[()]

    def expand(self, x: Value, y: Value) -> Value:
        return select((x != 0) & (y != 0), x * y, 0)

    def simplify(self, x: Value, y: Value) -> Value | None:
        return multiply(x, y) if is_regular(x) or is_regular(y) else None


class GuardedMultiply(Elementwise):
    """`guarded_multiply(support, x, y)` is `x * y`, but outside `support` a zero `x` cancels `y`.

    Unlike a select, it has a product's derivative there.
    """

    def evaluate(self, support: Value, x: Value, y: Value) -> Value:
        product = x * y
        if not np.isnan(product).any() and support.shape in ((), product.shape):
            return product
        return np.where(support | (x != 0), product, x.dtype.type(0))[()]

    def expand(self, support: Value, x: Value, y: Value) -> Value:
        return select(x != 0 if is_literal(support, False) else support | (x != 0), x * y, 0)

    def simplify(self, support: Value, x: Value, y: Value) -> Value | None:
        is_plain = is_literal(support, True) or is_regular(x) or is_regular(y)
        return multiply(x, y) if is_plain and (x.shape or y.shape or not support.shape) else None


def one(*_: Any, **__: Any) -> int:
    """The partial of an operation that passes an operand's changes on as they are."""
    return 1


def complex_product(times: Rule, z: Value, w: Value, **params: Any) -> tuple[Value, Value]:
    """The parts of a product of complex numbers, given that product of real ones."""
    ac, ad, bc, bd = (times(x, y, **params) for x in (z.real, z.imag) for y in (w.real, w.imag))
    return ac - bd, ad + bc


def _without_unit(x: Value, y: Value) -> Value | None:
    if x.dtype.kind == "c":  # The zero in 1 + 0j changes an infinity, and the sign of a zero.
        return None
    return y if is_literal(x, 1) else x if is_literal(y, 1) else None


def _chosen(condition: Value, x: Value, y: Value) -> Value | None:
    if isinstance(condition, np.generic):
        return broadcast(x if condition else y, x.shape or y.shape)
    return None


_PRODUCT_RULE = [lambda x, y, result: y, lambda x, y, result: x]

multiply: Elementwise = Elementwise(
    "multiply",
    np.multiply,
    _PRODUCT_RULE,
    simplify=_without_unit,
    on_scalars=operator.mul,
    limits=[Limits(keeps_zero=True, matters=is_nonzero)] * 2,
    expand_complex=lambda z, w: complex_product(multiply, z, w),
)
absorbing_multiply: Elementwise = AbsorbingMultiply(
    "absorbing_multiply",
    np.multiply,
    _PRODUCT_RULE,
    cost=3,
    expand_complex=lambda z, w: complex_product(absorbing_multiply, z, w),
)
guarded_multiply: Elementwise = GuardedMultiply(
    "guarded_multiply",
    np.multiply,
    [None, lambda support, x, y, result: y, lambda support, x, y, result: x],
    conditions=1,
    cost=2,
    expand_complex=lambda *args: guarded_multiply.expand(*args),
)
convert = Convert(
    "convert", lambda x, dtype: (x if dtype.kind in "cb" else x.real).astype(dtype), [one]
)
negative: Elementwise = Elementwise(
    "negative",
    np.negative,
    [lambda x, result: -1],
    simplify=lambda x: made_by(negative, x),
    on_scalars=operator.neg,
    limits=[Limits(keeps_zero=True)],
    partwise=True,
)
select = Elementwise(
    "select",
    where,
    [None, lambda c, x, y, result: Gate(c), lambda c, x, y, result: Gate(c, when=False)],
    conditions=1,
    simplify=_chosen,
    partwise=True,
)
# The addition that the library itself writes. Unlike in the user's `add`, the compiler may fuse a
# product into it, or leave out a term that is zero.
accumulate = Elementwise("accumulate", np.add, [one, one], on_scalars=operator.add, partwise=True)
