"""Compiled Fourier transforms, against NumPy's and SciPy's."""

import numpy as np
import pytest
import scipy.fft

import tangens as tg

rng = np.random.default_rng(0)


def check(function, *args, tolerance=2e-15):
    for ours, theirs in zip(tg.jit(function)(*args), function(*args), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * abs(theirs).max())


def every_kind(length, axis):
    def transforms(z):
        complex_ones = np.fft.fft(z, axis=axis), np.fft.ifft(z, axis=axis)
        return *complex_ones, np.fft.rfft(z.real, axis=axis), np.fft.irfft(z, length, axis)

    return transforms


def signal(*shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


@pytest.mark.sweep
# Each radix, odd and even lengths, and a prime that is too long for a matrix.
@pytest.mark.parametrize("length", [45, 64, 2 * 7 * 13, 97])
def test_each_kind_of_length(length):
    check(every_kind(length, 0), signal(length))


@pytest.mark.slow
@pytest.mark.parametrize("length", [*range(17, 60), 121, 194, 1000, 4099, 2**17])
def test_many_lengths(length):
    check(every_kind(length, 1), signal(3, length, 2), tolerance=4e-15)


def test_an_inner_axis_in_single_precision():
    check(every_kind(22, 1), signal(3, 22, 5).astype(np.complex64), tolerance=1e-6)


def test_no_signals():
    assert tg.jit(np.fft.rfft)(np.ones((0, 40))).shape == (0, 21)


@pytest.mark.parametrize("length", [20, 21])
def test_a_mapped_loop_and_its_gradient(length):
    damping, steps = np.exp(-0.1j * np.arange(length // 2 + 1) - 0.1), 3

    def smoothed(u):
        return np.fft.irfft(damping * np.fft.rfft(u), length)

    def loss(u):
        return np.sum(tg.fori_loop(0, steps, lambda _, u: smoothed(u), u) ** 2) / 2

    matrix, rows = np.linalg.matrix_power(smoothed(np.eye(length)), steps), signal(18, length).real
    compiled = tg.jit(tg.vmap(tg.grad(loss)))
    np.testing.assert_allclose(compiled(rows), rows @ matrix @ matrix.T, atol=1e-13)
    assert "foreign" not in compiled.inspect(rows).llvm


@pytest.mark.sweep
@pytest.mark.parametrize("transform", [scipy.fft.dct, scipy.fft.dst])
def test_long_cosine_and_sine_transforms(transform):
    length = 65 if transform is scipy.fft.dct else 80
    check(lambda x: [transform(x, type) for type in (1, 2, 3, 4)], signal(2, length).real)


@pytest.mark.parametrize(("forward", "back"), [("rfft", "irfft"), ("fft", "ifft")])
def test_a_repeated_transform_is_compiled_once(forward, back):
    def step(x):
        return getattr(np.fft, back)(getattr(np.fft, forward)(x, axis=0)[::-1], axis=0)

    def function(x):
        return step(tg.fori_loop(0, 4, lambda _, x: step(x), step(x)))

    x, compiled = np.random.default_rng(0).normal(size=(20, 1)), tg.jit(function)
    np.testing.assert_allclose(compiled(x), function(x), atol=1e-13)
    assert "butterflies" not in str(compiled.inspect(x).graph)
