import cv2
import matplotlib.pyplot as plt
import numpy as np
import pytest
import tifffile
from estimator_contract import EstimatorContract
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage import data
from skimage.color import yuv2rgb
from sklearn.datasets import load_digits

from skbof import ImageClassifier, make_image_classifier
from skbof.datasets import load_textures
from skbof.embedding import ImageEmbedder
from skbof.plot import compute_evidence, plot_evidence

N_CLASSES = 18
IMAGE_SIZE = 150


def draw_cue_images(n_per_class, rng, *, is_test):
    """Return images and labels. Six classes each differ only in texture, colour or layout.

    With ``is_test``, the textures have other rotations and the layouts are flipped, so that those
    classes need a view with that invariance.
    """
    grass = data.grass().repeat(3, axis=0).repeat(3, axis=1) / 255
    gravel = data.gravel() / 255
    y = np.tile(np.arange(N_CLASSES), n_per_class)
    images = []
    for label in y:
        cue, variant = divmod(label, 6)
        yuv = np.zeros((IMAGE_SIZE, IMAGE_SIZE, 3))
        if cue == 0:  # Texture: a jittered crop from one of six regions of grass.
            top, left = 180 * variant + rng.integers(72, size=2)
            crop = grass[top : top + IMAGE_SIZE, left : left + IMAGE_SIZE]
            yuv[..., 0] = np.rot90(crop, rng.integers(2) + 2 * is_test)
        elif cue == 1:  # Colour: a random crop of gravel, in one of six overlapping ranges of hue.
            top, left = rng.integers(len(gravel) - IMAGE_SIZE, size=2)
            hue = 2 * np.pi * rng.normal(variant, 0.4) / 6
            yuv[..., 0] = gravel[top : top + IMAGE_SIZE, left : left + IMAGE_SIZE]
            yuv[..., 1:] = 0.03 * np.array([np.cos(hue), np.sin(hue)])
        else:  # Layout: a grating too fine for the colour view, at 2 orientations and 3 heights.
            grating = np.tile([0.1, 0, -0.1], (48, 16))
            top, left = np.array([45 * (variant // 2), 0]) + rng.integers(12, size=2)
            luma = rng.normal(0.5, 0.04, (IMAGE_SIZE, IMAGE_SIZE))
            luma[top : top + 48, left : left + 48] += np.rot90(grating, variant % 2)
            yuv[..., 0] = luma[:, ::-1] if is_test else luma
        rgb = yuv2rgb(yuv) + rng.normal(0, 0.02, (IMAGE_SIZE, IMAGE_SIZE, 1))
        images.append((255 * rgb.clip(0, 1)).astype(np.uint8))
    return images, y


@pytest.mark.parametrize(("preset", "min_accuracy"), [("fast", 0.79), ("accurate", 0.81)])
def test_preset_accuracy_on_unsaturated_dataset(preset, min_accuracy):
    """The bounds are below the spread over random_state, to allow for other CPUs' rounding.

    "fast" scores 0.81 to 0.87 over 5 seeds. With seed 0 it scores 0.83, and at most 0.77 without
    one of the views shape, texture and color. "accurate" scores 0.83 to 0.84 over 4 seeds, and
    below 0.81 without texture. Its other views are largely redundant on these images.
    """
    rng = np.random.default_rng(0)
    X_train, y_train = draw_cue_images(3, rng, is_test=False)
    X_test, y_test = draw_cue_images(8, rng, is_test=True)
    model = make_image_classifier(preset, random_state=0).fit(X_train, y_train)
    assert model.score(X_test, y_test) >= min_accuracy


@pytest.mark.parametrize("preset", ["fast", "accurate"])
def test_preset_accepts_any_image_size_and_mode(preset, textures, texture_files):
    images, y = textures
    paths, _ = texture_files
    model = make_image_classifier(preset, random_state=0).fit(paths[::3], y[::3])
    assert isinstance(model, ImageClassifier)
    assert model.score(images[1::3], y[1::3]) > 0.85
    large_image = Image.fromarray(images[0]).resize((3000, 2900)).convert("RGB")
    assert_array_equal(model.predict([large_image, images[48] / 255, paths[93]]), y[[0, 48, 93]])


def test_fast_preset_classifies_digits():
    digits = load_digits()
    X = np.array([Image.fromarray(image).resize((28, 28)) for image in digits.images[:300]])
    model = make_image_classifier(random_state=0).fit(X[:200], digits.target[:200])
    assert model.score(X[200:], digits.target[200:300]) > 0.9


def test_fast_preset_separates_classes_by_color(textures):
    # Both tints preserve the luma of the grey image, so only the chroma differs.
    tints = np.array([[1.3, 1 - 0.3 * 0.299 / 0.587, 1], [1, 1 - 0.3 * 0.114 / 0.587, 1.3]])
    y = np.arange(48) % 2
    X = textures[0][::2, ..., None] * tints[y, None, None]
    model = make_image_classifier(random_state=0).fit(X[:24], y[:24])
    assert model.score(X[24:], y[24:]) > 0.9


@pytest.mark.parametrize("preset", ["fast", "accurate"])
def test_preset_separates_horizontally_flipped_classes(preset):
    rng = np.random.default_rng(0)
    X = np.full((48, 64, 64), 220, np.uint8)
    y = np.arange(48) % 2
    for image, points_left in zip(X, y, strict=True):
        endpoints = rng.integers([4, 20, 44, 20], [20, 44, 60, 44]).reshape(2, 2).tolist()
        cv2.arrowedLine(image, *endpoints, 30, int(rng.integers(2, 5)), tipLength=0.4)
        image[:] = image[:, ::-1] if points_left else image
    model = make_image_classifier(preset, random_state=0).fit(X[:28], y[:28])
    assert model.score(X[28:], y[28:]) >= 0.95


def test_fast_preset_separates_day_from_night_in_any_dtype(textures):
    images, labels = textures
    y = np.arange(36) % 2
    gains = np.where(y, 0.25, 0.8) * np.random.default_rng(0).uniform(0.8, 1.2, len(y))
    X = (images[labels != 1][:72:2] * gains[:, None, None]).astype(np.uint8)  # Class 1 is dark.
    train, test = slice(0, None, 3), np.arange(36) % 3 > 0
    model = make_image_classifier(random_state=0).fit(X[train], y[train])
    with_hot_pixel = X[test] * np.uint16(257)
    with_hot_pixel[:, 9, 9] = 65535
    for copy in X[test], X[test] / 255, with_hot_pixel:
        assert_array_equal(model.predict(copy), y[test])


def test_fast_preset_ignores_uninformative_lighting(textures):
    images, y = textures
    gains = np.random.default_rng(0).uniform(0.2, 1, (len(y), 1, 1))
    model = make_image_classifier(random_state=0).fit((images * gains)[::4], y[::4])
    predictions = model.predict(images[1::4])
    assert np.mean(predictions == y[1::4]) > 0.9
    assert np.mean(model.predict(images[1::4] / 5) == predictions) > 0.95


@pytest.mark.parametrize("n_channels", [2, 7])
def test_fast_preset_learns_from_last_dim_channel(textures, n_channels, tmp_path):
    images, labels = textures
    rng = np.random.default_rng(0)
    X = rng.choice(images, (32, n_channels)) * np.uint16(200)
    X[:, -1] = images[np.isin(labels, [0, 2])] * np.uint16(4)
    y = np.repeat([0, 1], 16)
    paths = [tmp_path / f"{index}.tif" for index in range(len(X))]
    for path, pages in zip(paths, X, strict=True):
        tifffile.imwrite(path, pages, imagej=True, metadata={"axes": "CYX"})
    model = make_image_classifier(random_state=0).fit(paths[::2], y[::2])
    assert model.score(np.moveaxis(X[1::2], 1, 3), y[1::2]) > 0.8
    (score,) = model.decision_function(paths[:1])
    assert compute_evidence(model, paths[0]).scores[1] == pytest.approx(score, abs=1e-4)
    with pytest.raises(ValueError, match=f"Image 0 has 1 channel, .* fit has {n_channels}"):
        model.predict([images[0]])


@pytest.fixture(scope="module")
def fast_classifier(textures):
    return make_image_classifier(random_state=0).fit(*textures)


def test_predict_proba_has_low_confidence_on_blank_images(fast_classifier):
    noise = np.random.default_rng(1).integers(199, 202, (80, 80), np.uint8)
    blanks = [np.zeros((50, 70)), np.full((300, 200, 3), 90, np.uint8), noise]
    assert fast_classifier.predict_proba(blanks).max() < 0.5


def test_bit_depth_and_hot_pixel_do_not_change_outputs(fast_classifier, textures):
    image = textures[0][41]
    hot_pixel = image.astype(np.uint16)
    hot_pixel[9, 9] = 65535
    copies = [image, image.astype(np.uint16) * 257, image / 255, hot_pixel]
    probabilities = fast_classifier.predict_proba(copies)
    assert_allclose(probabilities, probabilities[[0] * 4], atol=0.03)
    embeddings = ImageEmbedder(random_state=0).fit(textures[0][::8]).transform(copies)
    assert (embeddings @ embeddings[0]).min() > 0.99


def test_evidence_sums_to_scores_and_localizes_class(fast_classifier, textures):
    image = np.hstack([textures[0][1], textures[0][33]]).repeat(3, axis=0).repeat(3, axis=1)
    (scores,) = fast_classifier.decision_function([image])
    assert_allclose(compute_evidence(fast_classifier, image).scores, scores, atol=1e-4)
    ax = plot_evidence(fast_classifier, image, label=0, against=2)
    heatmap = ax.images[-1].get_array()
    plt.close(ax.figure)
    assert heatmap.sum() == pytest.approx(scores[0] - scores[2], abs=1e-4)
    assert heatmap[:, :192].sum() > heatmap[:, 192:].sum()


def test_make_image_classifier_rejects_unknown_preset():
    with pytest.raises(ValueError, match="preset must be one of 'fast', 'accurate'"):
        make_image_classifier("best")


class TestPresetContract(EstimatorContract):
    estimator = make_image_classifier("fast", random_state=0, n_jobs=1)
    inference_methods = (
        "predict",
        "predict_proba",
        "decision_function",
        "score_samples",
        "transform",
    )

    def make_dataset(self):
        X, y = load_textures(return_X_y=True)
        indices = [index for label in np.unique(y)[:2] for index in np.flatnonzero(y == label)[:2]]
        return [X[index] for index in indices], y[indices]

    def compute_outputs(self, model, X):
        return model.predict_proba(X)
