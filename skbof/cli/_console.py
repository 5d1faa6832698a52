"""Exit codes, and the messages and progress on standard error."""

import enum
import re
import sys

from skbof._core.text import escape_unprintable

# Rewrites of the library's messages, which refer to Python parameters and to indices into a batch.
_MESSAGE_SUBSTITUTIONS = {
    r"\bImage \d+ \(": "Image (",
    r" skbof\.datasets\.check_images reports.*": "",
    r": this function supports no others.*": ".",
    r"Pass subset= with one name or a list of names": "Pass --subset NAME",
    r"Omit subset=.*": "Omit --subset.",
    r"^subset must": "--subset must",
}


class ExitCode(enum.IntEnum):
    """The exit codes. One above 128 is that of a signal, by the convention of shells."""

    SUCCESS = 0
    FINDINGS = 1
    USER_ERROR = 2
    INTERNAL_ERROR = 3
    BROKEN_PIPE = 141
    TERMINATED = 143


def format_count(count: int, noun: str) -> str:
    """Return a phrase such as "1 image" or "1,200 images"."""
    suffix = "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{'' if count == 1 else suffix}"


def format_error(error: Exception) -> str:
    """Return the message of ``error``, without the ``errno`` of an operating system error."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


class Console:
    """A writer of single escaped lines to standard error.

    Attributes
    ----------
    shows_progress : bool
        Whether to draw progress bars, which only a terminal can overwrite.
    skipped_count : int
        The number of images that were reported as skipped.
    """

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self.shows_progress = not quiet and sys.stderr.isatty()
        self.skipped_count = 0

    def print_status(self, message: str) -> None:
        """Print the stage of the work, unless ``--quiet`` was given."""
        if not self._quiet:
            self._print_line(message)

    def print_warning(self, message: str) -> None:
        """Print a problem that does not stop the command."""
        self._print_line(f"skbof: warning: {_rewrite_message(message)}")

    def print_error(self, message: str) -> None:
        """Print the reason why the command fails."""
        self._print_line(f"skbof: error: {_rewrite_message(message)}")

    def report_skipped_image(self, message: str) -> None:
        """Print and count the error of an image that cannot be processed."""
        self.skipped_count += 1
        self._print_line(f"skbof: skipped: {_rewrite_message(message)}")

    def get_exit_code(self) -> ExitCode:
        """Return the exit code of a completed command, which depends on the skipped images."""
        return ExitCode.FINDINGS if self.skipped_count else ExitCode.SUCCESS

    def _print_line(self, message: str) -> None:
        from tqdm import tqdm  # Deferred, since it would double the time of --help.

        tqdm.write(escape_unprintable(message), sys.stderr)


def _rewrite_message(message: str) -> str:
    for pattern, replacement in _MESSAGE_SUBSTITUTIONS.items():
        message = re.sub(pattern, replacement, message)
    return message
