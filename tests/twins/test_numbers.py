"""Python's built-ins and `math` on traced numbers, against Python on plain ones."""

import cmath
import math
import random
import warnings

import numpy as np
import pytest

import tangens as tg

SPECIAL = [0.0, -0.0, 0.5, 1.0, -1.0, 1.5, 2.0, -2.5, 3.0, 800.0, math.inf, -math.inf, math.nan]
UNARY = """
    acos acosh asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs frexp gamma
    isfinite isinf isnan lgamma log log10 log1p log2 modf radians sin sinh sqrt tan tanh ulp
""".split()  # noqa: SIM905
BINARY = "atan2 copysign fmod hypot isclose log nextafter pow remainder".split()  # noqa: SIM905
COMPLEX = "acos asinh atan cos cosh exp isnan log log10 phase polar sin sqrt tanh".split()  # noqa: SIM905


def floats(seed, count):
    rng = random.Random(seed)
    return [
        rng.choice(SPECIAL) if rng.random() < 0.6 else rng.uniform(-1, 1) * 10 ** rng.randint(-2, 1)
        for _ in range(count)
    ]


def outcome(function, *args):
    """Compiled code gives NaN where Python raises over a number."""
    try:
        return function(*args)
    except (ValueError, ArithmeticError):
        return math.nan


def compare(functions, rows, rtol=1e-13):
    """Compile all the functions as one. Results must have Python's values and classes."""
    kinds = []

    def together(*args):
        results = [function(*args) for function in functions]
        kinds[:] = [type(x) for x in results]
        return results

    compiled = tg.jit(lambda *args: together(*args))
    for row in rows:
        for function, found in zip(functions, compiled(*row)):
            expected = outcome(function, *row)
            message = f"{function} of {row}"
            np.testing.assert_allclose(found, expected, rtol, 1e-15, err_msg=message)
            if type(expected) is float and expected == 0:
                assert math.copysign(1, found) == math.copysign(1, expected), message
    return kinds


def test_functions_of_one_float():
    functions = [getattr(math, name) for name in UNARY]
    kinds = compare(functions, [(x,) for x in (*SPECIAL, *floats(0, 30))], 1e-12)
    assert kinds == [type(outcome(function, 0.5)) for function in functions]


def test_functions_of_two_floats():
    functions = [getattr(math, name) for name in BINARY]
    functions += [min, max, lambda x, y: max(x, 1.0, y), lambda x, y: min([x, y], key=abs)]
    functions += [lambda x, y: math.dist((x, 1), (y, 2)), lambda x, y: math.fsum([x, 1e17, -1e17])]
    functions += [lambda x, y: math.pow(x, 0.5), lambda x, y: math.ldexp(x, 1020)]
    functions += [lambda x, y: max((x, y), (1.0, x))[1], lambda x, y: max(np.array([x, y, 0.75]))]
    kinds = compare(functions, zip(floats(1, 150), floats(2, 150)))
    assert kinds == [type(function(0.5, 2.0)) for function in functions]


def test_sorting_and_testing_sequences():
    functions = [lambda *x: sorted(x), lambda *x: sorted(x, key=abs, reverse=True)]
    functions += [lambda *x: any(x), lambda *x: all(np.array(x) > -2), lambda *x: x[0].is_integer()]
    functions += [lambda *x: any(v > 1 for v in x), lambda *x: all(v for v in (1, *x))]
    rng = random.Random(6)
    rows = [[rng.randint(-4, 4) / 2 for _ in range(4)] for _ in range(30)]
    assert compare(functions, rows) == [list, list, *[bool] * 5]


def test_functions_of_a_complex_number():
    functions = [getattr(cmath, name) for name in COMPLEX]
    functions += [complex, abs, lambda z: complex(z.imag, 2), lambda z: cmath.rect(z.real, z.imag)]
    rng = random.Random(3)
    rows = [(complex(rng.uniform(-3, 3), rng.uniform(-3, 3)),) for _ in range(10)]
    assert compare(functions, rows) == [type(function(1j + 1)) for function in functions]


