"""Bounding boxes ``(x0, y0, x1, y1)``, which run along pixel edges, and their attributes."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from skbof._core.checks import MAX_INTEGER
from skbof._core.jit import as_readonly_contiguous
from skbof._core.types import BoolArray, Float64Array

DEFAULT_LABEL = "object"
CORNER_FIELDS = "x0", "y0", "x1", "y1"

# Column names of a table of boxes, in lower case and without punctuation, in order of priority.
_COORDINATE_COLUMNS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
    ("xtl", "ytl", "xbr", "ybr"),
)
_ATTRIBUTE_COLUMNS = {
    "labels": (
        "label",
        "labels",
        "classname",
        "class",
        "category",
        "name",
        "classid",
        "categoryid",
    ),
    "scores": ("score", "scores", "confidence", "conf", "probability", "prob"),
    "ignore": ("ignore", "difficult"),
    "crowd": ("crowd", "iscrowd"),
    "image": ("filename", "imagepath", "path", "file", "imagename", "image", "imageid"),
}
_OTHER_GEOMETRY_COLUMNS = "x", "y", "w", "h", "width", "height", "cx", "cy", "xcenter", "ycenter"


def raise_if_invalid_boxes(
    invalid_mask: BoolArray | np.bool_, boxes: Float64Array, name: str, message: str
) -> None:
    """Raise ``ValueError`` for the first box at which ``invalid_mask`` is True."""
    if invalid_mask.any():
        index = invalid_mask.argmax()
        values = ", ".join(f"{value:g}" for value in boxes[index])
        raise ValueError(f"{name}: box {index}, ({values}), {message}")


def match_columns(column_names: Iterable[object], name: str) -> dict[str, int]:
    """Return the column index of x0, y0, x1, y1 and of each attribute that a table has.

    The result is empty if no column name describes geometry, as with the names 0, 1, 2 and 3.
    """
    column_names = list(column_names)
    keys = [re.sub(r"[\W_]", "", str(column_name)).lower() for column_name in column_names]
    corner_keys = next((group for group in _COORDINATE_COLUMNS if set(group) <= set(keys)), None)
    if corner_keys is None:
        if set(keys).isdisjoint(sum(_COORDINATE_COLUMNS, _OTHER_GEOMETRY_COLUMNS)):
            return {}
        raise ValueError(
            f"{name}: expected the columns xmin, ymin, xmax and ymax, in any order, but got "
            f"{column_names}. Rename them, or convert a position and a size to two corners."
        )
    field_keys = dict(zip(CORNER_FIELDS, corner_keys, strict=True))
    for field, synonyms in _ATTRIBUTE_COLUMNS.items():
        if key := next((synonym for synonym in synonyms if synonym in keys), None):
            field_keys[field] = key
    for key in field_keys.values():
        if keys.count(key) > 1:
            raise ValueError(f"{name}: the column {key} occurs {keys.count(key)} times. Keep one.")
    return {field: keys.index(key) for field, key in field_keys.items()}


def _read_columns(table: Any, name: str) -> dict[str, Any]:
    """Return a DataFrame's columns by `Boxes` parameter. The result is empty for other input."""
    if not hasattr(table, "columns") or not (indices := match_columns(table.columns, name)):
        return {}
    columns = {field: np.asarray(table[table.columns[index]]) for field, index in indices.items()}
    columns["xyxy"] = np.column_stack([columns.pop(field) for field in CORNER_FIELDS])
    return columns


def _is_batch(boxes: object) -> bool:
    first_item = boxes[0] if isinstance(boxes, list | tuple) and boxes else None
    return isinstance(first_item, Boxes) or getattr(first_item, "ndim", 1) == 2


