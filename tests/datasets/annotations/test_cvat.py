"""CVAT XML files."""

import pytest
from annotation_samples import load_relative_paths, write_files

from skbof import Boxes
from skbof.datasets import load_annotations


def load_shapes(root, shapes):
    text = f'<annotations><image name="1.png" width="80" height="40">{shapes}</image></annotations>'
    write_files(root, {"annotations.xml": text, "images/1.png": None})
    return load_annotations(root)[1][0]


@pytest.mark.parametrize(
    "shape",
    [
        'box xtl="20" ytl="5" xbr="30" ybr="35"',
        'box xtl="10" ytl="15" xbr="40" ybr="25" rotation="90.00"',
        'polygon points="20,5;30.0,9;25,35"',
        'ellipse cx="25" cy="20" rx="15" ry="5" rotation="90"',
        'mask rle="1, 2" left="20" top="5" width="10" height="30"',
    ],
)
def test_shape_gives_enclosing_box(tmp_path, shape):
    boxes = load_shapes(tmp_path, f'<tag label="day"/><{shape} label="cat"/>')
    assert boxes == Boxes([[20, 5, 30, 35]], "cat")


def test_shape_without_area_warns(tmp_path):
    with pytest.warns(UserWarning, match="Dropped 1"):
        assert len(load_shapes(tmp_path, '<polyline label="lane" points="1,1;5,5"/>')) == 0


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ('<cuboid label="cat"/>', "<cuboid> is not supported"),
        ('<box xtl="1"/>', "no label"),
        ('<polygon label="cat" points="1,2;3"/>', "3 values"),
        ("</image><track/><image>", "CVAT for images"),
    ],
)
def test_invalid_shape_raises(tmp_path, shapes, message):
    with pytest.raises(ValueError, match=f"line 1: .*{message}"):
        load_shapes(tmp_path, shapes)


def test_project_requires_subset(tmp_path):
    images = '<image name="1.png" subset="Train"/><image name="1.png" subset="Test"/>'
    files = dict.fromkeys(["images/Train/1.png", "images/Test/1.png"])
    write_files(tmp_path, {"a.xml": f"<annotations>{images}</annotations>", **files})
    with pytest.raises(ValueError, match=r"\['Test', 'Train'\]"):
        load_annotations(tmp_path / "a.xml")
    assert load_relative_paths(tmp_path, subset="test") == ["images/Test/1.png"]
