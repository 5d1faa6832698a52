"""Integration tests on a local Dask cluster of two worker processes."""

import os

import drawings
import joblib
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skbof import (
    AnomalyDetector,
    BatchTransformer,
    BoFEncoder,
    HOGTransformer,
    ImageClassifier,
    MultinomialLogNB,
    ObjectDetector,
    SIFTExtractor,
)
from skbof.embedding import ImageEmbedder
from skbof.regression import ImageRegressor

# Dask leaves unclosed sockets to the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        yield cluster


def make_batch_transformer(*leading_steps):
    pipeline = make_pipeline(*leading_steps, SIFTExtractor(), BoFEncoder(20, random_state=0))
    return BatchTransformer(pipeline, batch_size=4)


def make_worker_spy(output_directory, crash_path=None):
    """Return an identity transformer that creates a PID file for each worker that runs it.

    The first worker that receives ``crash_path`` kills its own process.
    """
    parent_pid = os.getpid()
    crash_marker = output_directory / "killed"

    def record_worker(paths):
        if os.getpid() != parent_pid:
            assert all(isinstance(path, str) for path in paths)
            (output_directory / f"{os.getpid()}.pid").touch()
            if crash_path in paths and not crash_marker.exists():
                crash_marker.touch()
                os.kill(os.getpid(), 9)
        return paths

    return FunctionTransformer(record_worker)


def list_pid_files(directory):
    return list(directory.glob("*.pid"))


def test_batch_transformer_uses_all_workers(cluster, texture_files, tmp_path):
    paths, _ = texture_files
    with joblib.parallel_config(backend="dask"):
        features = make_batch_transformer(make_worker_spy(tmp_path)).fit_transform(paths)
    assert_array_equal(features, make_batch_transformer().fit_transform(paths))
    assert len(list_pid_files(tmp_path)) == 2


def test_grid_search_matches_local_scores(cluster, texture_files, tmp_path):
    param_grid = {"batchtransformer__transformer__bofencoder__n_words": [5, 10, 20]}
    pipeline = make_pipeline(make_batch_transformer(make_worker_spy(tmp_path)), MultinomialLogNB())
    search = GridSearchCV(pipeline, param_grid, cv=2)
    expected = search.fit(*texture_files).cv_results_["mean_test_score"]
    with joblib.parallel_config(backend="dask"):
        search.set_params(n_jobs=-1).fit(*texture_files)
    assert_array_equal(search.cv_results_["mean_test_score"], expected)
    assert len(list_pid_files(tmp_path)) == 2


@pytest.mark.parametrize(
    ("estimator_class", "method_name"),
    [(ImageClassifier, "predict_proba"), (ImageRegressor, "predict"), (ImageEmbedder, "transform")],
)
def test_multiview_estimator_fits_and_predicts_on_workers(
    cluster, texture_files, tmp_path, estimator_class, method_name
):
    paths, y = texture_files
    views = [
        ("hog", make_pipeline(make_worker_spy(tmp_path), HOGTransformer())),
        ("bof", make_batch_transformer()),
    ]
    model = estimator_class(views, max_fit_samples=16, random_state=0)
    expected = getattr(model.fit(paths, y), method_name)(paths)
    with joblib.parallel_config(backend="dask"):
        model.fit(paths, y)
        fit_pid_files = list_pid_files(tmp_path)
        assert fit_pid_files
        for pid_file in fit_pid_files:
            pid_file.unlink()
        assert_array_equal(getattr(model, method_name)(paths), expected)
    assert len(list_pid_files(tmp_path)) == 2


def test_object_detector_predicts_on_workers(cluster, tmp_path, monkeypatch):
    images, gt_boxes = drawings.make_shape_dataset(0, 9)
    paths = [str(tmp_path / f"{i}.png") for i in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    detector = ObjectDetector(random_state=0).fit(paths[:3], gt_boxes[:3])
    expected = detector.predict(paths)
    # Disable inference in this process, so that it can succeed only on the workers.
    monkeypatch.delattr("skbof.detection._multistage.model.MultiStageModel.detect_objects")
    with joblib.parallel_config(backend="dask"):
        assert detector.predict(paths) == expected


def test_anomaly_detector_predicts_on_workers(cluster, texture_files, monkeypatch):
    paths, _ = texture_files
    detector = AnomalyDetector(false_positive_rate=0.2, max_size=32, random_state=0).fit(paths[:8])
    expected = detector.decision_function(paths[:40])
    # Disable inference in this process, so that it can succeed only on the workers.
    monkeypatch.delattr("skbof.anomaly._inference.compute_score_map")
    with joblib.parallel_config(backend="dask"):
        assert_array_equal(detector.decision_function(paths[:40]), expected)


def test_worker_error_reports_image_index(cluster, textures):
    images, _ = textures
    transformer = make_batch_transformer().fit(images)
    with joblib.parallel_config(backend="dask"), pytest.raises(ValueError, match="Image 9 is None"):
        transformer.transform([*images[:9], None])


def test_batch_transformer_recovers_from_worker_crash(cluster, texture_files, tmp_path):
    paths, _ = texture_files
    transformer = make_batch_transformer(make_worker_spy(tmp_path, crash_path=paths[50]))
    with joblib.parallel_config(backend="dask"):
        features = transformer.fit_transform(paths)
    assert (tmp_path / "killed").exists()
    assert_array_equal(features, make_batch_transformer().fit_transform(paths))
