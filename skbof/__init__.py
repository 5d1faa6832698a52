"""Fast classical image recognition for scikit-learn."""

from importlib import resources

import lazy_loader

from skbof._core import environment as _environment  # noqa: F401 (It must be read now.)

__version__ = "0.1.0.dev0"

# The names in __init__.pyi are imported on first use, so that `skbof --help` is immediate.
with resources.as_file(resources.files(__name__) / "__init__.pyi") as _stub_path:
    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, str(_stub_path))
