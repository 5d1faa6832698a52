import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import train_test_split

from skbof import Boxes
from skbof.boxes import as_boxes, check_boxes, has_score_column

XYXY = [[0, 0, 4, 3], [5, 1, 7, 6], [2, 2, 9, 9]]
FRAME = pd.DataFrame(XYXY, columns=["xmin", "ymin", "xmax", "ymax"]).iloc[:, [0, 2, 1, 3]]


@pytest.fixture
def boxes():
    return Boxes(XYXY, ["cat", "dog", "cat"], [0.9, 0.2, 0.5], [False, False, True])


def test_constructor_fills_defaults():
    default_boxes = Boxes(XYXY)
    assert (len(default_boxes), default_boxes.scores) == (3, None)
    assert_array_equal(np.asarray(default_boxes), XYXY)
    assert default_boxes.labels.tolist() == ["object"] * 3
    assert default_boxes.ignore.tolist() == [False] * 3
    assert Boxes([], [], [], []).xyxy.shape == (0, 4)
    assert Boxes([], []) == Boxes([]) != default_boxes


@pytest.mark.parametrize("key", [slice(None, None, 2), [0, -1], np.array([True, False, True])])
def test_indexing_keeps_all_attributes(boxes, key):
    assert boxes[key] == Boxes(XYXY[::2], "cat", [0.9, 0.5], [False, True])


def test_indexing_accepts_scalar_and_empty_keys(boxes):
    assert list(boxes)[1] == boxes[1] == Boxes([XYXY[1]], "dog", 0.2)
    assert len(boxes[[]]) == len(boxes[boxes.scores > 1]) == 0
    with pytest.raises(TypeError, match="xyxy"):
        boxes[:, 0]


def test_constructor_copies_input():
    xyxy = np.array(XYXY, float)
    Boxes(xyxy).xyxy *= 2
    assert_array_equal(xyxy, XYXY)


def test_boxes_support_pandas_pickle_and_train_test_split(boxes):
    assert Boxes(XYXY, pd.Series(["cat", "dog", "cat"]), boxes.scores, boxes.ignore) == boxes
    assert pickle.loads(pickle.dumps(boxes)) == eval(repr(boxes)) == boxes
    assert train_test_split([boxes, boxes[0]], shuffle=False) == [[boxes], [boxes[0]]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"xyxy": XYXY[0]}, r"Pass \[box\]"),
        ({"xyxy": [[5, 5, 2, 2]]}, "inverted"),
        ({"labels": ["cat"]}, "labels .* 3 boxes"),
        ({"labels": ["cat", None, "dog"]}, "labels"),
        ({"labels": pd.Series(["cat", np.nan, "dog"])}, "labels"),
        ({"scores": [1, np.nan, 2]}, "scores .* NaN"),
        ({"scores": list("abc")}, "scores"),
        ({"ignore": ["no"] * 3}, "ignore"),
        ({"crowd": [True]}, "crowd .* 3 boxes"),
        ({"labels": pd.Series(["cat", pd.NA, "dog"], dtype="string")}, "labels"),
        ({"xyxy": pd.DataFrame(XYXY, columns=["x", "y", "width", "height"])}, "two corners"),
        ({"xyxy": pd.DataFrame(XYXY, columns=["xmin", "xmax", "ymin", "y_mx"])}, "y_mx"),
        ({"xyxy": FRAME.assign(XMIN=0)}, "xmin occurs 2 times"),
        ({"xyxy": FRAME.assign(filename=["a", "a", "b"])}, "2 images"),
    ],
)
def test_constructor_rejects_invalid_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        Boxes(**{"xyxy": XYXY, **arguments})


def test_crowd_implies_ignore():
    boxes = Boxes(XYXY, ignore=[1, 0, 0], crowd=[0, 1, 0])
    assert boxes.ignore.tolist() == [True, True, False]
    assert boxes.crowd.tolist() == [False, True, False]
    assert boxes[1] == Boxes([XYXY[1]], crowd=True) != Boxes([XYXY[1]], ignore=True)
    assert pickle.loads(pickle.dumps(boxes)) == eval(repr(boxes)) == boxes
    assert Boxes(XYXY).crowd.tolist() == [False] * 3


def test_unpickling_adds_missing_crowd_attribute(boxes):
    expected = boxes[:]
    del boxes.crowd
    assert pickle.loads(pickle.dumps(boxes)) == expected


@pytest.mark.parametrize(
    "column_names",
    [
        ["xmin", "xmax", "ymin", "ymax"],
        ["X_Min", "X_Max", " y min", "y-max"],
        ["x0", "x1", "y0", "y1"],
        ["x1", "x2", "y1", "y2"],
        ["left", "right", "top", "bottom"],
    ],
)
def test_dataframe_is_read_by_column_name(column_names):
    frame = FRAME.set_axis(column_names, axis=1)
    assert Boxes(frame) == as_boxes(frame, "boxes") == Boxes(XYXY)
    assert_array_equal(check_boxes(frame, "boxes"), XYXY)


def test_dataframe_without_column_names_is_read_by_index():
    assert Boxes(pd.DataFrame(XYXY)) == Boxes(XYXY)


def test_dataframe_supplies_attributes(boxes):
    frame = FRAME.assign(difficult=boxes.ignore, confidence=boxes.scores, width=80)
    frame.insert(0, "class", boxes.labels)
    assert Boxes(frame) == as_boxes(frame, "boxes", scored=True, label="bird") == boxes
    assert Boxes(frame, "bird").labels.tolist() == ["bird"] * 3
    assert as_boxes(FRAME, "boxes", label="bird") == Boxes(XYXY, "bird")
    assert len(as_boxes(FRAME[:0], "boxes", scored=True)) == len(Boxes(frame[:0])) == 0
    assert has_score_column(frame)
    assert not has_score_column(FRAME.assign(label=1))
    with pytest.raises(ValueError, match="detections has no scores"):
        as_boxes(FRAME.assign(label=1), "detections", scored=True)


def test_unpickling_migrates_boxes_of_release_0_2():
    path = Path(__file__).with_name("stored") / "small-objects-2.pickle"
    _, (boxes, *_) = pickle.loads(path.read_bytes())
    assert boxes == Boxes(boxes.xyxy, boxes.labels, boxes.scores)
    assert boxes.crowd.tolist() == [False] * len(boxes)
