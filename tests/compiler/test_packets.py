"""Loops across the lanes: peeled ends, last packets that overlap, and small arrays in packets."""

import numpy as np
import pytest

import tangens as tg

random = np.random.default_rng(0)


def schedule(function, *args):
    return str(tg.jit(function).inspect(*args).schedule)


def lorenz(x):
    return (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x


def laplacian(x):
    p = np.pad(x, 1)
    return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * x


@pytest.mark.parametrize("shape", [(37,), (3, 70), (400_003,)])
def test_rolled_rows_are_peeled_in_stores_and_in_reductions(shape):
    def f(x):
        return lorenz(x), np.max(lorenz(2 * x), axis=-1), np.sum(lorenz(3 * x))

    x = random.integers(-9, 9, shape).astype(float)
    assert "peeled" in schedule(f, x)
    for ours, theirs in zip(tg.jit(f)(x), f(x)):
        np.testing.assert_array_equal(ours, theirs)


def test_rolls_along_outer_axes_inside_pads_and_other_rolls():
    def f(x):
        y = np.pad(np.roll(np.sqrt(x), 3, 0), [(2, 1), (0, 1), (1, 1)])
        return np.roll(y, (-5, 1), (0, 1)) - np.concatenate([y[:0:-1], y[4:5]])

    x = random.random((40, 35, 9))
    np.testing.assert_array_equal(tg.jit(f)(x), f(x))


def test_the_adjoint_of_a_stencil_in_a_loop_is_the_stencil():
    def loss(x, weights):
        return np.sum(weights * tg.fori_loop(0, 4, lambda _, x: laplacian(x), x))

    x, weights = random.integers(-9, 9, (2, 21, 45)).astype(float)
    expected = laplacian(laplacian(laplacian(laplacian(weights))))
    np.testing.assert_array_equal(tg.jit(tg.grad(loss))(x, weights), expected)


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric"])
def test_a_pad_copies_its_rims_with_their_signs_and_its_gradient_counts_them(mode):
    def padded(x):
        return np.pad(x, [(1, 3), (0, 2), (4, 1)], mode)

    def both(x):
        return padded(x), tg.grad(lambda x: np.sum(padded(x)))(x)

    x = random.choice([0.0, -0.0, 1.0, -np.inf], (4, 3, 5))
    ours, gradient = tg.jit(both)(x)
    assert ours.tobytes() == padded(x).tobytes()
    counts = np.bincount(padded(np.arange(x.size).reshape(x.shape)).ravel())
    np.testing.assert_array_equal(gradient.ravel(), counts)


@pytest.mark.parametrize("length", [5, 19, 131])
def test_no_step_that_updates_an_array_is_taken_twice(length):
    def f(x, y):
        for _ in range(50):
            x += y
        return 2 * y

    x, y = np.zeros(length), np.arange(length, dtype=float)
    np.testing.assert_array_equal(tg.jit(f)(x, y), 2 * y)
    np.testing.assert_array_equal(x, 50 * y)


@pytest.mark.parametrize("count", [7, 70, 700])
def test_the_forces_between_pairs_of_points(count):
    def energy(x):
        return np.sum(1 / (1 + np.sum((x[:, None] - x[None]) ** 2, axis=-1)))

    x = random.normal(size=(count, 3))
    apart = x[:, None] - x[None]
    expected = -4 * np.sum(apart / (1 + np.sum(apart**2, -1, keepdims=True)) ** 2, axis=1)
    np.testing.assert_allclose(tg.jit(tg.grad(energy))(x), expected, atol=1e-11)


@pytest.mark.parametrize("size", [7, 20])
def test_a_recurrence_adds_up_its_outer_products_afterwards(size):
    def loss(w, xs):
        return np.sum(tg.scan(lambda h, x: (w @ h + x, None), xs[0], xs[1:])[0])

    w, xs = random.normal(size=(size, size)) / size, random.normal(size=(40, size))
    states, cotangent, expected = [xs[0]], np.ones(size), 0
    for x in xs[1:-1]:
        states.append(w @ states[-1] + x)
    for h in reversed(states):
        expected, cotangent = expected + np.outer(cotangent, h), cotangent @ w
    assert f"f64[{size},{size}] = matmul" in schedule(tg.grad(loss), w, xs)
    np.testing.assert_allclose(tg.jit(tg.grad(loss))(w, xs), expected, atol=1e-13)


def test_a_masked_row_of_nans_stays_out_of_a_product_with_a_vector():
    def loss(w, x):
        return np.sum(np.where(np.isnan(x[:, 0]), 0, x @ w))

    x = random.integers(-9, 9, (30, 20)).astype(float)
    x[7], x[9, 0] = np.nan, np.nan
    expected = np.delete(x, [7, 9], 0).sum(0)
    np.testing.assert_array_equal(tg.jit(tg.grad(loss))(np.ones(20), x), expected)


def test_the_first_bad_index_of_a_rolled_row_is_the_one_that_is_named():
    indices = np.zeros(100, int)
    indices[[50, -1]] = 555, 777
    with pytest.raises(IndexError, match="777"):
        tg.jit(lambda x, i: x[np.roll(i, 1)])(np.ones(20), indices)


def test_the_gradient_of_mapped_slices_that_are_always_empty():
    def total(x, stops):
        return tg.vmap(lambda row, stop: np.sum(row[: stop % 8 - 4 : -3][1::2]))(x, stops).sum()

    assert not tg.jit(tg.grad(total))(np.ones((3, 2)), np.arange(3)).any()
