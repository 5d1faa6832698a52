"""The base class of the classifier and the regressor: ridge regression on weighted views."""

import functools
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from skbof._core.parallel import single_threaded_blas
from skbof._core.progress import Progress
from skbof._core.samples import Samples
from skbof._core.types import Float32Array, Float64Array, IntArray
from skbof._multiview.base import MultiViewEstimator, ViewMetadata
from skbof._multiview.feature_store import QuantizedFeatureStore, compute_view_norms
from skbof._multiview.groups import find_duplicate_pairs, merge_groups
from skbof._multiview.kernel_weights import fit_kernel_weights, select_stratified_subsample
from skbof._multiview.losses import Loss
from skbof._multiview.ridge import CrossValidatedRidge, RidgeProblem, RidgeSolution
from skbof._multiview.training_set import UNUSED, TrainingSet
from skbof._multiview.view_priors import get_prior_weight, is_invariant_view


class MultiViewLinearModel(MultiViewEstimator):
    """Fits the view weights and the regression. A subclass supplies targets and calibration."""

    # Otherwise the groups that are routed to a splitter such as GroupKFold would be an error here.
    __metadata_request__fit: ClassVar = {"groups": True}

    def get_metadata_routing(self) -> MetadataRouter:
        """Consume ``sample_weight`` and ``groups``, and route `fit` metadata to the views."""
        router = MetadataRouter(owner=self).add_self_request(self)
        mapping = MethodMapping().add(caller="fit", callee="fit")
        return router.add(method_mapping=mapping, **dict(self._get_valid_views()))

    def _route_metadata(self, params: dict[str, object], **consumed: object) -> ViewMetadata:
        """Return what each view requests of ``params`` and of the ``consumed`` metadata."""
        if not get_config()["enable_metadata_routing"]:
            if params:
                raise TypeError(
                    f"fit got the unexpected arguments {sorted(params)}. To pass metadata to a "
                    "view, call sklearn.set_config(enable_metadata_routing=True)."
                )
            return {}
        views = self._resolve_views()
        routing = self.get_metadata_routing()
        given = {name: value for name, value in consumed.items() if value is not None}
        routing.validate_metadata(method="fit", params=params)
        routed = routing.route_params(caller="fit", params=params | given)
        return {name: routed[name].fit for name, _ in views}

    def _fit_ridge(
        self,
        store: QuantizedFeatureStore,
        problem: RidgeProblem,
        permutation: IntArray,
        make_loss: Callable[[RidgeProblem], Loss],
    ) -> RidgeSolution:
        """Weight the views, and regress. Rows of ``store`` beyond ``problem`` have zero targets."""
        n_rows = len(permutation)
        with single_threaded_blas:
            self._fit_view_weights(store, problem, permutation, make_loss)
            ridge = CrossValidatedRidge(store, problem.pad_rows(len(store)), self.n_jobs)
            solution = ridge.fit_coefficients(
                np.append(permutation, np.arange(n_rows, len(store))),
                Progress("Regression", self.verbose),
            )
        return solution._replace(
            cv_scores=solution.cv_scores[:n_rows], groups=solution.groups[:n_rows]
        )

    def _fit_view_weights(
        self,
        store: QuantizedFeatureStore,
        problem: RidgeProblem,
        permutation: IntArray,
        make_loss: Callable[[RidgeProblem], Loss],
    ) -> None:
        """Set ``view_weights_``, and apply them to ``view_scales_`` and to ``store``."""
        rows = select_stratified_subsample(problem.strata, permutation)
        problem = problem.take_rows(rows)
        batch = store.read_rows(rows)
        grams = np.stack(
            [batch.approximate_gram(index, self.n_jobs) for index in range(len(self.views_))]
        )
        pairs = np.concatenate([*map(find_duplicate_pairs, grams, store.view_slices, strict=True)])
        problem = problem._replace(groups=merge_groups(problem.groups, pairs, problem.strata))
        views = [view for _, view in self.views_]
        is_invariant = [*map(is_invariant_view, views)]
        kernel_weights = fit_kernel_weights(grams, problem, make_loss(problem), is_invariant)
        store.view_scales = np.sqrt(kernel_weights, dtype=np.float32)
        self.view_scales_ = self.view_scales_ * store.view_scales
        total_weights = kernel_weights * [*map(get_prior_weight, views)]
        normalized_weights = (total_weights / total_weights.sum()).tolist()
        self.view_weights_ = dict(zip(dict(self.views_), normalized_weights, strict=True))

    def _set_coefficients(
        self, solution: RidgeSolution, scales: Float64Array, offsets: Float64Array
    ) -> Float64Array:
        """Set the model to ``solution * scales + offsets``, and return its held-out scores."""
        self.coef_ = np.multiply(solution.coef.T, scales[:, None], dtype=np.float32, order="C")
        self.intercept_ = solution.intercept * scales + offsets
        return solution.cv_scores * scales + offsets

    def _compute_scores_and_norms(
        self, samples: Samples, indices: IntArray | None = None
    ) -> tuple[Float64Array, Float64Array]:
        """Return the linear model's output for ``samples[indices]``, and their views' norms."""
        reduce_features = functools.partial(_reduce_features, self.coef_, self._get_view_slices())
        rows = self._compute_rows(reduce_features, samples, indices)
        products, norms = np.hsplit(rows, [len(self.coef_)])
        return products + self.intercept_, norms

    def _expand_cv_scores(
        self, cv_scores: Float64Array, samples: Samples, training_set: TrainingSet
    ) -> Float64Array:
        """Map the rows' scores to the samples. The model scores the samples with zero weight."""
        scores = cv_scores[training_set.sample_rows]
        unused_indices = np.flatnonzero(training_set.sample_rows == UNUSED)
        if len(unused_indices):
            scores[unused_indices], _ = self._compute_scores_and_norms(samples, unused_indices)
        return scores


def _reduce_features(
    coef: Float32Array, view_slices: list[slice], features: Float32Array
) -> Float64Array:
    """Return the products of each row with ``coef``, followed by the norms of its views."""
    with single_threaded_blas:
        # One row at a time, because BLAS's rounding depends on a row's index in the batch.
        products = [coef @ row for row in features]
        return np.hstack([products, compute_view_norms(features, view_slices)])
