"""LabelMe JSON files."""

import json

import pytest
from annotation_samples import (
    write_files,
)

from skbof import Boxes
from skbof.datasets import load_annotations


def load_shapes(root, *shapes):
    content = {
        "shapes": [{"label": "cat"} | shape for shape in shapes],
        "imagePath": r"..\images\a.png",
    }
    write_files(root, {"json/1.json": json.dumps(content), "images/a.png": None})
    _, boxes = load_annotations(root)
    assert load_annotations(root / "json/1.json")[1] == boxes
    return boxes[0]


@pytest.mark.parametrize(
    ("shape_type", "points"),
    [
        ("rectangle", [[30, 10], [20, 20]]),
        ("polygon", [[20, 10], [30, 12], [25, 20]]),
        (None, [[20, 10], [30, 12], [25, 20]]),
        ("circle", [[25, 15], [28, 19]]),
    ],
)
def test_shape_gives_enclosing_box(tmp_path, shape_type, points):
    boxes = load_shapes(tmp_path, {"shape_type": shape_type, "points": points})
    assert boxes == Boxes([[20, 10, 30, 20]], "cat")


def test_grouped_polygons_are_one_object(tmp_path):
    first_part = {"points": [[0, 0], [5, 0], [5, 5]], "group_id": 0}
    second_part = {"points": [[9, 9], [20, 9], [20, 30]], "group_id": 0}
    boxes = load_shapes(tmp_path, first_part, second_part, first_part | {"group_id": None})
    assert boxes.xyxy.tolist() == [[0, 0, 20, 30], [0, 0, 5, 5]]


@pytest.mark.parametrize(
    "shape", [{"points": [1, 2]}, {"shape_type": "circle", "points": [[1, 2]]}]
)
def test_invalid_shape_raises(tmp_path, shape):
    with pytest.raises(ValueError, match=r"1\.json, shapes\[0\]"):
        load_shapes(tmp_path, shape)
