import os
from pathlib import Path

from skbof._core import jit
from skbof._core.simd.internals import CPU_NAME
from skbof.cli import _compile, _parser


def test_compile_reports_progress_and_cache_directory(run_subprocess):
    result = run_subprocess("compile", "anomaly")
    assert (result.exit_code, result.stderr) == (0, "Compiling 1 of 1: anomaly.\n")
    cache_directory = result.stdout.removeprefix(f"Kernels for the processor {CPU_NAME} are in ")
    assert any(Path(cache_directory.strip()).rglob("*.nbc"))


def test_compile_runs_every_task_by_default(run_skbof, monkeypatch):
    assert tuple(_compile._RUNNERS) == _parser.COMPILE_TARGETS
    calls = []
    for target in _parser.COMPILE_TARGETS:
        monkeypatch.setitem(_compile._RUNNERS, target, lambda _, name=target: calls.append(name))
    assert run_skbof("compile").exit_code == 0
    assert tuple(calls) == _parser.COMPILE_TARGETS


def test_compile_rejects_unusable_cache_directory(assert_user_error, monkeypatch):
    Path("regular_file").touch()
    cache_directory = os.path.abspath("regular_file/cache")
    monkeypatch.setenv("NUMBA_CACHE_DIR", cache_directory)
    monkeypatch.setattr(jit._NUMBA_CONFIG, "CACHE_DIR", cache_directory)
    assert_user_error(["compile"], "Cannot write the kernel cache to .*regular_file")
