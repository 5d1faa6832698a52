import numpy as np
import pytest
from numpy.testing import assert_allclose

from skbof._core.quantized_gram import compute_quantized_gram


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(3, 16), (70, 333), (131, 4200)])
def test_quantized_gram_is_accurate_and_positive_definite(shape):
    X = np.random.default_rng(0).uniform(-1, 2, shape).astype(np.float32)
    X[1] = 0.5
    X.setflags(write=False)
    gram, gram_scale = compute_quantized_gram(X, 1)
    assert_allclose(gram_scale * gram[:, : len(X)], X @ X.T, atol=0.04 * shape[1] ** 0.5)
    assert np.linalg.eigvalsh(gram[:, : len(X)].astype(float)).min() > 0
