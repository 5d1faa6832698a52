"""Horizontal-flip invariance, by reflecting descriptors about the image's vertical center line."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from skbof._core.estimators import Estimator
from skbof._core.permutation import permute_rows
from skbof.color import FLIP_PERMUTATIONS
from skbof.descriptors import DescriptorSets
from skbof.sift import DESCRIPTOR_LENGTHS, make_flip_permutations

# The permutations that flip a descriptor horizontally, by descriptor size.
_FLIP_PERMUTATIONS_BY_SIZE = {
    permutations.shape[1]: permutations
    for permutations in (
        FLIP_PERMUTATIONS,
        *map(make_flip_permutations, DESCRIPTOR_LENGTHS.values()),
    )
}


class MirrorFold(TransformerMixin, Estimator, auto_wrap_output_keys=None):
    """Horizontal-flip invariance: reflect the descriptors of each image's right half onto its left.

    Use it between an extractor and an encoder. An image and its horizontal flip then have nearly
    the same vector, which has the effect of flip augmentation without its cost. Unlike
    ``invariant="mirror"``, it preserves whether a gradient points towards or away from the center
    line. It discards the left-right orientation of an object, so combine it with another view in
    an :class:`ImageClassifier`.

    It accepts the upright descriptors of :class:`SIFTExtractor` and :class:`ColorPatchExtractor`.
    In the output, x runs from the image border to the center line, rescaled to the full width.

    Examples
    --------
    >>> import numpy as np
    >>> from skimage import data
    >>> from sklearn.pipeline import make_pipeline
    >>> from skbof import FisherEncoder, MirrorFold, SIFTExtractor
    >>> view = make_pipeline(SIFTExtractor(step=4), MirrorFold(), FisherEncoder(8, pyramid=(2,)))
    >>> original, flipped = view.fit_transform([data.camera(), np.fliplr(data.camera())])
    >>> bool(original @ flipped > 0.8)
    True
    """

    def fit(self, X: DescriptorSets, y: object = None) -> Self:
        """Return the transformer unchanged, because it is stateless.

        Parameters
        ----------
        X : DescriptorSets
            Ignored.
        y : None
            Ignored.

        Returns
        -------
        self : MirrorFold
            The transformer.
        """
        return self

    def transform(self, X: DescriptorSets) -> DescriptorSets:
        """Flip the descriptors in the right half of each image, and remap all x coordinates.

        Parameters
        ----------
        X : DescriptorSets
            The output of an extractor.

        Returns
        -------
        sets : DescriptorSets
            The same number of descriptors, in the same order.
        """
        if (
            not isinstance(X, DescriptorSets)
            or X.keypoints is None
            or X.image_shapes is None
            or X.dtype != np.uint8
            or X.descriptors.shape[1] not in _FLIP_PERMUTATIONS_BY_SIZE
            or X.keypoints[:, 3].any()  # A keypoint has a nonzero orientation.
        ):
            raise ValueError(
                "MirrorFold requires X to be the output of ColorPatchExtractor, or of "
                "SIFTExtractor with dense sampling or upright=True."
            )
        descriptors = X.descriptors.copy()
        keypoints = X.keypoints.copy()
        counts = np.diff(X.offsets)
        widths = X.image_shapes[:, 1].astype(np.float32).repeat(counts)
        center_offsets = 2 * keypoints[:, 0] + 1 - widths  # From the center line, in half pixels.
        is_right_half = center_offsets > 0
        permutations = _FLIP_PERMUTATIONS_BY_SIZE[descriptors.shape[1]]
        permute_rows(descriptors, permutations, is_right_half.view(np.uint8))
        keypoints[:, 0] = widths - abs(center_offsets) - 0.5
        return X._from_checked(descriptors, counts, keypoints, X.image_shapes, X._pandas_index)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return ``input_features``, because the descriptor dimensions keep their meaning."""
        return np.asarray([] if input_features is None else input_features, object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Ignore ``transform``, because descriptor sets are not tabular."""
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        return tags
