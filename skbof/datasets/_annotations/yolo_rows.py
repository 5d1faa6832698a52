"""The rows of YOLO label files, whose layout is inferred from all rows of the data set.

A row is a class index, a geometry, and optionally a score and a track id. The geometry is a box
(centre and size), a box with keypoints, or a polygon. The number of values alone is ambiguous.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skbof.datasets._annotations.records import (
    MAX_NORMALIZED_COORDINATE,
    BoxRecord,
    compute_bounding_box,
    convert_center_box,
    parse_number,
)
from skbof.datasets._annotations.text import read_lines

_INTEGER = re.compile(r"-?\d+")
# Not tuned: they allow for rounding, and for keypoints that are labelled just outside their box.
_EDGE_TOLERANCE = 0.02
_MIN_KEYPOINT_FRACTION = 0.9
_MAX_TEST_COUNT = 100  # Of rows and of vertices, to bound the time of the polygon test.


class Row(NamedTuple):
    """One line of a label file. ``tokens`` and ``values`` exclude the class index."""

    location: str
    label: str
    tokens: list[str]
    values: list[float]


def read_rows(path: Path, class_names: Mapping[float, str] | None) -> Iterator[Row]:
    """Yield the rows of a label file. Without ``class_names``, a label is its index as text."""
    for location, line in read_lines(path):
        tokens = line.split()
        class_index, *values = (parse_number(token, "each value", location) for token in tokens)
        if len(values) < 4:
            raise ValueError(f"{location}: expected a class and then x, y, width and height.")
        if class_names is None and class_index >= 0 and class_index.is_integer():
            label = str(int(class_index))
        elif class_names and class_index in class_names:
            label = class_names[class_index]
        else:
            raise ValueError(f"{location}: the class {class_index:g} is not among the class names.")
        yield Row(location, label, tokens[1:], values)


def _is_box_in_image(values: Sequence[float]) -> bool:
    x0, y0, x1, y1 = convert_center_box(*values[:4])
    return -_EDGE_TOLERANCE <= x0 < x1 <= 1 + _EDGE_TOLERANCE and (
        -_EDGE_TOLERANCE <= y0 < y1 <= 1 + _EDGE_TOLERANCE
    )


def _is_point_in_box(x: float, y: float, box: Sequence[float]) -> bool:
    return (
        abs(x - box[0]) <= box[2] / 2 + _EDGE_TOLERANCE
        and abs(y - box[1]) <= box[3] / 2 + _EDGE_TOLERANCE
    )


def _is_simple_polygon(values: Sequence[float]) -> bool:
    """Return whether no edges cross. A quadrilateral must be convex, as an oriented box is."""
    vertices = np.array(values[: len(values) // 2 * 2 : 2]) + 1j * np.array(values[1::2])
    vertices = vertices[:_MAX_TEST_COUNT]
    edges = np.roll(vertices, -1) - vertices
    # sides[i, j] is the side of edge i on which vertex j lies, by the sign of their cross product.
    sides = np.sign((edges.conj()[:, None] * (vertices - vertices[:, None])).imag.round(12))
    separates = sides * np.roll(sides, -1, axis=1) < 0
    return not (separates if len(vertices) == 4 else separates & separates.T).any()


def _is_concatenated_with_space(row: Row) -> bool:
    """Return whether a row is several boxes, each after an integer class index."""
    count = len(row.values)
    return any(
        count > period
        and (count + 1) % period == 0
        and all(token.isdigit() for token in row.tokens[period - 1 :: period])
        and all(_is_box_in_image(row.values[start:]) for start in range(0, count, period))
        for period in (5, 6, 7)
    )


def _is_concatenated_without_space(row: Row, class_count: int) -> bool:
    """Return whether a row may be several boxes, with each class index appended to a height."""
    return (
        len(row.values) % 4 == 0
        and len(set(map(len, row.tokens))) > 1
        and all(
            re.search(r"\.\d{2,}$", token) and int(token[-1]) < class_count
            for token in row.tokens[3:-1:4]
        )
        and all(_is_box_in_image(row.values[start:]) for start in range(0, len(row.values), 4))
    )


def _raise_if_concatenated(rows: Sequence[Row], class_count: int) -> None:
    long_rows = [row for row in rows if len(row.values) >= 8]
    concatenated_row = next(filter(_is_concatenated_with_space, long_rows), None)
    # A single row that can only be a polygon shows that the data set has polygons.
    if long_rows and all(_is_concatenated_without_space(row, class_count) for row in long_rows):
        row = long_rows[0]
        has_extra_digit = len(row.tokens[3]) > max(map(len, row.tokens[:3] + row.tokens[4:7]))
        if len(long_rows) < len(rows) or has_extra_digit or not _is_simple_polygon(row.values):
            concatenated_row = row
    if concatenated_row:
        raise ValueError(
            f"{concatenated_row.location}: its {len(concatenated_row.values) + 1} values are "
            "several boxes on one line. Write one box per line."
        )


def _are_keypoints_in_boxes(rows: Sequence[Row], stride: int) -> bool:
    if not all(_is_box_in_image(row.values) for row in rows):
        return False
    is_inside = [
        x == y == 0 or _is_point_in_box(x, y, row.values)  # (0, 0) is an unlabelled keypoint.
        for row in rows
        for x, y in zip(row.values[4::stride], row.values[5::stride], strict=False)
    ]
    return sum(is_inside) >= _MIN_KEYPOINT_FRACTION * len(is_inside)


def _infer_keypoint_value_count(rows: Sequence[Row]) -> int:
    """Return the number of keypoint values in a pose data set without ``kpt_shape``, else 0."""
    rows = [row for row in rows if len(row.values) > 4]
    if len({len(row.values) for row in rows}) != 1 or len(rows[0].values) < 6:
        return 0
    value_count = len(rows[0].values) - 4
    triple_count = value_count // 3 * 3
    flags = {flag for row in rows for flag in row.values[6 : 4 + triple_count : 3]}
    has_triples = bool(flags) and _are_keypoints_in_boxes(
        [row._replace(values=row.values[: 4 + triple_count]) for row in rows], 3
    )
    if flags <= {0, 1, 2} and (2 in flags or (has_triples and value_count == triple_count)):
        return triple_count
    if _has_track_ids(rows):
        return 0
    if has_triples or _are_keypoints_in_boxes(rows, 2):
        # Small polygons pass that test too, as their second vertex is near their first.
        rows = rows[:_MAX_TEST_COUNT]
        polygon_count = sum(
            _is_point_in_box(row.values[2], row.values[3], row.values)
            and _is_simple_polygon(row.values)
            for row in rows
        )
        if 2 * polygon_count <= len(rows):
            raise ValueError(
                f"{rows[0].location}: the row may be a polygon, or a box with keypoints. For "
                "keypoints, add kpt_shape to the YAML file. For a polygon, write its box instead."
            )
    return 0


def _remove_keypoints(row: Row, value_count: int) -> Row:
    if len(row.values) == 4:
        return row
    end = 4 + value_count
    if not 0 <= len(row.values) - end <= 2:
        raise ValueError(
            f"{row.location}: expected a class, a box and {value_count} values of keypoints, as "
            f"kpt_shape states, but got {len(row.values) + 1} values."
        )
    tokens = row.tokens[:4] + row.tokens[end:]
    return row._replace(tokens=tokens, values=row.values[:4] + row.values[end:])


def _has_track_ids(rows: Sequence[Row]) -> bool:
    """Return whether the last value of all these rows is a track id."""
    if not all(row.values[-1].is_integer() for row in rows):
        return False
    if any(not 0 <= row.values[-1] <= 1 for row in rows):
        return True
    # 0 and 1 are also scores, and coordinates on the image's edge.
    return all(
        _INTEGER.fullmatch(row.tokens[-1])
        and (len(row.values) == 5 or (len(row.values) == 6 and _is_box_in_image(row.values)))
        for row in rows
    )


def parse_rows(
    rows: Sequence[Row], class_count: int, keypoint_value_count: int | None
) -> Iterator[BoxRecord]:
    """Yield the box of each row of a data set, in normalised coordinates."""
    if keypoint_value_count is None:
        _raise_if_concatenated(rows, class_count)
        keypoint_value_count = _infer_keypoint_value_count(rows)
    if keypoint_value_count:
        rows = [_remove_keypoints(row, keypoint_value_count) for row in rows]
    # A tracker omits the id of an untracked box, so each row length parity is tested separately.
    long_rows = [row for row in rows if len(row.values) > 4]
    has_track_ids = [
        _has_track_ids([row for row in long_rows if len(row.values) % 2 == parity])
        for parity in (0, 1)
    ]
    for row in rows:
        values = list(row.values)
        has_score_and_id = bool(keypoint_value_count) and len(values) == 6
        if len(values) > 4 and (has_track_ids[len(values) % 2] or has_score_and_id):
            values.pop()
        score = values.pop() if len(values) % 2 else None
        if (
            score is not None
            and not 0 <= score <= 1
            and _INTEGER.fullmatch(row.tokens[len(values)])
        ):
            raise ValueError(
                f"{row.location}: {score:g} may be a score or a track id, since other rows have "
                "scores there. Use the same columns in all rows: box, score, track id."
            )
        if max(map(abs, values)) > MAX_NORMALIZED_COORDINATE:
            raise ValueError(
                f"{row.location}: coordinates must be fractions of the image, not pixels, but one "
                f"is {max(values, key=abs):g}."
            )
        xyxy = compute_bounding_box(values) if len(values) > 4 else convert_center_box(*values)
        yield BoxRecord(row.location, xyxy, row.label, score)