def check_boxes(boxes: ArrayLike, name: str, *, scored: bool = False) -> Float64Array:
    """Return a float64 array (k, 4), or (k, 5) if ``scored``. An empty sequence gives k = 0."""
    column_count = 5 if scored else 4
    row_format = "(x0, y0, x1, y1, score)" if scored else "(x0, y0, x1, y1)"
    expected = f"{name}: expected an array (k, {column_count}) with a row {row_format} for each box"
    if _is_batch(boxes):
        raise ValueError(
            f"{name}: expected the boxes of one image, but got a list with an entry for each "
            "image. Select one, as in detector.predict([image])[0]."
        )
    if columns := _read_columns(boxes, name):
        boxes = columns["xyxy"]
        if scored and len(columns["xyxy"]):
            if "scores" not in columns:
                raise ValueError(f"{name} has no scores. Add a column named score.")
            boxes = np.column_stack([boxes, columns["scores"]])
    try:
        array = as_readonly_contiguous(boxes, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{expected}. {error}") from error
    if array.ndim and not len(array):
        return array.reshape(0, column_count)
    if array.ndim != 2 or array.shape[1] != column_count:
        raise ValueError(
            f"{expected}, but got shape {array.shape}. Pass [box] for one box, or [] for none."
        )
    raise_if_invalid_boxes(~np.isfinite(array).all(axis=1), array, name, "is not finite.")
    out_of_range = (np.abs(array[:, :4]) > MAX_INTEGER).any(axis=1)
    raise_if_invalid_boxes(out_of_range, array, name, f"has a coordinate beyond {MAX_INTEGER:,}.")
    inverted = (array[:, 2:4] < array[:, :2]).any(axis=1)
    message = (
        "is inverted: x1 < x0 or y1 < y0. Expected (x0, y0, x1, y1). Boxes given as "
        "(x, y, width, height), or as a centre and a size, must be converted."
    )
    raise_if_invalid_boxes(inverted, array, name, message)
    return array


def _check_attribute(
    name: str, values: ArrayLike, box_count: int, dtype_kinds: str, description: str
) -> np.ndarray:
    """Return a new array with a value for each box. A scalar is broadcast."""
    array = np.array(values)
    if (
        array.dtype == object
    ):  # Such as a column of text from pandas, in which NA is not comparable.
        if any(isinstance(value, float) and value != value for value in array.flat):
            raise ValueError(f"{name} must contain {description} for each box, not NaN.")
        array = np.array(array.tolist())
    elif array.dtype.kind == "f" and np.isnan(array).any():
        raise ValueError(f"{name} must contain {description} for each box, not NaN.")
    if array.shape not in ((), (box_count,)) or (box_count and array.dtype.kind not in dtype_kinds):
        raise ValueError(
            f"{name} must contain {description} for each of the {box_count} boxes, but has shape "
            f"{array.shape} and dtype {array.dtype}."
        )
    return array if array.ndim else np.full(box_count, array)


def _check_mask(name: str, values: ArrayLike | None, box_count: int) -> BoolArray:
    if values is None:
        return np.zeros(box_count, bool)
    return _check_attribute(name, values, box_count, "bui", "True or False").astype(bool)


class Boxes:
    """The bounding boxes of one image, with their class labels and any confidence scores.

    ``len`` counts the boxes. An index, a slice or a mask selects a subset, as a new ``Boxes``.
    ``np.asarray`` gives ``xyxy``.

    Parameters
    ----------
    xyxy : array-like of shape (k, 4), or DataFrame
        Left, top, right and bottom edges, in pixels of the upright image. ``[]`` gives k = 0.
        A DataFrame is read by column name, such as ``xmin``, ``ymin``, ``xmax`` and ``ymax``. Its
        columns ``label`` or ``class``, ``score``, ``ignore`` and ``crowd`` are the defaults of the
        other parameters.
    labels : array-like of shape (k,), default=None
        The class of each box, as a string or a number, or one class for all. None means "object".
    scores : array-like of shape (k,), default=None
        A detector's confidence in each box. Higher is more confident.
    ignore : array-like of bool of shape (k,), default=None
        Marks ignored regions, such as VOC's difficult objects. They are neither positives nor
        negatives in training, and are excluded from evaluation.
    crowd : array-like of bool of shape (k,), default=None
        Marks ignored regions that contain many objects, as COCO's ``iscrowd`` does.

    Attributes
    ----------
    xyxy : ndarray of shape (k, 4)
    labels : ndarray of shape (k,)
    scores : ndarray of shape (k,) or None
    ignore : ndarray of bool of shape (k,)
        True wherever ``crowd`` is, too.
    crowd : ndarray of bool of shape (k,)

    Examples
    --------
    >>> from skbof import Boxes
    >>> boxes = Boxes([[0, 0, 40, 30], [50, 10, 70, 60]], ["cat", "dog"], scores=[0.9, 0.4])
    >>> boxes[boxes.scores > 0.5]
    Boxes([[ 0.,  0., 40., 30.]], labels=['cat'], scores=[0.9])
    """

    def __init__(
        self,
        xyxy: ArrayLike,
        labels: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        ignore: ArrayLike | None = None,
        crowd: ArrayLike | None = None,
    ) -> None:
        columns = _read_columns(xyxy, "xyxy")
        if (image_count := len(set(columns.get("image", ())))) > 1:
            raise ValueError(
                f"Expected the boxes of one image, but the DataFrame has {image_count} images. "
                "Split it with groupby."
            )
        self.xyxy = check_boxes(columns.get("xyxy", xyxy), "xyxy").copy()
        box_count = len(self.xyxy)
        labels = columns.get("labels", DEFAULT_LABEL) if labels is None else labels
        scores = columns.get("scores") if scores is None else scores
        ignore = columns.get("ignore") if ignore is None else ignore
        crowd = columns.get("crowd") if crowd is None else crowd
        self.labels = _check_attribute("labels", labels, box_count, "Ubuif", "a name or a number")
        self.scores: Float64Array | None = None
        if scores is not None:
            self.scores = _check_attribute("scores", scores, box_count, "buif", "a number").astype(
                float
            )
        self.crowd = _check_mask("crowd", crowd, box_count)
        self.ignore: BoolArray = _check_mask("ignore", ignore, box_count) | self.crowd

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of 0.2.0 have no crowd attribute.
        vars(self).update({"crowd": np.zeros(len(state["xyxy"]), bool), **state})

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, key: int | slice | ArrayLike) -> Boxes:
        if isinstance(key, tuple):
            raise TypeError("Boxes take one index. For coordinates, use boxes.xyxy[rows, columns].")
        rows = np.atleast_1d(np.arange(len(self))[key])  # type: ignore[index]
        scores = None if self.scores is None else self.scores[rows]
        return Boxes(
            self.xyxy[rows], self.labels[rows], scores, self.ignore[rows], self.crowd[rows]
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.xyxy, dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Boxes):
            return NotImplemented
        return all(np.array_equal(value, vars(other)[name]) for name, value in vars(self).items())

    def __repr__(self) -> str:
        def format_array(array: np.ndarray) -> str:
            return np.array2string(array, separator=", ", precision=3, prefix="Boxes(")

        parts = [format_array(self.xyxy), f"labels={format_array(self.labels)}"]
        if self.scores is not None:
            parts.append(f"scores={format_array(self.scores)}")
        if self.ignore.any():
            parts.append(f"ignore={format_array(self.ignore)}")
        if self.crowd.any():
            parts.append(f"crowd={format_array(self.crowd)}")
        separator = ",\n      " if len(self) > 1 else ", "
        return f"Boxes({separator.join(parts)})"


def has_score_column(boxes: Boxes | ArrayLike) -> bool:
    """Return whether one image's boxes are an array or a DataFrame with a column of scores."""
    if columns := _read_columns(boxes, "boxes"):
        return "scores" in columns
    return not _is_batch(boxes) and np.asarray(boxes, object).shape[1:] == (5,)


def as_boxes(
    boxes: Boxes | ArrayLike, name: str, *, scored: bool = False, label: ArrayLike | None = None
) -> Boxes:
    """Return one image's boxes as `Boxes`. Rows without a class get ``label``."""
    if isinstance(boxes, Boxes):
        if scored and boxes.scores is None and len(boxes):
            raise ValueError(f"{name} has no scores. Pass Boxes(xyxy, labels, scores).")
        return boxes
    rows = check_boxes(boxes, name, scored=scored)
    if len(rows) and (columns := _read_columns(boxes, name)):
        try:
            return Boxes(boxes, columns.get("labels", label))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
    return Boxes(rows[:, :4], label, rows[:, 4] if scored else None)
