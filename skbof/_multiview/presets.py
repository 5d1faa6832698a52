"""The predefined views.

The views were selected by leave-one-out scores on the training images of docs/accuracy.md.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sklearn.pipeline import Pipeline

from skbof._core.types import RandomStateLike
from skbof._extractor import Extractor
from skbof._multiview.views import NamedViews
from skbof.color import ColorPatchExtractor, CovarianceTransformer, IntensityTransformer
from skbof.encoding import FisherEncoder, MirrorFold
from skbof.hog import HOGTransformer
from skbof.sift import SIFTExtractor


class _ViewConfig(NamedTuple):
    """The hyperparameters of a view that encodes dense descriptors as a Fisher vector."""

    make_extractor: Callable[..., Extractor]
    image_size: int  # Of the longer side, after resizing.
    step: int
    patch_sizes: tuple[int, ...]
    n_words: int
    # The PCA components plus any two position coordinates. A multiple of 16 needs no SIMD padding.
    n_dimensions: int
    position_weight: float = 0
    pyramid: tuple[int | tuple[int, int], ...] | None = None
    mirror_fold: bool = False

    def make_pipeline(self, random_state: RandomStateLike, n_jobs: int | None) -> Pipeline:
        """Return the view's unfitted transformer."""
        extractor = self.make_extractor(
            step=self.step,
            patch_sizes=self.patch_sizes,
            min_size=self.image_size,
            max_size=self.image_size,
            n_jobs=n_jobs,
        )
        encoder = FisherEncoder(
            self.n_words,
            pca_components=self.n_dimensions - 2 if self.position_weight else self.n_dimensions,
            pyramid=self.pyramid,
            position_weight=self.position_weight,
            normalize_words=True,
            # More descriptors or EM iterations do not improve the classification accuracy.
            max_descriptors=40_000,
            max_iter=10,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        fold_steps = [("fold", MirrorFold())] if self.mirror_fold else []
        return Pipeline([("extractor", extractor), *fold_steps, ("fisher", encoder)])


_ROOT_SIFT = partial(SIFTExtractor, root=True)
_CHROMA_SIFT = partial(SIFTExtractor, color="chroma")
_CHROMA_ROOT_SIFT = partial(_ROOT_SIFT, color="chroma")
_FLIP_INVARIANT_ROOT_SIFT = partial(_ROOT_SIFT, invariant="mirror")
_ROTATION_INVARIANT_ROOT_SIFT = partial(_ROOT_SIFT, invariant="turns")
_PRESETS = {
    "fast": {
        "shape": _ViewConfig(
            _CHROMA_SIFT,
            image_size=160,
            step=5,
            patch_sizes=(20, 40, 60),
            n_words=64,
            n_dimensions=64,
            position_weight=2,
            pyramid=(1, (3, 1)),
            mirror_fold=True,
        ),
        "thumbnail": _ViewConfig(
            _ROOT_SIFT,
            image_size=56,
            step=2,
            patch_sizes=(8, 24),
            n_words=64,
            n_dimensions=48,
            position_weight=2,
            mirror_fold=True,
        ),
        "texture": _ViewConfig(
            _ROTATION_INVARIANT_ROOT_SIFT,
            image_size=240,
            step=8,
            patch_sizes=(12, 24, 48),
            n_words=128,
            n_dimensions=48,
        ),
        "color": _ViewConfig(
            ColorPatchExtractor,
            image_size=90,
            step=3,
            patch_sizes=(4, 12),
            n_words=64,
            n_dimensions=32,
            position_weight=2,
            pyramid=((2, 1),),
            mirror_fold=True,
        ),
    },
    "accurate": {
        "layout": _ViewConfig(
            _CHROMA_ROOT_SIFT,
            image_size=256,
            step=8,
            patch_sizes=(16, 32, 48),
            n_words=64,
            n_dimensions=64,
            position_weight=2,
            pyramid=(1, (3, 1)),
            mirror_fold=True,
        ),
        "shape": _ViewConfig(
            _CHROMA_SIFT,
            image_size=150,
            step=4,
            patch_sizes=(16, 32, 48),
            n_words=64,
            n_dimensions=64,
            position_weight=2,
            pyramid=((2, 1), (3, 1), (1, 2)),
            mirror_fold=True,
        ),
        "parts": _ViewConfig(
            _CHROMA_SIFT,
            image_size=150,
            step=4,
            patch_sizes=(24, 40, 64, 96),
            n_words=64,
            n_dimensions=64,
            position_weight=2,
            pyramid=(1, (3, 1)),
            mirror_fold=True,
        ),
        "pose": _ViewConfig(
            _CHROMA_SIFT,
            image_size=180,
            step=5,
            patch_sizes=(20, 40, 60),
            n_words=64,
            n_dimensions=64,
            position_weight=1,
            pyramid=(2,),
        ),
        "thumbnail": _ViewConfig(
            _ROOT_SIFT,
            image_size=64,
            step=2,
            patch_sizes=(8, 16, 24),
            n_words=64,
            n_dimensions=48,
            position_weight=2,
            mirror_fold=True,
        ),
        "detail": _ViewConfig(
            _FLIP_INVARIANT_ROOT_SIFT,
            image_size=224,
            step=6,
            patch_sizes=(16, 32, 56),
            n_words=128,
            n_dimensions=64,
            pyramid=(1, (2, 1)),
        ),
        "texture": _ViewConfig(
            _ROTATION_INVARIANT_ROOT_SIFT,
            image_size=300,
            step=6,
            patch_sizes=(12, 24, 48, 72),
            n_words=128,
            n_dimensions=80,
        ),
        "color": _ViewConfig(
            ColorPatchExtractor,
            image_size=128,
            step=3,
            patch_sizes=(4, 12, 24),
            n_words=128,
            n_dimensions=32,
            position_weight=1,
            pyramid=(1, (3, 1)),
            mirror_fold=True,
        ),
        "grain": _ViewConfig(
            ColorPatchExtractor,
            image_size=256,
            step=4,
            patch_sizes=(4, 8),
            n_words=128,
            n_dimensions=32,
        ),
    },
}
PRESET_NAMES = tuple(_PRESETS)


def make_preset_views(preset: str, random_state: RandomStateLike, n_jobs: int | None) -> NamedViews:
    """Return the unfitted views of ``preset``, which is one of `PRESET_NAMES`."""
    configs = _PRESETS[preset]
    views = [(name, config.make_pipeline(random_state, n_jobs)) for name, config in configs.items()]
    # This view is not flip-invariant, so it separates classes such as left and right arrows.
    outline = HOGTransformer(
        resize=(96, 96), cells_per_block=(2, 2), interpolate=True, n_jobs=n_jobs
    )
    return [
        *views,
        ("outline", outline),
        ("covariance", CovarianceTransformer(n_jobs=n_jobs)),
        ("intensity", IntensityTransformer(n_jobs=n_jobs)),
    ]
