import numpy as np
from numpy.testing import assert_array_equal

from skbof import Boxes
from skbof.detection._box_ops import ScoredBoxes, make_boxes
from skbof.detection._multistage.config import ShapePriorConfig
from skbof.detection._multistage.shape_prior import ShapePrior, fit_shape_prior, label_proposals

IMAGE_SHAPE = 500, 600


def make_proposals(rng):
    """Return one large object's box, then 100 small boxes with scores of the same distribution."""
    shapes = np.array([[128, 128]] + [[16, 16]] * 100)
    return ScoredBoxes(make_boxes(rng.uniform(70, 400, (101, 2)), shapes), rng.normal(size=101))


def test_prior_ranks_size_of_objects_above_size_of_background():
    rng = np.random.default_rng(0)
    config = ShapePriorConfig()
    images = [make_proposals(rng) for _ in range(20)]
    data = [label_proposals(image, Boxes(image.boxes[:1], 0), config, rng) for image in images]
    proposals = make_proposals(rng)
    rescored = fit_shape_prior(data, config).rescore_proposals(proposals, IMAGE_SHAPE)
    assert proposals.scores.argmax() != 0
    assert rescored.scores.argmax() == 0
    assert_array_equal(rescored.scores[1:101].argsort(), proposals.scores[1:].argsort())


def test_label_proposals_limits_rows_and_omits_ignored_boxes():
    rng = np.random.default_rng(0)
    proposals = make_proposals(rng)
    config = ShapePriorConfig(max_rows_per_label=10)
    data = label_proposals(proposals, Boxes(proposals.boxes[:1]), config, rng)
    assert data.targets.tolist() == [True] + [False] * 10
    data = label_proposals(proposals, Boxes(proposals.boxes, 0, ignore=True), config, rng)
    assert len(data.targets) == 0


def test_rescore_proposals_appends_image_box_unless_all_windows_were_rejected():
    proposals = make_proposals(np.random.default_rng(0))
    prior = ShapePrior(np.zeros(18), np.zeros(17))
    rescored = prior.rescore_proposals(proposals, IMAGE_SHAPE)
    assert_array_equal(rescored.boxes, [*proposals.boxes, [0, 0, 600, 500]])
    assert_array_equal(rescored.scores, [*proposals.scores, proposals.scores.max()])
    assert len(prior.rescore_proposals(proposals[np.arange(0)], IMAGE_SHAPE)) == 0
