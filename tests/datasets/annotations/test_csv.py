"""CSV files, as programs and spreadsheets save them."""

import pytest
from annotation_samples import DATASETS, EXPECTED, write_files

from skbof import Boxes
from skbof.datasets import load_annotations

CSV = """filename,class,xmin,xmax,ymin,ymax,width,height
1.png,café,10.5,30,5,25,80,40
2.png,,,,,,80,40
1.png,"no, 007",0,40,10,40,80,40
"""
SEMICOLON_CSV = CSV.replace(",", ";").replace('"no; 007"', "no, 007").replace("10.5", "10,5")


def load_csv(root, text, encoding="utf-8", **options):
    write_files(root, {"a.csv": text, "images/1.png": None, "images/2.png": None}, encoding)
    return load_annotations(root / "a.csv", **options)[1]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CSV, "utf-8"),
        (CSV * 2, "utf-8"),
        (CSV.replace("\n", ",,\r\n") + ",,,,\r\n", "utf-8-sig"),
        (CSV.replace("xmin", " X Min ").replace("filename", "File Name"), "utf-8"),
        (CSV.replace("25,80,40", "25,19.5,20").replace("40,80,40", "40,40,30"), "utf-8"),
        ("sep=;\nLabels of May\n\n" + SEMICOLON_CSV, "utf-8"),
        (SEMICOLON_CSV.replace(";", "\t"), "utf-16"),
    ],
)
def test_load_accepts_spreadsheet_variants(tmp_path, text, encoding):
    expected = [Boxes([[10.5, 5, 30, 25], [0, 10, 40, 40]], ["café", "no, 007"]), Boxes([])]
    assert load_csv(tmp_path, text, encoding) == load_annotations(tmp_path)[1] == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("xmin", "x", "no header"),
        ("filename", "id", "line 1: .* filename"),
        ("class", "species", "line 1: .*species"),
        ("10.5", "10,5", "line 2 has 9 cells"),
        ("10.5", '"1,050"', "line 2: .* ambiguous"),
        ("10.5", "", "line 2: xmin .* missing"),
        ("café", "", "line 2: the class is missing"),
        ("2.png", "", "line 3: the filename is missing"),
        ("25,80", "25,160", "line 2 states width 160"),
    ],
)
def test_invalid_table_raises(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        load_csv(tmp_path, CSV.replace(old, new))


def test_split_column_requires_subset(tmp_path):
    text = "split,image,xmin,ymin,xmax,ymax,score\ntrain,1.png,0,0,5,5,1\ntest,2.png,1,1,9,9,.5"
    with pytest.raises(ValueError, match=r"\['test', 'train'\]"):
        load_csv(tmp_path, text)
    assert load_csv(tmp_path, text, subset="test") == [Boxes([[1, 1, 9, 9]], scores=0.5)]


def test_voc_has_priority_over_csv(tmp_path):
    write_files(tmp_path, {**DATASETS["voc"][1], "a.csv": CSV})
    assert load_annotations(tmp_path)[1] == [EXPECTED]
