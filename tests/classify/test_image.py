import pickle
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import estimator_html_repr

from skbof import BoFEncoder, HOGTransformer, ImageClassifier, SIFTExtractor, make_image_classifier
from skbof._multiview import ridge
from skbof.datasets import read_image
from skbof.plot import compute_evidence, plot_evidence


def make_column_selector(start, stop):
    return FunctionTransformer(lambda X: X[:, start:stop])


def make_bof_hog_classifier(**parameters):
    bag_of_words = make_pipeline(SIFTExtractor(), BoFEncoder(20, norm="hellinger", random_state=0))
    views = [("words", bag_of_words), ("hog", HOGTransformer(resize=(32, 32)))]
    return ImageClassifier(views, random_state=0, **parameters)


def make_blobs(class_sizes, seed, n_features=300, class_separation=0.13):
    centers = np.random.default_rng(0).normal(0, class_separation, (len(class_sizes), n_features))
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return centers[y] + np.random.default_rng(seed).normal(size=(len(y), n_features)), y


def make_identity_classifier(**parameters):
    return ImageClassifier([("all", FunctionTransformer())], random_state=0, **parameters)


def test_view_weights_suppress_noise_view_at_any_scale():
    X, y = make_blobs([60] * 4, 1, class_separation=0.2)
    X = np.c_[X * 1e-3 + 1e4, np.random.default_rng(2).normal(0, 1e3, (240, 100))]
    model = ImageClassifier(
        [("signal", make_column_selector(0, 300)), ("noise", make_column_selector(300, 400))]
    ).fit(X, y)
    assert model.view_weights_["signal"] > 0.8
    assert sum(model.view_weights_.values()) == pytest.approx(1)


@pytest.mark.parametrize("class_sizes", [[300] * 2, [150] * 8])
@pytest.mark.parametrize("max_direct_samples", [8000, 100])
def test_predict_proba_is_calibrated(class_sizes, max_direct_samples, monkeypatch):
    monkeypatch.setattr(ridge, "MAX_DIRECT_SAMPLES", max_direct_samples)
    monkeypatch.setattr(ridge, "SKETCH_SIZE", 50)
    model = make_identity_classifier().fit(*make_blobs(class_sizes, 1, 40, 0.35))
    X, y = make_blobs([500] * len(class_sizes), 2, 40, 0.35)
    confidence = model.predict_proba(X).max(axis=1)
    is_correct = model.predict(X) == y
    assert confidence.mean() == pytest.approx(is_correct.mean(), abs=0.04)
    assert is_correct[confidence > 0.9].mean() > 0.95


def test_fit_is_robust_to_class_imbalance():
    X_test, y_test = make_blobs([200] * 6, 2, class_separation=0.2)
    balanced, imbalanced = (
        make_identity_classifier().fit(*make_blobs([n, 10] * 3, 1, class_separation=0.2))
        for n in (10, 150)
    )
    assert imbalanced.score(X_test, y_test) > balanced.score(X_test, y_test)
    with_prior = make_identity_classifier(fit_prior=True).fit(
        *make_blobs([150, 10] * 3, 1, class_separation=0.2)
    )
    logit_offsets = with_prior.decision_function(X_test) - imbalanced.decision_function(X_test)
    assert_allclose(logit_offsets[:, 0] - logit_offsets[:, 1], np.log(15), atol=1e-4)


@pytest.mark.parametrize("class_sizes", [[20, 1], [10, 10, 10, 1]])
def test_predict_recalls_singleton_class(class_sizes):
    recalls = []
    for seed in range(5):
        model = make_identity_classifier().fit(
            *make_blobs(class_sizes, seed + 1, class_separation=0.35)
        )
        X, y = make_blobs([100] * len(class_sizes), 9, class_separation=0.35)
        recalls.append((model.predict(X) == y).reshape(len(class_sizes), -1).mean(axis=1))
    assert np.mean(recalls, axis=0).min() > 0.7


@pytest.mark.parametrize("class_sizes", [(2, 2), (1, 1), (1, 9, 4)])
def test_fit_accepts_one_or_two_images_per_class(textures, class_sizes):
    rows = np.concatenate([32 * k + np.arange(count) for k, count in enumerate(class_sizes)])
    X = textures[0][rows]
    y = textures[1][rows]
    model = make_bof_hog_classifier().fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    with pytest.raises(ValueError, match="At least two"):
        make_bof_hog_classifier().fit(X, y * 0)


def test_errors_report_original_label_and_shape(textures):
    X, y = textures
    with pytest.raises(ValueError, match=r"one class, 'a'\..*load_image_folder"):
        make_bof_hog_classifier().fit(X[:2], np.array([np.str_("a")] * 2, object))
    model = make_bof_hog_classifier().fit(X[::8], y[::8])
    for image in np.zeros((480, 64)), np.zeros((480, 64, 3)):
        with pytest.raises(ValueError, match=r"shape \(480, 64.*\[image\]"):
            model.predict(image)


