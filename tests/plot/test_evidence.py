import io

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from plot_helpers import CLASS_NAMES, make_bof_pipeline, make_extractor
from skimage import data
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC, LinearSVC

from skbof import (
    BatchTransformer,
    DescriptorSets,
    FisherEncoder,
    HOGTransformer,
    MultinomialLogNB,
    VLADEncoder,
)
from skbof.plot import compute_evidence, plot_evidence
from skbof.plot._canvas import ORANGE


def compute_class_scores(classifier, features):
    if hasattr(classifier, "predict_joint_log_proba"):
        return classifier.predict_joint_log_proba(features)[0]
    (scores,) = classifier.decision_function(features)
    return scores if np.ndim(scores) else np.array([0, scores])


def make_brick_and_grass_image():
    return np.hstack([data.brick()[:96, :128], data.grass()[:96, :64]])


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("pyramid", [None, (1, 2, (3, 1))])
@pytest.mark.parametrize(
    ("steps", "encoder_parameters"),
    [
        ([MultinomialLogNB()], {}),
        ([MultinomialLogNB(evidence="presence", smoothing="sample")], {"sparse_output": True}),
        ([MultinomialNB()], {"norm": "l1"}),
        ([RidgeClassifier()], {}),
        ([LinearSVC(fit_intercept=False)], {"norm": "l2"}),
        ([LogisticRegression()], {"norm": "hellinger", "sparse_output": True}),
        ([TfidfTransformer(sublinear_tf=True), LinearSVC()], {}),
        ([StandardScaler(), LogisticRegression()], {"norm": "hellinger"}),
    ],
)
def test_compute_evidence_contributions_and_prior_sum_to_scores(
    textures, photo, steps, encoder_parameters, pyramid, n_classes
):
    X, y = (values[5 : 16 * n_classes] for values in textures)  # Class 0 has fewer samples.
    model = make_bof_pipeline(*steps, pyramid=pyramid, **encoder_parameters).fit(X, y)
    for image in X[0], photo:
        evidence = compute_evidence(model, image)
        expected = compute_class_scores(model[-1], model[:-1].transform([image]))
        actual = evidence.prior + evidence.contributions.sum(axis=0)
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-4)
        assert evidence.classes[evidence.scores.argmax()] == model.predict([image])[0]


@pytest.mark.parametrize("classifier", [MultinomialLogNB(), SVC(kernel="linear", C=0.01)])
def test_compute_evidence_on_counts_equals_leave_one_out_difference(textures, photo, classifier):
    X, y = (values[5:32] for values in textures)
    model = make_bof_pipeline(classifier, pyramid=(1, 2, 4), sparse_output=True).fit(X, y)
    evidence = compute_evidence(model, photo)
    descriptor_sets = model[0].transform([photo])
    assert_allclose(evidence.prior, compute_class_scores(model[-1], model[1].transform([None])))
    for index in range(0, len(descriptor_sets[0]), 13):
        ablated_sets = DescriptorSets.from_arrays(
            [np.delete(descriptor_sets[0], index, axis=0)],
            [np.delete(descriptor_sets.keypoints, index, axis=0)],
            descriptor_sets.image_shapes,
        )
        ablated_scores = compute_class_scores(model[-1], model[1].transform(ablated_sets))
        assert_allclose(evidence.scores - ablated_scores, evidence.contributions[index], atol=1e-9)


def test_compute_evidence_unwraps_meta_estimators(bof_classifier, textures, photo):
    X, y = textures
    batched = make_pipeline(
        BatchTransformer(make_bof_pipeline()), "passthrough", MultinomialLogNB()
    )
    search = GridSearchCV(batched, {"multinomiallognb__alpha": [1.0]}, cv=2).fit(X, CLASS_NAMES[y])
    frozen = make_pipeline(FrozenEstimator(bof_classifier[:2]), bof_classifier[-1])
    expected = compute_evidence(bof_classifier, photo).contributions
    for model in search, frozen:
        assert_array_equal(compute_evidence(model, photo).contributions, expected)


@pytest.mark.parametrize("encoder_class", [VLADEncoder, FisherEncoder])
def test_compute_evidence_on_residuals_sums_to_scores_and_localizes(textures, encoder_class):
    X, y = textures
    encoder = encoder_class(8, pca_components=16, pyramid=(1, (2, 1)), random_state=0)
    model = make_pipeline(make_extractor(), encoder, RidgeClassifier()).fit(X, y)
    image = np.hstack([X[0], X[32]])
    evidence = compute_evidence(model, image)
    assert_allclose(evidence.scores, model.decision_function([image])[0], atol=1e-5)
    differences = evidence.contributions @ [1, 0, -1, 0, 0, 0]
    is_left = evidence.patches[:, 0] < 64
    assert differences[is_left].sum() > 0 > differences[~is_left].sum()


