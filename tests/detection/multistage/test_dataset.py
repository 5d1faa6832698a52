import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skbof import Boxes
from skbof._core.progress import NO_PROGRESS
from skbof.detection._multistage.config import (
    ACFConfig,
    DatasetConfig,
    IntensityConfig,
    ScaleRangeConfig,
)
from skbof.detection._multistage.dataset import DetectionDataset, select_training_images
from skbof.detection._multistage.scale_range import fit_scale_range


def test_select_training_images_keeps_rare_classes_and_background():
    # Every 500th image has the rare class, and every 5th has no box.
    gt_boxes = [Boxes([[0, 0, 9, 9]], int(i % 500 == 0))[: i % 5 < 4] for i in range(5000)]
    config = DatasetConfig()
    indices = select_training_images(gt_boxes, config, np.random.default_rng(0))
    assert len(set(indices)) == len(indices) == config.max_images
    assert set(indices[:40]) >= set(range(0, 5000, 500))
    assert any(len(gt_boxes[index]) == 0 for index in indices[:40])


@pytest.mark.parametrize(
    ("use_flips", "use_rotations", "variant_count"),
    [(False, False, 1), (True, False, 2), (False, True, 4), (True, True, 8)],
)
def test_samples_are_distinct_variants_with_aligned_boxes(use_flips, use_rotations, variant_count):
    image = np.zeros((40, 60), np.uint8)
    image[5:15, 8:28] = 255
    gt_boxes = [Boxes([[8, 5, 28, 15]], 0)]
    shapes = np.array([image.shape])
    dataset = DetectionDataset(
        items=[image],
        image_shapes=shapes,
        gt_boxes=gt_boxes,
        folds=np.array([0]),
        scale_range=fit_scale_range(gt_boxes, shapes, ScaleRangeConfig(), ACFConfig()),
        white_level=255,
        intensity_config=IntensityConfig(),
        acf_config=ACFConfig(),
        n_jobs=1,
        use_flips=use_flips,
        use_rotations=use_rotations,
    )
    samples = dataset.map_samples(lambda sample: sample, dataset.list_samples(99), NO_PROGRESS)
    assert len({sample.gt_boxes.xyxy.tobytes() for sample in samples}) == variant_count
    assert len(samples) == variant_count
    for _, pyramid, boxes in samples:
        pixels = pyramid.get_octave_image(0)[..., 0]
        rows, columns = np.nonzero(pixels)
        assert pyramid.image_shape == pixels.shape
        assert_array_equal(boxes, [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
