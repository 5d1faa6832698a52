"""Conformance of every estimator to the scikit-learn API."""

import copy
import pickle
from collections import Counter

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from skbof import (
    AnomalyDetector,
    BatchTransformer,
    BoFEncoder,
    BoostedTreesClassifier,
    ColorPatchExtractor,
    CovarianceTransformer,
    FisherEncoder,
    HOGDetector,
    HOGTransformer,
    ImageClassifier,
    ImageEmbedder,
    ImageIndex,
    ImageRegressor,
    IntensityTransformer,
    LinearSVM,
    MirrorFold,
    MultinomialLogNB,
    ObjectDetector,
    SIFTExtractor,
    VLADEncoder,
    make_image_classifier,
)

# scikit-learn's checks pass 2D arrays, so each row is interpreted as an image of height 1.
FLAT_IMAGE_PARAMETERS = {"image_shape": (1, -1), "resize": (32, 32)}
TABULAR_VIEWS = [("scaled", StandardScaler()), ("hog", HOGTransformer(**FLAT_IMAGE_PARAMETERS))]
TABULAR_TRANSFORMERS = [
    ImageEmbedder(TABULAR_VIEWS, n_components=4),
    HOGTransformer(**FLAT_IMAGE_PARAMETERS),
    CovarianceTransformer(image_shape=(1, -1)),
    IntensityTransformer(image_shape=(1, -1)),
    BoFEncoder(3, descriptor_size=1),
    VLADEncoder(3, descriptor_size=1),
    FisherEncoder(3, descriptor_size=1),
    BatchTransformer(HOGTransformer(**FLAT_IMAGE_PARAMETERS), batch_size=7),
    BatchTransformer(
        make_pipeline(SIFTExtractor(**FLAT_IMAGE_PARAMETERS), BoFEncoder(2, random_state=0)),
        batch_size=7,
    ),
]
TABULAR_ESTIMATORS = [
    *TABULAR_TRANSFORMERS,
    SIFTExtractor(**FLAT_IMAGE_PARAMETERS),
    ColorPatchExtractor(**FLAT_IMAGE_PARAMETERS),
    MultinomialLogNB(),
    BoostedTreesClassifier(),
    LinearSVM(tol=1e-10),  # Two checks compare sample_weight with repeated rows to 7 digits.
    ImageClassifier(TABULAR_VIEWS),
    ImageRegressor(TABULAR_VIEWS),
]
IMAGE_PIPELINES = [
    make_pipeline(HOGTransformer(interpolate=True)),
    make_pipeline(SIFTExtractor(), BoFEncoder(20, pyramid=(1, 2), norm="l1", random_state=0)),
    make_pipeline(
        SIFTExtractor(sampling="keypoints", min_size=128, contrast_threshold=0.01),
        BoFEncoder(20, pyramid=(1, 2), random_state=0),
    ),
    make_pipeline(
        SIFTExtractor(),
        VLADEncoder(4, pca_components=8, pyramid=(1, (3, 1)), position_weight=1, random_state=0),
    ),
    make_pipeline(
        SIFTExtractor(root=True, color="opponent"),
        FisherEncoder(4, pca_components=8, pyramid=(2,), position_weight=1, random_state=0),
    ),
    make_pipeline(
        ColorPatchExtractor(step=6), MirrorFold(), FisherEncoder(4, pyramid=(2,), random_state=0)
    ),
    BatchTransformer(
        make_union(HOGTransformer(), make_pipeline(SIFTExtractor(), BoFEncoder(9, random_state=0))),
        batch_size=10,
    ),
]
ignore_distinct_descriptors_warning = pytest.mark.filterwarnings(
    "ignore:There are only .* distinct"
)


@ignore_distinct_descriptors_warning
@pytest.mark.parametrize("estimator", TABULAR_ESTIMATORS, ids=repr)
def test_estimator_passes_all_sklearn_checks(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None)
    failures = [result for result in results if result["status"] != "passed"]
    assert [(failure["check_name"], failure["exception"]) for failure in failures] == []
    # An incorrect estimator tag would disable most checks, and the suite would pass vacuously.
    assert Counter(result["status"] for result in results)["passed"] >= 44


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        HOGTransformer(),
        SIFTExtractor(),
        BoFEncoder(),
        VLADEncoder(),
        FisherEncoder(),
        HOGDetector(),
        ColorPatchExtractor(),
        MirrorFold(),
        ImageIndex(),
        ObjectDetector(),
        AnomalyDetector(),
        make_image_classifier(),
        ImageClassifier(),
        ImageRegressor(),
        ImageEmbedder(),
    ],
    ids=repr,
)
def test_default_estimator_passes_checks_without_tabular_input(estimator):
    results = estimator_checks.check_estimator(estimator)
    assert {result["status"] for result in results} == {"passed"}


