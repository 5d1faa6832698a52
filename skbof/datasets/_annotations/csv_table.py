"""CSV: a header, and a row for each box."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from skbof.boxes import CORNER_FIELDS, DEFAULT_LABEL, match_columns
from skbof.datasets._annotations.records import (
    BoxRecord,
    ImageRecord,
    parse_flag,
    parse_number,
    parse_score,
)
from skbof.datasets._annotations.text import read_text

_MAX_HEADER_ROW = 20  # A spreadsheet may have title rows above the header.
_IMAGE_COLUMNS = "width", "height", "split", "subset"
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


def _read_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the cells of each row that is not empty."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield f"{path}, line {reader.line_num}", cells
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num} is not valid CSV: {error}.") from error


def find_header(path: Path, text: str) -> tuple[str, int] | None:
    """Return the delimiter and the index of the first row that has the columns of a box."""
    for delimiter in ",;\t|":
        with contextlib.suppress(ValueError):
            rows = itertools.islice(_read_rows(path, text, delimiter), _MAX_HEADER_ROW)
            for row_index, (location, cells) in enumerate(rows):
                with contextlib.suppress(ValueError):
                    if match_columns(dict.fromkeys(cells), location):
                        return delimiter, row_index
    return None


def _match_header(header: list[str], location: str) -> dict[str, int]:
    columns = match_columns(header, location)
    names = [name.lower() for name in header]
    columns |= {name: names.index(name) for name in _IMAGE_COLUMNS if name in names}
    if "image" not in columns:
        raise ValueError(f"{location}: expected a column named filename, but got {header}.")
    unknown = [name for index, name in enumerate(header) if name and index not in columns.values()]
    if "labels" not in columns and unknown:
        raise ValueError(
            f"{location}: no column is named class. Rename the one of {unknown} that contains the "
            "classes, or remove them all."
        )
    return columns


def _normalize_number(text: str, delimiter: str, location: str) -> str:
    """Replace a decimal comma. Spreadsheets that write one use the delimiter ";"."""
    if delimiter != ";" and _THOUSANDS.fullmatch(text):
        raise ValueError(
            f"{location}: the comma in {text!r} is ambiguous. Write numbers with a decimal point "
            "and no thousands separator."
        )
    return text if "." in text else text.replace(",", ".")


def _parse_box(row: dict[str, str], location: str) -> BoxRecord:
    names = "xmin", "ymin", "xmax", "ymax"
    x0, y0, x1, y1 = (
        parse_number(row[field] or None, name, location)
        for field, name in zip(CORNER_FIELDS, names, strict=True)
    )
    if not (label := row.get("labels", DEFAULT_LABEL)):
        raise ValueError(f"{location}: the class is missing.")
    score = parse_score(row.get("scores"), location)
    ignore = parse_flag(row.get("ignore"), "ignore", location)
    crowd = parse_flag(row.get("crowd"), "crowd", location)
    return BoxRecord(location, (x0, y0, x1, y1), label, score, ignore, crowd)


def _has_box_sizes(rows: list[tuple[dict[str, str], str, list[BoxRecord]]]) -> bool:
    """Return whether the column "width" contains box widths instead of image widths."""
    return all(
        abs(parse_number(row.get("width") or 0, "width", location) - box.xyxy[2] + box.xyxy[0]) <= 1
        for row, location, boxes in rows
        for box in boxes
    )


def read_csv(path: Path) -> list[ImageRecord]:
    """Return the image records in order of first occurrence. A row's box is optional."""
    text = read_text(path)
    if not (header_index := find_header(path, text)):
        raise ValueError(
            f"{path} has no header with the columns filename, class, xmin, ymin, xmax and ymax. "
            f"It starts with {text.lstrip()[:80]!r}."
        )
    delimiter, row_index = header_index
    (header_location, header), *lines = itertools.islice(
        _read_rows(path, text, delimiter), row_index, None
    )
    columns = _match_header(header, header_location)
    rows = []
    for location, cells in lines:
        if cells == header:  # Concatenated files.
            continue
        if any(cells[len(header) :]):
            raise ValueError(
                f"{location} has {len(cells)} cells, but the header has {len(header)}. Quote any "
                f"value that contains {delimiter!r}."
            )
        row = {
            field: cells[index] if index < len(cells) else "" for field, index in columns.items()
        }
        if not row["image"]:
            raise ValueError(f"{location}: the filename is missing.")
        for field in row.keys() & {*CORNER_FIELDS, "scores", "width", "height"}:
            row[field] = _normalize_number(row[field], delimiter, location)
        has_box = any(row.get(field) for field in (*CORNER_FIELDS, "labels"))
        rows.append((row, location, [_parse_box(row, location)] if has_box else []))
    has_box_sizes = _has_box_sizes(rows)
    records: dict[object, ImageRecord] = {}
    for row, location, boxes in rows:
        size = (None, None) if has_box_sizes else (row.get("width"), row.get("height"))
        subset = row.get("split") or row.get("subset")
        record = ImageRecord(path, location, [row["image"]], *size, subset=subset)
        records.setdefault((row["image"], size, subset), record).boxes.extend(boxes)
    return list(records.values())
