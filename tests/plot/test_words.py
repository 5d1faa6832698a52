import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from plot_helpers import get_montage_tiles, make_bof_pipeline, make_extractor
from skimage import data
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from skbof import BoFEncoder, SIFTExtractor
from skbof.plot import plot_words
from skbof.plot._words import TILE_SIDE


def compute_correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


def test_plot_words_sorts_patches_by_distance(textures):
    images, _ = textures  # More than IMAGE_BATCH_SIZE.
    sift = make_extractor(patch_sizes=(TILE_SIDE,), step=6)
    model = make_pipeline(sift, BoFEncoder(5, random_state=0)).fit(images)
    ax = plot_words(model, images, [3, 0], n_patches=3)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["word 3", "word 0"]
    descriptor_sets = sift.transform(images)
    distances = np.linalg.norm(descriptor_sets.descriptors[:, None] - model[1].codebook_, axis=2)
    for word, tiles in zip([3, 0], get_montage_tiles(ax), strict=True):
        assigned_indices = np.flatnonzero(distances.argmin(axis=1) == word)
        nearest_indices = assigned_indices[distances[assigned_indices, word].argsort()[:3]]
        for index, tile in zip(nearest_indices, tiles, strict=True):
            image = images[index // len(descriptor_sets[0])]
            padded = np.pad(image, TILE_SIDE // 2, "edge").astype(float)
            x, y = descriptor_sets.keypoints[index, :2].astype(int)
            # The patch is sampled at half-pixel offsets, so each sample averages 2×2 pixels.
            crop = sum(
                padded[y + dy :, x + dx :][:TILE_SIDE, :TILE_SIDE] for dy, dx in np.ndindex(2, 2)
            )
            assert_allclose(tile[..., 0], (crop - crop.min()) / np.ptp(crop), atol=1e-4)


def test_plot_words_keypoint_patch_is_rotation_and_scale_invariant():
    image = data.camera()[60:252, 160:352]
    sift = SIFTExtractor(sampling="keypoints", max_keypoints=20)
    descriptor_sets = sift.transform([image])
    model = make_pipeline(sift, BoFEncoder(20, codebook=descriptor_sets[0]))
    word = np.flatnonzero(descriptor_sets.keypoints[:, 2] > 4)[0]
    expected = get_montage_tiles(plot_words(model, [image], [word], n_patches=1))
    for transformed in np.rot90(image), Image.fromarray(image).resize((288, 288)):
        actual = get_montage_tiles(plot_words(model, [transformed], [word], n_patches=1))
        assert compute_correlation(actual, expected) > 0.9


def test_plot_words_rejects_invalid_arguments(bof_classifier, textures, photo):
    for words in [12], [-1], [0.5], [], 3:
        with pytest.raises(ValueError, match="words must be"):
            plot_words(bof_classifier, [photo], words)
    with pytest.raises(ValueError, match="n_patches"):
        plot_words(bof_classifier, [photo], n_patches=0)
    with pytest.raises(ValueError, match=r"Pass \[image\]"):
        plot_words(bof_classifier, photo)
    with pytest.raises(ValueError, match="Image 40 contains NaN"):
        plot_words(bof_classifier, [*textures[0][:40], photo * np.nan])
    with pytest.raises(NotFittedError):
        plot_words(make_bof_pipeline(), [photo])
