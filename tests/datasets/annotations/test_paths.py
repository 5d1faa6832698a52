"""The rule that resolves image paths in every format."""

import json
import os

import pytest
from annotation_samples import (
    ROWS,
    VOC,
    load_relative_paths,
    write_files,
)

from skbof.datasets import load_annotations


def resolve_names(root, annotation_name, image_names, files):
    images = [{"id": index, "file_name": name} for index, name in enumerate(image_names)]
    content = json.dumps({"images": images, "annotations": []})
    write_files(root, {annotation_name: content, **dict.fromkeys(files)})
    return load_relative_paths(root, annotation_name)


@pytest.mark.parametrize(
    ("annotation_name", "image_name", "expected", "other_file"),
    [
        ("a.json", "1.png", "1.png", "images/1.png"),
        ("set/a.json", "../images/1.png", "images/1.png", "set/images/1.png"),
        ("a.json", r"..\..\media\upload\9\gear.png", "images/gear.png", "images/nut.png"),
        ("a.json", "/content/drive/x/images/val/7.jpg", "images/val/7.jpg", "images/train/7.jpg"),
        ("a.json", r"C:\data\Day\1.PNG", "frames/day/1.png", "frames/night/1.png"),
        ("a.json", "1.png", "images/1.png", "previews/1.png"),
        ("ann/instances_val.json", "1.png", "images/val/1.png", "images/train/1.png"),
        ("ann/test_annotations.json", "1.png", "test/1.png", "images/1.png"),
        ("out/a.json", "1.png", "data/day/1.png", "out/plot.png"),
    ],
)
def test_path_resolves_literally_or_by_suffix(
    tmp_path, annotation_name, image_name, expected, other_file
):
    assert resolve_names(tmp_path, annotation_name, [image_name], [expected, other_file]) == [
        expected
    ]


@pytest.mark.parametrize(
    ("annotation_name", "image_names", "files", "message"),
    [
        ("test_annotations.json", ["1.png"], ["images/1.png", "test_images/1.png"], "ambiguous"),
        ("a.json", ["1.png"], ["day/1.png", "night/1.png"], "ambiguous"),
        ("a.json", ["x/1.png", "y/1.png"], ["1.png"], "both describe"),
        ("a.json", ["train/1.png"], ["val/1.png"], "not an existing file"),
        ("a.json", ["day/1.png"], ["day/2.png", "night/1.png"], "not an existing file"),
        ("set/a.json", ["1.png"], ["other_set/images/1.png"], "not an existing file"),
        ("set/a.json", ["1.png"], ["other_set/1.png", "other_set/a.json"], "not an existing file"),
        ("set/a.json", ["train/1.png"], ["unrelated/1.png"], "not an existing file"),
        ("set/a.json", ["1.png", "2.png"], ["set/1.png", "images/2.png"], "not an existing file"),
    ],
)
def test_ambiguous_or_missing_image_path_raises(
    tmp_path, annotation_name, image_names, files, message
):
    with pytest.raises(ValueError, match=message):
        resolve_names(tmp_path, annotation_name, image_names, files)


def test_exact_letter_case_has_priority(tmp_path):
    files = ["images/A.png", "images/a.png"]
    write_files(tmp_path, dict.fromkeys(files))
    if len(os.listdir(tmp_path / "images")) == 1:
        pytest.skip("The file system is case-insensitive.")
    assert resolve_names(tmp_path, "a.json", ["a.png", "A.png"], files) == files[::-1]
    for name in "A.PNG", "images/A.PNG":
        with pytest.raises(ValueError, match=r"may be .*A\.png or .*a\.png"):
            resolve_names(tmp_path, "a.json", [name], files)
    write_files(tmp_path, {"a.yaml": "train: images\nnc: 2", "labels/a.txt": ROWS})
    assert list(map(len, load_annotations(tmp_path / "a.yaml")[1])) == [0, 2]
    write_files(tmp_path, {"xml/A.xml": VOC.format(name="a.png")})
    assert load_relative_paths(tmp_path) == files[:1]
