"""The confidence of BoostedTreesClassifier against its accuracy on test samples."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skbof import BoostedTreesClassifier
from skbof.classify.boosting import disable_calibration

TEST_SIZE = 3000


def compute_confidence_gap(X, y, n_estimators=400, repeats=1, sample_weight=None):
    """Return mean confidence minus accuracy on the last TEST_SIZE rows, trained on the others."""
    model = BoostedTreesClassifier(n_estimators, random_state=0)
    model.fit(X[:-TEST_SIZE].repeat(repeats, 0), y[:-TEST_SIZE].repeat(repeats), sample_weight)
    proba = model.predict_proba(X[-TEST_SIZE:])
    return proba.max(axis=1).mean() - np.mean(proba.argmax(axis=1) == y[-TEST_SIZE:])


@pytest.mark.parametrize(
    ("n_samples", "n_classes", "options"),
    [
        (50, 2, {}),
        (200, 2, {}),
        (200, 5, {}),
        (5000, 2, {}),
        (200, 2, {"repeats": 3}),
        (200, 2, {"sample_weight": 100}),
    ],
)
def test_confidence_matches_accuracy_on_noise(n_samples, n_classes, options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples + TEST_SIZE, 5))
    assert abs(compute_confidence_gap(X, rng.integers(n_classes, size=len(X)), **options)) < 0.05


def test_confidence_matches_accuracy_on_200_separable_classes():
    rng = np.random.default_rng(0)
    y = np.arange(1000 + TEST_SIZE) % 200
    X = rng.normal(0, 5, (200, 10))[y] + rng.normal(size=(len(y), 10))
    assert abs(compute_confidence_gap(X, y, n_estimators=30)) < 0.05


@pytest.mark.parametrize(("n_samples", "n_classes"), [(600, 2), (600, 4), (3000, 5), (6000, 2)])
def test_confidence_matches_accuracy_on_overlapping_classes(n_samples, n_classes):
    X, y = make_classification(
        n_samples + TEST_SIZE, n_informative=6, n_classes=n_classes, flip_y=0.3, random_state=0
    )
    assert abs(compute_confidence_gap(X, y)) < 0.05


def test_predict_proba_on_noise_equals_class_frequencies():
    X = np.random.default_rng(0).normal(size=(800, 5))
    model = BoostedTreesClassifier(random_state=0).fit(X[:400], np.arange(400) % 5 == 0)
    assert_allclose(model.predict_proba(X[400:])[:, 1], 0.2, atol=0.02)


@pytest.mark.parametrize(("repeats", "encoding"), [(4, "ordinal"), (4, "one-hot"), (20, "lookup")])
def test_calibration_does_not_group_repeated_discrete_rows(repeats, encoding):
    rng = np.random.default_rng(0)
    tables = {"ordinal": np.c_[:40], "one-hot": np.eye(40), "lookup": rng.random((40, 9))}
    X = np.tile(tables[encoding], (repeats, 1))
    y = np.tile(rng.random(40) < 0.3, repeats).astype(int)
    model = BoostedTreesClassifier(random_state=0).fit(X, y)
    assert model.predict_proba(X)[np.arange(len(y)), y].mean() > 0.9


def test_predict_proba_is_zero_for_zero_weight_class():
    X = np.random.default_rng(0).normal(size=(150, 5))
    y = np.arange(150) % 3
    model = BoostedTreesClassifier(50, random_state=0).fit(X, y, sample_weight=y != 1)
    assert model.predict_proba(X)[:, 1].max() < 1e-6


@pytest.mark.parametrize(("n_samples", "n_rare"), [(60, 1), (60, 2), (6000, 1), (6000, 5)])
def test_calibration_preserves_separable_rare_class(n_samples, n_rare):
    X = np.random.default_rng(0).random((n_samples, 3))
    y = np.arange(n_samples) < n_rare
    X[y, 0] += 2
    assert_array_equal(BoostedTreesClassifier(random_state=0).fit(X, y).predict(X), y)


def test_calibration_changes_only_scale_and_offset():
    X, y = make_classification(300, random_state=0)
    calibrated = BoostedTreesClassifier(50, random_state=0).fit(X, y)
    uncalibrated = clone(calibrated).set_params(calibrate=False).fit(X, y)
    assert_array_equal(calibrated.features_, uncalibrated.features_)
    assert_array_equal(calibrated.thresholds_, uncalibrated.thresholds_)
    assert (
        np.corrcoef(calibrated.decision_function(X), uncalibrated.decision_function(X))[0, 1]
        > 1 - 1e-9
    )


def test_disable_calibration_reaches_nested_estimators():
    pipeline = make_pipeline(StandardScaler(), BoostedTreesClassifier())
    disable_calibration(pipeline)
    assert pipeline[-1].calibrate is False


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_stored_model_keeps_its_scores_and_calibrates_on_refit():
    path = Path(__file__).parents[2] / "stored" / "BoostedTreesClassifier.pickle"
    model, expected = pickle.loads(path.read_bytes())
    assert_allclose(model.decision_function([[2, 0, 1], [0, 3, 1]]), expected.ravel())
    assert clone(model).calibrate is True
