"""YOLO data sets."""

import pytest
from annotation_samples import (
    DATASETS,
    EXPECTED,
    ROWS,
    YAML,
    get_expected_boxes,
    load_relative_paths,
    load_sample,
    write_files,
)

from skbof import Boxes
from skbof.datasets import load_annotations

BOX = "0 .25 .5 .25 .5"
OTHER_BOX = "1 .75 .5 .25 .5"


def load_rows(root, rows, settings=""):
    config = f"train: .\nnames: [cat, dog]\n{settings}"
    write_files(root, {"a.yaml": config, "1.png": None, "1.txt": rows})
    return load_annotations(root / "a.yaml")[1][0]


def test_subset_selects_split(tmp_path):
    for subset, count in ("train", 2), ("val", 1), ("valid", 1):
        assert len(load_sample(tmp_path, "yolo", subset=subset)[0]) == count
    with pytest.raises(ValueError, match=r"\['train', 'val'\]"):
        load_sample(tmp_path, "yolo", subset="test")


def test_load_reads_image_list_and_scores(tmp_path):
    rows = ROWS.replace("0.5\n", "0.5 0.9\n").replace(" 1\n", " 1 0.2\n")
    files = {"set/all.txt": "./x/1.png\nx/2.png", "set/x/1.txt": rows}
    write_files(tmp_path, {**files, "set/x/1.png": None, "set/x/2.png": None})
    write_files(tmp_path, {"a.yml": "path: set\nval: all.txt\nnames: [007, 1.10]"})
    _, boxes = load_annotations(tmp_path / "a.yml")
    assert boxes == [Boxes(EXPECTED.xyxy, ["007", "1.10"], [0.9, 0.2]), Boxes([], scores=[])]


def test_orphans_exclude_notes_and_other_splits(tmp_path):
    files = {"images/a.png": None, "images/b.png": None, "Labels/classes.txt": "café\nno"}
    files |= {"Labels/A.txt": ROWS, "Labels/b.txt": ROWS, "images/a list.txt": "a.png"}
    write_files(tmp_path, {**files, "a.yaml": "train: images/a list.txt\nnames: [café, no]"})
    assert load_annotations(tmp_path / "a.yaml")[1] == [get_expected_boxes("yolo")]
    write_files(tmp_path, {"Labels/c.txt": ROWS})
    with pytest.warns(UserWarning, match=r"1 label files .*c\.txt"):
        load_annotations(tmp_path / "a.yaml")


def test_several_splits_require_subset(tmp_path):
    with pytest.raises(ValueError, match=r"several subsets, \['train', 'val'\]"):
        load_sample(tmp_path, "yolo", subset=None)
    assert len(load_sample(tmp_path, "yolo", "valid/", "../train/", subset=None)[0]) == 2


def test_split_without_labels_warns_alone_and_raises_with_others(tmp_path):
    load_sample(tmp_path, "yolo")
    (tmp_path / "valid/labels").rename(tmp_path / "valid/annotations")
    message = r"split 'val'.*labels.3\.txt or "
    with pytest.raises(ValueError, match=message):
        load_annotations(tmp_path / "a.yaml", subset=["train", "val"])
    with pytest.warns(UserWarning, match=message) as caught:
        assert load_annotations(tmp_path / "a.yaml", subset="val")[1] == [Boxes([])]
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("orphan", ["labels/more/2.txt", "images/two.TXT"])
def test_orphan_label_files_warn(tmp_path, orphan):
    write_files(tmp_path, {f"train/{orphan}": ROWS, "valid/labels/9.txt": ROWS})
    with pytest.warns(UserWarning, match="2 label files that match no image.*train") as caught:
        assert load_sample(tmp_path, "yolo")[1][0] == get_expected_boxes("yolo")
    assert [warning.filename for warning in caught] == [load_sample.__code__.co_filename]


def test_label_file_may_keep_image_extension(tmp_path):
    write_files(tmp_path, {"train/labels/2.png.txt": ROWS})
    assert load_sample(tmp_path, "yolo")[1][1] == get_expected_boxes("yolo")


def test_label_file_shared_by_two_images_raises(tmp_path):
    write_files(tmp_path, {"1.jpg": None})
    with pytest.raises(ValueError, match=r"1\.txt is ambiguous"):
        load_rows(tmp_path, BOX)


@pytest.mark.parametrize(
    ("first_end", "second_end", "scores"),
    [
        ("14", "1", None),
        ("0", "1", None),
        ("14.0", "2.0", None),
        (".5", "1", [0.5, 1]),
        (".5 14", ".25 1", [0.5, 0.25]),
        (".5 1", ".25 1", [0.5, 0.25]),
        (".5 14", ".25", [0.5, 0.25]),
        (".25 .5 2 0 0 0", ".75 .5 1 .7 .4 2", None),
        (".25 .5 1 0 0 0", ".75 .5 1 .7 .4 1", None),
        (".25 .5 2.000", ".75 .5 1.000", None),
    ],
)
def test_rows_may_end_in_score_track_id_or_keypoints(tmp_path, first_end, second_end, scores):
    boxes = load_rows(tmp_path, f"{BOX} {first_end}\n{OTHER_BOX} {second_end}")
    assert boxes == Boxes([[10, 10, 30, 30], [50, 10, 70, 30]], ["cat", "dog"], scores)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (f"{BOX} .5 1\n{BOX} .5 .75", [[20, 20, 40, 40], [20, 20, 40, 30]]),
        ("0 .4 .4 .6 .4 .6 .6 .4 .6", [[32, 16, 48, 24]]),
        (f"{BOX}\n0 0.40 0.40 0.60 0.40 0.60 0.60 0.40 0.60", [[10, 10, 30, 30], [32, 16, 48, 24]]),
        ("0 .4 .4 .6 .4 .5 .5 .6 .6 .4 .6", [[32, 16, 48, 24]]),
        ("0 0 0 1 0 1 1 0 1 .5 .5", [[0, 0, 80, 40]]),
        ("0 .25 .25 .75 .25 .75 .75 .25 .75 .5 14", [[20, 10, 60, 30]]),
    ],
)
def test_polygon_gives_enclosing_box(tmp_path, rows, expected):
    assert load_rows(tmp_path, rows).xyxy.tolist() == expected


