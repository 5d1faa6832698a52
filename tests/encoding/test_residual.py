"""The behaviour that VLAD and Fisher vectors share."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from skbof import DescriptorSets, FisherEncoder, SIFTExtractor, VLADEncoder

pytestmark = pytest.mark.kernels

ENCODER_CLASSES = [VLADEncoder, FisherEncoder]


def compute_reference_vector(encoder, X):
    if isinstance(encoder, VLADEncoder):
        return oracles.encode_vlad(X, encoder.codebook_)
    return oracles.encode_fisher_vector(X, encoder.weights_, encoder.means_, encoder.variances_)


@pytest.mark.parametrize("encoder_class", ENCODER_CLASSES)
@pytest.mark.parametrize("seed", range(20))
def test_transform_matches_oracle(encoder_class, seed):
    rng = np.random.default_rng(seed)
    counts = [300, 0, *rng.integers(1, 140, 3)]
    n_dims = rng.integers(8, 70)
    X = oracles.make_random_pixels(rng, (sum(counts), n_dims))
    keypoints = rng.uniform(0, 49, (len(X), 4))
    image_shape = 50, 70
    offsets = np.cumsum([0, *counts])
    sets = DescriptorSets(
        oracles.randomize_memory_layout(X, rng), offsets, keypoints, [image_shape] * 5
    )
    n_rows, n_columns = rng.integers(1, 4, 2).tolist()
    encoder = encoder_class(
        int(rng.integers(1, 14)),
        pca_components=rng.choice([None, 5, 16, 100]),
        position_weight=rng.choice([0, 1.5]),
        pyramid=(1, (n_rows, n_columns)),
        random_state=seed,
    )
    vectors = encoder.fit_transform(sets)

    projected = X.astype(float)
    xy = (keypoints[:, :2] + 0.5) / image_shape[::-1]
    if encoder.pca_components:
        projected = (projected - encoder.descriptor_mean_) @ encoder.components_.T
    if encoder.position_weight:
        projected = np.hstack([projected, (xy - 0.5) * encoder.position_scale_])
    cell_indices = (xy * (n_columns, n_rows)).astype(int) @ (1, n_columns)
    for i, vector in enumerate(vectors):
        image_mask = np.repeat(range(5), counts) == i
        cell_masks = [image_mask & (cell_indices == cell) for cell in range(n_rows * n_columns)]
        cell_vectors = [
            compute_reference_vector(encoder, projected[mask]) for mask in [image_mask, *cell_masks]
        ]
        expected = oracles.normalize_l2(np.ravel(cell_vectors))
        # Invert the signed square root, which amplifies rounding errors near zero.
        assert_allclose(vector * abs(vector), expected * abs(expected), atol=2e-5)
    assert len(encoder.get_feature_names_out()) == vectors.shape[1]


def test_projection_matches_scikit_learn_pca(textures):
    uint8_sets = SIFTExtractor().transform(textures[0])
    float_sets = [descriptors.astype(np.float32) for descriptors in uint8_sets]
    components = VLADEncoder(2, pca_components=6).fit(float_sets).components_
    expected = PCA(6, svd_solver="full").fit(uint8_sets.descriptors).components_
    assert_allclose(abs(components @ expected.T), np.eye(6), atol=1e-3)
    # For uint8 descriptors, each component is quantized to 255 levels.
    encoder = VLADEncoder(2, pca_components=6).fit(uint8_sets)
    scales = abs(components).max(axis=1, keepdims=True) / 127
    assert_allclose(encoder.components_ / scales, components / scales, atol=0.52)
    assert_allclose(encoder.transform(uint8_sets), encoder.transform(float_sets), atol=1e-4)


@pytest.mark.parametrize("encoder_class", ENCODER_CLASSES)
@pytest.mark.parametrize("pca_components", [None, 3])
def test_encoder_rejects_extreme_values(encoder_class, pca_components):
    X = np.random.default_rng(0).normal(size=(200, 4))
    encoder = encoder_class(3, pca_components=pca_components, random_state=0)
    for scale in 1e30, 1e-30:
        with pytest.raises(ValueError, match="Rescale"):
            encoder.fit([X * scale])
    with pytest.raises(ValueError, match="Image 1 has descriptors far outside"):
        encoder.fit([X]).transform([X, X * 1e60])


@pytest.mark.parametrize("encoder_class", ENCODER_CLASSES)
@pytest.mark.parametrize("pca_components", [None, 4])
def test_encoder_is_invariant_to_descriptor_offset(encoder_class, pca_components):
    X = np.random.default_rng(0).normal(size=(5, 200, 6)) * np.arange(1, 7)
    encoder = encoder_class(3, pca_components=pca_components, random_state=0)
    expected = encoder.fit_transform(list(X))
    assert_allclose(encoder.fit_transform(list(X + 1e8)), expected, atol=2e-3)


@pytest.mark.parametrize("encoder_class", ENCODER_CLASSES)
def test_fit_restores_previous_state_on_error(encoder_class):
    X = [np.random.default_rng(0).normal(size=(200, 40))]
    encoder = encoder_class(3, pca_components=4)
    expected = encoder.fit_transform(X)
    with pytest.raises(ValueError, match="n_jobs"):
        encoder.set_params(pca_components=40, n_jobs=0).fit(X)
    assert_allclose(encoder.set_params(n_jobs=1).transform(X), expected, rtol=0)


@pytest.mark.parametrize("encoder_class", ENCODER_CLASSES)
def test_transform_rejects_inconsistent_fitted_attributes(encoder_class):
    X = [np.random.default_rng(0).normal(size=(200, 40))]
    encoder = encoder_class(3, pca_components=4).fit(X)
    encoder.components_ = np.eye(40)
    with pytest.raises(ValueError, match="4 dimensions, but the fitted projection outputs 40"):
        encoder.transform(X)
