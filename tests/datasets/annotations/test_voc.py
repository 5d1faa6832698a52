"""PASCAL VOC files."""

import os

import pytest
from annotation_samples import VOC, load_relative_paths, load_sample, write_files

from skbof import Boxes
from skbof.datasets import load_annotations


def format_voc(objects):
    return f"<annotation>{objects}</annotation>"


def format_bndbox(xmin, ymin, xmax, ymax):
    corners = f"<xmin>{xmin}</xmin><ymin>{ymin}</ymin><xmax>{xmax}</xmax><ymax>{ymax}</ymax>"
    return f"<bndbox>{corners}</bndbox>"


def format_object(*xyxy, extra=""):
    return f"<object><name>cat</name>{format_bndbox(*xyxy)}{extra}</object>"


def load_objects(root, objects):
    write_files(root, {"1.xml": format_voc(objects), "1.png": None})
    return load_annotations(root)[1][0].xyxy.tolist()


def test_subset_raises_without_splits(tmp_path):
    with pytest.raises(ValueError, match=r"has no subsets.*Omit subset"):
        load_sample(tmp_path, "voc", subset="train")


@pytest.mark.parametrize(
    ("xml", "file_name", "image", "other_images"),
    [
        ("a/1.xml", "2.jpg", "a/1.JPG", ["a/2.jpg", "b/1.jpg"]),
        ("xml/1.xml", "1", "img/1.jpg", ["SegmentationClass/1.png", "previews/1.jpg"]),
        ("xml/1.xml", "D:\\x\\photo.bmp", "photos/photo.png", []),
        ("1.xml", "1.png", "1.png", ["1.jpg"]),
        ("1.png.xml", "", "1.png", []),
        ("annotations/val/1.xml", "1.png", "images/val/1.png", ["images/train/1.png"]),
    ],
)
def test_load_resolves_image(tmp_path, xml, file_name, image, other_images):
    write_files(
        tmp_path, {xml: VOC.format(name=file_name), **dict.fromkeys([image, *other_images])}
    )
    assert list(load_annotations(tmp_path)[0]) == [str(tmp_path / image)]


@pytest.mark.parametrize("path", ["Annotations", "Annotations/1.xml"])
def test_load_accepts_path_inside_dataset(tmp_path, path):
    paths, _ = load_sample(tmp_path, "voc")
    assert load_annotations(tmp_path / path)[0] == paths


def test_missing_image_is_not_substituted(tmp_path):
    write_files(tmp_path, {"a/1.xml": VOC, "b/1.xml": VOC, "b/1.png": None, "masks/1.png": None})
    with pytest.raises(FileNotFoundError, match=r"a.1\.xml"):
        load_annotations(tmp_path)
    write_files(tmp_path, {"a/1.png": None, "a/2.xml": VOC.format(name="1.png")})
    with pytest.raises(ValueError, match="both describe"):
        load_annotations(tmp_path)


def test_subset_selects_split(tmp_path):
    for name in "1", "b 1", "3":
        write_files(tmp_path, {f"Annotations/{name}.xml": VOC, f"JPEGImages/{name}.png": None})
    image_sets = {"val": "3\n\nb 1\n3\n", "cat_val": "3 -1\nb 1  1", "bad": "3.png\n4"}
    write_files(tmp_path, {f"ImageSets/Main/{name}.txt": text for name, text in image_sets.items()})
    for subset in "val", "VAL", "cat_val":
        paths, _ = load_annotations(tmp_path, subset=subset)
        assert [os.path.basename(path) for path in paths] == ["3.png", "b 1.png"]
    with pytest.raises(ValueError, match=r"bad\.txt, line 2"):
        load_annotations(tmp_path, subset="bad")
    with pytest.raises(ValueError, match=r"\['bad', 'cat_val', 'val'\]"):
        load_annotations(tmp_path, subset="test")