@ignore_distinct_descriptors_warning
@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize("estimator", TABULAR_TRANSFORMERS, ids=repr)
@pytest.mark.parametrize(
    "check_name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
    ],
)
def test_transformer_passes_feature_name_and_set_output_checks(check_name, estimator):
    getattr(estimator_checks, check_name)(type(estimator).__name__, clone(estimator))


@pytest.mark.parametrize(
    "estimator", [SIFTExtractor(**FLAT_IMAGE_PARAMETERS), MultinomialLogNB()], ids=repr
)
def test_estimator_validates_column_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore:.* gave no descriptors")
@pytest.mark.parametrize("pipeline", IMAGE_PIPELINES, ids=range(len(IMAGE_PIPELINES)))
class TestImagePipelines:
    def test_transform_is_independent_of_batch_composition(self, pipeline, textures):
        X, _ = textures
        pipeline = clone(pipeline)
        features = pipeline.fit_transform(X)
        assert features.dtype == np.float32
        assert len(np.unique(features, axis=0)) > len(X) // 2
        order = np.random.default_rng(0).permutation(len(X))[:30]
        assert_array_equal(pipeline.transform(X[order]), features[order])
        assert_array_equal(pipeline.transform([X[5]]), features[5:6])

    def test_fit_transform_is_independent_of_n_jobs(self, pipeline, textures):
        X = np.tile(textures[0], (1, 2, 2))
        parameter_names = [
            name
            for name in pipeline.get_params()
            if name.endswith("n_jobs") and name != "transformer__n_jobs"
        ]
        serial = clone(pipeline).set_params(**dict.fromkeys(parameter_names, 1))
        parallel = clone(pipeline).set_params(**dict.fromkeys(parameter_names, 3))
        assert_array_equal(serial.fit_transform(X), parallel.fit_transform(X))

    def test_transform_is_identical_after_copy_and_serialization(
        self, pipeline, textures, tmp_path
    ):
        X, _ = textures
        fitted = clone(pipeline).fit(X)
        joblib.dump(fitted, tmp_path / "model")
        serialized = skops.io.dumps(fitted)
        trusted_types = skops.io.get_untrusted_types(data=serialized)
        assert all(name.startswith("skbof.") and "._" not in name for name in trusted_types)
        for restored in (
            clone(fitted).fit(X),
            copy.deepcopy(fitted),
            pickle.loads(pickle.dumps(fitted)),
            joblib.load(tmp_path / "model", mmap_mode="r"),
            skops.io.loads(serialized, trusted_types),
        ):
            assert_array_equal(restored.transform(X), fitted.transform(X))

    def test_pandas_output_has_input_index_and_feature_names(self, pipeline, texture_files):
        paths = pd.Series(texture_files[0], index=range(500, 500 + len(texture_files[0])))
        pipeline = clone(pipeline).set_output(transform="pandas")
        dataframe = pipeline.fit_transform(paths)
        assert dataframe.index.equals(paths.index)
        assert pipeline.transform(paths[::-1]).index.equals(paths.index[::-1])
        assert dataframe.columns.is_unique
        assert list(dataframe.columns) == list(pipeline.get_feature_names_out())

    def test_transform_raises_before_fit(self, pipeline, textures):
        with pytest.raises(NotFittedError):
            clone(pipeline).transform(textures[0])


def test_cross_validation_is_identical_with_precomputed_descriptors(textures, tmp_path):
    X, y = textures
    pipeline = make_pipeline(SIFTExtractor(), BoFEncoder(20, random_state=0), MultinomialLogNB())
    descriptor_sets = SIFTExtractor().transform(X)
    scores = cross_val_score(pipeline, X, y, cv=3)
    assert scores.mean() > 0.7
    assert_array_equal(cross_val_score(pipeline[1:], descriptor_sets, y, cv=3), scores)
    for _ in range(2):
        cached = clone(pipeline).set_params(memory=str(tmp_path))
        assert_array_equal(cross_val_score(cached, X, y, cv=3), scores)

    param_grid = {"bofencoder__n_words": [8, 20], "bofencoder__pyramid": [None, (1, 2)]}
    image_results = GridSearchCV(pipeline, param_grid, cv=3).fit(X, y).cv_results_
    descriptor_results = (
        GridSearchCV(pipeline[1:], param_grid, cv=3).fit(descriptor_sets, y).cv_results_
    )
    assert_array_equal(image_results["mean_test_score"], descriptor_results["mean_test_score"])

    _, test_images, _, test_sets = train_test_split(X, descriptor_sets, random_state=0)
    assert_array_equal(test_sets.descriptors, SIFTExtractor().transform(test_images).descriptors)


