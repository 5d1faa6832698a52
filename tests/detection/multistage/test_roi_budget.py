import numpy as np
import pytest

from skbof import Boxes
from skbof.detection._box_ops import ScoredBoxes
from skbof.detection._multistage.config import RoIConfig
from skbof.detection._multistage.roi_budget import fit_roi_budget, sample_region


@pytest.mark.parametrize(
    ("image_shape", "ignore", "expected"),
    [
        ((100, 140), None, (1.1, True)),
        ((1000, 1400), None, (1.25, False)),
        ((100, 140), [False, True, True], (1.25, False)),
    ],
)
def test_fit_roi_budget_uses_median_relative_size_of_positives(image_shape, ignore, expected):
    gt_boxes = Boxes([[0, 0, 20, 20], [0, 0, 90, 90], [9, 9, 99, 99]], ignore=ignore)
    budget = fit_roi_budget([gt_boxes], np.array([image_shape]), RoIConfig())
    assert (budget.context_factor, budget.has_large_objects) == expected


def test_sample_region_keeps_proposals_of_adjacent_objects():
    left = np.cumsum(np.random.default_rng(0).uniform(10, 20, 50))
    boxes = np.column_stack([left, np.zeros(50), left + 8, np.full(50, 8)])
    proposals = ScoredBoxes(boxes, np.arange(50.0))
    region = sample_region(proposals, Boxes(boxes), 10, np.random.default_rng(0))
    assert np.diff(region.scores).tolist() == [1] * 9
    assert sample_region(proposals, Boxes(boxes), 50, np.random.default_rng(0)) is proposals