def test_cv_predictions_detect_label_errors():
    digits = load_digits()
    y = digits.target[:600].copy()
    y[::50] = (y[::50] + 1) % 10
    hog = HOGTransformer(resize=(32, 32))
    model = ImageClassifier([("hog", hog)], random_state=0).fit(digits.images[:600], y)
    assert_array_equal(model.cv_predictions_[::50], digits.target[:600:50])
    assert np.mean(model.cv_predictions_ == y) > 0.94


def compute_brightness(paths):
    return [read_image(path).mean() for path in paths]


def test_custom_view_receives_original_samples(texture_files):
    paths, y = texture_files
    model = (
        make_bof_hog_classifier()
        .set_params(hog=FunctionTransformer(compute_brightness))
        .fit(paths, y)
    )
    assert model.view_weights_["hog"] > 0.02
    assert model.transform(paths[:3]).shape == (3, len(model.get_feature_names_out())) == (3, 21)
    evidence = compute_evidence(model, paths[0])
    assert_allclose(evidence.scores, model.decision_function(paths[:1])[0], atol=1e-4)


def test_views_support_grid_search_and_drop(textures):
    grid = {"words__bofencoder__n_words": [2, 30], "hog": ["drop"]}
    search = GridSearchCV(make_bof_hog_classifier(), grid, cv=2, scoring="neg_log_loss").fit(
        *textures
    )
    assert search.best_params_["words__bofencoder__n_words"] == 30
    assert search.best_estimator_.view_weights_ == {"words": 1}


def test_decision_function_is_independent_of_n_jobs_and_batch(textures):
    X, y = textures
    serial, parallel = (
        make_bof_hog_classifier(n_jobs=n).fit(X, y).decision_function(X) for n in (1, 3)
    )
    assert_array_equal(serial, parallel)
    assert_array_equal(
        make_bof_hog_classifier().fit(X, y).decision_function(X[37:38]), serial[37:38]
    )


@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt])
def test_failed_fit_restores_previous_state(texture_files, tmp_path, monkeypatch, error_type):
    paths, y = texture_files
    model = make_bof_hog_classifier(max_fit_samples=20).fit(paths, y)
    expected_state = pickle.dumps(model)
    truncated_path = tmp_path / "truncated.png"
    truncated_path.write_bytes(Path(paths[0]).read_bytes()[:900])
    if error_type is KeyboardInterrupt:
        monkeypatch.setattr(ridge, "invert_regularized_gram", Mock(side_effect=error_type))
    with pytest.raises(
        error_type, match=r"Image 50 \(.*truncated.png" if error_type is ValueError else None
    ):
        model.fit([*paths[:50], truncated_path if error_type is ValueError else paths[0]], y[:51])
    assert pickle.dumps(model) == expected_state


def test_model_and_predict_do_not_retain_features(textures):
    X, y = textures
    model = ImageClassifier([("hog", HOGTransformer())], n_jobs=1).fit(X, y)
    assert len(pickle.dumps(model)) < model.transform(X).nbytes / 10
    X_repeated = list(X) * 30
    tracemalloc.start()
    model.predict(X_repeated)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.transform(X_repeated).nbytes / 10


@pytest.mark.parametrize(
    ("views", "error", "message"),
    [
        ([], ValueError, "one or more"),
        (HOGTransformer(), ValueError, "pairs"),
        ([HOGTransformer()], ValueError, "pairs"),
        ([("a", HOGTransformer()), ("a", HOGTransformer())], ValueError, "distinct"),
        ([("a", SIFTExtractor())], TypeError, "encoder"),
        ([("a", FunctionTransformer(lambda X: X))], ValueError, "one vector for each"),
        ([("a", FunctionTransformer(lambda X: np.full(len(X), np.nan)))], ValueError, "NaN"),
    ],
)
def test_fit_rejects_invalid_views(textures, views, error, message):
    with pytest.raises(error, match=message):
        ImageClassifier(views).fit(*textures)


def test_preset_name_equals_listed_views_and_appears_in_html(textures):
    X = textures[0][[0, 1, 40, 41]]
    named = ImageClassifier(random_state=0)
    html = estimator_html_repr(named)
    listed = make_image_classifier(random_state=0).fit(X, [0, 0, 1, 1])
    assert all(f">{name}<" in html for name, _ in listed.views)
    assert_array_equal(named.fit(X, [0, 0, 1, 1]).coef_, listed.coef_)
    with pytest.raises(ValueError, match="views must be one of 'fast', 'accurate'"):
        ImageClassifier("best").fit(X, [0, 0, 1, 1])


@pytest.mark.parametrize("max_direct_samples", [8000, 0])
def test_near_duplicates_do_not_inflate_cross_validation(max_direct_samples, monkeypatch):
    monkeypatch.setattr(ridge, "MAX_DIRECT_SAMPLES", max_direct_samples)
    X, y = make_blobs([30] * 4, 1, class_separation=0.1)
    copies = X + np.random.default_rng(2).normal(0, 0.5, X.shape)
    X_test, y_test = make_blobs([100] * 4, 3, class_separation=0.1)
    model = make_identity_classifier().fit(np.r_[X, copies], np.r_[y, y])
    accuracy = model.score(X_test, y_test)
    assert np.mean(model.cv_predictions_ == np.r_[y, y]) < accuracy + 0.1 < 0.7
    assert model.predict_proba(X_test).max(axis=1).mean() < accuracy + 0.1


