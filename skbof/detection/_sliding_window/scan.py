"""The sliding-window scan of a whole pyramid."""

import itertools

import numpy as np

from skbof._core.parallel import map_threads
from skbof.detection._box_ops import ScoredBoxes
from skbof.detection._sliding_window.local_maxima import find_local_maxima
from skbof.detection._sliding_window.pyramid import Pyramid
from skbof.detection._sliding_window.scorers import Scorer


def scan_pyramid(
    pyramid: Pyramid, scorer: Scorer, threshold: float, n_jobs: int | None
) -> ScoredBoxes:
    """Return the windows of all levels whose score is a local maximum above ``threshold``."""

    def scan_group(group_index: int) -> list[ScoredBoxes]:
        return [
            find_local_maxima(level, scorer.score_windows(level.features), threshold)
            for level in pyramid.compute_levels(group_index)
        ]

    maxima_by_group = map_threads(scan_group, range(pyramid.group_count), n_jobs)
    empty = ScoredBoxes(np.empty((0, 4)), np.empty(0))  # A small image has no levels.
    return ScoredBoxes.concatenate([empty, *itertools.chain(*maxima_by_group)])
