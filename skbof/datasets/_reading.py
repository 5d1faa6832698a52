"""Decoding and validation of images, with the same rules as the estimators."""

import numpy as np

from skbof._core.parallel import map_threads
from skbof._core.progress import Progress
from skbof._core.samples import as_samples
from skbof._core.types import Images
from skbof._images.batch import ImageBatch
from skbof._images.errors import ImageError, annotate_image_errors
from skbof._images.io.sources import ImageSource, is_image_source, open_image


def read_image(path: ImageSource) -> np.ndarray:
    """Decode an image at its full bit depth, with EXIF orientation and alpha compositing applied.

    Estimators decode files in the same way, so a file and this array give the same features. The
    exception is a large JPEG that they downscale, which they decode at a reduced resolution.

    Parameters
    ----------
    path : str, path-like, bytes, binary file or PIL image
        An image file, or its content. The format is detected from the content, not the name.

    Returns
    -------
    image : ndarray of shape (height, width) or (height, width, channels)
        Grayscale, RGB, or all channels of a multi-channel file, in the dtype of the file.

    Examples
    --------
    >>> from skbof.datasets import read_image
    >>> read_image(b"P2 3 1 255 0 128 255 ")  # The bytes of a 3×1 PGM file.
    array([[  0, 128, 255]], dtype=uint8)
    """
    if not is_image_source(path):
        raise TypeError(
            "path must be a path, bytes, a binary file or a PIL image, but has type "
            f"{type(path).__name__}."
        )
    with annotate_image_errors(None, path):
        pixels = open_image(path).read_pixels()
    if pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    return np.require(pixels, requirements=["C_CONTIGUOUS", "WRITEABLE"])


def check_images(
    images: Images, *, n_jobs: int | None = None, verbose: bool = False
) -> dict[int, str]:
    """Decode and validate every image, and report all those that an estimator would reject.

    Parameters
    ----------
    images : batch of images
        Paths, or any other batch that estimators accept.
    n_jobs : int, default=None
        Number of threads. None uses all cores available to this process.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    errors : dict from int to str
        The error message of each invalid image, keyed by its index, in ascending order.

    Examples
    --------
    >>> import numpy as np
    >>> from skbof.datasets import check_images
    >>> check_images([np.zeros((8, 8)), "missing.png"])
    {1: 'Image 1 (missing.png) is not an existing file. Check the path.'}
    """
    items = as_samples(images)
    if isinstance(items, list):  # In an object array, no item is mistaken for a flattened image.
        items = np.fromiter(items, object, len(items))

    def get_error_message(index: int) -> str | None:
        try:
            ImageBatch(items[index : index + 1], None).map(lambda *_: None, 1)
        except ImageError as error:
            return str(error.with_index(index))
        return None

    progress = Progress("Checking images", verbose)
    messages = map_threads(get_error_message, range(len(items)), n_jobs, progress)
    return {index: message for index, message in enumerate(messages) if message}
