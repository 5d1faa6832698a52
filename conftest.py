"""pytest configuration for the tests and the doctests."""

import os

import pytest

# One of scikit-learn's estimator checks is skipped unless this is set before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"
os.environ["MPLBACKEND"] = "Agg"


def pytest_configure(config):
    """Register the marker that `pytest_collection_modifyitems` deselects in a partial run."""
    config.addinivalue_line(
        "markers", "kernel_coverage: checks, in a full run, that kernel tests call every kernel"
    )


def get_sort_key(item):
    """Order the kernel tests first, then the kernel coverage check, then all other tests."""
    return not item.get_closest_marker("kernels"), bool(item.get_closest_marker("kernel_coverage"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Schedule the kernel coverage check after all kernel tests, in the same xdist worker."""
    is_full_run = config.args_source == config.ArgsSource.TESTPATHS and not config.option.keyword
    if not is_full_run:
        items[:] = [item for item in items if not item.get_closest_marker("kernel_coverage")]
    for item in items:
        if item.get_closest_marker("kernels"):
            item.add_marker(pytest.mark.xdist_group("kernels"))
    items.sort(key=get_sort_key)
