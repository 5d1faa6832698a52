"""What load_annotations does in every format."""

from pathlib import Path

import pytest
from annotation_samples import (
    COCO,
    DATASETS,
    DLIB,
    EXPECTED,
    ROWS,
    VOC,
    get_expected_boxes,
    load_relative_paths,
    load_sample,
    write_files,
)
from PIL import Image

from skbof import Boxes
from skbof.datasets import load_annotations


@pytest.mark.parametrize("format_name", DATASETS)
@pytest.mark.parametrize(
    ("encoding", "old", "new"),
    [
        ("utf-8", "", ""),
        ("utf-8-sig", "\n", "\r\n"),
        ("utf-16", "\n", " \r"),
        ("utf-16-be", "é", "e\N{COMBINING ACUTE ACCENT}"),
    ],
)
def test_load_accepts_encodings_and_line_endings(tmp_path, format_name, encoding, old, new):
    paths, boxes = load_sample(tmp_path, format_name, old, new, encoding)
    assert list(paths) == [
        str(tmp_path / n) for n, text in DATASETS[format_name][1].items() if text is None
    ]
    assert boxes[0] == get_expected_boxes(format_name)
    other_boxes = {"dlib": [Boxes([[70, -5, 90, 4]])], "coco": [Boxes([])], "yolo": [Boxes([])] * 2}
    assert boxes[1:] == other_boxes.get(format_name, [])


@pytest.mark.parametrize(
    ("format_name", "old", "new", "encoding"),
    [
        ("voc", "xmin>", "XMin>", "utf-8"),
        ("voc", "<difficult>1", "<difficult>True", "utf-8"),
        ("voc", ">80<", ">0<", "utf-8"),
        ("voc", "<annotation>", '\n<?xml version="1.0" encoding="GBK"?><annotation>', "gbk"),
        ("voc", "<annotation>", '<?xml version="1.0" encoding="utf-16"?><annotation>', "utf-8"),
        ("dlib", "<dataset>", "<?xml version='1.0' encoding='ISO-8859-1'?><dataset>", "latin-1"),
        ("dlib", "images\\1.png", "Images/1.PNG", "utf-8"),
        ("coco", "bbox", "BBox", "utf-8"),
        ("coco", "2.0", '"2.0"', "utf-8"),
        ("yolo", "[café, no]", "\n  1: no\n  0: café", "utf-8"),
        ("yolo", "train: ../train/images", "Train: [train\\Images]", "utf-8"),
    ],
)
def test_load_accepts_syntax_variants(tmp_path, format_name, old, new, encoding):
    assert load_sample(tmp_path, format_name, old, new, encoding)[1][0] == get_expected_boxes(
        format_name
    )


@pytest.mark.parametrize(
    ("format_name", "old", "new"),
    [
        ("voc", "<xmax>30", "<xmax>11"),
        ("dlib", "width='20' height='20'", "width='20' height='0'"),
        ("coco", "5, 20, 20", "5, 0, 20"),
        ("yolo", "0.375 0.25", "0.375 0"),
    ],
)
def test_load_drops_boxes_without_area(tmp_path, format_name, old, new):
    with pytest.warns(UserWarning, match="Dropped 1 boxes") as caught:
        assert (
            load_sample(tmp_path, format_name, old, new)[1][0] == get_expected_boxes(format_name)[1]
        )
    assert [warning.filename for warning in caught] == [load_sample.__code__.co_filename]


ENTITY = '<!DOCTYPE a [<!ENTITY x "y">]><annotation>'


