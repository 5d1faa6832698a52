"""Label utilities, and missing labels and metadata routing for every classifier."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skbof import BoostedTreesClassifier, ImageClassifier, LinearSVM, MultinomialLogNB
from skbof._core.labels import rank_within_groups

WEIGHTED_CLASSIFIERS = [
    BoostedTreesClassifier(10, random_state=0),
    LinearSVM(random_state=0),
    MultinomialLogNB(),
]
CLASSIFIERS = [*WEIGHTED_CLASSIFIERS, ImageClassifier([("identity", FunctionTransformer())])]
X = np.random.default_rng(0).random((30, 4))
LABELS = ["cat", "dog"] * 15


def insert_missing(value, labels=LABELS):
    return [*labels[:7], value, *labels[8:]]


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize(
    "y",
    [
        *map(insert_missing, [np.nan, np.float32("nan"), None, pd.NA, pd.NaT]),
        tuple(insert_missing(np.nan)),
        [[label] for label in insert_missing(np.nan)],
        insert_missing(None, [0, 1] * 15),
        np.array(insert_missing(np.nan, [0, 1] * 15)),
        np.array(insert_missing(None), np.dtypes.StringDType(na_object=None)),
        np.ma.array(LABELS, mask=np.arange(30) == 7),
        *(pd.Series(insert_missing(None), dtype=dtype) for dtype in ("str", "string", "category")),
        pd.Series(insert_missing(None, [0, 1] * 15), dtype="Int64"),
        pd.DataFrame({"label": insert_missing(None)}),
    ],
)
def test_missing_label_error_names_the_index(classifier, y):
    with pytest.raises(ValueError, match=r"y has a missing label .* at index 7"):
        clone(classifier).fit(X, y)
    with pytest.raises(ValueError, match=r"y has a missing label .* at index 7"):
        clone(classifier).fit(X, LABELS).score(X, y)


def test_partial_fit_rejects_missing_labels_and_classes():
    with pytest.raises(ValueError, match=r"y has a missing label .* at index 7"):
        MultinomialLogNB().partial_fit(X, insert_missing(np.nan), classes=["cat", "dog"])
    with pytest.raises(ValueError, match=r"classes has a missing label .* at index 2"):
        MultinomialLogNB().partial_fit(X, LABELS, classes=["cat", "dog", np.nan])


def test_fit_accepts_nan_and_none_as_strings():
    model = MultinomialLogNB().fit(X, ["nan", "None"] * 15)
    assert_array_equal(model.classes_, ["None", "nan"])


@pytest.mark.parametrize("classifier", WEIGHTED_CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_sample_weight_is_routed_by_default(classifier):
    y = np.array(LABELS)
    weights = np.where(y == "cat", 9.0, 1.0)
    expected = clone(classifier).fit(X[:20], y[:20], weights[:20])
    pipeline = make_pipeline(FunctionTransformer(), clone(classifier))
    with config_context(enable_metadata_routing=True):
        results = cross_validate(
            pipeline,
            X,
            y,
            cv=[(np.arange(20), np.arange(20, 30))],
            params={"sample_weight": weights},
            return_estimator=True,
        )
    assert_array_equal(results["estimator"][0].predict(X), expected.predict(X))
    assert_allclose(results["test_score"], expected.score(X[20:], y[20:], weights[20:]))
    with (
        config_context(enable_metadata_routing=True, enable_metadata_auto_requests=False),
        pytest.raises(UnsetMetadataPassedError),
    ):
        pipeline.fit(X, y, sample_weight=weights)


def test_rank_within_groups_follows_permutation():
    groups = np.array([5, 2, 5, 5, 2])
    permutation = np.array([3, 4, 0, 1, 2])
    assert_array_equal(rank_within_groups(groups, permutation), [1, 1, 2, 0, 0])
