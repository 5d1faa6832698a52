"""Dispatch to a subcommand, and the translation of signals and exceptions to exit codes."""

import importlib
import io
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence

from skbof.cli._console import Console, ExitCode, format_error
from skbof.cli._parser import build_parser


def main() -> int:
    """Run the command of ``sys.argv`` as the main function of a process. Return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwinding the stack deletes the temporary files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(ExitCode.TERMINATED))
    try:
        return run_command(sys.argv[1:])
    except KeyboardInterrupt:
        # Python then terminates by SIGINT, which also stops a shell loop, as an exit code does not.
        sys.excepthook = lambda *_: print("\nskbof: interrupted", file=sys.stderr)
        raise
    except BrokenPipeError:
        return ExitCode.BROKEN_PIPE
    finally:
        # Python flushes at exit, which would report a failed write again.
        _discard_unwritable_output()


def run_command(argv: Sequence[str]) -> ExitCode:
    """Parse ``argv`` and run its subcommand. Errors and warnings are printed as one line each."""
    arguments = build_parser().parse_args(argv)
    console = Console(quiet=arguments.quiet)
    try:
        command = importlib.import_module(f"skbof.cli._{arguments.command}")
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *_: console.print_warning(str(message))
            exit_code = command.run_subcommand(arguments, console)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        console.print_error(format_error(error))
        return ExitCode.USER_ERROR
    except Exception:
        traceback.print_exc()
        return ExitCode.INTERNAL_ERROR
    return exit_code


def _discard_unwritable_output() -> None:
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
