import threading
import tracemalloc

import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_info

from skbof import BatchTransformer, BoFEncoder, HOGTransformer, MultinomialLogNB, SIFTExtractor
from skbof._core.parallel import resolve_thread_count
from skbof._images.io.sources import LazyImage


def make_bof_pipeline(**encoder_params):
    return make_pipeline(SIFTExtractor(), BoFEncoder(20, random_state=0, **encoder_params))


@pytest.mark.parametrize("sparse_output", [False, True])
@pytest.mark.parametrize("backend", ["threading", "loky", "multiprocessing"])
def test_fit_transform_matches_unbatched_pipeline(texture_files, sparse_output, backend):
    paths, _ = texture_files
    transformer = BatchTransformer(make_bof_pipeline(sparse_output=sparse_output), batch_size=7)
    with joblib.parallel_config(backend=backend):
        features = transformer.fit_transform(paths)
    assert issparse(features) == sparse_output
    expected = make_bof_pipeline().fit_transform(paths)
    assert_array_equal(features.toarray() if sparse_output else features, expected)


def test_fit_subsamples_x_and_y_reproducibly():
    class FitSpy(FunctionTransformer):
        def fit(self, X, y):
            self.X_ = X
            self.y_ = y
            return self

    X = np.arange(100)[:, None]

    def fit_spy(seed):
        transformer = BatchTransformer(FitSpy(), max_fit_samples=10, random_state=seed)
        return transformer.fit(X, -X[:, 0]).transformer_

    spy = fit_spy(0)
    assert len(np.unique(spy.X_)) == 10
    assert_array_equal(spy.y_, -spy.X_[:, 0])
    assert_array_equal(fit_spy(0).X_, spy.X_)
    assert (fit_spy(1).X_ != spy.X_).any()


def test_grid_search_sets_nested_parameters(textures):
    inner_pipeline = make_pipeline(*make_bof_pipeline(), SelectKBest(k="all"))
    pipeline = make_pipeline(BatchTransformer(inner_pipeline), MultinomialLogNB())
    param_name = "batchtransformer__transformer__bofencoder__n_words"
    search = GridSearchCV(pipeline, {param_name: [2, 30]}, cv=2).fit(*textures)
    assert search.best_params_ == {param_name: 30}


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_errors_and_warnings_report_global_image_index(textures, backend):
    images, _ = textures
    X = list(images / 255)
    transformer = BatchTransformer(make_bof_pipeline(), batch_size=10, n_jobs=2).fit(X)
    X[37] = np.ones((3, 3))
    X[81] = np.ones((3, 3))
    with joblib.parallel_config(backend=backend):
        with pytest.warns(UserWarning, match="2 of 96 .* Image 37, Image 81") as warning_records:
            transformer.transform(X)
        assert len(warning_records) == 1
        X[55] = np.full((64, 64), np.nan)
        with pytest.raises(ValueError, match="Image 55 contains NaN"):
            transformer.transform(X)
    with pytest.raises(ValueError, match="Image 55 contains NaN"):
        transformer.set_params(max_fit_samples=90, random_state=0).fit(X)


def test_transform_disables_nested_parallelism():
    def count_threads(X):
        blas_pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        blas_thread_count = max(pool["num_threads"] for pool in blas_pools)
        return np.full((len(X), 2), (resolve_thread_count(4), blas_thread_count))

    initial_info = threadpool_info()
    transformer = BatchTransformer(FunctionTransformer(count_threads), batch_size=2, n_jobs=2)
    assert_array_equal(transformer.fit_transform(np.zeros((20, 1))), 1)
    assert threadpool_info() == initial_info


@pytest.mark.parametrize(
    "estimator", [HOGTransformer(n_jobs=2), BatchTransformer(HOGTransformer(), n_jobs=2)], ids=repr
)
def test_transform_decodes_files_in_worker_threads(estimator, texture_files, monkeypatch):
    paths, _ = texture_files
    thread_ids = set()
    original_read = LazyImage.read_pixels

    def record_thread_and_read(*args, **options):
        thread_ids.add(threading.get_ident())
        return original_read(*args, **options)

    monkeypatch.setattr(LazyImage, "read_pixels", record_thread_and_read)
    estimator.fit_transform(paths * 10)
    assert len(thread_ids) == 2


def test_transform_does_not_accumulate_descriptors(texture_files):
    unique_paths, _ = texture_files
    paths = unique_paths * 10
    transformer = BatchTransformer(make_bof_pipeline(), batch_size=8, n_jobs=2).fit(paths[:50])
    transformer.transform(paths[:50])
    tracemalloc.start()
    transformer.transform(paths)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < SIFTExtractor().transform(paths).descriptors.nbytes / 4


def test_transform_rejects_descriptor_sets_output(textures):
    images, _ = textures
    with pytest.raises(TypeError, match="End the pipeline with an encoder"):
        BatchTransformer(SIFTExtractor()).fit_transform(images)


@pytest.mark.parametrize(
    ("config_n_jobs", "n_jobs", "expected_thread_count"), [(1, None, 1), (3, None, 3), (3, 1, 1)]
)
def test_n_jobs_defaults_to_joblib_config(config_n_jobs, n_jobs, expected_thread_count):
    barrier = threading.Barrier(expected_thread_count, timeout=60)
    thread_ids = set()

    def record_thread(X):
        thread_ids.add(threading.get_ident())
        barrier.wait()
        return X

    transformer = BatchTransformer(FunctionTransformer(record_thread), batch_size=1, n_jobs=n_jobs)
    with joblib.parallel_config(n_jobs=config_n_jobs):
        transformer.fit_transform(np.zeros((12, 1)))
    assert len(thread_ids) == expected_thread_count


class MetadataConsumer(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None, sample_weight=None):
        self.X_ = X
        self.sample_weight_ = sample_weight
        return self

    def transform(self, X, offset=0, scale=1):
        return (X + np.c_[offset]) * scale


@sklearn.config_context(enable_metadata_routing=True)
def test_metadata_routing_slices_per_sample_values():
    X = np.arange(20.0)[:, None]
    consumer = MetadataConsumer().set_fit_request(sample_weight="weight")
    consumer.set_transform_request(offset=True, scale=True)
    transformer = BatchTransformer(consumer, batch_size=3, max_fit_samples=7)
    pipeline = make_pipeline(transformer)
    features = pipeline.fit_transform(X, weight=-X[:, 0], offset=list(range(20)), scale=5)
    assert_array_equal(features, 10 * X)
    fitted_consumer = transformer.transformer_
    assert len(fitted_consumer.X_) == 7
    assert_array_equal(fitted_consumer.sample_weight_, -fitted_consumer.X_[:, 0])
    assert_array_equal(transformer.transform(X, offset=X[:, 0]), 2 * X)
    with pytest.raises(UnsetMetadataPassedError):
        BatchTransformer(MetadataConsumer()).fit(X, sample_weight=X[:, 0])


@pytest.mark.parametrize(
    ("sparse_interface", "expected_type"), [("sparray", csr_array), ("spmatrix", csr_matrix)]
)
def test_sparse_output_type_follows_sklearn_config(textures, sparse_interface, expected_type):
    images, _ = textures
    pipeline = make_bof_pipeline(sparse_output=True)
    for transformer in pipeline, BatchTransformer(pipeline):
        with sklearn.config_context(sparse_interface=sparse_interface):
            assert type(transformer.fit_transform(images)) is expected_type


def test_single_image_error_reports_unbatched_shape():
    with pytest.raises(ValueError, match=r"shape \(480, 64\)"):
        BatchTransformer(HOGTransformer()).fit_transform(np.zeros((480, 64)))
