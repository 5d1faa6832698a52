import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.mixture import GaussianMixture

from skbof import FisherEncoder, SIFTExtractor

pytestmark = pytest.mark.kernels


def test_fisher_vector_matches_closed_form_for_one_component():
    encoder = FisherEncoder(1, pca_components=None).fit([[[-1, 3], [1, 7]]])
    assert_allclose([*encoder.means_, *encoder.variances_], [[0, 5], [1, 4]], atol=1e-6)
    # The standardized residual z is (2, -0.5), and the gradients are z and (z² - 1) / √2.
    gradients = np.array([2, -0.5, 3 / 2**0.5, -0.75 / 2**0.5])
    expected = np.sign(gradients) * np.sqrt(abs(gradients) / abs(gradients).sum())
    assert_allclose(encoder.transform([[[2, 4]]])[0], expected, rtol=1e-5)


def test_gmm_log_likelihood_matches_scikit_learn():
    rng = np.random.default_rng(0)
    means = rng.normal(0, 3, (6, 10))
    standard_deviations = rng.uniform(0.3, 2, (6, 10))
    labels = rng.choice(6, 9000, p=[0.3, 0.2, 0.2, 0.1, 0.1, 0.1])
    X = rng.normal(means[labels], standard_deviations[labels])
    encoder = FisherEncoder(6, pca_components=None, random_state=0).fit([X])
    log_densities = norm.logpdf(X[:, None], encoder.means_, np.sqrt(encoder.variances_)).sum(axis=2)
    log_likelihood = logsumexp(log_densities, b=encoder.weights_, axis=1).mean()
    reference = GaussianMixture(6, covariance_type="diag", n_init=3, random_state=0).fit(X)
    assert log_likelihood > reference.score(X) - 0.01


def test_gmm_applies_variance_floor():
    X = np.random.default_rng(0).normal(size=(1000, 4))
    X[:400] = 5
    X[:, 3] = 7
    encoder = FisherEncoder(3, pca_components=None, random_state=0).fit([X])
    assert_allclose(encoder.variances_.min(), 1e-4 * X.var(axis=0).mean(), rtol=1e-4)
    assert_allclose(np.linalg.norm(encoder.transform([X[:400], X + 1]), axis=1), 1, rtol=1e-5)


def test_normalize_words_applies_intra_normalization(textures):
    sets = SIFTExtractor().transform(textures[0])
    encoder = FisherEncoder(9, pca_components=20, pyramid=(1, 2), random_state=0)
    default_vectors = encoder.fit_transform(sets).reshape(len(sets), 5, 2, 9, 20)
    vectors = encoder.set_params(normalize_words=True).transform(sets)
    for vector, cells in zip(vectors, default_vectors, strict=True):
        normalized_cells = [
            np.stack([oracles.normalize_l2(cell[:, word]) for word in range(9)], axis=1)
            for cell in cells
        ]
        expected = oracles.normalize_l2(
            np.ravel([oracles.normalize_l2(cell) for cell in normalized_cells])
        )
        assert_allclose(vector, expected, atol=1e-6)
