"""COCO files."""

import json

import pytest
from annotation_samples import (
    COCO,
    DATASETS,
    load_sample,
    write_files,
)

from skbof import Boxes
from skbof.datasets import load_annotations

RLE_MASK = {"counts": [5, 3], "size": [40, 80]}


def load_entries(root, *entries):
    annotations = [
        {"image_id": 70, "category_id": 9, "bbox": [10, 15, 30, 10]} | entry for entry in entries
    ]
    return load_sample(
        root, "coco", COCO, json.dumps(json.loads(COCO) | {"annotations": annotations})
    )[1][0]


def test_load_reads_official_layout(tmp_path):
    write_files(
        tmp_path, {"val2017/1.png": None, "val2017/2.png": None, "ann/all_val2017.json": COCO}
    )
    paths, _ = load_annotations(tmp_path / "ann" / "all_val2017.json")
    assert paths[0] == str(tmp_path / "val2017" / "1.png")


@pytest.mark.parametrize(
    ("rotation", "expected"),
    [
        (90, [20, 5, 30, 35]),
        (-270.0, [20, 5, 30, 35]),
        (180, [10, 15, 40, 25]),
        ("left", [10, 15, 40, 25]),
        (135, [25 - 200**0.5, 20 - 200**0.5, 25 + 200**0.5, 20 + 200**0.5]),
    ],
)
def test_rotation_gives_enclosing_box(tmp_path, rotation, expected):
    boxes = load_entries(tmp_path, {"attributes": {"rotation": rotation}})
    assert boxes.xyxy[0].tolist() == pytest.approx(expected)


def test_iscrowd_is_ignored_if_category_has_only_rle_crowds(tmp_path):
    mask = {"iscrowd": 1, "segmentation": RLE_MASK}
    boxes = load_entries(tmp_path, mask, mask | {"category_id": 2}, {"category_id": 2})
    assert boxes.crowd.tolist() == boxes.ignore.tolist() == [False, True, False]


def test_ignore_is_not_crowd(tmp_path):
    assert load_entries(tmp_path, {"ignore": 1}) == Boxes([[10, 15, 40, 25]], "café", ignore=True)


@pytest.mark.parametrize("bbox", [None, []])
def test_polygon_replaces_missing_bbox(tmp_path, bbox):
    polygons = [[10, 5, 20, 5, 20, 9], [25, 20, 30, 20, 30, 25]]
    boxes = load_entries(tmp_path, {"bbox": bbox, "segmentation": polygons})
    assert boxes.xyxy.tolist() == [[10, 5, 30, 25]]


def test_normalized_coordinates_raise(tmp_path):
    small_box = {"bbox": [0.5, 0.5, 0.9, 0.2]}
    assert len(load_entries(tmp_path, small_box, {})) == 2
    with pytest.raises(ValueError, match=r"a\.json, annotations\[0\].* normalised"):
        load_entries(tmp_path, small_box)


def test_results_list_requires_reference(tmp_path):
    result = {"image_id": 3, "category_id": 2, "bbox": [1, 2, 3, 4], "score": 0.5}
    write_files(tmp_path, {**DATASETS["coco"][1], "out/results.json": json.dumps([result] * 2)})
    results_path = tmp_path / "out/results.json"
    paths, boxes = load_annotations(results_path, reference=tmp_path / "a.json")
    assert list(paths) == list(load_annotations(tmp_path / "a.json")[0])
    assert boxes == [Boxes([], scores=[]), Boxes([[1, 2, 4, 6]] * 2, "no", 0.5)]
    with pytest.raises(ValueError, match="reference="):
        load_annotations(results_path)
    with pytest.raises(ValueError, match="not a COCO results list"):
        load_annotations(tmp_path / "a.json", reference=tmp_path / "a.json")
