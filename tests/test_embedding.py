import numpy as np
import pandas as pd
import pytest
from estimator_contract import EstimatorContract
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, normalize

from skbof import HOGTransformer, ImageClassifier, embedding
from skbof.classify import fit_classifier_and_embed
from skbof.datasets import load_textures
from skbof.embedding import ImageEmbedder

HOG_VIEWS = [("hog", HOGTransformer(resize=(32, 32)))]


def test_transform_returns_unit_rows_padded_beyond_rank(textures):
    X, _ = textures
    embeddings = ImageEmbedder(HOG_VIEWS).fit(X[:60:6]).transform(X)
    assert embeddings.shape == (96, 256)
    assert embeddings.dtype == np.float32
    assert_allclose(np.linalg.norm(embeddings, axis=1), 1, rtol=1e-5)
    assert_array_equal(embeddings.any(axis=0), np.arange(256) < 9)


def test_fit_reads_bounded_subsample_and_fit_transform_reads_each_image_once(textures, monkeypatch):
    monkeypatch.setattr(embedding, "MAX_PROJECTION_SAMPLES", 30)
    batch_sizes = []

    def flatten_images(images):
        batch_sizes.append(len(images))
        return images.reshape(len(images), -1)

    X, _ = textures
    views = [("pixels", FunctionTransformer(flatten_images))]
    embedder = ImageEmbedder(views, n_components=8, max_fit_samples=10, random_state=0)
    embeddings = embedder.fit_transform(X)
    assert sum(batch_sizes) == len(X)
    embedder.fit(X)
    assert sum(batch_sizes) == len(X) + 30
    assert_array_equal(embedder.transform(X), embeddings)


def test_low_rank_view_does_not_dominate_neighbors():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 15
    X = rng.normal(0, 0.35, (15, 303))[y] + rng.normal(size=(600, 303))
    X[:, :3] = rng.normal(0, 10, (600, 3))  # With as much variance as all other features.
    views = [
        ("nuisance", FunctionTransformer(lambda X: X[:, :3])),
        ("signal", FunctionTransformer(lambda X: X[:, 3:])),
    ]
    accuracies = []
    for embedder in ImageEmbedder(views, n_components=32), PCA(32, random_state=0):
        embeddings = normalize(embedder.fit(X[:300]).transform(X))
        classifier = KNeighborsClassifier().fit(embeddings[:300], y[:300])
        accuracies.append(classifier.score(embeddings[300:], y[300:]))
    assert accuracies[0] > accuracies[1] + 0.2


def test_column_transformer_accepts_column_of_paths(texture_files):
    paths, y = texture_files
    table = pd.DataFrame({"path": paths, "age": 3})
    embedder = ImageEmbedder(HOG_VIEWS, n_components=16, random_state=0)
    features = make_column_transformer((embedder, ["path"]), remainder="passthrough")
    assert cross_val_score(make_pipeline(features, RidgeClassifier()), table, y, cv=2).min() > 0.3
    output = features.set_output(transform="pandas").fit_transform(table)
    assert list(output.columns[-2:]) == ["imageembedder__imageembedder15", "remainder__age"]


def test_fit_classifier_and_embed_equals_separate_fits(textures):
    X, y = textures
    classifier = ImageClassifier(HOG_VIEWS, random_state=0)
    embeddings = fit_classifier_and_embed(classifier, X, y)
    expected = ImageEmbedder(HOG_VIEWS, random_state=0).fit_transform(X)
    assert_allclose(embeddings @ embeddings.T, expected @ expected.T, atol=0.02)
    probabilities = classifier.cv_probabilities_
    assert_array_equal(classifier.fit(X, y).cv_probabilities_, probabilities)


@pytest.mark.parametrize("n_components", [0, 2.5, 2001])
def test_fit_rejects_invalid_n_components(textures, n_components):
    with pytest.raises(ValueError, match="n_components"):
        ImageEmbedder(n_components=n_components).fit(textures[0])


class TestImageEmbedderContract(EstimatorContract):
    estimator = ImageEmbedder(HOG_VIEWS, n_components=4, random_state=0, n_jobs=1)
    inference_methods = ("transform",)

    def make_dataset(self):
        return list(load_textures().data[::48]), None

    def compute_outputs(self, model, X):
        return model.transform(X)
