"""Introspection of pipelines, searches and other meta-estimators.

A wrapper declares its inner steps with a method ``_get_inner_steps()``. It returns the fitted
estimators that the input passes through, in order, or an empty list before ``fit``. A wrapper of
one estimator may instead store it in one of `_WRAPPED_ESTIMATOR_ATTRIBUTES`.
"""

from sklearn.base import BaseEstimator, OneToOneFeatureMixin, is_classifier
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

_WRAPPED_ESTIMATOR_ATTRIBUTES = "transformer_", "best_estimator_"


def _get_direct_steps(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the estimators that ``model`` wraps, or an empty list if it wraps none."""
    if isinstance(model, Pipeline):
        return [step for _, step in model.steps if hasattr(step, "fit")]
    if type(model).__name__ == "FrozenEstimator":
        return [model.estimator]
    if hasattr(model, "_get_inner_steps"):
        return model._get_inner_steps()
    for name in _WRAPPED_ESTIMATOR_ATTRIBUTES:
        if hasattr(model, name):
            return [getattr(model, name)]
    return []


def flatten_steps(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the leaf estimators that a sample passes through, in order. A union is one step."""
    return [leaf for step in _get_direct_steps(model) for leaf in flatten_steps(step)] or [model]


def get_terminal_step(model: BaseEstimator, index: int) -> BaseEstimator:
    """Return the first (``index=0``) or last (``index=-1``) estimator, recursing into unions."""
    step = flatten_steps(model)[index]
    if isinstance(step, FeatureUnion):
        branches = [branch for _, branch in step.transformer_list if hasattr(branch, "fit")]
        return get_terminal_step(branches[index], index) if branches else step
    return step


def check_leading_steps(model: BaseEstimator, *expected_types: type) -> list[BaseEstimator]:
    """Return the flattened steps of ``model``, which must start with ``expected_types``."""
    steps = flatten_steps(model)
    if hasattr(steps[0], "transformer"):  # A BatchTransformer exposes its steps only once fitted.
        check_is_fitted(steps[0])
    has_expected_types = all(map(isinstance, steps, expected_types, strict=False))
    if len(steps) < len(expected_types) or not has_expected_types:
        names = (expected_type.__name__ for expected_type in expected_types)
        expected = " and ".join(f"{'an' if name[0] in 'AEIOU' else 'a'} {name}" for name in names)
        actual = ", ".join(type(step).__name__ for step in steps)
        raise TypeError(f"Expected a fitted model that starts with {expected}, but got: {actual}.")
    return steps


def split_classifier(steps: list[BaseEstimator]) -> tuple[list[BaseEstimator], BaseEstimator]:
    """Split the steps after feature extraction into the scalers and the final classifier."""
    if not steps or not is_classifier(steps[-1]):
        raise TypeError("Expected a model that ends with a classifier. Pass the whole pipeline.")
    *scalers, classifier = steps
    for step in scalers:
        if not isinstance(step, OneToOneFeatureMixin):
            raise TypeError(
                f"The classifier's coefficients cannot be mapped through {type(step).__name__}. "
                "Only steps that keep each feature in its column, such as scalers, may precede it."
            )
    check_is_fitted(classifier)
    return scalers, classifier
