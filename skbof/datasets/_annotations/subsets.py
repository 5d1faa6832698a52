"""Selection of a data set's splits by the ``subset`` parameter."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

DEFAULT_SUBSET = "default"
_SPLIT_NAME = re.compile(r"(trainval|train|val|test)(?:ing|id|idation)?[-_ ]?(?:set)?(\d*)", re.I)


class SubsetError(ValueError):
    """The requested subsets, or their absence, do not match those of the data set."""


def parse_split_name(name: str) -> str | None:
    """Return "train", "val", "trainval" or "test" for a name such as "valid" or "train2017"."""
    match = _SPLIT_NAME.fullmatch(name)
    return match[1].lower() if match else None


def find_split_name(names: Iterable[str]) -> str | None:
    """Return the first name that denotes a split."""
    return next(filter(parse_split_name, names), None)


def select_subsets(
    available: Collection[str], subsets: Sequence[str] | None, source: Path
) -> list[str]:
    """Return the names in ``available`` that match ``subsets``, or the only name if it is None."""
    if subsets is None:
        if len(available) > 1:
            raise SubsetError(
                f"{source} has several subsets, {sorted(available)}. Pass subset= with one name or "
                "a list of names, to prevent train/test leakage."
            )
        return list(available)
    if set(available) <= {DEFAULT_SUBSET} and list(subsets) != [DEFAULT_SUBSET]:
        raise SubsetError(
            f"{source} has no subsets. Omit subset={subsets[0]!r}, and split the loaded "
            "images or pass the annotation file of one split."
        )
    selected = []
    for subset in subsets:
        matches = (
            [name for name in available if name == subset]
            or [name for name in available if name.lower() == subset.lower()]
            # Synonyms, as "val" for "valid". A request for "val2014" never selects "val2017".
            or [
                name
                for name in available
                if subset.isalpha() and parse_split_name(name) == (parse_split_name(subset) or "")
            ]
        )
        if len(matches) != 1:
            raise SubsetError(
                f"subset must name a subset of {source}, {sorted(available)}, but is {subset!r}."
            )
        selected.append(matches[0])
    return list(dict.fromkeys(selected))


def select_items[T](
    items: Iterable[tuple[str | None, T]], subsets: Sequence[str] | None, source: Path
) -> list[T]:
    """Return the items of the requested subsets, from pairs of a subset name and an item."""
    groups = defaultdict(list)
    for name, item in items:
        groups[name or DEFAULT_SUBSET].append(item)
    return [item for name in select_subsets(groups, subsets, source) for item in groups[name]]


def find_split_directory(path: Path, root: Path) -> str | None:
    """Return the first directory name between ``root`` and ``path`` that is a split name."""
    return find_split_name(path.parts[len(root.parts) : -1])


def select_files(files: Iterable[Path], subsets: Sequence[str] | None, root: Path) -> list[Path]:
    """Return the files of the requested subsets, which are directories such as ``train``."""
    return select_items(((find_split_directory(file, root), file) for file in files), subsets, root)
