"""The audit of a data set, which orchestrates the checks."""

import os
from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from skbof._core.labels import is_missing_label, raise_if_missing_labels
from skbof._core.samples import as_samples
from skbof._core.types import BoolArray, Images, IntArray, RandomStateLike
from skbof._images.batch import ImageBatch
from skbof._images.channels import is_multichannel
from skbof._images.errors import ImageError, get_source_path
from skbof._images.io.sources import CHECK_IMAGES_HINT, is_image_source
from skbof.audit._content import Dataset, find_content_issues
from skbof.audit._duplicates import find_duplicate_issues, find_fixed_camera_images
from skbof.audit._issues import (
    ISSUE_KINDS,
    NO_INDEX,
    Coverage,
    ImageRecord,
    Issue,
    has_label_conflict,
)
from skbof.audit._quality import (
    ImageStatistics,
    compute_statistics,
    find_quality_issues,
    find_size_issues,
    has_common_channel_count,
)
from skbof.audit.report import AuditReport
from skbof.search import scan_images

# Above this, decoding a file again takes longer than extracting its features, and the classifier
# would reduce it to about the size of its thumbnail.
MAX_REDECODED_PIXEL_COUNT = 2**19


def audit_images(
    images: Images,
    y: ArrayLike | None = None,
    *,
    splits: ArrayLike | None = None,
    random_state: RandomStateLike = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> AuditReport:
    """Find unreadable files, duplicates, leakage, label errors, outliers and poor images.

    An invalid image is reported, and never raises. No file is changed.

    Parameters
    ----------
    images : list or array
        File paths, arrays or PIL images.
    y : array-like of shape (n_images,), default=None
        The class of each image, or None or NaN where it has none. Label errors are found in the
        classes that have at least five images.
    splits : array-like of shape (n_images,), default=None
        The name of each image's split. The training split is the one whose name starts with
        "train", or otherwise the largest. Without ``splits`` there is no leakage.
    random_state : int, RandomState instance or None, default=None
        Seeds the visual words and the subsampling.
    n_jobs : int, default=None
        Number of threads, or of workers under a joblib backend such as Dask. None uses all.
    verbose : bool, default=False
        Show progress bars.

    Returns
    -------
    report : AuditReport
        The issues, as a table, a summary, a CSV file or an HTML page.

    See Also
    --------
    find_duplicates : Return all pairs of near-duplicates.
    skbof.datasets.check_images : Find only the unreadable images.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import audit_images
    >>> camera, coins = data.camera(), data.coins()
    >>> images = [camera, coins, camera[::2, ::2], "missing.png"]
    >>> report = audit_images(images, splits=["train", "train", "test", "test"], random_state=0)
    >>> report.issues["kind"].tolist(), report.issues["index"].tolist()
    (['unreadable', 'leakage'], [3, 2])
    """
    items = as_samples(images)
    if not len(items):
        raise ValueError("images must have at least one image, but is empty.")
    if isinstance(items, np.ndarray):
        ImageBatch(items, None)  # The wrong shape of a whole array is an error, and not a finding.
    raise_if_missing_labels(splits, "splits")
    label_names = _read_names("y", y, len(items))
    split_names = _read_names("splits", splits, len(items))
    rng = check_random_state(random_state)

    results, graph = scan_images(items, compute_statistics, rng, n_jobs, verbose)
    issues = [
        Issue(index, "unreadable", 1, _describe_error(result))
        for index, result in enumerate(results)
        if isinstance(result, ImageError)
    ]
    records = [
        _make_record(*fields) for fields in zip(items, label_names, split_names, strict=True)
    ]
    if graph is None:
        return AuditReport(issues, records, Coverage(set(ISSUE_KINDS) - {"unreadable"}, []))

    # The checks see only the valid images, and report indices into those.
    valid_indices = [i for i, result in enumerate(results) if not isinstance(result, ImageError)]
    statistics = [result for result in results if not isinstance(result, ImageError)]
    labels, class_names = _encode_names([label_names[i] for i in valid_indices])
    split_ranks, ranked_splits = _encode_names([split_names[i] for i in valid_indices], "train")

    quality_issues = list(find_quality_issues(statistics, labels))
    is_blank = _mask_images((i for i in quality_issues if i.kind == "blank"), len(labels))
    is_fixed_camera = find_fixed_camera_images(graph, labels)
    pair_issues = list(
        find_duplicate_issues(graph, split_ranks, ranked_splits, ~is_blank, is_fixed_camera)
    )

    jpegs = [image.thumbnail.jpeg.tobytes() for image in graph.index.images]
    thumbnails = [jpegs[node] for node in graph.index.nodes]
    dataset = Dataset(
        inputs=list(map(_select_input, graph.items, statistics, thumbnails, strict=True)),
        appearances=np.array([image.appearance for image in statistics]),
        labels=labels,
        class_names=class_names,
        groups=graph.label_components(copies_only=True)[graph.index.nodes],
    )
    del graph  # Frees most of the memory, before the classifier needs it.
    is_usable = has_common_channel_count(statistics) & ~_mask_images(quality_issues, len(labels))
    content_issues, coverage = find_content_issues(dataset, is_usable, rng, n_jobs, verbose)
    if len(ranked_splits) < 2:
        coverage.skipped_kinds.add("leakage")
    if is_fixed_camera.any():
        coverage.notes.append(
            f"{is_fixed_camera.sum():,} images look alike, as from a fixed camera, so only their "
            "copies are listed. If they are frames of a video, split them by time."
        )

    original_indices = [*valid_indices, NO_INDEX]  # The last entry maps NO_INDEX to itself.
    for issue in *quality_issues, *find_size_issues(statistics), *pair_issues, *content_issues:
        for i in {issue.image_index, issue.related_index} - {NO_INDEX}:
            records[valid_indices[i]] = records[valid_indices[i]]._replace(
                shape=statistics[i].shape, thumbnail=thumbnails[i]
            )
        issue = issue._replace(
            image_index=original_indices[issue.image_index],
            related_index=original_indices[issue.related_index],
        )
        issues.append(_add_label_conflict(issue, records))
    return AuditReport(issues, records, coverage)


def _read_names(parameter: str, values: ArrayLike | None, image_count: int) -> list[str | None]:
    """Return the text of each value, or None where it is missing."""
    if values is None:
        return [None] * image_count
    array = np.ma.asarray(values, object)
    if array.shape != (image_count,):
        raise ValueError(
            f"{parameter} must have one value for each of the {image_count} images, got shape "
            f"{array.shape}."
        )
    return [None if is_missing_label(value) else str(value) for value in array]


def _encode_names(names: list[str | None], first_prefix: str = "") -> tuple[IntArray, list[str]]:
    """Number the names by descending count, those with ``first_prefix`` first. None is -1."""
    counts = Counter(name for name in names if name is not None)
    ranked = sorted(counts, key=lambda n: (not n.lower().startswith(first_prefix), -counts[n]))
    codes: dict[str | None, int] = {name: code for code, name in enumerate(ranked)}
    return np.array([codes.get(name, -1) for name in names]), ranked


def _describe_error(error: ImageError) -> str:
    return f"It {error.message.removesuffix(CHECK_IMAGES_HINT).rstrip()}"


def _make_record(item: object, label: str | None, split: str | None) -> ImageRecord:
    source_path = get_source_path(item)
    path = "" if source_path is None else os.fsdecode(source_path)
    return ImageRecord(path, path and os.path.abspath(path), label, split, None, None)


def _mask_images(issues: Iterable[Issue], image_count: int) -> BoolArray:
    return np.isin(np.arange(image_count), [issue.image_index for issue in issues])


def _select_input(item: object, image: ImageStatistics, thumbnail: bytes) -> object:
    """Return the classifier's input: the image, or its thumbnail if it is a large photograph."""
    is_large = image.shape[0] * image.shape[1] > MAX_REDECODED_PIXEL_COUNT
    is_photograph = image.dtype == np.uint8 and not is_multichannel(image.channel_count)
    return thumbnail if is_large and is_photograph and is_image_source(item) else item


def _add_label_conflict(issue: Issue, records: list[ImageRecord]) -> Issue:
    if not has_label_conflict(issue, records):
        return issue
    label = records[issue.image_index].label
    related_label = records[issue.related_index].label
    return issue._replace(
        detail=f"{issue.detail} Labelled '{label}'; the other is '{related_label}'."
    )
