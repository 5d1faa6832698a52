import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from skbof import BoFEncoder, SIFTExtractor
from skbof.metrics import intersection_kernel


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(20))
def test_intersection_kernel_equals_definition(seed):
    rng = np.random.default_rng(seed)
    n_features = rng.choice([1, 17, 100, 600])
    X, Y = (
        abs(
            oracles.make_random_pixels(
                rng, (n_samples, n_features), rng.choice(["u1", "i8", "f4", "f8"])
            )
        )
        for n_samples in rng.integers(1, 320, 2)
    )
    convert_input = rng.choice(
        [sparse.csr_matrix, lambda array: oracles.randomize_memory_layout(array, rng)]
    )
    for actual, second_operand in (
        (intersection_kernel(convert_input(X), Y), Y),
        (intersection_kernel(convert_input(X)), X),
    ):
        expected = [np.minimum(row, second_operand).sum(axis=1, dtype=float) for row in X]
        assert_allclose(actual, expected, rtol=1e-5 if X.dtype == "f4" else 1e-12)


@pytest.mark.parametrize(
    ("Y", "message"),
    [
        ([[1, 2, 3]], "2 features.*3"),
        ([[1, np.nan]], "NaN"),
        ([[1, -1]], "Negative"),
        ([1, 2], "2D"),
    ],
)
def test_intersection_kernel_rejects_invalid_input(Y, message):
    with pytest.raises(ValueError, match=message):
        intersection_kernel([[1, 2]], Y)


@pytest.mark.parametrize("sparse_output", [False, True])
def test_intersection_kernel_works_in_svc_pipeline(textures, sparse_output):
    encoder = BoFEncoder(40, sparse_output=sparse_output, random_state=0)
    pipeline = make_pipeline(SIFTExtractor(), encoder, SVC(kernel=intersection_kernel))
    assert cross_val_score(pipeline, *textures, cv=3).mean() > 0.8
