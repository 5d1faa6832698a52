"""Tests of the kernel cache, which must never change a result or cause a failure."""

import ast
import errno
import gc
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest

import skbof
from skbof._core import jit, permutation

PACKAGE_DIRECTORY = Path(skbof.__file__).parent
KERNEL_SOURCE = "def increment_first(values):\n    return values[0] + 1\n"
# Calls a kernel that compiles quickly. Prints the package path, the result and the cache status.
KERNEL_SCRIPT = """
import numpy as np, skbof
from skbof._core.permutation import _apply_permutations, permute_rows
rows = np.uint8([[4, 9]])
permute_rows(rows, np.array([[0, 1], [1, 0]]), np.uint8([1]))
print(skbof.__file__, rows[0, 0], bool(_apply_permutations.stats.cache_hits))
"""


@pytest.fixture
def make_kernel(tmp_path, monkeypatch):
    """A factory of kernels that share only a disk cache in ``tmp_path``, as processes do."""
    monkeypatch.setattr(jit._NUMBA_CONFIG, "CACHE_DIR", str(tmp_path))
    module_path = tmp_path / "module.py"
    module_path.write_text(KERNEL_SOURCE)

    def create_dispatcher():
        namespace = {"__name__": "skbof"}
        exec(compile(KERNEL_SOURCE, module_path, "exec"), namespace)
        return jit.kernel(namespace["increment_first"])

    return create_dispatcher


def parse_imports(module, source):
    package = module.rpartition(".")[0]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), package)


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
@pytest.mark.parametrize(
    "corrupt_data",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[: len(data) // 4] + bytes(len(data) // 8) + data[len(data) * 3 // 8 :],
    ],
    ids=["empty", "truncated", "zeroed_range"],
)
def test_cache_replaces_corrupt_file(make_kernel, tmp_path, suffix, corrupt_data):
    make_kernel()(np.ones(1))
    (cache_path,) = tmp_path.rglob(f"*.{suffix}")
    cache_path.write_bytes(corrupt_data(cache_path.read_bytes()))
    for expected_cache_hit in False, True:
        kernel = make_kernel()
        assert kernel(np.ones(1)) == 2
        assert bool(kernel.stats.cache_hits) == expected_cache_hit


def test_cache_ignores_file_with_mismatched_signature(make_kernel, tmp_path):
    kernel = make_kernel()
    kernel(np.ones(1))
    kernel(np.ones(1, np.int64))
    float_cache_path, int_cache_path = sorted(tmp_path.rglob("*.nbc"))
    shutil.copy(float_cache_path, int_cache_path)
    assert make_kernel()(np.int64([7])) == 8


def test_cache_is_read_from_read_only_directory(make_kernel, monkeypatch):
    def raise_read_only(**options):
        raise OSError(errno.EROFS, "Read-only file system")

    make_kernel()(np.ones(1))
    # Numba's test for write access. Permissions would not restrict the root user.
    monkeypatch.setattr("tempfile.TemporaryFile", raise_read_only)
    kernel = make_kernel()
    assert kernel(np.ones(1)) == 2
    assert kernel.stats.cache_hits


