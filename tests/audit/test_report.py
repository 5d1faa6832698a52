import csv
import os
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from skbof import AuditReport, audit_images
from skbof.audit import ISSUE_KINDS
from skbof.audit._issues import Coverage, ImageRecord, Issue

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}\"'"


class Page(HTMLParser):
    """The start tags and the text of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def list_attribute(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


def save_page(report, directory):
    report.save_html(directory / "report.html")
    return Page(directory / "report.html")


def read_rows(report, directory):
    report.save_csv(directory / "issues.csv")
    with open(directory / "issues.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def report(photo, tmp_path, monkeypatch):
    """A report whose file, class and split names have markup, a formula and control characters."""
    monkeypatch.chdir(tmp_path)
    paths = [f"{MARKUP}.png", "=1+1.png", os.fsdecode(b"caf\xe9\x1b[2J\n.png"), "@missing.png"]
    for path in paths[:3]:
        Image.fromarray(photo).save(path)
    labels = [MARKUP, "-2+3", MARKUP, None]
    return audit_images(paths, labels, splits=[f"train{MARKUP}"] * 2 + ["\x1b[31m"] * 2)


def test_names_stay_text_in_html(report, tmp_path):
    page = save_page(report, tmp_path)
    assert f"{MARKUP}.png" in page.text
    assert r"caf\xe9\x1b[2J\n.png" in page.text
    assert "\x1b" not in page.text
    assert not page.list_attribute("onerror")


def test_html_is_self_contained(report, tmp_path):
    page = save_page(report, tmp_path)
    sources = page.list_attribute("src")
    assert len(sources) == 4
    assert all(source.startswith("data:image/jpeg;base64,") for source in sources)
    assert all(link.startswith(("#", "file://")) for link in page.list_attribute("href"))
    assert not {"script", "link"} & {tag for tag, _ in page.tags}


def test_html_marks_the_image_to_keep_and_conflicting_labels(report, tmp_path):
    page = save_page(report, tmp_path)
    assert re.search(r"(?s)Keep.*?onerror.*?\.png.*?Drop.*?=1\+1\.png.*?listed first", page.text)
    assert "The labels differ in 1 pair" in page.text
    assert page.list_attribute("class").count("card conflict") == 1


def test_names_stay_text_in_csv(report, tmp_path):
    rows = read_rows(report, tmp_path)
    assert [(row["kind"], row["path"], row["related_index"]) for row in rows] == [
        ("unreadable", "'@missing.png", "-1"),
        ("leakage", r"caf\xe9\x1b[2J\n.png", "0"),
        ("duplicate", "'=1+1.png", "0"),
    ]
    assert rows[2]["related_path"] == f"{MARKUP}.png"


def test_issues_keep_the_exact_paths(report):
    assert all(map(os.path.isfile, report.issues["path"][1:]))
    columns = ["index", "path", "kind", "score", "related_index", "detail"]
    assert pd.DataFrame(report.issues).columns.tolist() == columns


def test_summary_counts_each_kind(report):
    counts = {"unreadable": 1, "leakage": 1, "duplicate": 1}
    assert report.count_issues() == dict.fromkeys(ISSUE_KINDS, 0) | counts
    first_line, *lines = report.format_summary().splitlines()
    assert first_line == "Audited 4 images in 2 classes and 2 splits: 3 issues in 3 images."
    assert [line.split() for line in lines[:3]] == [[kind, "1"] for kind in counts]


@pytest.mark.parametrize("method", ["save_csv", "save_html"])
def test_output_never_replaces_an_image(report, tmp_path, monkeypatch, method):
    image_path = tmp_path / "=1+1.png"
    content = image_path.read_bytes()
    (tmp_path / "link.html").symlink_to(image_path)
    monkeypatch.chdir(tmp_path.parent)
    for path in image_path, tmp_path / "link.html":
        with pytest.raises(ValueError, match="would overwrite the input file"):
            getattr(report, method)(path)
    assert image_path.read_bytes() == content


def test_failed_write_keeps_the_previous_file(report, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    (tmp_path / "issues.csv").write_text("previous")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        report.save_csv(tmp_path / "issues.csv")
    assert (tmp_path / "issues.csv").read_text() == "previous"


def test_report_without_issues(photo, tmp_path):
    report = audit_images([photo])
    assert report.format_summary().startswith("Audited 1 image: no issues.")
    text = save_page(report, tmp_path).text
    assert "No issues found" in text
    assert text.count(": not checked") == 3  # Leakage, labels and outliers.
    assert read_rows(report, tmp_path) == []
    assert pd.DataFrame(report.issues).shape == (0, 6)


def test_large_report_shows_the_worst_and_counts_the_rest(photo, tmp_path):
    Image.fromarray(photo).save(tmp_path / "thumbnail.jpg")
    record = ImageRecord("", "", None, None, (9, 9), (tmp_path / "thumbnail.jpg").read_bytes())
    issues = [Issue(i, "dark", i / 2000, "") for i in range(2000)]
    issues += [Issue(i, "duplicate", 1, "", 0) for i in range(1, 2000)]
    report = AuditReport(issues, [record] * 2000, Coverage(set(), []))
    page = save_page(report, tmp_path)
    shown = [int(text.split()[1]) for text in page.list_attribute("alt")]
    assert shown == [*range(6), *range(1999, 1939, -1)]
    assert "The other 1,940 are in the CSV file" in page.text
    assert "This group has 1,994 more" in page.text
    assert len(read_rows(report, tmp_path)) == 3999
    assert np.all(np.diff(report.issues["score"][report.issues["kind"] == "dark"]) < 0)