def test_several_splits_require_subset(tmp_path):
    for name in "123":
        write_files(
            tmp_path, {f"set/Annotations/{name}.xml": VOC, f"set/JPEGImages/{name}.png": None}
        )
    write_files(
        tmp_path / "set/ImageSets/Main", {"train.txt": "2\n1", "cat_train.txt": "1 -1\n2  1"}
    )
    assert len(load_relative_paths(tmp_path)) == 3
    write_files(tmp_path / "set/ImageSets/Main", {"test.txt": "3"})
    for name in "", "set", "set/Annotations":
        with pytest.raises(ValueError, match=r"several subsets, \['cat_train', 'test', 'train'\]"):
            load_annotations(tmp_path / name)
        paths = load_relative_paths(tmp_path, name, subset=["test", "train", "cat_train"])
        assert paths == [f"set/JPEGImages/{index}.png" for index in "321"]


def test_split_directories_are_subsets(tmp_path):
    for split in "train", "test":
        write_files(tmp_path / split, {"1.xml": VOC, "1.png": None})
    with pytest.raises(ValueError, match=r"\['test', 'train'\]"):
        load_annotations(tmp_path)
    assert load_relative_paths(tmp_path, subset="test") == ["test/1.png"]


@pytest.mark.parametrize("xmin", [0, 2.5, -1])
def test_zero_based_dataset_is_not_offset_in_any_subset(tmp_path, xmin):
    files = {"train/1.xml": format_voc(format_object(5, 5, 12, 12)), "train/1.png": None}
    write_files(tmp_path, files)
    assert load_annotations(tmp_path)[1] == [Boxes([[4, 4, 12, 12]], "cat")]
    write_files(
        tmp_path, {"val/2.xml": format_voc(format_object(xmin, 3, 12, 12)), "val/2.png": None}
    )
    assert load_annotations(tmp_path, subset="train")[1] == [Boxes([[5, 5, 12, 12]], "cat")]
    assert load_annotations(tmp_path, subset="val")[1] == [Boxes([[xmin, 3, 12, 12]], "cat")]


def test_rotation_gives_enclosing_box(tmp_path):
    rotation = (
        "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    )
    assert load_objects(tmp_path, format_object(10, 15, 40, 25, extra=rotation)) == [
        [20, 5, 30, 35]
    ]


def test_load_reads_nested_objects_and_second_bndbox(tmp_path):
    element = format_object(1, 1, 5, 5, extra=format_bndbox(11, 11, 20, 20))
    assert load_objects(tmp_path, f"<objects>{element}</objects>") == [
        [0, 0, 5, 5],
        [10, 10, 20, 20],
    ]


def test_normalized_coordinates_raise(tmp_path):
    with pytest.raises(ValueError, match=r"1\.xml.* normalised"):
        load_objects(tmp_path, format_object(0.1, 0.2, 0.5, 1))


@pytest.mark.parametrize(
    ("xml", "image"),
    [("Annotations/{}/0.xml", "JPEGImages/{}/0.png"), ("{}/xml/0.xml", "{}/img/0.png")],
)
def test_directories_may_share_file_names(tmp_path, xml, image):
    for name in "day", "night", "dusk":
        write_files(tmp_path, {xml.format(name): VOC, image.format(name): None})
    assert load_relative_paths(tmp_path) == [
        image.format(name) for name in ("day", "dusk", "night")
    ]


def test_image_set_entries_may_include_subdirectories(tmp_path):
    for name in "day/0", "night/0":
        write_files(tmp_path, {f"Annotations/{name}.xml": VOC, f"JPEGImages/{name}.png": None})
    write_files(tmp_path, {"ImageSets/Main/val.txt": "night/0\nday\\0.png"})
    assert load_relative_paths(tmp_path, subset="val") == [
        "JPEGImages/night/0.png",
        "JPEGImages/day/0.png",
    ]
    (tmp_path / "JPEGImages/night/0.png").rename(tmp_path / "JPEGImages/night/1.png")
    with pytest.raises(FileNotFoundError, match=r"night.0\.xml"):
        load_annotations(tmp_path, subset="val")
