"""Tracing over and over warns once, and says what changed."""

import warnings

import numpy as np
import pytest

import tangens as tg

RATE, DATA = 0.0, np.zeros(2)


def scaled(x, n=1):
    return x[0] * RATE + DATA[0]


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda f, k: f(np.ones(k + 1)), r"args\[0\] changed from f64\[15\] to f64\[16\].\n.*Pad"),
        (lambda f, k: f([1.0], n=k), r"kwargs\['n'\] changed from 14 to 15.\n.*static"),
        (lambda f, k: f([1.0] * (k + 1)), "containers"),
        (lambda f, k: globals().update(RATE=k / 2) or f([1.0]), "'RATE' changed.\n.*argument"),
        (lambda f, k: DATA.fill(k) or f([1.0]), "the contents of 'DATA' changed"),
        (lambda f, k: tg.jit(lambda x: x)(1.0), "called on it again.*\n.*outside the loop"),
    ],
)
def test_the_warning_says_what_changed(call, pattern):
    function = tg.jit(scaled, static_argnames="n")
    with pytest.warns(RuntimeWarning, match=pattern) as caught:
        for k in range(18):
            call(function, k)
    assert [warning.filename for warning in caught] == [__file__]


def test_new_values_are_no_reason_to_warn():
    function = tg.jit(scaled)
    with warnings.catch_warnings(action="error"):
        assert {function([float(k)] * (1 + k % 3)) - k * RATE for k in range(50)} == {DATA[0]}
