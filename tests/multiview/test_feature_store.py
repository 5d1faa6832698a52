import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skbof._multiview.feature_store import make_view_slices, quantize_features


@pytest.mark.kernels
def test_approximate_gram_is_close_to_exact_gram():
    X = np.random.default_rng(0).normal(size=(70, 5000)).astype(np.float32) * np.c_[1:71] / 2500
    batch = quantize_features(X.astype(np.float32), make_view_slices([10, 4990]))
    norms = np.linalg.norm(X, axis=1)
    errors = batch.approximate_gram(0, 1) + batch.approximate_gram(1, 2) - X @ X.T
    assert abs(errors / np.outer(norms, norms)).max() < 2e-3


def test_dot_products_match_dequantized_product_and_ignore_other_rows():
    X = np.random.default_rng(0).normal(size=(12, 2500)).astype(np.float32)
    batch = quantize_features(X, make_view_slices([10, 2490]))
    dequantized = batch.codes * batch.scales.astype(float).repeat([10, 2490], axis=1)
    products = batch.compute_dot_products(batch)
    assert_allclose(products, dequantized @ dequantized.T, atol=1e-9)
    one_row = batch._replace(codes=batch.codes[7:8], scales=batch.scales[7:8])
    assert_array_equal(one_row.compute_dot_products(batch), products[7:8])
