"""A small data set in each annotation format, and helpers that write and load it."""

from pathlib import Path

from PIL import Image

from skbof import Boxes
from skbof.datasets import load_annotations

EXPECTED = Boxes([[10, 5, 30, 25], [0, 10, 40, 40]], ["café", "no"], ignore=[False, True])
VOC = """<annotation>
  <filename>{name}</filename><path>C:\\missing\\1.jpg</path>
  <size><width>80</width><height>40</height></size>
  <object>
    <name> café </name>
    <part><name>ear</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>
    <bndbox><xmin>11</xmin><ymin>6.0</ymin><xmax>30</xmax><ymax>25</ymax></bndbox>
  </object>
  <object>
    <name>no</name><difficult>1</difficult>
    <bndbox><ymax>40</ymax><xmax>40</xmax><xmin>1</xmin><ymin>11</ymin></bndbox>
  </object>
</annotation>"""
DLIB = """<dataset><images>
  <image file='images\\1.png' width='80' height='40'>
    <box top='5' left='10' width='20' height='20'><label>café</label></box>
    <box top='10' left='0' width='40' height='30' ignore='1'><label>no</label></box>
  </image>
  <image file='images/2.png'><box top='-5' left='70' width='20' height='9'/></image>
</images></dataset>"""
COCO = """{"categories": [{"id": 0, "name": "unused"}, {"id": 9, "name": "café"},
  {"id": 2, "name": "no"}],
"images": [{"id": 70, "file_name": "1.png", "width": 80, "height": 40},
  {"id": 3, "file_name": "2.png", "width": 0, "height": 0}],
"annotations": [{"id": 1, "image_id": 70, "category_id": 9, "bbox": [10, 5, 20, 20]},
  {"id": 1, "image_id": "70", "category_id": 2.0, "bbox": [0, 10, 40, 30], "iscrowd": 1}]}"""
YAML = "path: /missing\ntrain: ../train/images\nval: valid/images\ntest:\nnames: [café, no]\n"
ROWS = "0 0.25 0.375 0.25 0.5\n\n1  0 0.25\t0.5 0.5 0.25 1\n"
# Each format's path to load, and its files. None is an image.
DATASETS = {
    "voc": ("", {"JPEGImages/1.png": None, "Annotations/1.xml": VOC.format(name="1.png")}),
    "dlib": ("a.xml", {"images/1.png": None, "images/2.png": None, "a.xml": DLIB}),
    "coco": ("a.json", {"1.png": None, "2.png": None, "a.json": COCO}),
    "yolo": (
        "a.yaml",
        {
            **dict.fromkeys(["train/images/1.png", "train/images/2.png", "valid/images/3.png"]),
            **{"train/labels/1.txt": ROWS, "valid/labels/3.txt": "", "a.yaml": YAML},
        },
    ),
}


def write_files(root, files, encoding="utf-8"):
    """Write text files, and an image of width 80 and height 40 for each None."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("L", (80, 40)).save(root / name, "PNG")
        else:
            (root / name).write_bytes(text.encode(encoding))


def load_sample(root, format_name, old="", new="", encoding="utf-8", **options):
    """Write a format's data set with one replacement in its text, and load it."""
    path, files = DATASETS[format_name]
    assert any(text and old in text for text in files.values())
    files = {name: text and text.replace(old, new) for name, text in files.items()}
    write_files(root, files, encoding)
    if format_name == "yolo":
        options.setdefault("subset", ["train", "val"])
    return load_annotations(root / path, **options)


def load_relative_paths(root, name="", **options):
    paths, _ = load_annotations(root / name, **options)
    return [Path(path).relative_to(root).as_posix() for path in paths]


def get_expected_boxes(format_name):
    if format_name == "yolo":
        return Boxes(EXPECTED.xyxy, EXPECTED.labels)
    crowd = EXPECTED.ignore if format_name == "coco" else None
    return Boxes(EXPECTED.xyxy, EXPECTED.labels, ignore=EXPECTED.ignore, crowd=crowd)
