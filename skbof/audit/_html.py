"""The layout of the HTML report: which issues it shows, and how it groups their images."""

import base64
import functools
import io
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from skbof._core.text import escape_unprintable
from skbof.audit._issues import (
    KIND_DESCRIPTIONS,
    NO_INDEX,
    Coverage,
    ImageRecord,
    Issue,
    format_count,
    format_scope,
    has_label_conflict,
)
from skbof.audit._quality import format_shape

# These bound the page to about 1,000 thumbnails, of at most 15 kB each.
MAX_CARDS = 60  # In each section.
MAX_FIGURES = 180  # In each section.
MAX_ISSUES_PER_CARD = 5
THUMBNAIL_SIZE = 160
THUMBNAIL_QUALITY = 80


class Card(NamedTuple):
    """An image with an issue, or the images with issues that share one related image."""

    related_index: int
    issues: list[Issue]
    omitted_count: int
    has_label_conflict: bool


class Section(NamedTuple):
    """The cards of one kind of issue."""

    kind: str
    title: str
    advice: str
    issue_count: int
    shown_count: int
    conflict_count: int
    cards: list[Card]


def render_html(issues: list[Issue], images: list[ImageRecord], coverage: Coverage) -> str:
    """Return the page for ``issues``, which are sorted worst first."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("skbof.audit", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    root = _find_common_directory(images)
    environment.filters |= {
        "printable": escape_unprintable,
        "count_of": format_count,
        "shape": format_shape,
        "file_url": lambda path: Path(path).as_uri(),
        "relative": lambda path: path.removeprefix(root),
        "data_url": functools.cache(_encode_thumbnail),
    }
    sections = [
        _make_section(kind, [issue for issue in issues if issue.kind == kind], images)
        for kind in KIND_DESCRIPTIONS
    ]
    return environment.get_template("report.html").render(
        images=images,
        root=root,
        scope=format_scope(images),
        issue_count=len(issues),
        flagged_count=len({issue.image_index for issue in issues}),
        sections=sections,
        **coverage._asdict(),
    )


def _find_common_directory(images: list[ImageRecord]) -> str:
    """Return the directory that contains all files, with its trailing separator, or ""."""
    directories = {os.path.dirname(image.absolute_path) for image in images if image.path}
    try:
        directory = Path(os.path.commonpath(directories))
    except ValueError:  # There are no files, or they are on several drives.
        return ""
    return f"{directory}{os.sep}" if directory.name else ""


def _make_section(kind: str, issues: list[Issue], images: list[ImageRecord]) -> Section:
    """Group ``issues`` by their related image, with conflicting labels first, up to the limits."""
    conflicts = {issue for issue in issues if has_label_conflict(issue, images)}
    groups = defaultdict(list)
    for issue in sorted(issues, key=lambda issue: issue not in conflicts):
        key = issue.image_index if issue.related_index == NO_INDEX else issue.related_index
        groups[key].append(issue)
    cards: list[Card] = []
    figure_count = 0
    for group in groups.values():
        shown = group[:MAX_ISSUES_PER_CARD]
        figure_count += len(shown) + 1
        if len(cards) == MAX_CARDS or figure_count > MAX_FIGURES:
            break
        first = group[0]
        cards.append(Card(first.related_index, shown, len(group) - len(shown), first in conflicts))
    shown_count = sum(len(card.issues) for card in cards)
    title, advice = KIND_DESCRIPTIONS[kind]
    return Section(kind, title, advice, len(issues), shown_count, len(conflicts), cards)


def _encode_thumbnail(jpeg: bytes) -> str:
    """Return a data URL of the image, reduced to `THUMBNAIL_SIZE` if it is larger."""
    with Image.open(io.BytesIO(jpeg)) as image:
        if max(image.size) > THUMBNAIL_SIZE:
            image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
            image.save(file := io.BytesIO(), "JPEG", quality=THUMBNAIL_QUALITY)
            jpeg = file.getvalue()
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
