"""Loading and saving of bounding box annotations.

``formats`` selects a reader, which returns an `ImageRecord` for each image. ``paths`` resolves the
images, and ``validation`` checks the records against them and builds the `Boxes`.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from skbof._core.files import open_atomic
from skbof._core.samples import as_samples
from skbof._core.types import FilePath
from skbof._images.errors import ImageError, annotate_image_errors, is_path
from skbof._images.io.sources import open_image
from skbof.boxes import Boxes, as_boxes, has_score_column
from skbof.datasets._annotations.coco import CocoDataset, read_coco_json
from skbof.datasets._annotations.coco_writer import encode_results, write_coco_dataset
from skbof.datasets._annotations.formats import FORMAT_HINT, read_records
from skbof.datasets._annotations.paths import PathResolver
from skbof.datasets._annotations.validation import build_boxes
from skbof.datasets._listing import make_absolute_path


def _check_subset(subset: object) -> list[str] | None:
    if subset is None:
        return None
    names = list(subset) if isinstance(subset, list | tuple | np.ndarray) else [subset]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"subset must be a name, a list of names or None, but is {subset!r}.")
    return list(map(str, names))


def _read_reference(reference: FilePath) -> CocoDataset:
    if not (path := make_absolute_path(reference)).is_file():
        raise FileNotFoundError(f"reference must be a COCO JSON file, but {path} is not a file.")
    return CocoDataset(path, read_coco_json(path))


def load_annotations(
    path: FilePath,
    *,
    subset: str | Sequence[str] | None = None,
    reference: FilePath | None = None,
) -> tuple[np.ndarray, list[Boxes]]:
    """Load the bounding boxes of a data set: PASCAL VOC, COCO, YOLO, CVAT, LabelMe, dlib or CSV.

    Each image is at the path that the annotations state, or else is the one file of the data set
    with the longest suffix of that path. Its header is read, to check the stated size. Repeated
    boxes are merged. Boxes without area are dropped, with one warning. Nothing is downloaded or
    executed.

    Parameters
    ----------
    path : str or path-like
        The annotation file, or the directory of the data set.
    subset : str or list of str, default=None
        The splits to load, such as "train" or ``["train", "val"]``. It is required if the data set
        has several, to prevent train/test leakage.
    reference : str or path-like, default=None
        A ground-truth COCO file. ``path`` is then a COCO results list that uses its ids, and all
        images of ``reference`` are returned, in its order.

    Returns
    -------
    paths : ndarray of str
        The absolute path of each image. Estimators accept the array as ``X``.
    boxes : list of Boxes
        The boxes of each image, in pixels of the upright image. Labels are the class names.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from PIL import Image
    >>> from skbof.datasets import load_annotations
    >>> with tempfile.TemporaryDirectory() as root:
    ...     Image.new("L", (80, 40)).save(f"{root}/1.png")
    ...     _ = pathlib.Path(root, "1.txt").write_text("0 0.5 0.5 0.25 0.5")
    ...     _ = pathlib.Path(root, "data.yaml").write_text("{train: ., names: [cat]}")
    ...     paths, boxes = load_annotations(f"{root}/data.yaml", subset="train")
    >>> boxes
    [Boxes([[30., 10., 50., 30.]], labels=['cat'])]
    """
    subsets = _check_subset(subset)
    if not (source := make_absolute_path(path)).exists():
        raise FileNotFoundError(f"{source} does not exist. {FORMAT_HINT}")
    if reference is None:
        records, root = read_records(source, subsets)
    elif subsets is None and source.is_file():
        dataset = _read_reference(reference)
        records = dataset.read_results(source)
        root = dataset.path.parent
    else:
        raise ValueError(
            "With reference, path must be a COCO results file and subset must be None, but got "
            f"path={path} and subset={subset!r}."
        )
    if not records:
        raise ValueError(f"Found no annotated images in {path}. {FORMAT_HINT}")
    image_paths = PathResolver(root).resolve_images(records)
    image_paths, boxes = build_boxes(records, image_paths, has_scores=reference is not None)
    return np.array(image_paths, object), boxes


def save_annotations(
    path: FilePath,
    images: Iterable[FilePath],
    boxes: Iterable[Boxes | ArrayLike],
    *,
    reference: FilePath | None = None,
) -> None:
    """Save bounding boxes, with any scores, as a COCO JSON file.

    Image paths are relative to the file, so both can be moved together. Ignored boxes are
    ``iscrowd`` to other tools. If saving fails, an existing file is unchanged.

    Parameters
    ----------
    path : str or path-like
        The file to write, whose name ends in ``.json``.
    images : sequence of str or path-like
        The image files.
    boxes : sequence of Boxes, or of array-like of shape (k, 4) or (k, 5)
        The boxes of each image. A fifth column holds scores.
    reference : str or path-like, default=None
        A ground-truth COCO file. The output is then a COCO results list with its image and
        category ids, as pycocotools' ``loadRes`` expects. Every box needs a score.

    Examples
    --------
    >>> import tempfile
    >>> from PIL import Image
    >>> from skbof import Boxes
    >>> from skbof.datasets import load_annotations, save_annotations
    >>> with tempfile.TemporaryDirectory() as root:
    ...     Image.new("L", (80, 40)).save(f"{root}/1.png")
    ...     detections = Boxes([[30, 10, 50, 30]], ["cat"], scores=[0.9])
    ...     save_annotations(f"{root}/boxes.json", [f"{root}/1.png"], [detections])
    ...     load_annotations(f"{root}/boxes.json")[1]
    [Boxes([[30., 10., 50., 30.]], labels=['cat'], scores=[0.9])]
    """
    output_path = make_absolute_path(path)
    items = as_samples(images)
    if output_path.suffix.lower() != ".json":
        raise ValueError(f"Annotations are saved as COCO JSON, so {path} must end in .json.")
    if isinstance(boxes, Boxes) or hasattr(boxes, "columns"):
        raise ValueError("Expected a list with the boxes of each image. For one, pass [boxes].")
    checked_boxes = [
        as_boxes(item, f"boxes[{index}]", scored=reference is not None or has_score_column(item))
        for index, item in enumerate(boxes)
    ]
    if len(items) != len(checked_boxes):
        raise ValueError(f"Got {len(items)} images, but boxes for {len(checked_boxes)}.")
    shapes = []
    for index, item in enumerate(items):
        with annotate_image_errors(index, item):
            if not is_path(item):
                raise ImageError("is not a path, but COCO requires a file_name. Save it to a file.")
            shapes.append(open_image(item).shape)
    image_paths = [Path(item).absolute() for item in items]
    if reference is None:
        labels = {label for image_boxes in checked_boxes for label in image_boxes.labels.tolist()}
        annotated_images = zip(image_paths, shapes, checked_boxes, strict=True)
        with open_atomic(output_path) as file:
            write_coco_dataset(file, output_path.parent, labels, annotated_images)
        return
    dataset = _read_reference(reference)
    if output_path.exists() and output_path.samefile(dataset.path):
        raise ValueError(f"path and reference are both {path}. Pass a different path.")
    results = encode_results(dataset, image_paths, checked_boxes)
    with open_atomic(output_path) as file:
        file.write(json.dumps(results, allow_nan=False).encode())
