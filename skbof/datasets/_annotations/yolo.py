"""YOLO: a text file of boxes for each image."""

import itertools
from collections.abc import Collection
from pathlib import Path

from skbof.datasets._annotations.file_names import is_image_name, list_directory, list_files
from skbof.datasets._annotations.paths import PathResolver
from skbof.datasets._annotations.records import ImageRecord
from skbof.datasets._annotations.text import read_lines
from skbof.datasets._annotations.validation import raise_if_conflicting, warn_caller
from skbof.datasets._annotations.yolo_config import YoloConfig
from skbof.datasets._annotations.yolo_labels import LabelIndex
from skbof.datasets._annotations.yolo_rows import parse_rows, read_rows
from skbof.datasets._listing import DirectoryListing


def _list_images(source: Path, config: YoloConfig, resolver: PathResolver) -> dict[Path, str]:
    """Return the images of a directory, an image list or an image, with the location of each."""
    if source.is_dir():
        return dict.fromkeys(map(Path, DirectoryListing(source).image_paths), str(config.path))
    if is_image_name(source.name):
        return {source: str(config.path)}
    records = [ImageRecord(source, location, [line]) for location, line in read_lines(source)]
    images: dict[Path, ImageRecord] = {}
    for path, record in zip(resolver.resolve_images(records), records, strict=True):
        raise_if_conflicting(images.setdefault(Path(path), record), record, path)
    return {path: record.location for path, record in images.items()}


def _check_split_has_labels(
    split: str, label_files: dict[Path, Path | None], config: YoloConfig, labels: LabelIndex
) -> None:
    """Warn about a split without any label file. Raise if ``config`` has other splits."""
    if not label_files or any(label_files.values()):
        return
    image = next(iter(label_files))
    directories = labels.get_label_directories(image.parent)
    expected = " or ".join(str(directory / f"{image.stem}.txt") for directory in directories)
    message = f"No image of the split {split!r} has a label file, such as {expected}"
    if len(config.splits) > 1:
        raise ValueError(
            f"{message}, so its objects would count as background. Move its labels there, or "
            "remove it from subset."
        )
    warn_caller(
        f"{message}, so all {len(label_files)} have no boxes. If they have labels, move those "
        "there. Otherwise, train and score on another subset."
    )


def _warn_about_orphans(config: YoloConfig, images: Collection[Path], labels: LabelIndex) -> None:
    files: set[str] = set()
    for source in itertools.chain(*config.splits.values()):
        if source.is_dir():
            files.update(*map(list_files, labels.get_label_directories(source)))
    for image_directory in {image.parent for image in images}:
        for directory in labels.get_label_directories(image_directory):
            files.update(entry.path for entry in list_directory(directory))
    text_files = [Path(file) for file in files if file.lower().endswith(".txt")]
    if orphans := labels.find_orphans(text_files, images):
        warn_caller(
            f"Skipped {len(orphans)} label files that match no image, such as {orphans[0]}. The "
            "expected label file of images/1.jpg is labels/1.txt."
        )


def read_yolo(config: YoloConfig) -> list[ImageRecord]:
    """Return the images of the configuration's splits, each once."""
    resolver = PathResolver(config.root)
    labels = LabelIndex(resolver)
    locations: dict[Path, str] = {}
    label_files: dict[Path, Path | None] = {}
    for split, sources in config.splits.items():
        split_locations: dict[Path, str] = {}
        for source in sources:
            split_locations |= _list_images(source, config, resolver)
        split_label_files = {image: labels.find_label_file(image) for image in split_locations}
        _check_split_has_labels(split, split_label_files, config, labels)
        locations |= split_locations
        label_files |= split_label_files
    images_by_label_file: dict[Path, Path] = {}
    rows = {}
    for image, file in label_files.items():
        rows[image] = list(read_rows(file, config.class_names)) if file else []
        if file and rows[image] and images_by_label_file.setdefault(file, image) != image:
            raise ValueError(
                f"{file} is ambiguous: it may describe {images_by_label_file[file]} or {image}. "
                "Rename or remove one."
            )
    # Without class names, any digit may be a class index.
    class_count = len(config.class_names or range(10))
    all_rows = list(itertools.chain(*rows.values()))
    boxes = parse_rows(all_rows, class_count, config.keypoint_value_count)
    records = [
        ImageRecord(
            config.path,
            location,
            [str(image)],
            boxes=list(itertools.islice(boxes, len(rows[image]))),
            is_normalized=True,
        )
        for image, location in locations.items()
    ]
    _warn_about_orphans(config, locations, labels)
    return records