def test_kpt_shape_separates_keypoints_from_score(tmp_path):
    boxes = load_rows(tmp_path, f"{BOX} .2 .4 .3 .6 .5", "kpt_shape: [2, 2]")
    assert boxes == Boxes([[10, 10, 30, 30]], "cat", 0.5)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (f"{BOX} {OTHER_BOX}", "", "line 1.* several boxes"),
        (f"{BOX} .9 {OTHER_BOX} .8", "", "line 1.* several boxes"),
        (f"{BOX}\n{BOX}{OTHER_BOX}", "", "line 2.* several boxes"),
        ("0 0.250 0.500 0.250 0.5001 0.750 0.500 0.250 0.500", "", "line 1.* several boxes"),
        ("0 .5 .5 .2 .4 .45 .4 .55 .6", "", "line 1.* kpt_shape"),
        (f"{BOX} .2 .4 2 {OTHER_BOX} .7 .4 2", "kpt_shape: [1, 3]", "line 1.* kpt_shape"),
        (f"{BOX} .9\n{OTHER_BOX} 14", "", "line 2.* track id"),
    ],
)
def test_ambiguous_rows_raise(tmp_path, rows, settings, message):
    with pytest.raises(ValueError, match=message):
        load_rows(tmp_path, rows, settings)


@pytest.mark.parametrize(
    ("config", "labels"),
    [
        ("train: train/images\nnc: 2", ["0", "1"]),
        ("base: &base {train: train/images, names: [a, b]}\n<<: *base", ["a", "b"]),
        ("train: [train/images/1.png]\nnames: [a, b]", ["a", "b"]),
        ("train: /content/drive/x/train/images\ntest: missing\nnames: [a, b]", ["a", "b"]),
    ],
)
def test_load_accepts_yaml_variants(tmp_path, config, labels):
    assert (
        load_sample(tmp_path, "yolo", YAML, config, subset="train")[1][0].labels.tolist() == labels
    )


def test_literal_split_path_has_priority(tmp_path):
    for prefix in "", "config/":
        write_files(
            tmp_path, {f"{prefix}images/train/1.png": None, f"{prefix}labels/train/1.txt": BOX}
        )
    write_files(tmp_path, {"config/a.yaml": "train: ../images/train\nval: ../val/images\nnc: 1"})
    assert load_relative_paths(tmp_path, "config/a.yaml", subset="train") == ["images/train/1.png"]
    with pytest.raises(FileNotFoundError, match="val/images"):
        load_annotations(tmp_path / "config/a.yaml", subset="val")


def test_image_list_resolves_foreign_paths(tmp_path):
    for split in "train", "val":
        write_files(tmp_path, {f"images/{split}/1.png": None, f"labels/{split}/1.txt": BOX})
    write_files(
        tmp_path, {"a.yaml": "train: list.txt\nnc: 1", "list.txt": "data/images/train/1.png"}
    )
    assert load_relative_paths(tmp_path, "a.yaml") == ["images/train/1.png"]


@pytest.mark.parametrize("class_file", ["classes.txt", "labels/classes.txt", "obj.names"])
def test_load_reads_directory_without_yaml(tmp_path, class_file):
    files = {"images/1.png": None, "images/2.png": None, "plot.png": None, "labels/1.txt": ROWS}
    write_files(tmp_path, files)
    assert load_annotations(tmp_path)[1][0].labels.tolist() == ["0", "1"]
    write_files(tmp_path, {class_file: "café\nno\n"})
    for name in "", class_file:
        assert load_annotations(tmp_path / name)[1] == [get_expected_boxes("yolo"), Boxes([])]
    write_files(tmp_path, {class_file: "café\n\nno\n"})
    with pytest.raises(ValueError, match="line 2 is blank"):
        load_annotations(tmp_path)


def test_directory_without_yaml_requires_subset(tmp_path):
    write_files(tmp_path, DATASETS["yolo"][1])
    (tmp_path / "a.yaml").unlink()
    with pytest.raises(ValueError, match=r"\['train', 'valid'\]"):
        load_annotations(tmp_path)
    assert load_relative_paths(tmp_path, subset="val") == ["valid/images/3.png"]


@pytest.mark.parametrize("name", ["", "obj.data", "obj.names"])
def test_load_reads_darknet_files(tmp_path, name):
    config = "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/"
    files = {"obj.data": config, "obj.names": "café\nno", "train.txt": "data/obj_train_data/1.png"}
    write_files(tmp_path, {**files, "obj_train_data/1.png": None, "obj_train_data/1.txt": ROWS})
    assert load_annotations(tmp_path / name)[1] == [get_expected_boxes("yolo")]
