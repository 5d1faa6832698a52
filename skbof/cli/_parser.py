"""The argument parser. It imports only the standard library, so that ``--help`` is immediate."""

import argparse
from pathlib import Path
from typing import NoReturn

import skbof
from skbof._core.text import escape_unprintable
from skbof.cli._console import ExitCode

# Copies of the library's constants, whose modules import Numba. A test compares them.
ISSUE_KINDS = (
    *("unreadable", "leakage", "duplicate", "similar", "label_error", "outlier"),
    *("blank", "dark", "bright", "blurry", "odd_size"),
)
PRESET_NAMES = "fast", "accurate"
TASK_NAMES = "classifier", "detector", "anomaly"
COMPILE_TARGETS = *TASK_NAMES, "audit"


class _ArgumentParser(argparse.ArgumentParser):
    """A parser whose errors are one line, without the usage."""

    def error(self, message: str) -> NoReturn:
        line = f"skbof: error: {escape_unprintable(message)}. See `{self.prog} --help`.\n"
        self.exit(ExitCode.USER_ERROR, line)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the command and its subcommands."""
    parser = _ArgumentParser(
        prog="skbof",
        description="Audit a directory of images, train a model on it, and apply the model.",
        epilog="Exit codes: 0 success; 1 an image was skipped, or --fail-on matched; 2 invalid "
        "arguments or input; 3 internal error. Set OMP_NUM_THREADS to limit the threads.",
    )
    parser.add_argument("--version", action="version", version=f"skbof {skbof.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, title="commands")
    for name, add_arguments, summary in [
        ("audit", _add_audit_arguments, "find corrupt files, duplicates, leakage and label errors"),
        ("train", _add_train_arguments, "train a model, and report its held-out score"),
        ("predict", _add_predict_arguments, "apply a model to images"),
        ("compile", _add_compile_arguments, "fill the kernel cache, as in a container's build"),
    ]:
        description = f"{summary.capitalize()}."
        subparser = subparsers.add_parser(name, help=summary, description=description)
        add_arguments(subparser)
        subparser.add_argument(
            "-q", "--quiet", action="store_true", help="show no progress on standard error"
        )
    return parser


def _add_audit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory",
        type=Path,
        metavar="DIRECTORY",
        help="images, or one subdirectory per class, or either under train/, val/ and test/",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="write an HTML report with thumbnails"
    )
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write all issues as CSV")
    parser.add_argument(
        "--fail-on",
        action="extend",
        nargs="+",
        default=[],
        choices=ISSUE_KINDS,
        metavar="KIND",
        help="exit with 1 if there is an issue of one of these kinds: %(choices)s",
    )


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "task",
        choices=TASK_NAMES,
        help="image classification, object detection or anomaly detection",
    )
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="classifier: a directory with one subdirectory per class; detector: a COCO, VOC, "
        "YOLO, CVAT, LabelMe, dlib or CSV data set; anomaly: a directory of normal images",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="MODEL",
        help="the file to write, such as model.skops",
    )
    parser.add_argument(
        "--subset",
        metavar="NAME",
        help="the split to train on, if DATA has several (default: train)",
    )
    parser.add_argument(
        "--preset",
        choices=PRESET_NAMES,
        help="the classifier's views; accurate takes about four times as long (default: fast)",
    )


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from `skbof train`")
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="an image, a directory to search recursively, or - for one path per line of "
        "standard input",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="write the CSV, or a detector's COCO JSON, to this file (default: standard output)",
    )
    parser.add_argument(
        "--draw",
        type=Path,
        metavar="DIRECTORY",
        help="draw each image with its boxes or heatmap into this directory",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="a detector's minimum score, from 0 to 1 (default: the model's)",
    )


def _add_compile_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="*",
        choices=COMPILE_TARGETS,
        metavar="TASK",
        help="compile only the kernels of these tasks: %(choices)s (default: all)",
    )
