"""Traced Python numbers, where Python and NumPy part ways, and their text."""

import logging
import operator
import warnings

import numpy as np
import pandas as pd
import pytest

import tangens as tg


@pytest.mark.parametrize(
    ("divide", "args"),
    [
        (operator.truediv, (1.0, 0.0)),
        (operator.truediv, (1, 0)),
        (operator.truediv, (1.0, False)),
        (operator.truediv, (1j, 0j)),
        (operator.floordiv, (1.0, -0.0)),
        (lambda x: 1 / x, (0.0,)),
        (lambda x: x / 0, (1.0,)),
        (lambda x: x**-2, (0.0,)),
    ],
)
def test_a_division_for_which_python_raises_gives_nan(divide, args):
    with pytest.raises(ZeroDivisionError):
        divide(*args)
    assert np.isnan(tg.jit(divide)(*args))


def test_other_divisions_are_as_in_python():
    every = lambda x, y: [x / y, x // y, y**-2, 3 / y, np.float64(x) / (y - y), (x / y) * SINGLE]
    for args in [(7.0, 2.0), (7, -3), (2.5, True), (1.0, 2**60 + 1)]:
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(tg.jit(every)(*args), every(*args), rtol=1e-15)
    assert tg.jit(every)(7.0, 2.0)[-1].dtype == np.float32
    assert tg.grad(tg.jit(lambda x: 1 / x))(2.0) == -0.25
    assert tg.jit(tg.grad(lambda x: 1 / x))(0.0) == -np.inf
    assert tg.fori_loop(0, 3, lambda i, least: np.minimum(least, 1 / i), 9.0) == 0.5


SINGLE = np.float32(2)


def test_the_inverse_of_a_python_bool():
    both = lambda x, y: ~(x > 0) & ~(y > 5) & (y > 0)
    for args in [(1.0, 1.0), (-1.0, 1.0), (-1.0, 6.0), (-1.0, -1.0)]:
        with warnings.catch_warnings(action="ignore"):  # Python 3.12 deprecates it.
            assert tg.jit(both)(*args) == both(*args)
    for use in (
        lambda b: b,
        lambda b: np.where(b, 1, 2),
        lambda b: 2.0 * b,
        lambda b: 1 if b else 2,
    ):
        with pytest.raises(tg.TracerError, match="not flag"):
            tg.jit(lambda x, use=use: use(~(x > 0)))(1.0)
    assert tg.jit(lambda x: ~(x > 0))(np.float64(-1))
    assert tg.fori_loop(0, 4, lambda i, total: total + ~(i > 0), 0) == 1


@pytest.mark.parametrize(
    "text",
    [str, format, lambda x: f"at {x}", lambda x: "at " + str(x), lambda x: "at %s" % x],  # noqa: UP031
)
def test_the_text_of_an_unknown_value_is_no_data(text):
    uses = lambda x: x * (text(x) == "1.0"), lambda x: {text(x): 2}.get(text(2 * x), 3), text
    for use in (*uses, lambda x: x * ("1" in "at {}".format(x))):  # noqa: UP032
        with pytest.raises(tg.TracerError, match="text of a traced value"):
            tg.jit(use)(1.0)
    assert tg.grad(lambda x: (x, text(x)), has_aux=True)(1.5)[1] == text(1.5)


def test_it_can_be_shown(capsys, caplog):
    def show(x):
        print(f"at {x}", x)
        logging.getLogger("test").warning(f"at {x}")
        warnings.warn(f"at {x}", stacklevel=1)

    with pytest.warns(UserWarning, match="at Traced"):
        tg.jit(show)(1.0)
    assert capsys.readouterr().out == "at Traced<f64[]> Traced<f64[]>\n"
    assert caplog.messages == ["at Traced<f64[]>"]


def test_a_table_whose_integers_floats_would_round():
    shifted = tg.jit(lambda table: (table - 2**53).to_numpy()[0, 0])
    assert shifted(pd.DataFrame({"n": [2**53 - 1], "x": [0.5]})) == -1
    with pytest.raises(TypeError, match="'n' has integers"):
        shifted(pd.DataFrame({"n": [2**53 + 1], "x": [0.5]}))


def test_an_integer_is_compared_with_a_float_exactly():
    def compare(x, n):
        return x < n, x <= n, x == n, x != n, x >= n, x > n, n < x, n <= x, n == x

    both_traced, constant = tg.jit(compare), tg.jit(compare, static_argnums=1)
    for n in (2**53 + 1, -(2**53) - 3, 2**60, 2**63 - 1):
        for x in np.nextafter(float(n), [-np.inf, float(n), np.inf]).tolist():
            assert both_traced(x, n) == constant(x, n) == compare(x, n)
    assert constant(2.0**70, 2**70 + 1) == compare(2.0**70, 2**70 + 1)
