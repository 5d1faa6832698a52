"""save_annotations, and loading what it wrote."""

import json
import ntpath
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from annotation_samples import (
    COCO,
    DATASETS,
    EXPECTED,
    load_relative_paths,
    write_files,
)
from PIL import Image

from skbof import Boxes
from skbof.datasets import load_annotations, save_annotations


@pytest.fixture
def paths(tmp_path):
    write_files(tmp_path, {"set/写真.png": None, "set/2.png": None, "out/keep": ""})
    return [str(tmp_path / "set" / name) for name in ("写真.png", "2.png")]


def test_save_writes_coco_tables(tmp_path, paths):
    detections = Boxes(EXPECTED.xyxy, EXPECTED.labels, [0.5, 0.25], EXPECTED.ignore)
    save_annotations(tmp_path / "out" / "a.json", paths, [detections, []])
    content = json.loads((tmp_path / "out" / "a.json").read_text("ascii"))
    image = {"id": 1, "file_name": "../set/写真.png", "height": 40, "width": 80}
    assert content["images"][0] == image
    assert content["categories"] == [{"id": 1, "name": "café"}, {"id": 2, "name": "no"}]
    assert content["annotations"][1] == {
        **{"id": 2, "image_id": 1, "category_id": 2, "bbox": [0, 10, 40, 30]},
        **{"area": 1200, "iscrowd": 1, "score": 0.25},
    }
    loaded_paths, boxes = load_annotations(tmp_path / "out" / "a.json")
    assert (list(loaded_paths), boxes) == (paths, [detections, Boxes([], scores=[])])


def test_save_writes_arrays_through_symlink(tmp_path, paths):
    (tmp_path / "set" / "link").symlink_to(tmp_path / "out")
    output_path = tmp_path / "set" / "link" / "a.json"
    save_annotations(output_path, paths, [np.array([[1, 2, 3, 4, 9]]), Boxes([[0, 0, 5, 5]], 7)])
    _, boxes = load_annotations(output_path)
    assert boxes == [Boxes([[1, 2, 3, 4]], scores=9), Boxes([[0, 0, 5, 5]], 7)]


def test_failed_save_keeps_existing_file(tmp_path, paths):
    output_path = tmp_path / "out" / "a.json"
    output_path.write_text("old")
    for images, boxes, message in [
        (paths, [EXPECTED], "2 images"),
        (paths, EXPECTED, r"pass \[boxes\]"),
        ([paths[0], "missing.png"], [[], []], r"Image 1 \(missing"),
        ([np.zeros((4, 4))], [[]], "not a path"),
        (paths, [[], Boxes([[0, 0, 1, 1]], scores=np.inf)], "JSON"),
    ]:
        with pytest.raises(ValueError, match=message):
            save_annotations(output_path, images, boxes)
    with pytest.raises(ValueError, match=r"end in \.json"):
        save_annotations(tmp_path / "out" / "a.xml", paths, [[], []])
    with pytest.raises(FileNotFoundError, match=r"missing.a\.json: its "):
        save_annotations(tmp_path / "missing" / "a.json", paths, [[], []])
    assert output_path.read_text() == "old"
    assert sorted(os.listdir(tmp_path / "out")) == ["a.json", "keep"]


def test_save_writes_scores_from_rows(tmp_path):
    Image.new("L", (80, 40)).save(tmp_path / "1.png")
    save_annotations(tmp_path / "boxes.json", [tmp_path / "1.png"], [[[30, 10, 50, 30, 0.5]]])
    _, boxes = load_annotations(tmp_path / "boxes.json")
    assert boxes == [Boxes([[30, 10, 50, 30]], scores=[0.5])]


