"""Model files that can be loaded without executing code, in the format of skops."""

import io
import json
import zipfile
from typing import IO, Any

import numpy as np
from sklearn.base import BaseEstimator

from skbof._core.files import open_atomic
from skbof._core.types import FilePath

_TRUSTED_ESTIMATORS = {
    "skbof.anomaly.detector.AnomalyDetector",
    "skbof.classify.image.ImageClassifier",
    "skbof.color.covariance.CovarianceTransformer",
    "skbof.color.extractor.ColorPatchExtractor",
    "skbof.color.intensity.IntensityTransformer",
    "skbof.detection.objects.ObjectDetector",
    "skbof.embedding.ImageEmbedder",
    "skbof.encoding.fisher.FisherEncoder",
    "skbof.encoding.fold.MirrorFold",
    "skbof.hog.transformer.HOGTransformer",
    "skbof.regression.ImageRegressor",
    "skbof.sift.extractor.SIFTExtractor",
    "sklearn.pipeline.Pipeline",
}
_BUILTIN_TYPES = {f"builtins.{name}" for name in ("bool", "float", "int", "str")}
_NUMPY_TYPES = {"numpy.ndarray"} | {f"numpy.{dtype.__name__}" for dtype in np.sctypeDict.values()}
# The allowed types of each kind of node in a skops schema. By default skops also trusts NumPy's
# ufuncs and every estimator of scikit-learn, some of which open files.
_TRUSTED_TYPES_BY_LOADER = {
    "DictNode": {"builtins.dict"},
    "JsonNode": _BUILTIN_TYPES,
    "ListNode": {"builtins.list"},
    "NdArrayNode": _NUMPY_TYPES,
    "ObjectNode": _TRUSTED_ESTIMATORS,
    "RandomStateNode": {"numpy.random.mtrand.RandomState"},
    "TupleNode": {"builtins.tuple"},
    "TypeNode": _BUILTIN_TYPES,
}


def save_model(model: BaseEstimator, path: FilePath) -> None:
    """Save a model atomically, as a skops file for `load_model` and ``skbof predict``.

    Parameters
    ----------
    model : estimator
        An `ObjectDetector`, an `AnomalyDetector`, or an `ImageClassifier`, `ImageRegressor` or
        `ImageEmbedder` with the views of a preset. Save other models with skops or joblib.
    path : str or path-like
        The file to write. The conventional suffix is ``.skops``.

    Examples
    --------
    >>> import tempfile
    >>> from skbof import ObjectDetector, load_model, save_model
    >>> with tempfile.TemporaryDirectory() as root:
    ...     save_model(ObjectDetector(threshold=0.5), f"{root}/model.skops")
    ...     load_model(f"{root}/model.skops")
    ObjectDetector(threshold=0.5)
    """
    import skops.io  # Deferred, because it imports all of scikit-learn.

    content = skops.io.dumps(model)
    if untrusted_types := _find_untrusted_types(io.BytesIO(content)):
        raise ValueError(
            f"model contains types that load_model does not trust: {untrusted_types}. Save it "
            "with skops.io.dump or joblib.dump."
        )
    with open_atomic(path) as file:
        file.write(content)


def load_model(path: FilePath) -> BaseEstimator:
    """Load a model that `save_model` or ``skbof train`` wrote, without executing code from it.

    A file is rejected before any object is constructed, unless all its types are ones that
    `save_model` writes.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    model : estimator
        The saved estimator.
    """
    with open(path, "rb") as file:
        try:
            untrusted_types = _find_untrusted_types(file)
        except Exception as error:  # The parsers raise many types for a corrupt archive.
            raise ValueError(
                f"{path} is not a model from `skbof train` or skbof.save_model, or is truncated. "
                "Pickle and joblib files are not loaded, because they can execute code."
            ) from error
        if untrusted_types:
            raise ValueError(
                f"{path} was not loaded, because it contains types that skbof does not save: "
                f"{untrusted_types}. If it is from a newer skbof, upgrade."
            )
        import skops.io

        try:
            model = skops.io.load(file, trusted=sorted(_TRUSTED_ESTIMATORS))
        except Exception as error:
            raise ValueError(f"Cannot load the model {path}: {error}") from error
    if not isinstance(model, BaseEstimator):
        raise ValueError(f"{path} contains a {type(model).__name__}, not an estimator.")
    return model


def _find_untrusted_types(file: IO[bytes]) -> list[str]:
    """Return the sorted names of the untrusted types in the schema of a skops file."""
    untrusted_types = set()

    def inspect_node(node: dict[str, Any]) -> None:
        if "__loader__" in node:
            type_name = f"{node['__module__']}.{node['__class__']}"
            if type_name not in _TRUSTED_TYPES_BY_LOADER.get(node["__loader__"], ()):
                untrusted_types.add(type_name)

    with zipfile.ZipFile(file) as archive:
        json.loads(archive.read("schema.json"), object_hook=inspect_node)
    return sorted(untrusted_types)
