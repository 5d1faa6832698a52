"""The base class of the estimators that are made of views."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import FeatureUnion
from sklearn.utils import Tags

from skbof._core.checks import check_int, check_option
from skbof._core.estimators import Estimator, check_fitted
from skbof._core.progress import Progress
from skbof._core.samples import Samples, take_samples
from skbof._core.types import Float32Array, Images, IntArray, NumericArray, RandomStateLike
from skbof._images.distribute import (
    get_input_tags,
    map_batches,
    read_samples,
    slice_metadata,
    stack_rows,
)
from skbof._images.errors import remap_image_indices, warn_empty_images
from skbof._multiview.feature_store import (
    QuantizedBatch,
    QuantizedFeatureStore,
    make_view_slices,
    open_feature_store,
    quantize_features,
)
from skbof._multiview.presets import PRESET_NAMES, make_preset_views
from skbof._multiview.view_priors import get_prior_weight
from skbof._multiview.views import (
    N_BLANK_IMAGES,
    NamedViews,
    ViewTransformer,
    check_view_output,
    check_views,
    prepare_view_inputs,
)

BATCH_SIZE = 16

type ViewMetadata = dict[str, dict[str, object]]  # The arguments of each view's fit, by its name.


class MultiViewEstimator(Estimator):
    """Resolves and fits the views, and extracts their features in batches."""

    views: str | NamedViews
    max_fit_samples: int | None
    random_state: RandomStateLike
    n_jobs: int | None
    verbose: bool

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """Return the parameters and, if ``deep``, each listed view and its nested parameters."""
        parameters = super().get_params(deep=False)
        if not deep:
            return parameters
        for name, view in self._get_listed_views().items():
            view_parameters = view.get_params() if hasattr(view, "get_params") else {}
            parameters[name] = view
            parameters |= {f"{name}__{key}": value for key, value in view_parameters.items()}
        return parameters

    def set_params(self, **parameters: object) -> Self:
        """Set parameters, listed views by their names, or the parameters of those views."""
        if "views" in parameters:  # First, since the other names may refer to the new views.
            super().set_params(views=parameters.pop("views"))
        if not isinstance(self.views, str) and parameters.keys() & self._get_listed_views():
            self.views = [(name, parameters.pop(name, view)) for name, view in self.views]
        return super().set_params(**parameters)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        for _, view in self._get_valid_views()[:1]:
            tags.input_tags = get_input_tags(view)
            tags.input_tags.allow_nan = False
        return tags

    def _sk_visual_block_(self) -> object:
        """Show the views side by side in the HTML diagram."""
        views = getattr(self, "views_", None) or self._get_valid_views()
        return FeatureUnion(views or [("views", repr(self.views))])._sk_visual_block_()

    def _get_listed_views(self) -> dict[str, BaseEstimator]:
        """Return ``views`` as a dict, which is empty for a preset's name or a malformed value."""
        try:
            return {} if isinstance(self.views, str) else dict(self.views)
        except TypeError, ValueError:
            return {}

    def _resolve_views(self) -> NamedViews:
        """Validate ``views``, and return the unfitted views that it lists or names."""
        if isinstance(self.views, str):
            preset = check_option("views", self.views, PRESET_NAMES)
            return make_preset_views(preset, self.random_state, self.n_jobs)
        return check_views(self.views, set(self.get_params(deep=False)))

    def _get_valid_views(self) -> NamedViews:
        """Return the unfitted views, or none if ``views`` is malformed, which `fit` reports."""
        try:
            return self._resolve_views()
        except ValueError:
            return []

    def _read_training_samples(self, X: Images) -> Samples:
        _, first_view = self._resolve_views()[0]
        return read_samples(self, first_view, X, reset=True)

    def _check_samples(self, X: Images) -> Samples:
        check_fitted(self, "views_")
        _, first_view = self.views_[0]
        return read_samples(self, first_view, X, reset=False)

    def _make_view_transformer(self) -> ViewTransformer:
        return ViewTransformer(self.views_, self.view_means_, self.view_scales_.tolist())

    def _get_view_slices(self) -> list[slice]:
        return make_view_slices(map(len, self.view_means_))

    def _map_features(
        self, function: Callable[[Float32Array], Any], samples: Samples
    ) -> Iterator[Any]:
        """Yield ``function(features)`` for consecutive batches. It must be picklable."""
        process_batch = functools.partial(
            _apply_to_features, self._make_view_transformer(), function
        )
        progress = Progress("Images", self.verbose)
        return map_batches(process_batch, samples, BATCH_SIZE, self.n_jobs, progress)

    def _compute_rows(
        self,
        function: Callable[[Float32Array], NumericArray],
        samples: Samples,
        indices: IntArray | None = None,
    ) -> NumericArray:
        """Return the rows that ``function`` computes from the features of ``samples[indices]``."""
        if indices is None:
            return np.asarray(stack_rows(self._map_features(function, samples), len(samples)))
        with remap_image_indices(indices) as empty_indices:
            rows = self._compute_rows(function, take_samples(samples, indices))
        warn_empty_images(empty_indices, samples)
        return rows

    @contextlib.contextmanager
    def _fit_and_store_features(
        self,
        samples: Samples,
        indices: IntArray,
        permutation: IntArray,
        y: np.ndarray | None,
        metadata: ViewMetadata,
        *,
        add_blank_images: bool = False,
    ) -> Iterator[QuantizedFeatureStore]:
        """Fit the views, and yield the features of ``samples[indices]`` and of any blank images.

        The views are fitted on the first rows of the random ``permutation``.
        """
        n_fit_rows = len(indices)
        if self.max_fit_samples is not None:
            n_fit_rows = check_int("max_fit_samples", self.max_fit_samples, 2)
        fit_rows = np.sort(permutation[:n_fit_rows])
        fit_indices = indices[fit_rows]
        with remap_image_indices(fit_indices) as empty_fit_indices:
            batch = self._fit_views(
                take_samples(samples, fit_indices),
                None if y is None else y[fit_indices],
                {
                    name: slice_metadata(values, len(samples), fit_indices)
                    for name, values in metadata.items()
                },
            )
        quantize = functools.partial(quantize_features, view_slices=batch.view_slices)
        blanks = np.empty((0, batch.codes.shape[1]), np.float32)
        if add_blank_images:
            # This also suppresses the warning that the blank images have no keypoints.
            with remap_image_indices([fit_indices[0]] * N_BLANK_IMAGES):
                reference = take_samples(samples, fit_indices[:1])
                blanks = self._make_view_transformer().transform_blank_images(reference)
        with open_feature_store(len(indices) + len(blanks), batch.view_slices) as store:
            store.write_rows(fit_rows, batch)
            store.write_rows(np.arange(len(indices), len(store)), quantize(blanks))
            rows = np.sort(permutation[n_fit_rows:])
            with remap_image_indices(indices[rows]) as empty_remaining_indices:
                for batch in self._map_features(quantize, take_samples(samples, indices[rows])):
                    batch_rows, rows = np.split(rows, [len(batch.codes)])
                    store.write_rows(batch_rows, batch)
            warn_empty_images(sorted(empty_fit_indices + empty_remaining_indices), samples)
            yield store

    def _fit_views(
        self, samples: Samples, y: np.ndarray | None, metadata: ViewMetadata
    ) -> QuantizedBatch:
        """Fit the transformers, and return their centered features scaled by `get_prior_weight`."""
        self.views_ = [(name, clone(view)) for name, view in self._resolve_views()]
        outputs = []
        with (
            prepare_view_inputs([view for _, view in self.views_], samples, self.n_jobs) as inputs,
            Progress("Views", self.verbose).open_bar(len(self.views_)) as advance_progress,
        ):
            for (name, view), X in zip(self.views_, inputs, strict=True):
                if hasattr(view, "fit_transform"):
                    output = view.fit_transform(X, y, **metadata.get(name, {}))
                else:
                    output = view.fit(X, y, **metadata.get(name, {})).transform(X)
                outputs.append(check_view_output(name, output, len(samples)))
                advance_progress(1)
        self.view_means_ = [rows.mean(axis=0, dtype=float).astype(rows.dtype) for rows in outputs]
        centered = map(np.subtract, outputs, self.view_means_, strict=True)
        total_variances = [np.square(rows).sum(dtype=float) / len(rows) for rows in centered]
        prior_weights = np.array([get_prior_weight(view) for _, view in self.views_])
        self.view_scales_ = np.sqrt(prior_weights / [variance or 1 for variance in total_variances])
        features = self._make_view_transformer().concatenate_outputs(outputs)
        return quantize_features(features, self._get_view_slices())


# Not generic, because scikit-learn's `delayed` cannot pickle type parameters.
def _apply_to_features(
    transformer: ViewTransformer, function: Callable[[Float32Array], object], samples: Samples
) -> object:
    return function(transformer.transform(samples))
