"""Estimator base classes: atomic fits, versioned pickle state and pandas index propagation."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

type Method = Callable[..., Any]

# The format version of pickled state. State without `_FORMAT_KEY` has version 1.
STATE_FORMAT = 3
_FORMAT_KEY = "_skbof_format"


def _rollback_on_error(method: Method) -> Method:
    """Wrap ``method`` so that any exception restores the estimator's previous attributes."""

    @functools.wraps(method)
    def wrapper(self: BaseEstimator, *args: object, **kwargs: object) -> object:
        previous_state = vars(self).copy()
        try:
            return method(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = previous_state
            raise

    return wrapper


class Estimator(BaseEstimator):
    """Base class of skbof's estimators.

    A fit that raises or is interrupted is rolled back from a shallow copy of the attributes, so a
    fit must rebind an attribute and never mutate one in place. Pickled state includes
    `STATE_FORMAT`; an estimator whose state differs from an earlier format overrides
    `_upgrade_state`.
    """

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        for name in {"fit", "fit_transform", "partial_fit"} & vars(cls).keys():
            setattr(cls, name, _rollback_on_error(getattr(cls, name)))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {_FORMAT_KEY: STATE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        saved_version = state.pop(_FORMAT_KEY, 1)
        if saved_version > STATE_FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved by a newer skbof, with format version "
                f"{saved_version}; the installed skbof supports versions up to {STATE_FORMAT}. "
                "Upgrade skbof to load it."
            )
        super().__setstate__(state)
        for version in range(saved_version, STATE_FORMAT):
            self._upgrade_state(version)

    def _upgrade_state(self, version: int) -> None:
        """Migrate the unpickled attributes from format ``version`` to ``version + 1``."""


def get_pandas_index(X: object) -> object:
    """Return the index of a pandas ``X``, or of the input of descriptor sets ``X``, or None."""
    return getattr(X, "index" if hasattr(X, "iloc") else "_pandas_index", None)


def _wrap_transform_output(method: Method) -> Method:
    """Wrap ``method`` to apply ``sparse_interface`` and to copy the pandas index of ``X``."""

    @functools.wraps(method)
    def wrapper(self: BaseEstimator, X: object, *args: object, **kwargs: object) -> object:
        output = method(self, X, *args, **kwargs)
        if issparse(output):
            use_sparray = get_config()["sparse_interface"] == "sparray"
            return csr_array(output) if use_sparray else csr_matrix(output)
        if hasattr(output, "iloc") and (index := get_pandas_index(X)) is not None:
            output.index = index
        return output

    return wrapper


class RowTransformerMixin(TransformerMixin):
    """Mixin that applies ``sparse_interface``, and preserves the input's index in pandas output.

    scikit-learn does not propagate the index through descriptor sets. ``FeatureUnion`` joins on
    the index, so it would otherwise concatenate the features of different images.
    """

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)  # This wraps the methods for `set_output`.
        for name in {"transform", "fit_transform"} & vars(cls).keys():
            setattr(cls, name, _wrap_transform_output(getattr(cls, name)))


def check_fitted(estimator: BaseEstimator, attribute: str) -> None:
    """Raise ``NotFittedError`` unless ``estimator`` has ``attribute``.

    ``check_is_fitted`` builds the estimator's tags, which takes longer than HOG on a small image.
    """
    if not hasattr(estimator, attribute):
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")


def check_input_features(estimator: BaseEstimator, input_features: ArrayLike | None) -> None:
    """Validate the argument of ``get_feature_names_out`` against the features seen in ``fit``."""
    if input_features is None:
        return
    if not np.array_equal(getattr(estimator, "feature_names_in_", input_features), input_features):
        raise ValueError("input_features is not equal to feature_names_in_.")
    n_features = np.size(input_features)
    if n_features != getattr(estimator, "n_features_in_", n_features):
        raise ValueError(
            "input_features should have length equal to the number of features, "
            f"{estimator.n_features_in_}, got {n_features}."
        )
