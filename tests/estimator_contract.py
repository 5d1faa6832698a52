"""The scikit-learn estimator contract, for estimators whose samples are images.

``check_estimator`` generates tables, so it skips nearly all its checks for these. To apply the
contract, subclass `EstimatorContract` under a name that starts with ``Test``::

    class TestImageIndexContract(EstimatorContract):
        estimator = ImageIndex(n_words=8, random_state=0, n_jobs=1)
        inference_methods = ("search",)

        def make_dataset(self):
            return images, None

        def compute_outputs(self, model, X):
            return model.search(X, 2).scores

The tests fit the estimator five times, so the data set should be small.
"""

import copy
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from skbof import Boxes


def assert_samples_equal(actual, expected):
    """Assert the exact equality of two sequences with an array or a `Boxes` for each sample."""
    for actual_sample, expected_sample in zip(actual, expected, strict=True):
        if isinstance(expected_sample, Boxes):
            assert actual_sample == expected_sample, f"{actual_sample} != {expected_sample}"
        else:
            assert_array_equal(actual_sample, expected_sample)


def hash_parameters(estimator):
    return {name: joblib.hash(value) for name, value in estimator.get_params(deep=False).items()}


def invert_images(images):
    return [255 - image for image in images]


class EstimatorContract:
    """Base class of the contract tests for one estimator."""

    estimator = None  # Unfitted and seeded. The tests use clones of it.
    inference_methods = ("predict",)  # The methods that take only X, and need a fitted estimator.

    def make_dataset(self):
        """Return a list of at least three uint8 images, and their targets or None."""
        raise NotImplementedError

    def compute_outputs(self, model, X):
        """Return a sequence with the output for each image. Prefer scores to labels."""
        return model.predict(X)

    @pytest.fixture(scope="class")
    @classmethod
    def dataset(cls):
        return cls().make_dataset()

    @pytest.fixture(scope="class")
    @classmethod
    def fitted(cls, dataset):
        return clone(cls.estimator).fit(*copy.deepcopy(dataset))

    @pytest.fixture(scope="class")
    @classmethod
    def expected(cls, fitted, dataset):
        X, _ = dataset
        outputs = cls().compute_outputs(copy.deepcopy(fitted), copy.deepcopy(X))
        assert len(outputs) == len(X)
        assert len({joblib.hash(output) for output in outputs}) > 1, "The outputs are constant."
        return outputs

    def test_clone_copies_parameters_and_drops_fitted_state(self, fitted):
        cloned = clone(fitted)
        assert hash_parameters(cloned) == hash_parameters(clone(self.estimator))
        assert vars(cloned).keys() == cloned.get_params(deep=False).keys()

    def test_init_and_set_params_store_values_without_validation(self):
        parameters = {name: object() for name in self.estimator.get_params(deep=False)}
        assert type(self.estimator)(**parameters).get_params(deep=False) == parameters
        estimator = clone(self.estimator)
        assert estimator.set_params(**parameters) is estimator
        assert estimator.get_params(deep=False) == parameters

    def test_set_params_rejects_unknown_name(self):
        with pytest.raises(ValueError, match="Invalid parameter 'unknown'"):
            clone(self.estimator).set_params(unknown=1)

    def test_metadata_routing_does_not_offer_samples_or_targets(self):
        routing = self.estimator.get_metadata_routing()
        for method in "fit", "predict", "transform", "score":
            # A meta-estimator's router holds its own requests.
            requests = getattr(routing, "_self_request", None) or routing
            names = getattr(requests, method).requests.keys()
            assert names <= {"sample_weight", "groups"}, f"{method} offers {[*names]}"

    def test_unfitted_estimator_raises_not_fitted_error(self, dataset):
        X, y = dataset
        estimator = clone(self.estimator)
        with pytest.raises(NotFittedError):
            check_is_fitted(estimator)
        for method in self.inference_methods:
            with pytest.raises(NotFittedError):
                getattr(estimator, method)(X)
        if hasattr(estimator, "score"):
            with pytest.raises(NotFittedError):
                estimator.score(X, y)

    def test_fit_returns_self_and_preserves_parameters_and_input(self, dataset):
        X, y = copy.deepcopy(dataset)
        estimator = clone(self.estimator)
        parameters = estimator.get_params(deep=False)
        parameter_hashes = hash_parameters(estimator)
        input_hash = joblib.hash((X, y))
        assert estimator.fit(X=X, y=y) is estimator
        check_is_fitted(estimator)
        assert joblib.hash((X, y)) == input_hash
        assert hash_parameters(estimator) == parameter_hashes
        assert all(getattr(estimator, name) is value for name, value in parameters.items())
        new_names = vars(estimator).keys() - parameters.keys()
        assert all(name.endswith("_") or name.startswith("_") for name in new_names), new_names

    def test_fit_is_idempotent(self, fitted, dataset, expected):
        X, y = dataset
        refitted = copy.deepcopy(fitted).fit(X, y)
        assert_samples_equal(self.compute_outputs(refitted, X), expected)

    def test_fit_without_required_targets_raises_value_error(self, dataset):
        if not get_tags(self.estimator).target_tags.required:
            pytest.skip("The estimator is unsupervised.")
        X, _ = dataset
        with pytest.raises(ValueError, match=r"\by\b"):
            clone(self.estimator).fit(X, None)

    def test_inference_preserves_fitted_state_and_input(self, fitted, dataset):
        X, _ = copy.deepcopy(dataset)
        model = copy.deepcopy(fitted)
        initial_hash = joblib.hash((model, X))
        for method in self.inference_methods:
            getattr(model, method)(X=X)
        assert joblib.hash((model, X)) == initial_hash

    def test_pickle_round_trip_preserves_outputs(self, fitted, dataset, expected):
        X, _ = dataset
        loaded = pickle.loads(pickle.dumps(fitted))
        assert_samples_equal(self.compute_outputs(loaded, X), expected)

    def test_outputs_are_invariant_to_subset(self, fitted, dataset, expected):
        X, _ = dataset
        for subset in slice(1), slice(1, None, 2), slice(-1, None):
            assert_samples_equal(self.compute_outputs(fitted, X[subset]), expected[subset])

    def test_outputs_are_invariant_to_sample_order(self, fitted, dataset, expected):
        X, _ = dataset
        assert_samples_equal(self.compute_outputs(fitted, X[::-1]), expected[::-1])

    def test_series_of_paths_is_equivalent_to_list_of_arrays(self, dataset, expected, tmp_path):
        X, y = dataset
        paths = [str(tmp_path / f"{index}.png") for index in range(len(X))]
        for path, image in zip(paths, X, strict=True):
            Image.fromarray(image).save(path)
        index = np.arange(len(X))[::-1]  # Access by label would reverse the samples.
        X_series = pd.Series(paths, index)
        y_series = None if y is None else pd.Series([*y], index)
        model = clone(self.estimator).fit(X_series, y_series)
        assert_samples_equal(self.compute_outputs(model, X_series), expected)

    def test_pipeline_is_equivalent_to_final_step(self, fitted, dataset, expected):
        X, y = dataset
        X_inverted = invert_images(X)
        pipeline = make_pipeline(FunctionTransformer(invert_images), clone(self.estimator))
        pipeline.fit(X_inverted, y)
        assert_samples_equal(self.compute_outputs(pipeline[-1], X), expected)
        if hasattr(fitted, "predict"):
            assert_samples_equal(pipeline.predict(X_inverted), fitted.predict(X))
        if hasattr(fitted, "score"):
            assert pipeline.score(X_inverted, y) == fitted.score(X, y)