def test_cache_ignores_disk_full_error(make_kernel, tmp_path, monkeypatch):
    def raise_disk_full(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    kernel = make_kernel()
    monkeypatch.setattr(os, "replace", raise_disk_full)
    assert kernel(np.ones(1)) == 2
    assert not list(tmp_path.rglob("*.nb*"))


def test_kernel_reenables_gc_after_compile_error(make_kernel):
    with pytest.raises(Exception, match="getitem"):
        make_kernel()(1.0)
    assert gc.isenabled()


def test_cache_supports_concurrent_writers(run_python, tmp_path):
    def run_script():
        output = run_python("-c", KERNEL_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
        _, result, cache_hit = output.split()
        return result, cache_hit

    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(run_script) for _ in range(2)]
    assert [future.result()[0] for future in futures] == ["9", "9"]
    assert run_script() == ("9", "True")


@pytest.mark.parametrize("package_format", ["directory", "zip"])
def test_kernel_runs_without_writable_cache_directory(run_python, tmp_path, package_format):
    site_directory = tmp_path / "site"
    shutil.copytree(
        PACKAGE_DIRECTORY, site_directory / "skbof", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A regular file at a directory's path also blocks the root user, unlike permissions.
    regular_file = tmp_path / "regular_file"
    regular_file.touch()
    for init_path in list(site_directory.rglob("__init__.py")):
        init_path.with_name("__pycache__").touch()
    python_path = str(site_directory)
    if package_format == "zip":
        python_path = shutil.make_archive(site_directory, "zip", site_directory)
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(regular_file))
    output = run_python("-c", KERNEL_SCRIPT, PYTHONPATH=python_path, **environment)
    assert output.split() == [str(Path(python_path, "skbof", "__init__.py")), "9", "False"]


def test_kernel_raises_if_jit_is_disabled(run_python):
    script = """
import numpy as np, skbof
try:
    skbof.HOGTransformer().fit_transform([np.eye(32)])
except RuntimeError as error:
    print(error)
"""
    assert "Unset NUMBA_DISABLE_JIT" in run_python("-c", script, NUMBA_DISABLE_JIT="1")


class TestFingerprint:
    @pytest.fixture
    def compute_fingerprint(self, monkeypatch):
        def clear_caches():
            jit._find_direct_dependencies.cache_clear()
            jit._compute_fingerprint.cache_clear()

        def compute_from_sources(module, sources):
            monkeypatch.setattr(jit, "_SOURCES", sources)
            clear_caches()
            return jit._compute_fingerprint(module)

        yield compute_from_sources
        clear_caches()

    @pytest.mark.parametrize(
        "import_statement",
        [
            "from skbof.b.helpers import f",
            "from skbof.b.helpers import (\n    f as g,\n)",
            "from skbof.b.helpers import *",
            "from skbof.b import helpers",
            "from skbof import b",
            "import skbof",
            "import os, skbof.b.helpers as h",
            "from ..b.helpers import f",
            "from .. import b",
            "from . import sibling",
            "from skbof.a.sibling import f",
            "if True:\n    from skbof.b.helpers import f",
        ],
    )
    def test_fingerprint_covers_transitive_imports(self, compute_fingerprint, import_statement):
        sources = {
            "skbof.a.kernels": import_statement,
            "skbof.a.sibling": "from skbof.b.helpers import f",
            "skbof.b.helpers": "from skbof.c import SIZE",
            "skbof.c.__init__": "from skbof.a.kernels import cycle\nSIZE = 1",
        }
        original_fingerprint = compute_fingerprint("skbof.a.kernels", sources)
        for edited_module in "skbof.b.helpers", "skbof.c.__init__":
            edited_sources = sources | {edited_module: "SIZE = 2"}
            assert compute_fingerprint("skbof.a.kernels", edited_sources) != original_fingerprint

    def test_fingerprint_ignores_unrelated_modules(self, compute_fingerprint):
        sources = {"skbof.a": "from skbof.b import f\n'>>> import skbof'", "skbof.b": ""}
        expected = compute_fingerprint("skbof.a", sources)
        assert compute_fingerprint("skbof.a", sources | {"skbof.bc": "SIZE = 2"}) == expected

    def test_fingerprint_is_in_cache_filename(self):
        kernel = permutation._apply_permutations
        fingerprint = jit._compute_fingerprint(kernel.__module__)
        assert f"{fingerprint:08x}" in kernel._cache._impl.filename_base

    def test_dependencies_include_all_ast_imports(self):
        assert len(jit._SOURCES) == len(list(PACKAGE_DIRECTORY.rglob("*.py")))
        for module, source in jit._SOURCES.items():
            dependencies = jit._find_direct_dependencies(module)
            for name in parse_imports(module, source):
                if name.partition(".")[0] == "skbof":
                    assert {name, f"{name}.__init__"} & dependencies, (module, name)
            if "@kernel" in source or "@inline" in source:
                for dynamic_import in "import_module", "__import__", "sys.modules":
                    assert dynamic_import not in source, module


def test_numba_internals_are_imported_by_one_module():
    importing_modules = {
        module
        for module, source in jit._SOURCES.items()
        if any(name.startswith(("numba.", "llvmlite")) for name in parse_imports(module, source))
    }
    assert importing_modules == {"skbof._core.simd.internals"}
