"""Progress bars."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Progress(NamedTuple):
    """The description of a progress bar, which is displayed only if ``verbose``."""

    description: str
    verbose: bool

    def add_suffix(self, suffix: str) -> Progress:
        """Return a copy with ``suffix`` appended to the description."""
        return Progress(f"{self.description}, {suffix}", self.verbose)

    @contextlib.contextmanager
    def open_bar(self, total: int | None) -> Iterator[Callable[[int], object]]:
        """Open a progress bar of ``total`` items, and yield its ``update(count)`` function."""
        if not self.verbose:
            yield lambda count: None
            return
        from tqdm import tqdm

        with tqdm(desc=self.description, total=total) as bar:
            yield bar.update


NO_PROGRESS = Progress("", verbose=False)