@pytest.mark.parametrize(
    ("format_name", "old", "new", "message"),
    [
        ("voc", "6.0", "6,5", r"1\.xml, line 7: <ymin> .* '6,5'"),
        ("voc", "<xmax>40</xmax>", "", r"1\.xml, line 9: <xmax> .* missing"),
        ("voc", "<xmax>30", "<xmax>3", r"1\.xml, line 4: .* negative"),
        ("voc", "<name>no</name>", "", r"1\.xml, line 9: .* no <name>"),
        ("voc", "<difficult>1", "<difficult>maybe", "0 or 1"),
        ("voc", "</size>", "", r"1\.xml, line 13 is not valid XML"),
        ("voc", "<annotation>", ENTITY, r"1\.xml, line 1: the entity x"),
        ("voc", ">80<", ">160<", r"1\.xml.* width 160 .*1\.png has width 80.* resized"),
        ("voc", "<xmin>11<", "<xmin>11</xmin><xmin>12<", r"line 7: .* second <xmin>"),
        ("voc", "<name>no</name>", "<name>no</name><name>yes</name>", "several names"),
        ("voc", "object>", "item>", r"1\.xml, line 7: <bndbox> must be a child"),
        ("voc", "<xmax>40</xmax><xmin>1<", "<xmax>99</xmax><xmin>90<", r"1\.xml, line 9.* outside"),
        ("dlib", "top='-5'", "top='-9'", r"a\.xml, line 6.* outside"),
        ("coco", "10, 5, 20", "80, 5, 20", r"a\.json, annotations\[0\].* outside"),
        ("coco", '"annotations"', '"annotation"', r'a\.json has no "annotations"'),
        ("coco", "1}]}", '1}], "annotations": []}', '"annotations" twice'),
        ("yolo", "0 0.25 0.375", "0 1.25 0.375", r"1\.txt, line 1.* outside"),
        ("dlib", "left='10'", "left='nan'", r"a\.xml, line 3: left"),
        ("dlib", "2.png", "missing.png", r"missing\.png.* not an existing file.*a\.xml, line 6"),
        ("coco", "2.png", "missing.png", r"missing\.png.*a\.json, images\[1\]"),
        ("coco", '"id": 3', '"id": 70', "used twice"),
        ("coco", '"70"', "71", r"a\.json, annotations\[1\]: no image"),
        ("coco", "2.0", "5", "no category"),
        ("coco", "5, 20, 20", "5, 20", r"annotations\[0\]: bbox"),
        ("coco", "1}]}", "1}]", r"a\.json is not valid JSON.* line 6"),
        ("coco", '"images"', '"frames"', "not a COCO file"),
        ("yolo", " 0.375 0.25 0.5", "", r"1\.txt, line 1: expected"),
        ("yolo", "1  0", "2  0", r"1\.txt, line 3: the class 2"),
        ("yolo", "0.375", "15", "not pixels"),
        ("yolo", "valid/", "missing/", r"a\.yaml names missing/images"),
        ("yolo", "[café, no]", "café", "names must list"),
        ("yolo", "/missing", "!!python/object/apply:os.getcwd []", r"a\.yaml is not valid YAML"),
    ],
)
def test_errors_report_source_location(tmp_path, format_name, old, new, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load_sample(tmp_path, format_name, old, new)


def test_invalid_bytes_raise_only_in_labels(tmp_path):
    with pytest.raises(ValueError, match=r"1\.xml.* UTF-8"):
        load_sample(tmp_path, "voc", encoding="cp1252")
    text = VOC.replace("café", "cat").replace("missing", "Müller")
    write_files(tmp_path, {"Annotations/1.xml": text}, "cp1252")
    assert load_annotations(tmp_path)[1][0].labels[0] == "cat"


def test_boxes_refer_to_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for format_name, image in ("yolo", "train/images/1.png"), ("voc", "JPEGImages/1.png"):
        load_sample(tmp_path / format_name, format_name)
        Image.new("L", (40, 80)).save(tmp_path / format_name / image, exif=exif)
        subset = "train" if format_name == "yolo" else None
        _, boxes = load_annotations(
            tmp_path / format_name / DATASETS[format_name][0], subset=subset
        )
        assert boxes[0] == get_expected_boxes(format_name)
    Image.new("L", (80, 40)).save(tmp_path / "voc" / image, exif=exif)
    with pytest.raises(ValueError, match=r"1\.png .* EXIF"):
        load_annotations(tmp_path / "voc")


@pytest.mark.parametrize(
    ("path", "subset", "message"),
    [
        ("missing", None, "does not exist"),
        ("1.png", None, "not in a known format"),
        ("empty", None, "no annotated images.*Pass the directory"),
        ("a.json", "train", "no subsets"),
        ("a.json", 3, "subset must"),
        ("a.json", [], "subset must"),
    ],
)
def test_load_rejects_invalid_arguments(tmp_path, path, subset, message):
    write_files(tmp_path, {**DATASETS["coco"][1], "empty/notes.txt": ""})
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load_annotations(tmp_path / path, subset=subset)


@pytest.mark.parametrize(
    ("format_name", "old", "new"),
    [
        ("voc", "</annotation>", VOC[VOC.rindex("<object>") :]),
        (
            "dlib",
            "</images>",
            DLIB[DLIB.index("<image ") : DLIB.index("</image>")] + "</image></images>",
        ),
        (
            "coco",
            '"annotations": [',
            '"annotations": [{"image_id": 70, "category_id": 9, "bbox": [10, 5, 20, 20]},',
        ),
        ("coco", '"images": [', '"images": [{"id": 71, "file_name": "1.png"},'),
        ("yolo", ROWS, ROWS * 2),
    ],
)
def test_load_merges_repeated_entries(tmp_path, format_name, old, new):
    paths, boxes = load_sample(tmp_path, format_name, old, new)
    assert len(set(paths)) == len(paths)
    assert boxes[0] == get_expected_boxes(format_name)


def test_dlib_reads_utf8_under_latin1_declaration(tmp_path):
    text = "<?xml version='1.0' encoding='ISO-8859-1'?>" + DLIB.replace("2.png", "写真.png")
    write_files(tmp_path, {"a.xml": text, "images/1.png": None, "images/写真.png": None})
    paths, boxes = load_annotations(tmp_path / "a.xml")
    assert (Path(paths[1]).name, boxes[0]) == ("写真.png", EXPECTED)


def test_dlib_reads_detection_score(tmp_path):
    _, boxes = load_sample(tmp_path, "dlib", "<box ", "<box detection_score='-0.25' ")
    assert boxes[0].scores.tolist() == [-0.25, -0.25]


@pytest.mark.parametrize("format_name", DATASETS)
def test_directory_loads_its_only_annotation_file(tmp_path, format_name):
    files = {"package.json": "{}", "notes.csv": "a,b", "train.yaml": "epochs: 3", "b.xml": "<b/>"}
    write_files(tmp_path / "set", DATASETS[format_name][1] | files)
    subset = "train" if format_name == "yolo" else None
    for directory in tmp_path, tmp_path / "set":
        assert load_annotations(directory, subset=subset)[1][0] == get_expected_boxes(format_name)


def test_directory_with_several_annotation_files_requires_subset(tmp_path):
    for split in "train", "valid":
        write_files(tmp_path / split, DATASETS["coco"][1])
    with pytest.raises(ValueError, match=r"\['train', 'valid'\]"):
        load_annotations(tmp_path)
    assert load_relative_paths(tmp_path, subset="val") == ["valid/1.png", "valid/2.png"]
    assert len(load_relative_paths(tmp_path, subset=["train", "valid"])) == 4
    write_files(tmp_path, {"train/b.json": COCO})
    with pytest.raises(ValueError, match=r"several sources.*a\.json.*b\.json"):
        load_annotations(tmp_path / "train")
