import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skbof import ColorPatchExtractor

RGB_TO_OPPONENT = np.array([[0.299, 0.587, 0.114], [1, -1, 0], [1, 1, -2]]) / np.sqrt(
    [[1], [2], [6]]
)


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(12))
def test_color_patches_match_reference_implementation(seed):
    rng = np.random.default_rng(seed)
    images = oracles.make_random_pixels(rng, (2, *rng.integers(14, 40, 2), rng.choice([1, 3])))
    extractor = ColorPatchExtractor(patch_sizes=rng.integers(4, 17, 2), step=rng.integers(1, 6))
    sets = extractor.transform(images)

    rgb = images[1].astype(float) * np.ones(3)
    rgb -= min(rgb.min(), 0)
    opponent = rgb / rgb.max() @ RGB_TO_OPPONENT.T
    for (x, y, size, _), descriptor in zip(sets.keypoints_of(1)[::5], sets[1][::5], strict=True):
        cells = oracles.compute_cell_means(opponent, x, y, size).reshape(16, 3).T
        means = cells.mean(axis=1)
        contrast = np.sqrt(cells.var(axis=1).sum()) + 0.02
        cell_entries = 128 + (np.c_[[32, 64, 64]] * (cells - means[:, None])).ravel() / contrast
        statistics = [*(128 + 180 * means[1:]), 85 * means[0], 26 * np.log(contrast / 0.02)]
        assert_allclose(descriptor, np.clip([*cell_entries, *statistics], 0, 255), atol=0.51)


def test_color_patches_are_invariant_to_dtype_and_intensity_scale(photo):
    X = [photo, photo / 255, photo * np.uint16(16), photo[..., 0], photo[..., [0, 0, 0]]]
    sets = ColorPatchExtractor().transform(X)
    assert_allclose(sets[1], sets[0], atol=1)
    assert_allclose(sets[2], sets[0], atol=1)
    assert_array_equal(sets[3], sets[4])
