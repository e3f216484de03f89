"""Operations on single elements, and the chain rule that both modes share."""

import operator
from collections.abc import Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy import float64

from tangens.core.errors import explain
from tangens.core.interpreter import EVALUATION, Params, current, nan_watch
from tangens.core.primitive import OptionalRule, Primitive, Rule, Section, Slopes, defer
from tangens.core.slope import Slope, Zeros
from tangens.core.tracer import Weak, boxed, is_weak, operand
from tangens.core.types import BOOL, FLOAT64, DType, Shape, Type, Value, type_of
from tangens.primitives.linear import (
    batch_length,
    broadcast,
    broadcast_rows,
    made_by,
    reduce_sum,
)

Function = TypeVar("Function", bound=Rule)


_FLOAT64, _NUMBERS = frozenset([np.float64]), frozenset([int, float, complex])
_WEAK = _NUMBERS | {Weak}


class Gate(NamedTuple):
    """A partial that is `factor` where `condition` equals `when`, and a masked zero elsewhere."""

    condition: Value
    when: bool = True
    factor: Value = 1


class Elementwise(Primitive):
    """A primitive whose operands have the result's shape or are scalars.

    partials: for each operand, `(*operands, result) -> partial`: a value, a `Gate` or None.
    expand: the operation in simpler ones. Without it, the code emitter knows it by name.
    expand_complex, partwise, meaning: as in `Primitive`.
    on_scalars: a quicker `evaluate` for float64 scalars, such as Python's operator.
    conditions: how many leading operands are booleans; the others share one dtype.
    dtype: the result's, if it is not theirs.
    floating: whether integer operands become floats.
    has_poles: whether a partial can be infinite where the result is not.
    exact: whether it is correctly rounded, so that NumPy may fold it for the compiler.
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
        exact: bool = True,
        cost: int = 1,
    ) -> None:
        self.expand_complex, self.is_partwise, self.meaning = expand_complex, partwise, meaning
        self.function, self.partials, self.shortcut = evaluate, partials, simplify
        is_bare = isinstance(evaluate, np.ufunc) and type(self) is Elementwise
        self.on_scalars = on_scalars or (evaluate if is_bare else self.evaluate)
        self.conditions, self.dtype, self.floating = conditions, dtype, floating
        self.has_poles, self.exact, self.cost = has_poles, exact, cost
        self.is_differentiable = bool(partials)
        if expand:
            vars(self)["expand"] = expand
        super().__init__(name)
        self.is_native = self.is_builtin

    def __call__(self, *args: Any, **params: Any) -> Value:
        if _FLOAT64.issuperset(map(type, args)) and not self.conditions:
            here = current()
            if here is EVALUATION and not (params or nan_watch()):
                return self.on_scalars(*args)
            return here.apply(self, args, params)
        try:
            operands = [arg if type(arg) in _WEAK else operand(arg) for arg in args]
        except TypeError as error:
            return defer(self, args, params, error)
        dtype = self._common_dtype(operands[self.conditions :])
        shape: Shape = ()
        shapes_differ = False
        for place, arg in enumerate(operands):
            if (kind := type(arg)) in _NUMBERS:
                operands[place] = dtype.type(arg)
                continue
            if kind is Weak:
                operands[place] = arg.unwrap()
            if arg.dtype != dtype and place >= self.conditions:
                operands[place] = operand(convert(arg, dtype))
            if (own := arg.shape) and own != shape:
                shape, shapes_differ = self._common_shape(operands) if shape else own, bool(shape)
        if shapes_differ:
            operands = [operand(broadcast(x, shape)) if x.shape else x for x in operands]
        return boxed(current().apply(self, operands, params))

    def _common_dtype(self, args: Sequence[Any]) -> DType:
        dtypes = {arg.dtype for arg in args if type(arg) not in _WEAK}
        dtype: DType
        if len(dtypes) == 1:
            (dtype,) = dtypes
        else:
            dtype = np.result_type(*(dtypes or [getattr(arg, "dtype", arg) for arg in args]))
        return FLOAT64 if self.floating and dtype.kind not in "fc" else dtype

    def _common_shape(self, args: Sequence[Any]) -> Shape:
        return common_shape(self.name, [getattr(arg, "shape", ()) for arg in args])

    def evaluate(self, *args: Any, **params: Any) -> Value:
        result = self.function(*args, **params)
        return result if type(result) is float64 else result[()]

    def result_type(self, *types: Type, **params: Any) -> Type:
        shape, dtype = types[0].shape, types[-1].dtype
        for place, other in enumerate(types):
            shape = shape or other.shape
            expected = BOOL if place < self.conditions else dtype
            if (other.shape and other.shape != shape) or other.dtype != expected:
                raise TypeError(f"{self.name} does not take {', '.join(map(str, types))}")
        return Type(shape, params.get("dtype", self.dtype or dtype))

    def simplify(self, *args: Any, **params: Any) -> Value | None:
        if self.exact and all(isinstance(arg, np.generic) for arg in args):
            return self.evaluate(*args, **params)
        return self.shortcut(*args, **params) if self.shortcut else None

    def forward(self, args: Sequence[Value], slopes: Slopes, params: Params) -> tuple[Any, Any]:
        result, total = current().apply(self, args, params), None
        if result.dtype.kind in "fc":
            for partial, slope in zip(self.partials, slopes):
                if partial and slope:
                    total = add_slopes(total, self.chain(slope, partial(*args, result, **params)))
        return result, total and _conform(total, type_of(result))

    def pull(
        self,
        cotangent: Any,
        running: Slopes,
        active: Sequence[bool],
        result: Any,
        args: Any,
        params: Params,
    ) -> Slopes:
        return [
            _conform(self.chain(cotangent, partial(*args, result, **params)), arg)
            if partial and wanted
            else None
            for partial, wanted, arg in zip(self.partials, active, args)
        ]

    def chain(self, slope: Slope, partial: Any) -> Slope:
        """The product of a slope and a partial, in which the zeros that should win do."""
        if isinstance(partial, Gate):
            passed = self.chain(slope, partial.factor).value
            choices = (passed, 0) if partial.when else (0, passed)
            return Slope(select(partial.condition, *choices), Zeros.MASKED)
        if type(partial) is int and partial in (1, -1):
            return slope if partial == 1 else Slope(negative(slope.value), slope.zeros)
        if is_literal(slope.value, 1) and not is_weak(partial):
            return Slope(partial, slope.zeros)
        wins = slope.zeros is Zeros.MASKED or (slope.zeros and self.has_poles)
        return Slope((absorbing_multiply if wins else multiply)(slope.value, partial), slope.zeros)

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        length = batch_length(args, mapped)
        shape = max((arg.shape[flag:] for arg, flag in zip(args, mapped)), key=len)
        rows = [
            operand(broadcast_rows(arg, flag, length, shape)) if arg.shape else arg
            for arg, flag in zip(args, mapped)
        ]
        return current().apply(self, rows, params)

    def section(self, axis: int, *types: Type, **params: Any) -> Section | None:
        axes = [axis if type.shape else None for type in types]
        return Section(axes, lambda _, *args: current().apply(self, args, params))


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
        floating=True,
        exact=False,
    )


def deferring(function: Function) -> Function:
    """Let a function of arrays take expressions too."""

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
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            explain(
                f"{name} cannot broadcast the shapes {' and '.join(map(str, shapes))}",
                "From the last axis back, lengths must be equal or 1. Add an axis with x[:, None].",
            )
        ) from None


def is_literal(value: Value, number: float) -> bool:
    return isinstance(value, np.generic) and bool(value == number)


def add_slopes(a: Slope | None, b: Slope | None) -> Slope | None:
    if a and b:
        return Slope(accumulate(a.value, b.value), max(a.zeros, b.zeros))
    return a or b


def _conform(slope: Slope, like: Value) -> Slope:
    """Undo or repeat the broadcast of a scalar operand, and a conversion."""
    value = slope.value
    if value.shape == like.shape and value.dtype == like.dtype:
        return slope
    value = broadcast(value, like.shape) if like.shape else reduce_sum(value, range(value.ndim))
    return Slope(convert(value, like.dtype), slope.zeros)


class Convert(Elementwise):
    def __call__(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else super().__call__(x, dtype=dtype)


class AbsorbingMultiply(Elementwise):
    """A product that is zero if either factor is, even where the other is infinite or NaN."""

    def chain(self, slope: Slope, partial: Any) -> Slope:
        return super().chain(Slope(slope.value, Zeros.MASKED), partial)

    def evaluate(self, x: Value, y: Value) -> Value:
        product = x * y
        if product.shape and product.dtype.kind == "f" and not np.isnan(product).any():
            product += 0  # It turns -0.0 into 0.0.
            return product
        return np.where((x == 0) | (y == 0), x.dtype.type(0), product)[()]

    def expand(self, x: Value, y: Value) -> Value:
        return select((x != 0) & (y != 0), x * y, 0)

    def simplify(self, x: Value, y: Value) -> Value | None:
        plain = any(isinstance(v, np.generic) and v != 0 and np.isfinite(v) for v in (x, y))
        return multiply(x, y) if plain else None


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
    expand_complex=lambda z, w: complex_product(multiply, z, w),
)
absorbing_multiply: Elementwise = AbsorbingMultiply(
    "absorbing_multiply",
    np.multiply,
    _PRODUCT_RULE,
    cost=3,
    expand_complex=lambda z, w: complex_product(absorbing_multiply, z, w),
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
    partwise=True,
)
select = Elementwise(
    "select",
    np.where,
    [None, lambda c, x, y, result: Gate(c), lambda c, x, y, result: Gate(c, when=False)],
    conditions=1,
    simplify=_chosen,
    partwise=True,
)
# The library's own addition: the compiler may fuse a product into it, and drop a zero.
accumulate = Elementwise("accumulate", np.add, [one, one], on_scalars=operator.add, partwise=True)