def test_plot_evidence_localizes_classes(bof_classifier):
    ax = plot_evidence(bof_classifier, make_brick_and_grass_image(), label="brick", against="grass")
    heatmap = ax.images[-1].get_array()
    assert heatmap[:, :120].mean() > 0 > heatmap[:, 136:].mean()
    assert_allclose(ax.images[-1].to_rgba(heatmap.max())[:3], to_rgb(ORANGE))
    assert ax.images[-1].to_rgba(0.0)[3] < 0.01


@pytest.mark.parametrize(("sampling", "side_per_size"), [("dense", 1), ("keypoints", 6)])
def test_plot_evidence_heatmap_sums_to_score_difference(
    bof_classifier, photo, sampling, side_per_size
):
    model = make_pipeline(make_extractor(sampling=sampling, resize=(200, 150)), *bof_classifier[1:])
    evidence = compute_evidence(model, photo)
    sizes = model[0].transform([photo]).keypoints[:, 2]
    assert_allclose(evidence.patches[:, 2], sizes * side_per_size, rtol=1e-6)
    totals = evidence.contributions.sum(axis=0)
    best, second_best, *_, worst = np.argsort(-evidence.scores)
    for options, label_index, against_index in [
        ({}, best, second_best),
        ({"against": CLASS_NAMES[worst]}, best, worst),
        ({"against": CLASS_NAMES[best]}, second_best, best),
        ({"label": CLASS_NAMES[worst]}, worst, best),
    ]:
        ax = plot_evidence(model, photo, **options)
        heatmap = ax.images[-1].get_array()
        assert heatmap.shape == photo.shape[:2]
        assert heatmap.sum() == pytest.approx(totals[label_index] - totals[against_index])
        assert ax.get_title().startswith(
            f"{CLASS_NAMES[label_index]} (orange) against {CLASS_NAMES[against_index]} (blue)"
        )


def test_plot_evidence_downscales_large_image(bof_classifier, tmp_path):
    model = make_pipeline(make_extractor(resize=(96, 192)), *bof_classifier[1:])
    path = tmp_path / "large.jpg"
    Image.fromarray(make_brick_and_grass_image()).resize((4096, 2048)).save(path)
    ax = plot_evidence(model, path, label="brick", against="grass")
    for layer in ax.images:
        assert layer.get_array().shape[:2] == (512, 1024)
        assert tuple(layer.get_extent()) == ax.axis() == (-0.5, 4095.5, 2047.5, -0.5)
    heatmap = ax.images[-1].get_array()
    totals = compute_evidence(model, path).contributions.sum(axis=0)
    assert heatmap.sum() == pytest.approx(totals[0] - totals[2])
    assert heatmap[:, :640].mean() > 0 > heatmap[:, 725:].mean()


def test_plot_evidence_does_not_parse_labels_as_mathtext(textures):
    X, y = (values[:32] for values in textures)
    labels = np.array([r"$\invalid_$", "$5 or $6"])
    model = make_bof_pipeline(MultinomialLogNB()).fit(X, labels[y])
    ax = plot_evidence(model, X[0])
    ax.figure.savefig(io.BytesIO())  # Parsing the first label as mathtext would raise.
    assert r"$\invalid_$" in ax.get_title()


@pytest.mark.parametrize(
    ("model", "error_type", "message"),
    [
        (make_bof_pipeline(), TypeError, "ends with a classifier"),
        (make_bof_pipeline(SVC()), TypeError, "no weight for each feature"),
        (make_bof_pipeline(SVC(kernel="linear")), TypeError, "pairs of classes"),
        (make_bof_pipeline(PCA(12), RidgeClassifier()), TypeError, "through PCA"),
        (
            make_bof_pipeline(StandardScaler(), Normalizer(), RidgeClassifier()),
            ValueError,
            "absent words",
        ),
        (make_pipeline(HOGTransformer(), RidgeClassifier()), TypeError, "got: HOGTransformer"),
    ],
)
def test_plot_evidence_rejects_unsupported_model(textures, model, error_type, message):
    # With three classes, one-vs-one coefficients have the same shape as one-vs-rest coefficients.
    X, y = (values[:48] for values in textures)
    with pytest.raises(error_type, match=message):
        plot_evidence(model.fit(X, y), X[0, :24, :24])


def test_plot_evidence_rejects_invalid_arguments(bof_classifier, photo):
    with pytest.raises(ValueError, match=r"against must be one of .*'brick'.* got 0"):
        plot_evidence(bof_classifier, photo, against=0)
    with pytest.raises(ValueError, match="different classes, got label='moon', against='moon'"):
        plot_evidence(bof_classifier, photo, label="moon", against="moon")
    batched = make_pipeline(BatchTransformer(make_bof_pipeline()), MultinomialLogNB())
    for unfitted_model in clone(bof_classifier), batched:
        with pytest.raises(NotFittedError):
            plot_evidence(unfitted_model, photo)


def test_plot_evidence_rejects_single_class_model(textures):
    X, y = (values[:16] for values in textures)
    model = make_bof_pipeline(MultinomialLogNB()).fit(X, y)
    with pytest.raises(ValueError, match=r"at least two classes, got \[0\]"):
        plot_evidence(model, X[0])
