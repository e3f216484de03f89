"""A long sum in float32 is as accurate as NumPy's pairwise one, wherever it is made."""

import numpy as np
import pytest
from fuzzing.machines import on_gpu

import tangens as tg
import tangens.numpy as tnp

SUMS = {
    "mean": (tnp.mean, np.mean, (1_000_000,)),
    "ragged": (tnp.sum, np.sum, (33_333,)),
    "complex": (lambda x: tnp.sum(x + 1j * x).imag, np.sum, (200_001,)),
    "rows": (lambda x: x.sum(1), lambda x: x.sum(1), (3, 300_001)),
    "columns": (lambda x: x.sum(0), lambda x: x.sum(0), (100_003, 20)),
    "mapped": (tg.vmap(tnp.sum, 1), lambda x: x.sum(0), (100_003, 20)),
    "dot": (lambda x: x @ x, lambda x: x @ x, (500_009,)),
    "norm": (tnp.linalg.norm, np.linalg.norm, (500_009,)),
    "matrix by vector": (lambda x: x[:, 0] @ x, lambda x: x[:, 0] @ x, (100_003, 20)),
    "gradient of a map": (
        lambda x: tg.grad(lambda w: tg.vmap(lambda row: w @ row)(x).sum())(x[0]),
        lambda x: x.sum(0),
        (300_007, 3),
    ),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_sum_of_equal_terms_does_not_drift(name):
    ours, exact, shape = SUMS[name]
    x = np.full(shape, 0.1, np.float32)
    found = tg.jit(ours)(x)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, exact(x.astype(float)), rtol=1e-6)


@pytest.mark.parametrize("shape", [(8, 100_000), (140, 8_000)])
def test_a_matrix_product_drifts_no_more_than_one_block_does(shape):
    x = np.full(shape, 0.1, np.float32)
    exact = x.astype(float) @ x.astype(float).T
    np.testing.assert_allclose(tg.jit(lambda x: x @ x.T)(x), exact, rtol=4e-6)


@pytest.mark.parametrize("length", [511, 513, 16_385, 700_001])
def test_each_term_is_added_once(length):
    x = np.random.default_rng(length).integers(-9, 10, length).astype(np.float32)
    assert tg.jit(tnp.sum)(x) == x.astype(int).sum()
    assert on_gpu(tnp.sum, as_if_large=False)(x[:20_000]) == x[:20_000].astype(int).sum()
