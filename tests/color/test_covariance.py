import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, ndimage

from skbof.color import CovarianceTransformer
from skbof.color._region_covariance import (
    EIGENVALUE_OFFSET,
    FILTERS,
    _compute_log_covariances,
    _make_position_features,
    compute_pooled_responses,
)


@pytest.mark.kernels
@pytest.mark.parametrize("n_cells", [3, 6, 12])
def test_compute_pooled_responses_matches_scipy(n_cells):
    planes = np.random.default_rng(0).random((2, 3, 12, 12), np.float32)

    def apply_filters(filters):
        responses = [
            ndimage.correlate(planes, weights[None], mode="nearest")[:, 1] for weights in filters
        ]
        return np.stack(responses, axis=3).clip(0)

    responses = np.where(
        np.arange(12)[:, None] < 6, apply_filters(FILTERS), apply_filters(FILTERS[..., ::-1])
    )
    cell_side = 12 // n_cells
    expected = responses.reshape(2, n_cells, cell_side, n_cells, cell_side, -1).mean(axis=(2, 4))
    assert_allclose(compute_pooled_responses(planes, n_cells), expected, atol=1e-5)


def test_compute_log_covariances_matches_matrix_logarithm():
    rng = np.random.default_rng(0)
    responses = rng.random((3, 1, 16, 16, 16), np.float32) / 10
    planes = rng.random((1, 3, 16, 16), np.float32)
    features = np.dstack([*np.sqrt(responses[:, 0]), *planes[0], _make_position_features(16)])
    rows = features.reshape(256, -1).astype(float)
    expected = linalg.logm(np.eye(rows.shape[1]) + rows.T @ rows / 256 / EIGENVALUE_OFFSET)
    (actual,) = _compute_log_covariances(list(responses), planes)
    assert_allclose(actual, expected[np.triu_indices(len(expected))], atol=0.01)


def test_features_are_invariant_to_flip_and_scale(photo):
    X = [photo, photo[:, ::-1], photo / 1000, photo[::-1]]
    original, flipped, scaled, upside_down = CovarianceTransformer().fit_transform(X)
    assert_allclose(flipped, original, atol=0.01)
    assert_allclose(scaled, original, atol=0.01)
    assert abs(upside_down - original).max() > 0.5


def test_features_are_independent_of_batch(photo):
    X = np.stack([photo[:40, :40], photo[40:80, :40], 0 * photo[:40, :40]])
    transformer = CovarianceTransformer().fit(X)
    features = transformer.transform(X)
    assert np.isfinite(features).all()
    assert_array_equal(features, [transformer.transform([image])[0] for image in X])
    assert len(transformer.get_feature_names_out()) == features.shape[1]
