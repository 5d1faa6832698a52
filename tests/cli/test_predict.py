import csv
import io
import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from skbof import HOGTransformer, ImageClassifier, ObjectDetector, load_model, save_model
from skbof.datasets import list_images, load_annotations


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def small_classifier():
    """The path of a classifier that loads and predicts quickly, with a formula as a label."""
    model = ImageClassifier([("outline", HOGTransformer(resize=(32, 32)))])
    save_model(model.fit(list_images("photos/train"), ["=1+1", "b,c"] * 4), "model.skops")
    return "model.skops"


def test_predict_classifier_reads_standard_input_and_skips_unreadable_files(
    small_classifier, run_subprocess
):
    model_path = small_classifier
    paths = [f"photos/test/{name}/{index}.png" for name in ("moon", "brick") for index in (0, 1)]
    Path("truncated.png").write_bytes(Path(paths[0]).read_bytes()[:200])
    stdin_text = f"missing.png\n{paths[0]}\ntruncated.png\n\n{paths[1]}\n"
    result = run_subprocess("predict", model_path, "-", "photos/test/brick", stdin_text=stdin_text)
    assert result.exit_code == 1
    missing_line, truncated_line, summary = result.stderr.splitlines()
    assert missing_line.startswith("skbof: skipped: Image (missing.png)")
    assert truncated_line.startswith("skbof: skipped: Image (truncated.png)")
    assert summary == "Processed 4 images, and skipped 2."
    rows = parse_csv(result.stdout)
    assert [Path(row["path"]) for row in rows] == [*map(Path, paths)]
    model = load_model(model_path)
    assert [row["label"].removeprefix("'") for row in rows] == model.predict(paths).tolist()
    expected = model.predict_proba(paths).max(axis=1)
    assert [float(row["probability"]) for row in rows] == pytest.approx(expected, abs=1e-4)


def test_predict_writes_each_batch_before_reading_next(small_classifier, run_skbof, monkeypatch):
    line_counts = []
    predict_proba = ImageClassifier.predict_proba

    def record_line_count(self, X):
        line_counts.append(sys.stdout.buffer.getvalue().count(b"\n"))
        return predict_proba(self, X)

    monkeypatch.setattr(ImageClassifier, "predict_proba", record_line_count)
    monkeypatch.setattr("skbof.cli._predict.IMAGES_PER_THREAD", 4)
    monkeypatch.setattr("skbof.cli._predict.resolve_thread_count", lambda n_jobs: 1)
    assert run_skbof("predict", small_classifier, "photos").exit_code == 0
    assert line_counts == [1, 5, 9]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems restrict file names.")
def test_predict_escapes_names_in_csv(small_classifier, run_skbof):
    names = ["=cmd.png", "caf\udce9\n\x1b.png", 'é,"a".png']
    for name in names:
        shutil.copy("photos/test/moon/0.png", name)
    rows = parse_csv(run_skbof("predict", small_classifier, *names, "photos/train").stdout)
    assert [row["path"] for row in rows[:3]] == ["'=cmd.png", r"caf\xe9\n\x1b.png", 'é,"a".png']
    assert {row["label"] for row in rows} == {"'=1+1", "b,c"}


def test_predict_detector_writes_coco_dataset(trained_models, run_skbof):
    model_path = trained_models["detector"].path
    Path("wheels/valid/broken.png").touch()
    arguments = "predict", model_path, "wheels/valid", "--threshold", 0.1
    assert run_skbof(*arguments, "--output", "photos/out.json")[:2] == (1, "")
    paths, detections = load_annotations("photos/out.json")
    expected = load_model(model_path).set_params(threshold=0.1).predict(paths)
    assert len(paths) == 3
    assert len(COCO("photos/out.json").anns) == sum(map(len, expected)) > 0
    for boxes, expected_boxes in zip(detections, expected, strict=True):
        assert np.array_equal(boxes.xyxy, expected_boxes.xyxy)
        assert np.array_equal(boxes.scores, expected_boxes.scores)
    assert (
        json.loads(run_skbof(*arguments).stdout)["images"][0]["file_name"] == "wheels/valid/0.png"
    )


def test_predict_anomaly_writes_decision_and_score(trained_models, run_skbof):
    model_path = trained_models["anomaly"].path
    assert run_skbof("predict", model_path, "surfaces/test", "-qo", "out.csv") == (0, "", "")
    rows = parse_csv(Path("out.csv").read_text())
    model = load_model(model_path)
    paths = list_images("surfaces/test")
    expected = [anomaly_map.max() for anomaly_map in model.compute_anomaly_maps(paths)]
    assert [row["label"] == "normal" for row in rows] == (model.predict(paths) == 1).tolist()
    assert [float(row["anomaly_score"]) for row in rows] == pytest.approx(expected, rel=1e-3)
    assert rows[-1]["label"] == "anomalous"


