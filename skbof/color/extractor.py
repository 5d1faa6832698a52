"""The colour patch feature extractor."""

from skbof._core.types import Shape, UInt8Array
from skbof._extractor import Extractor, ImageChunk
from skbof._images.color import compute_normalized_planes
from skbof._images.dense_grid import DenseGrid
from skbof.color._patches import DESCRIPTOR_LENGTH, describe_color_patches


class ColorPatchExtractor(Extractor):
    """Extract local colour descriptors on a dense grid, which complement SIFT's gradients.

    A patch is 4×4 cells, and its descriptor has 52 values. The first 48 are the cell means of the
    luminance, red-green and yellow-blue opponent channels, mean-subtracted and contrast-normalised.
    The last four are the patch's two mean chroma values, its mean luminance and its log contrast.

    The extractor is stateless, so `transform` needs no `fit`. Colours are relative to each image's
    maximum value, so its dtype and scale do not matter. Greyscale images are accepted. Channels
    other than RGB are reduced to three, as in :class:`SIFTExtractor`.

    Parameters
    ----------
    step : int, default=2
        Stride of the grid, in pixels after any resizing.
    patch_sizes : tuple of int, default=(4, 8)
        Side of the patches, in pixels after any resizing, and at least 4.
    min_size : int, default=None
        Upscale an image whose longer side is shorter than this, preserving its aspect ratio.
    max_size : "auto", int or None, default="auto"
        Downscale an image whose longer side is longer than this, preserving its aspect ratio. The
        shorter side is not reduced below the smallest patch size. "auto" is 80, or ``min_size`` if
        that is larger.
    resize : (int, int), default=None
        Height and width to which every image is resized. Overrides ``min_size`` and ``max_size``.
    image_shape : tuple of int, default=None
        Shape of one image, when ``X`` is a table with a flattened image in each row. One entry
        may be -1.
    n_jobs : int, default=None
        Number of threads. None uses all cores available to the process.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    n_channels_ : int
        Number of channels of the images passed to `fit`, which later images must have too. It is
        3 for greyscale and RGB images, which are interchangeable.
    n_features_in_ : int
        Number of columns of ``X``. Defined only when `fit` was given a table.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import ColorPatchExtractor
    >>> ColorPatchExtractor().transform([data.astronaut()])
    DescriptorSets(1 images, 2890 descriptors of 52 uint8)
    """

    _feature_name = "Color"
    _descriptor_length = DESCRIPTOR_LENGTH
    _auto_max_size = 80

    def __init__(
        self,
        *,
        step: int = 2,
        patch_sizes: tuple[int, ...] = (4, 8),
        min_size: int | None = None,
        max_size: int | str | None = "auto",
        resize: Shape | None = None,
        image_shape: tuple[int, ...] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.step = step
        self.patch_sizes = patch_sizes
        self.min_size = min_size
        self.max_size = max_size
        self.resize = resize
        self.image_shape = image_shape
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _describe_grid(self, chunk: ImageChunk, grid: DenseGrid, out: UInt8Array) -> None:
        planes = compute_normalized_planes(chunk.stack, chunk.working_shape, 3, include_zero=True)
        describe_color_patches(planes, grid, out)
