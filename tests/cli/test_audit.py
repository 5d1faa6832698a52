import csv
import shutil
from pathlib import Path

import pytest


def test_audit_writes_reports_and_fails_on_leakage(run_subprocess):
    shutil.copy("photos/train/brick/0.png", "photos/test/brick/leaked.png")
    Path("photos/train/moon/broken.heic").write_text("text")
    result = run_subprocess(
        *["audit", "photos", "--output", "report.html", "--csv", "issues.csv"],
        *["--fail-on", "odd_size", "leakage"],
    )
    assert result.exit_code == 1
    assert result.stderr.startswith("Auditing 14 images (2 classes; splits test, train).\n")
    assert result.stderr.endswith("skbof: error: --fail-on matched: 1 leakage.\n")
    assert "leakage" in result.stdout
    rows = csv.DictReader(Path("issues.csv").read_text("utf-8-sig").splitlines())
    issues = {(Path(row["path"]).name, row["kind"]) for row in rows}
    assert issues >= {("leaked.png", "leakage"), ("broken.heic", "unreadable")}
    assert "leaked.png" in Path("report.html").read_text("utf-8")


def test_audit_of_flat_directory_succeeds_despite_other_issue_kinds(run_skbof):
    Path("photos/test/brick/broken.png").touch()
    result = run_skbof("audit", "photos/test/brick", "--fail-on", "duplicate", "--quiet")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "unreadable" in result.stdout


@pytest.mark.parametrize(
    ("command_line", "pattern"),
    [
        ("empty", "empty contains no images"),
        ("photos/test/moon/0.png", "is not a directory"),
        ("photos --csv photos/test/moon/0.png", "overwrite the input"),
        ("photos --output missing/report.html", "does not exist"),
        ("photos --output report --csv ./report", "are both report"),
        ("photos/train --fail-on leakage", "needs two splits"),
    ],
)
def test_audit_rejects_mistake(command_line, pattern, assert_user_error):
    Path("empty").mkdir()
    assert_user_error(["audit", *command_line.split()], pattern)
