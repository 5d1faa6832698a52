"""Tests of the constraints in docs/architecture.md."""

import ast
import importlib
import re
from pathlib import Path

import pytest
from numba.extending import is_jitted

import skbof
from skbof._core.simd.products import HAS_AVX2

PACKAGE_DIRECTORY = Path(skbof.__file__).parent
DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
MODULE_PATHS = {
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts): path
    for path in PACKAGE_DIRECTORY.rglob("*.py")
}


def parse_imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "")
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def read_layer_table():
    """Return the documented layer of each subpackage and top-level module."""
    markdown = (DOCS_DIRECTORY / "architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| (\d+) \| (.*?) \|", markdown, re.MULTILINE)
    return {name: int(layer) for layer, names in rows for name in re.findall(r"`(\w+)", names)}


def test_modules_import_only_from_lower_layers():
    layers = read_layer_table()
    components = {module.split(".")[1] for module in MODULE_PATHS} - {"__init__"}
    assert layers.keys() == components
    for module, path in MODULE_PATHS.items():
        component = module.split(".")[1]
        if component == "__init__":
            continue
        for imported in parse_imports(path):
            assert not imported.startswith("."), f"{module} has a relative import"
            is_version_import = component == "cli" and imported == "skbof"
            if imported.split(".")[0] != "skbof" or is_version_import:
                continue
            dependency = imported.split(".")[1]
            if dependency != component:
                assert layers[dependency] < layers[component], f"{module} imports {imported}"


def test_packages_are_imported_through_their_exports():
    packages = {name for name, layer in read_layer_table().items() if layer >= 4}
    for module, path in MODULE_PATHS.items():
        for imported in parse_imports(path):
            root, package, submodule, *_ = *imported.split("."), "", ""
            if root == "skbof" and package in packages - {module.split(".")[1]}:
                assert not submodule, f"{module} imports {imported}"


def test_modules_import_only_public_sklearn_api():
    for module, path in MODULE_PATHS.items():
        assert not re.search(r"from sklearn\S*(\._| import .*\b_)", path.read_text("utf-8")), module


@pytest.mark.parametrize("module", ["skbof", "skbof.datasets", "skbof.metrics", "skbof.plot"])
def test_api_reference_lists_all_exports(module):
    markdown = (DOCS_DIRECTORY / "api.md").read_text("utf-8")
    section = markdown.split(f"\n## {module}\n")[1].split("\n## ")[0]
    documented_names = re.findall(r"^\| `(\w+)` \| \w", section, re.MULTILINE)
    exported_names = set(importlib.import_module(module).__all__) - {"datasets", "metrics"}
    assert sorted(documented_names) == sorted(exported_names)


def find_uncompiled_kernels(module):
    namespace = vars(importlib.import_module(module.removesuffix(".__init__")))
    return [
        f"{module}.{name}"
        for name, value in namespace.items()
        if is_jitted(value) and value.targetoptions.get("nogil") and not value.signatures
    ]


@pytest.mark.kernels
@pytest.mark.kernel_coverage
def test_kernel_tests_cover_all_kernels():
    """Run directly after the kernel tests. A kernel has no signature until it is called."""
    uncovered_kernels = [
        name
        for module in MODULE_PATHS
        if HAS_AVX2
        or not module.endswith(
            ("_search.quantized", "_search.lower_bound", "_search.embedding")
        )  # Its kernels require AVX2.
        for name in find_uncompiled_kernels(module)
    ]
    assert uncovered_kernels == []
