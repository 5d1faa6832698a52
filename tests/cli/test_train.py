import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from skbof import load_model
from skbof.cli._console import Console
from skbof.cli._training_data import (
    Dataset,
    load_held_out_subset,
    sample_held_out_mask,
)
from skbof.datasets import list_images, load_annotations, load_image_folder


def test_train_classifier_fits_training_split_and_scores_test_split(trained_models):
    path, result = trained_models["classifier"]
    model = load_model(path)
    assert len(model.cv_predictions_) == 8
    accuracy = model.score(*load_image_folder("photos/test", return_X_y=True))
    assert result.stdout == (
        f"Held-out accuracy: {accuracy:.3f}, balanced accuracy: {accuracy:.3f} "
        "(4 images of the test split)\n"
    )
    assert "Training on 8 images of 2 classes" in result.stderr
    assert not model.verbose


def test_train_detector_scores_validation_split(trained_models):
    path, result = trained_models["detector"]
    score = load_model(path).score(*load_annotations("wheels", subset="valid"))
    assert result.stdout == f"Held-out mAP at IoU 0.5: {score:.3f} (3 images of the val split)\n"


def test_train_anomaly_scores_test_split(trained_models):
    path, result = trained_models["anomaly"]
    scores = -load_model(path).decision_function(list_images("surfaces/test"))
    assert result.stdout.startswith(f"Held-out AUROC: {roc_auc_score([0, 0, 1, 1], scores):.3f}")


def test_train_skips_unreadable_image_and_cross_validates_selected_subset(run_skbof):
    Path("photos/test/moon/broken.png").write_text("text")
    result = run_skbof("train", "classifier", "photos", "--subset", "test", "-o", "model", "-q")
    assert result.exit_code == 1
    assert re.fullmatch(r"skbof: skipped: .*broken\.png.*\n", result.stderr)
    assert result.stdout.endswith("(cross-validation on 4 images)\n")
    assert load_model("model").classes_.tolist() == ["brick", "moon"]


def test_train_anomaly_fits_only_normal_directory_and_holds_out_others(run_skbof, trained_models):
    shutil.move("surfaces/test/spot", "surfaces/train")
    result = run_skbof("train", "anomaly", "surfaces/train", "-o", "model")
    assert re.fullmatch(r"Held-out AUROC.*\(7 images, held out of a second fit\)\n", result.stdout)
    assert load_model("model").offset_ == load_model(trained_models["anomaly"].path).offset_


def test_sample_held_out_mask_keeps_copies_together():
    paths = np.repeat(list_images("photos")[:10], 2)
    mask = sample_held_out_mask(paths, Console(quiet=True))
    assert mask.sum() == 4
    assert np.array_equal(mask[::2], mask[1::2])


def test_load_held_out_subset_passes_over_split_inside_training_set():
    paths = list_images("photos")
    subsets = {"trainval": paths[:8], "val": paths[4:8], "test": paths[7:]}

    def load_subset(name):
        return Dataset(subsets[name], subsets[name])

    training = load_subset("trainval")
    name, dataset = load_held_out_subset(load_subset, training, lambda x: x, Console(quiet=True))
    assert (name, dataset.paths.tolist()) == ("test", paths[8:].tolist())


@pytest.mark.parametrize(
    ("command_line", "pattern"),
    [
        ("classifier missing -o model", "missing does not exist"),
        ("classifier photos/train/moon -o model", "at least two classes"),
        ("classifier photos --subset val -o model", r"--subset must .*\['test', 'train'\]"),
        ("classifier photos/train --subset train -o model", "no subsets. Omit --subset"),
        ("classifier photos -o missing/model", "directory of --output missing/model does not"),
        ("classifier photos -o wheels", "is a directory"),
        ("classifier photos -o photos/test/moon/0.png", "name of an image"),
        ("detector photos -o model", "Found no annotated images"),
        ("detector wheels -o wheels/valid/boxes.json", "existing file of the data set"),
        ("detector wheels/train/boxes.json -o wheels/train/boxes.json", "overwrite the input"),
        ("detector wheels --preset fast -o model", "--preset applies to the classifier"),
        ("anomaly photos -o model", "normal images only"),
    ],
)
def test_train_rejects_mistake(command_line, pattern, assert_user_error):
    assert_user_error(["train", *command_line.split()], pattern)


def test_train_requires_subset_without_training_split(assert_user_error):
    shutil.move("photos/train", "photos/val")
    assert_user_error(["train", "classifier", "photos", "-o", "model"], "Pass --subset NAME")