def test_column_transformer_aligns_pandas_output_with_shuffled_index(texture_files, tmp_path):
    dataframe = pd.DataFrame({"path": texture_files[0], "age": range(96)})
    dataframe = dataframe.sample(frac=1, random_state=0)
    encoder = make_pipeline(SIFTExtractor(), BoFEncoder(8, random_state=0), memory=str(tmp_path))
    column_transformer = make_column_transformer((encoder, "path"), ("passthrough", ["age"]))
    expected = column_transformer.fit_transform(dataframe)
    batch_transformer = BatchTransformer(column_transformer, batch_size=10)
    for transformer in column_transformer, column_transformer, batch_transformer:
        actual = transformer.set_output(transform="pandas").fit_transform(dataframe)
        assert_array_equal(actual, expected)


def test_column_transformer_accepts_path_column(texture_files, textures):
    dataframe = pd.DataFrame({"path": texture_files[0], "age": 3})
    expected = HOGTransformer().fit_transform(textures[0])
    for column in "path", ["path"]:
        transformer = make_column_transformer((HOGTransformer(), column))
        assert_array_equal(transformer.fit_transform(dataframe), expected)


@pytest.mark.parametrize(
    ("estimator_class", "parameter_name", "invalid_values"),
    [
        (HOGTransformer, "orientations", [0, 2.5, True, 10**6]),
        (HOGTransformer, "pixels_per_cell", [(0, 0), 8, (8,), (8, -1), "88", (2**70, 1)]),
        (HOGTransformer, "cells_per_block", [(0, 1), (1.5, 1)]),
        (HOGTransformer, "block_norm", ["l2-hys", 2, ["L2"]]),
        (HOGTransformer, "gradient", ["sobel", None]),
        (HOGTransformer, "signed", ["no", None]),
        (HOGTransformer, "resize", [64, (0, 64), (8, 8), (10**6, 10**6)]),
        (HOGTransformer, "n_jobs", [0, "all", 1.5]),
        (SIFTExtractor, "sampling", ["grid"]),
        (SIFTExtractor, "step", [0, -1, 1.5]),
        (SIFTExtractor, "patch_sizes", [16, (), (3,), (16, None)]),
        (SIFTExtractor, "color", ["rgb", True]),
        (FisherEncoder, "normalize_words", ["l2"]),
        (SIFTExtractor, "max_keypoints", [0]),
        (SIFTExtractor, "contrast_threshold", [-1, np.nan]),
        (SIFTExtractor, "edge_threshold", [0, np.inf]),
        (SIFTExtractor, "min_size", [0, 10**6]),
        (SIFTExtractor, "max_size", [0, "small"]),
        (SIFTExtractor, "min_contrast", [-1, None]),
        (SIFTExtractor, "invariant", ["rotation"]),
        (ColorPatchExtractor, "patch_sizes", [(3,)]),
        (BoFEncoder, "n_words", [0, None]),
        (BoFEncoder, "norm", ["L1"]),
        (BoFEncoder, "pyramid", [2, (), (0,), ((1, 2, 3),), (10**5,)]),
        (BoFEncoder, "max_descriptors", [10]),
        (BoFEncoder, "max_iter", [0]),
        (VLADEncoder, "pca_components", [0, 0.9]),
        (FisherEncoder, "position_weight", [-1, "yes"]),
        (MultinomialLogNB, "alpha", [-1, np.nan]),
        (MultinomialLogNB, "smoothing", ["laplace"]),
        (MultinomialLogNB, "evidence", ["binary"]),
        (MultinomialLogNB, "class_prior", [[1], [-1, 1, 1, 0, 0, 0]]),
    ],
)
def test_fit_error_names_invalid_parameter(
    estimator_class, parameter_name, invalid_values, textures
):
    X, y = textures
    if estimator_class in (BoFEncoder, VLADEncoder, FisherEncoder):
        X = SIFTExtractor().transform(X)
    method_name = "fit_transform"
    if not hasattr(estimator_class(), method_name):
        method_name = "fit"
        X = X[:, 0]  # A classifier requires 2D input.
    for value in invalid_values:
        estimator = estimator_class(**{parameter_name: value})
        with pytest.raises(ValueError, match=parameter_name):
            getattr(estimator, method_name)(X, y)


def test_verbose_enables_progress_bars(textures, capsys):
    X, _ = textures
    for verbose in False, True:
        HOGTransformer(verbose=verbose).fit_transform(X)
        BatchTransformer(HOGTransformer(), verbose=verbose).fit_transform(X)
        descriptor_sets = SIFTExtractor(verbose=verbose).transform(X)
        BoFEncoder(5, verbose=verbose).fit_transform(descriptor_sets)
        FisherEncoder(2, verbose=verbose).fit_transform(descriptor_sets)
        stderr = capsys.readouterr().err
        for description in "HOG", "Images", "SIFT", "Nearest word", "FisherEncoder":
            assert (f"{description}: 100%" in stderr) == verbose
