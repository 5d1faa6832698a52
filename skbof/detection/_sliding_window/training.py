"""Training of a window classifier with rounds of hard negative mining."""

from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator, clone

from skbof._core.parallel import single_threaded_blas
from skbof._core.progress import Progress
from skbof._core.types import Float32Array
from skbof.classify import disable_calibration
from skbof.detection._sliding_window.feature_map import FeatureShape
from skbof.detection._sliding_window.negative_mining import NegativeSampler
from skbof.detection._sliding_window.scorers import Scorer, compute_decision_scores, make_scorer

# The negative cache holds the windows of this many rounds. The lowest-scoring ones are evicted.
CACHED_ROUND_COUNT = 2


def _clone_with_seed(classifier: BaseEstimator, seed: int) -> BaseEstimator:
    """Return a clone in which each ``random_state`` that was None is ``seed``."""
    unset_names = [name for name, value in classifier.get_params().items() if value is None]
    seeds = {name: seed for name in unset_names if name.split("__")[-1] == "random_state"}
    return clone(classifier).set_params(**seeds)


def fit_with_hard_negatives(
    classifier: BaseEstimator,
    positives: Float32Array,
    sampler: NegativeSampler,
    seeds: list[int],
    n_jobs: int | None,
    progress: Progress,
    scorer_factory: Callable[[BaseEstimator, FeatureShape], Scorer] = make_scorer,
) -> tuple[BaseEstimator, Float32Array]:
    """Fit a clone of ``classifier`` in one round for each seed. Return it, and its last negatives.

    The first round adds random negatives, and each later one the hard negatives of the last fit.
    """
    model = _clone_with_seed(classifier, seeds[0])
    disable_calibration(model)  # Detectors use the raw sums of leaves.
    # A blank window is always a negative, whether or not the training images contain one.
    X = np.concatenate([positives, np.zeros_like(positives[:1])])
    cache_start = len(positives) + 1
    cache_size = CACHED_ROUND_COUNT * sampler.windows_per_round
    for round_index, seed in enumerate(seeds):
        if len(X) - cache_start > cache_size:
            scores = compute_decision_scores(model, X[cache_start:])
            hardest_indices = np.argsort(-scores, kind="stable")[:cache_size]
            X = X[np.r_[:cache_start, cache_start + hardest_indices]]
        scorer = scorer_factory(model, sampler.window.feature_shape) if round_index else None
        round_progress = progress.add_suffix(f"round {round_index}")
        X = np.vstack([X, *sampler.sample_windows(scorer, seed, n_jobs, round_progress)])
        y = (np.arange(len(X)) < len(positives)).astype(int)
        with single_threaded_blas:
            model = clone(model).fit(X, y)
    return model, X[len(positives) :]