@pytest.mark.parametrize(
    ("task", "paths"),
    [
        ("classifier", ["photos/test/brick/0.png"]),
        ("detector", ["wheels/train/1.png", "wheels/valid/1.png"]),
        ("anomaly", ["surfaces/test/spot/0.png"]),
    ],
)
def test_draw_mirrors_input_tree_with_colored_overlay(task, paths, trained_models, run_skbof):
    assert run_skbof("predict", trained_models[task].path, *paths, "--draw", "a/b").exit_code == 0
    drawing_paths = list_images("a/b")
    assert [
        Path(path).relative_to(Path("a/b").absolute()).as_posix() for path in drawing_paths
    ] == {
        "classifier": ["0.png.png"],
        "detector": ["train/1.png.png", "valid/1.png.png"],
        "anomaly": ["0.png.png"],
    }[task]
    with Image.open(drawing_paths[0]) as drawing:
        assert np.ptp(np.asarray(drawing.convert("RGB")), axis=2).max() > 50


def test_draw_without_matplotlib_names_extra(small_classifier, assert_user_error, monkeypatch):
    monkeypatch.delitem(sys.modules, "skbof.plot", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert_user_error(["predict", small_classifier, "photos", "--draw", "out"], r"skbof\[plot\]")


@pytest.mark.parametrize(
    ("command_line", "pattern"),
    [
        ("missing.skops photos", "missing.skops: No such file"),
        ("photos model.skops", "photos is not a model. The order is"),
        ("model.pickle photos", "Pickle and joblib files are not loaded"),
        ("unfitted.skops photos", "before it was fitted"),
        ("hog.skops photos", "but is of type HOGTransformer"),
        ("model.skops phots", "phots does not exist"),
        ("model.skops empty", "Found no images in empty"),
        ("model.skops photos -o model.skops", "overwrite the input"),
        ("model.skops photos -o wheels/train/0.png", "name of an image"),
        ("model.skops photos -o out.json", "output is CSV"),
        ("model.skops photos --draw photos/test", "contains input images"),
        ("model.skops photos --draw model.pickle", "is a file"),
        ("model.skops photos --threshold 0.5", "--threshold applies to an ObjectDetector"),
    ],
)
def test_predict_rejects_mistake(command_line, pattern, small_classifier, assert_user_error):
    Path("empty").mkdir()
    Path("model.pickle").write_bytes(pickle.dumps(HOGTransformer()))
    save_model(ObjectDetector(), "unfitted.skops")
    save_model(HOGTransformer(), "hog.skops")
    assert_user_error(["predict", *command_line.split()], pattern)


def test_predict_keeps_previous_output_if_every_image_is_skipped(small_classifier, run_skbof):
    Path("out.csv").write_text("previous")
    Path("empty.png").touch()
    assert run_skbof("predict", small_classifier, "empty.png", "-o", "out.csv").exit_code == 2
    assert Path("out.csv").read_text() == "previous"


def test_interrupt_keeps_previous_output(small_classifier, run_skbof, monkeypatch):
    def raise_interrupt(self, X):
        assert len(os.listdir("results")) == 2
        raise KeyboardInterrupt

    Path("results").mkdir()
    Path("results/out.csv").write_text("previous")
    monkeypatch.setattr(ImageClassifier, "predict_proba", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_skbof("predict", small_classifier, "photos", "-o", "results/out.csv")
    assert os.listdir("results") == ["out.csv"]
    assert Path("results/out.csv").read_text() == "previous"


def test_predict_rejects_multilabel_classifier(small_classifier, assert_user_error):
    indicators = [[0, 1], [1, 0], [1, 1], [0, 0]] * 2
    model = load_model(small_classifier).fit(list_images("photos/train"), indicators)
    save_model(model, small_classifier)
    assert_user_error(["predict", small_classifier, "photos"], "multilabel classifier")


@pytest.mark.skipif(sys.platform != "linux", reason="It creates links and a named pipe.")
def test_predict_never_replaces_linked_input_or_special_file(small_classifier, assert_user_error):
    Path("out").mkdir()
    for link_path in "out.csv", "out/test/moon/0.png.png":
        Path(link_path).parent.mkdir(parents=True, exist_ok=True)
        Path(link_path).symlink_to(Path("photos/test/moon/1.png").absolute())
    os.mkfifo("pipe")
    arguments = "predict", small_classifier, "photos"
    assert_user_error([*arguments, "-o", "out.csv"], "overwrite the input")
    assert_user_error([*arguments, "--draw", "out"], "contains input images")
    assert_user_error([*arguments, "-o", "pipe"], "not a regular file")