def test_cv_predictions_detect_label_error_shared_with_copy():
    X, y = make_blobs([30] * 3, 1, class_separation=0.35)
    noisy_labels = y.copy()
    noisy_labels[::18] = (y[::18] + 1) % 3
    model = make_identity_classifier().fit(np.r_[X, X + 0.01], np.tile(noisy_labels, 2))
    assert_array_equal(model.cv_predictions_[::18], np.tile(y[::18], 2))
    assert_array_equal(model.cv_probabilities_.argmax(axis=1), model.cv_predictions_)
    assert_allclose(model.cv_probabilities_.sum(axis=1), 1)


def make_grouped_noise():
    """Return samples whose label is predictable only from the other samples of their group."""
    rng = np.random.default_rng(0)
    groups = np.arange(200) // 5
    X = rng.normal(size=(40, 200))[groups] + rng.normal(size=(200, 200))
    return X, groups % 2, groups.astype(str)


def test_groups_are_held_out_together():
    X, y, groups = make_grouped_noise()
    model = make_identity_classifier()
    assert np.mean(model.fit(X, y).cv_predictions_ == y) > 0.8
    assert np.mean(model.fit(X, y, groups=groups).cv_predictions_ == y) < 0.6
    for invalid_groups in groups[1:], np.zeros(200), [None, *groups[1:]]:
        with pytest.raises(ValueError, match="groups"):
            model.fit(X, y, groups=invalid_groups)


def test_zero_weight_omits_image_from_training(textures):
    X, y = textures
    model = ImageClassifier([("hog", HOGTransformer(resize=(32, 32)))], random_state=0)
    is_used = (np.arange(len(y)) % 4 > 0) & (y > 0)
    expected = model.fit(X[is_used], y[is_used]).predict_proba(X)
    model.fit(X, y, sample_weight=7 * is_used)
    assert_array_equal(model.predict_proba(X), expected)
    assert_array_equal(model.cv_predictions_[~is_used], model.predict(X[~is_used]))


def test_metadata_is_routed_to_classifier_and_views():
    X, y, groups = make_grouped_noise()
    weights = np.linspace(0.1, 2, len(y))
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight="scaler_weight")
        model = ImageClassifier([("scaled", scaler)])
        make_pipeline(model).fit(X, y, groups=groups, scaler_weight=weights)
    assert np.mean(model.cv_predictions_ == y) < 0.6
    assert_allclose(model.views_[0][1].mean_, np.average(X, axis=0, weights=weights))
    with pytest.raises(TypeError, match=r"scaler_weight.*enable_metadata_routing"):
        model.fit(X, y, scaler_weight=weights)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, csr_array])
def test_multilabel_probabilities_are_calibrated(convert):
    rng = np.random.default_rng(0)
    Y = rng.random((1300, 4)) < [0.5, 0.1, 0, 1]
    X = Y @ rng.normal(0, 0.5, (4, 40)) + rng.normal(size=(1300, 40))
    model = make_identity_classifier().fit(X[:300], convert(Y[:300]))
    probabilities = model.predict_proba(X[300:])
    assert_allclose(probabilities.mean(axis=0), Y[300:].mean(axis=0), atol=0.03)
    assert_array_equal(model.predict(X[300:]), probabilities > 0.5)
    assert_array_equal(model.cv_predictions_, model.cv_probabilities_ > 0.5)
    assert model.score(X[300:], Y[300:]) > 0.85
    assert model.score_samples(X[:5] * 5).max() == 0


def test_multilabel_evidence_explains_one_label(textures):
    X, y = textures
    model = ImageClassifier([("hog", HOGTransformer())]).fit(X[::4], np.c_[y < 2, y % 2][::4])
    ax = plot_evidence(model, X[0], label=1)
    plt.close(ax.figure)
    expected = model.decision_function(X[:1])[0, 1]
    assert ax.images[-1].get_array().sum() == pytest.approx(expected, abs=1e-4)


def test_score_samples_flags_unknown_class_and_caps_its_confidence():
    X, y = make_blobs([150] * 5, 1, class_separation=0.35)
    model = make_identity_classifier().fit(X[y < 4], y[y < 4])
    X, y = make_blobs([200] * 5, 2, class_separation=0.35)
    is_flagged = model.score_samples(X) < 0.05
    assert is_flagged[y < 4].mean() == pytest.approx(0.05, abs=0.03)
    assert is_flagged[y == 4].mean() > 0.7
    # A linear model is most confident far from its training set.
    assert model.predict_proba(X[y == 4] * 3).max() < 0.9
    assert np.median(model.predict_proba(X[y < 4]).max(axis=1)) > 0.95


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_score_samples_of_format_2_classifier_asks_for_refit(textures):
    model, *_ = pickle.loads((Path(__file__).parents[1] / "stored/fast-2.pickle").read_bytes())
    with pytest.raises(ValueError, match="Refit"):
        model.score_samples(textures[0][:1])
    with pytest.raises(AttributeError, match="Refit"):
        model.cv_probabilities_  # noqa: B018