@pytest.mark.parametrize("kind", [float, np.float32, int, np.int16, bool])
def test_conversions(kind):
    functions = [float, int, bool, complex, abs, round, math.floor, math.ceil, math.sin]
    functions += [lambda x: divmod(x, 2)[0], lambda x: pow(x, 2), lambda x: sum([x, 1])]
    functions += [lambda x: max(x, kind(1)), lambda x: np.float32(x), lambda x: np.array(x).item()]
    kinds = compare(functions, [(kind(x),) for x in (0, 1, -2.5, 3.5, 7.25)])
    assert kinds == [type(function(kind(1))) for function in functions]


def test_functions_of_integers():
    functions = [
        math.gcd,
        math.lcm,
        min,
        max,
        lambda a, b: math.isqrt(abs(a) ** 2 * 10**12 + b * 0),
    ]
    functions += [lambda a, b: math.isqrt((2**31 + abs(a)) ** 2 - 1)]
    rng = random.Random(4)
    rows = [(0, 0), *((rng.randint(-40, 40), rng.randint(-40, 40)) for _ in range(30))]
    assert set(compare(functions, rows, 0)) == {int}


def test_rounding_to_digits_is_pythons():
    rng = random.Random(5)
    rows = [(rng.randint(-9999, 9999) / 1000 + 0.0005 * rng.randint(0, 1),) for _ in range(200)]
    rows += [(1e308,), (math.inf,), (math.nan,), (25.0,), (0.125,)]
    functions = [lambda x, n=n: round(x, n) for n in (-1, 0, 2, 3)]
    assert set(compare(functions, rows, 0)) == {float}


def test_derivatives_are_carried():
    def plain(x):
        z = cmath.exp(complex(x, 1 / x))
        terms = math.sin(float(x)), math.log(x, 3), math.hypot(x, 2, x), math.erf(x), abs(z), z.imag
        pieces = max(x, 0.2) * min(x, 5), math.pow(x, x), math.lgamma(x), math.remainder(x, 0.3)
        return math.fsum(terms) + sum(pieces) + int(x) * (x * np.ones(2)).tolist()[1]

    expected = (plain(1.7 + 1e-6) - plain(1.7 - 1e-6)) / 2e-6
    forward = lambda x: tg.jvp(plain, (x,), (1.0,))[1]
    for derivative in (tg.grad(plain), tg.jit(tg.grad(plain)), forward):
        assert derivative(1.7) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("function", "x", "error"),
    [
        (math.sqrt, -1.0, ValueError),
        (math.exp, 1000.0, OverflowError),
        (lambda x: float(x * 1j), 1.0, TypeError),
        (lambda x: math.sin(x * np.ones(2)), 1.0, TypeError),
        (lambda x: max(x * np.ones((2, 2))), 1.0, ValueError),
        (lambda x: int(x) * x, math.nan, ValueError),
        (lambda x: math.floor(x) * x, math.inf, OverflowError),
    ],
)
def test_errors_are_pythons(function, x, error):
    with pytest.raises(error):
        tg.grad(function)(x)
    if function in (math.sqrt, math.exp):
        assert np.isnan(tg.jit(function)(x))
    else:
        with pytest.raises(error), warnings.catch_warnings(action="ignore"):
            tg.jit(function)(x)


def test_known_values_give_plain_results():
    def keyed(x):
        two = tg.numpy.ones(2).sum()
        return x * {2: 3.0}[int(two)] * len("ab"[: max(round(math.sqrt(float(two))), 0)])

    assert tg.jit(keyed)(2.0) == 6.0


def test_a_long_sum_is_a_loop_in_pythons_order():
    x = np.random.default_rng(0).normal(size=1000)
    assert tg.jit(lambda x: sum(x))(x) == sum(x)
    assert len(tg.trace(lambda x: sum(x))(x).nodes) < 20
