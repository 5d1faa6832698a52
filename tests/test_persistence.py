import pickle
import pkgutil

import numpy as np
import pytest
import skops.io
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skbof import HOGTransformer, ImageClassifier, load_model, make_image_classifier, save_model
from skbof._multiview import PRESET_NAMES
from skbof._persistence import _TRUSTED_ESTIMATORS


class RecordingEstimator:
    """Records that it was constructed from a file."""

    was_loaded = False

    def __getstate__(self):
        return {"key": "value"}

    def __setstate__(self, state):
        RecordingEstimator.was_loaded = True


def test_saved_model_round_trips_and_opens_with_skops(textures, tmp_path):
    X, y = textures
    views = [("outline", make_pipeline(HOGTransformer(resize=(32, 32))))]
    model = ImageClassifier(views, random_state=np.random.RandomState(0)).fit(X, y)
    save_model(model, tmp_path / "model")
    trusted = skops.io.get_untrusted_types(file=tmp_path / "model")
    for loaded in load_model(tmp_path / "model"), skops.io.load(tmp_path / "model", trusted):
        assert np.array_equal(loaded.predict_proba(X[:3]), model.predict_proba(X[:3]))


@pytest.mark.parametrize("preset", PRESET_NAMES)
def test_views_of_presets_are_trusted(preset, tmp_path):
    model = make_image_classifier(preset)
    save_model(model, tmp_path / "model")
    assert repr(load_model(tmp_path / "model").views) == repr(model.views)


@pytest.mark.parametrize(
    ("value", "type_name"),
    [
        (RecordingEstimator(), "RecordingEstimator"),
        (print, "builtins.print"),
        (HOGTransformer().get_params, "HOGTransformer"),
        # skops trusts these by default.
        (FunctionTransformer(), "FunctionTransformer"),
        (np.sqrt, "sqrt"),
    ],
    ids=["object", "function", "method", "sklearn", "ufunc"],
)
def test_load_and_save_reject_untrusted_nested_type(value, type_name, tmp_path):
    model = ImageClassifier([("view", value)])
    with pytest.raises(ValueError, match=type_name):
        save_model(model, tmp_path / "model")
    assert not any(tmp_path.iterdir())
    skops.io.dump(model, tmp_path / "model")
    with pytest.raises(ValueError, match=f"was not loaded.*{type_name}"):
        load_model(tmp_path / "model")
    assert not RecordingEstimator.was_loaded


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not a model"),
        (pickle.dumps(RecordingEstimator()), "Pickle and joblib files are not loaded"),
        (skops.io.dumps(HOGTransformer())[:-40], "truncated"),
        (skops.io.dumps([1]), "contains a list, not an estimator"),
    ],
    ids=["empty", "pickle", "truncated", "list"],
)
def test_load_model_rejects_other_files(content, message, tmp_path):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_model(tmp_path / "model")
    assert not RecordingEstimator.was_loaded


def test_load_model_reports_newer_state_format(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("skbof._core.estimators.STATE_FORMAT", 99)
        save_model(HOGTransformer(), tmp_path / "model")
    with pytest.raises(ValueError, match="Upgrade skbof"):
        load_model(tmp_path / "model")


@pytest.mark.parametrize("name", sorted(_TRUSTED_ESTIMATORS))
def test_trusted_estimator_is_named_by_its_defining_module(name):
    estimator_type = pkgutil.resolve_name(name)
    assert f"{estimator_type.__module__}.{estimator_type.__name__}" == name
