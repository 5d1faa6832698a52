import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from skbof.detection._box_ops import ScoredBoxes, apply_box_deltas, encode_box_deltas


def test_apply_box_deltas_inverts_encode_box_deltas():
    boxes = np.array([[10.0, 20, 30, 80]])
    target_boxes = np.array([[5.0, 25, 45, 55]])
    assert_allclose(apply_box_deltas(boxes, encode_box_deltas(boxes, target_boxes)), target_boxes)


def test_box_table_indexes_and_concatenates_every_field():
    table = ScoredBoxes(np.arange(12.0).reshape(3, 4), np.array([0.1, 0.2, 0.3]))
    result = ScoredBoxes.concatenate([table[np.array([2])], table[table.scores < 0.25]])
    assert len(result) == 3
    assert_array_equal(result.boxes[:, 0], [8, 0, 4])
    assert_array_equal(result.scores, [0.3, 0.1, 0.2])
