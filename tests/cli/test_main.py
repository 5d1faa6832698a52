import os
import signal
from pathlib import Path

import pytest

import skbof
from skbof import _multiview, audit
from skbof.cli import _parser

# Replaces a subcommand with one that starts quickly, and prints when standard input is closed.
BLOCKING_COMMAND_SCRIPT = """
import pathlib, runpy, signal, sys, types
def run_subcommand(arguments, console):
    try:
        pathlib.Path("temporary").touch()
        console.print_status("started")
        print(sys.stdin.read())
    finally:
        pathlib.Path("temporary").unlink()
sys.modules["skbof.cli._compile"] = types.SimpleNamespace(run_subcommand=run_subcommand)
sys.argv = ["skbof", "compile"]
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
runpy.run_module("skbof", run_name="__main__")
"""
requires_posix = pytest.mark.skipif(os.name != "posix", reason="It uses POSIX signals and pipes.")


def test_help_imports_no_numerical_library(run_python):
    code = """
import runpy, sys
sys.argv = ["skbof", "--help"]
sys.modules.update(dict.fromkeys(["numpy", "numba", "sklearn", "tqdm"]))
runpy.run_module("skbof", run_name="__main__")
"""
    assert run_python("-c", code).startswith("usage: skbof")


def test_version_prints_package_version(run_skbof):
    assert run_skbof("--version") == (0, f"skbof {skbof.__version__}\n", "")


@pytest.mark.parametrize("command", ["audit", "train", "predict", "compile"])
def test_subcommand_prints_help(command, run_skbof):
    result = run_skbof(command, "--help")
    assert result.exit_code == 0
    assert f"skbof {command}" in result.stdout


def test_parser_constants_equal_library_constants():
    assert _parser.ISSUE_KINDS == audit.ISSUE_KINDS
    assert _parser.PRESET_NAMES == _multiview.PRESET_NAMES


@pytest.mark.parametrize(
    ("command_line", "pattern"),
    [
        ("", "required: command. See `skbof --help`"),
        ("trian", "invalid choice: 'trian'"),
        ("train classifier photos", "required: -o/--output"),
        ("audit photos --fail-on leak", "invalid choice: 'leak'.*leakage"),
    ],
)
def test_invalid_arguments_give_one_line(command_line, pattern, assert_user_error):
    assert_user_error(command_line.split(), pattern)


def test_error_escapes_control_characters(assert_user_error):
    assert_user_error(["audit", "a\x1b[2J\nb"], r"a\\x1b\[2J\\nb does not exist")


def test_internal_error_has_traceback_and_distinct_exit_code(run_skbof, monkeypatch):
    monkeypatch.setattr("skbof.cli._audit.discover_layout", lambda directory: 1 / 0)
    result = run_skbof("audit", "photos")
    assert result.exit_code == 3
    assert "Traceback" in result.stderr


@requires_posix
def test_closed_pipe_exits_silently(start_python):
    with start_python("-c", BLOCKING_COMMAND_SCRIPT) as process:
        process.stdout.close()
        process.stdin.close()
        assert process.stderr.read() == "started\n"
    assert process.returncode == 141


@requires_posix
@pytest.mark.parametrize(
    ("signal_number", "exit_code", "message"),
    [(signal.SIGINT, -signal.SIGINT, "skbof: interrupted"), (signal.SIGTERM, 143, "")],
)
def test_signal_unwinds_stack_and_exits_without_traceback(
    signal_number, exit_code, message, start_python
):
    with start_python("-c", BLOCKING_COMMAND_SCRIPT) as process:
        assert process.stderr.readline() == "started\n"
        assert Path("temporary").exists()
        process.send_signal(signal_number)
        assert process.stderr.read().strip() == message
    assert process.returncode == exit_code
    assert not Path("temporary").exists()
