"""The result of an audit, and its text and CSV forms."""

import csv
import io
from collections import Counter

import numpy as np

from skbof._core.files import open_atomic, raise_if_input_file
from skbof._core.text import escape_csv_cell
from skbof._core.types import FilePath
from skbof.audit._html import render_html
from skbof.audit._issues import (
    ISSUE_KINDS,
    Coverage,
    ImageRecord,
    Issue,
    format_count,
    format_scope,
)


class AuditReport:
    """The issues of a data set, as returned by `audit_images`.

    Attributes
    ----------
    issues : dict of ndarray
        Columns of equal length, which ``pandas.DataFrame`` accepts. Rows are sorted by kind, and
        then worst first. An image can have several rows.

        - ``index``: the index of the image. For a pair, it is the image to drop, or the one
          outside the training split.
        - ``path``: its path, or ``""`` if it is not a file.
        - ``kind``: unreadable, leakage, duplicate, similar, label_error, outlier, blank, dark,
          bright, blurry or odd_size.
        - ``score``: from 0 to 1, higher for a worse case of the same kind.
        - ``related_index``: the other image of a pair, or -1.
        - ``detail``: the finding, in a sentence or two.
    """

    def __init__(self, issues: list[Issue], images: list[ImageRecord], coverage: Coverage) -> None:
        self._rows = sorted(
            issues, key=lambda row: (ISSUE_KINDS.index(row.kind), -row.score, row.image_index)
        )
        self._images = images
        self._coverage = coverage
        # Object arrays, because a path that is not valid UTF-8 is not a valid NumPy string.
        self.issues = {
            "index": np.array([row.image_index for row in self._rows], np.intp),
            "path": np.array([images[row.image_index].path for row in self._rows], object),
            "kind": np.array([row.kind for row in self._rows], object),
            "score": np.array([row.score for row in self._rows], np.float64),
            "related_index": np.array([row.related_index for row in self._rows], np.intp),
            "detail": np.array([row.detail for row in self._rows], object),
        }

    def __repr__(self) -> str:
        return self.format_summary()

    def count_issues(self) -> dict[str, int]:
        """Return the number of rows of every kind, including the kinds that have none."""
        counts = Counter(row.kind for row in self._rows)
        return {kind: counts[kind] for kind in ISSUE_KINDS}

    def format_summary(self) -> str:
        """Return a few lines of text: the number of issues of each kind, and any skipped checks."""
        flagged_count = len({row.image_index for row in self._rows})
        outcome = "no issues"
        if flagged_count:
            outcome = (
                f"{format_count(len(self._rows), 'issue')} in "
                f"{format_count(flagged_count, 'image')}"
            )
        lines = [f"Audited {format_scope(self._images)}: {outcome}."]
        lines += [f"  {kind:<12}{n:>7,}" for kind, n in self.count_issues().items() if n]
        return "\n".join(lines + self._coverage.notes)

    def save_csv(self, path: FilePath) -> None:
        """Write all rows of ``issues`` as UTF-8, with a last column ``related_path``.

        Control characters and undecodable bytes are backslash-escaped. A text that a spreadsheet
        would evaluate as a formula gets a leading apostrophe.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically. It must not be one of the audited images.
        """
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_STRINGS)
        writer.writerow([*self.issues, "related_path"])
        for index, kind, score, detail, related_index in self._rows:
            related_path = self._images[related_index].path if related_index >= 0 else ""
            image_path = self._images[index].path
            cells = index, image_path, kind, round(score, 4), related_index, detail, related_path
            writer.writerow(escape_csv_cell(c) if isinstance(c, str) else c for c in cells)
        self._write_text(path, text.getvalue())

    def save_html(self, path: FilePath) -> None:
        """Write one self-contained page, with thumbnails of the worst cases of each kind.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically. It must not be one of the audited images.
        """
        self._write_text(path, render_html(self._rows, self._images, self._coverage))

    def _write_text(self, path: FilePath, text: str) -> None:
        raise_if_input_file(path, (image.absolute_path for image in self._images))
        with open_atomic(path) as file:
            file.write(text.encode())
