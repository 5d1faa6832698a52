import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skbof import ColorPatchExtractor, DescriptorSets, MirrorFold, SIFTExtractor


@pytest.mark.kernels
@pytest.mark.parametrize(
    "extractor",
    [
        ColorPatchExtractor(step=8, patch_sizes=(16,), max_size=None),
        *(SIFTExtractor(patch_sizes=(16,), color=color) for color in (None, "chroma", "opponent")),
    ],
)
def test_mirror_fold_maps_right_half_to_left_half_of_flipped_image(photo, extractor):
    image = photo[:77, :85]  # At this size, the dense grid is symmetric and has ten columns.
    sets = extractor.transform([image, image[:, ::-1]])
    folded_sets = MirrorFold().fit_transform(sets)
    original = sets[0].reshape(9, 10, -1)
    flipped = sets[1].reshape(9, 10, -1)
    folded = folded_sets[0].reshape(9, 10, -1)
    assert_array_equal(folded[:, :5], original[:, :5])
    assert_allclose(folded[:, 5:], flipped[:, 4::-1], atol=1)
    expected_x = 2 * sets.keypoints[:5, 0] + 0.5
    assert_allclose(folded_sets.keypoints[:10, 0], [*expected_x, *expected_x[::-1]])
    assert_array_equal(folded_sets.keypoints[:, 1:], sets.keypoints[:, 1:])


def test_mirror_fold_rejects_unsupported_input(photo):
    oriented_sets = SIFTExtractor(sampling="keypoints").transform([photo])
    for X in [photo], oriented_sets, DescriptorSets.from_arrays(oriented_sets):
        with pytest.raises(ValueError, match="MirrorFold requires"):
            MirrorFold().transform(X)