@pytest.mark.parametrize(
    "boxes",
    [
        Boxes([[0, 0, 5, 5]] * 2, [10, 2]),
        Boxes([[0, 0, 5, 5]] * 2, [True, False]),
        Boxes([[0, 0, 5, 5]] * 4, ["", " cat", "cat", "7"]),
        Boxes([[0, 0, 5, 5]] * 2, ["e\N{COMBINING ACUTE ACCENT}", "é"]),
        Boxes([[0, 0, 5, 5]] * 4, ignore=[0, 0, 1, 0], crowd=[0, 0, 0, 1]),
        Boxes(np.random.default_rng(0).random((99, 4)) * [3, 3, 30, 30] + [-3, -3, 1, 1], 1.5),
    ],
)
def test_boxes_round_trip(tmp_path, paths, boxes):
    save_annotations(tmp_path / "a.json", paths[:1], [boxes])
    assert load_annotations(tmp_path / "a.json")[1] == [boxes]


def test_file_name_keeps_leading_space(tmp_path):
    names = [" 1.png", "1.png"]
    write_files(tmp_path, dict.fromkeys(names))
    save_annotations(tmp_path / "a.json", [tmp_path / name for name in names], [[], []])
    assert load_relative_paths(tmp_path, "a.json") == names


def test_image_on_another_drive_gets_absolute_path(tmp_path, paths, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", lambda *_: ntpath.relpath("D:/1.png", "C:/out"))
        save_annotations(tmp_path / "out/a.json", paths, [[], []])
    assert list(load_annotations(tmp_path / "out/a.json")[0]) == paths


def test_save_reads_dataframe_by_column_name(tmp_path, paths):
    frame = pd.DataFrame({"xmin": [1], "xmax": [9], "ymin": [2], "ymax": [5], "class": [3]})
    save_annotations(tmp_path / "a.json", paths[:1], [frame])
    assert load_annotations(tmp_path / "a.json")[1] == [Boxes([[1, 2, 9, 5]], 3)]


def test_file_of_release_0_2_loads_unchanged(tmp_path):
    text = (Path(__file__).parents[2] / "stored/annotations-2.json").read_text()
    write_files(tmp_path, {"a.json": text, "1.png": None, "2.png": None, "3.png": None})
    assert load_annotations(tmp_path / "a.json")[1] == [
        EXPECTED[[0, 0, 1]],
        Boxes([[1.5, 2, 3, 4], [90, 0, 99, 9]], "7", [0.5, 0.25]),
        Boxes([], scores=[]),
    ]


@pytest.mark.parametrize("image_directory", ["set", "elsewhere/images"])
def test_reference_supplies_ids(tmp_path, image_directory):
    write_files(tmp_path / image_directory, {"1.png": None, "2.png": None})
    write_files(tmp_path, {"set/a.json": COCO.replace('"unused"', '"no"')})
    paths = [tmp_path / image_directory / name for name in ("2.png", "1.png")]
    detections = [Boxes([[1, 2, 4, 6]], "no", 0.5), Boxes([[1, 2, 4, 6]], "café", 0.25)]
    save_annotations(
        tmp_path / "results.json", paths, detections, reference=tmp_path / "set/a.json"
    )
    assert json.loads((tmp_path / "results.json").read_text()) == [
        {"image_id": 3, "category_id": 2, "bbox": [1, 2, 3, 4], "score": 0.5},
        {"image_id": 70, "category_id": 9, "bbox": [1, 2, 3, 4], "score": 0.25},
    ]


@pytest.mark.parametrize(
    ("output_name", "image_name", "boxes", "message"),
    [
        ("results.json", "1.png", Boxes([[0, 0, 5, 5]], "bird", 1), "'bird'.*café"),
        ("results.json", "1.png", Boxes([[0, 0, 5, 5]], "no"), r"boxes\[0\] has no scores"),
        ("results.json", "train/1.png", [], "Image 0 .* matches 0"),
        ("a.json", "1.png", [], "path and reference"),
    ],
)
def test_reference_rejects_mismatch(tmp_path, output_name, image_name, boxes, message):
    write_files(tmp_path, {**DATASETS["coco"][1], "train/1.png": None})
    with pytest.raises(ValueError, match=message):
        save_annotations(
            tmp_path / output_name, [tmp_path / image_name], [boxes], reference=tmp_path / "a.json"
        )
    assert (tmp_path / "a.json").read_text("utf-8") == COCO
    assert not (tmp_path / "results.json").exists()
