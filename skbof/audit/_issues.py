"""The records of a finding and of an image, and the kinds of findings."""

from typing import NamedTuple

from skbof._core.types import Shape

NO_INDEX = -1


class KindDescription(NamedTuple):
    """The texts that introduce one kind of issue in a report."""

    title: str
    advice: str


# In descending order of severity, which is the order of a report.
KIND_DESCRIPTIONS = {
    "unreadable": KindDescription(
        "Unreadable files", "An estimator would reject these files. Repair, convert or remove them."
    ),
    "leakage": KindDescription(
        "Leakage across splits",
        "These images have a near-duplicate in another split, which inflates a test score. Remove "
        "them from the split that is marked red, or keep similar images in one split.",
    ),
    "duplicate": KindDescription(
        "Duplicates",
        "The image to keep shows everything that its copies do, so the copies can be removed.",
    ),
    "similar": KindDescription(
        "Similar images",
        "These pairs are mostly the same, but have a local difference or a partial overlap. "
        "Deleting one image may lose data. Keep both in one split.",
    ),
    "label_error": KindDescription(
        "Suspect labels",
        "A classifier that was trained without each of these images prefers another class. Review "
        "them: some are correctly labelled but difficult.",
    ),
    "outlier": KindDescription(
        "Outliers", "These images resemble few others, and may not belong in the data set."
    ),
    "blank": KindDescription("Blank images", "These images are uniform, or nearly so."),
    "dark": KindDescription("Dark images", "These images are much darker than the others."),
    "bright": KindDescription("Bright images", "These images are overexposed."),
    "blurry": KindDescription(
        "Blurry images", "Even the sharpest edges of these images are softer than is typical."
    ),
    "odd_size": KindDescription(
        "Odd sizes", "These images have an unusual size, aspect ratio or number of channels."
    ),
}
ISSUE_KINDS = tuple(KIND_DESCRIPTIONS)


class Issue(NamedTuple):
    """One row of a report. ``score`` is from 0 to 1, and is higher for a worse case of ``kind``."""

    image_index: int
    kind: str
    score: float
    detail: str
    related_index: int = NO_INDEX


class Coverage(NamedTuple):
    """The kinds that were not checked, and sentences on the limits of the checks."""

    skipped_kinds: set[str]
    notes: list[str]


class ImageRecord(NamedTuple):
    """What a report shows of one image."""

    path: str  # As given, or empty if the image is not a file.
    absolute_path: str
    label: str | None
    split: str | None
    shape: Shape | None  # None if the image is unreadable.
    thumbnail: bytes | None  # A JPEG, kept only if the image is part of an issue.


def format_count(count: int, noun: str) -> str:
    """Return a phrase such as "1 image" or "1,200 classes"."""
    suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else suffix}"


def format_scope(images: list[ImageRecord]) -> str:
    """Return a phrase such as "120 images in 3 classes and 2 splits"."""
    class_count = len({image.label for image in images} - {None})
    split_count = len({image.split for image in images} - {None})
    counts = (class_count, "class"), (split_count, "split")
    partitions = " and ".join(format_count(count, noun) for count, noun in counts if count)
    return format_count(len(images), "image") + (f" in {partitions}" if partitions else "")


def has_label_conflict(issue: Issue, images: list[ImageRecord]) -> bool:
    """Return whether the issue is a duplicate or leakage, of two images with different labels."""
    if issue.kind not in ("duplicate", "leakage"):
        return False
    return len({images[issue.image_index].label, images[issue.related_index].label} - {None}) == 2
