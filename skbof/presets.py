"""Preset image classifiers."""

from skbof._core.checks import check_option
from skbof._core.types import RandomStateLike
from skbof._multiview import PRESET_NAMES, make_preset_views
from skbof.classify import ImageClassifier


def make_image_classifier(
    preset: str = "fast",
    *,
    random_state: RandomStateLike = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> ImageClassifier:
    """Return an image classifier with predefined views and no hyperparameters to tune.

    It takes paths, PIL images or arrays, grey or colour, of any size. Its views extract shape,
    texture and colour features, and their weights are learned from the training images.

    Parameters
    ----------
    preset : {"fast", "accurate"}, default="fast"
        "accurate" has more views, and takes about four times as long.
    random_state : int, RandomState or None, default=None
        Seeds the subsampling and the Gaussian mixtures.
    n_jobs : int, default=None
        Number of threads. None uses all cores available to the process.
    verbose : bool, default=False
        Show progress bars.

    Returns
    -------
    classifier : ImageClassifier
        The unfitted classifier. It predicts as ``ImageClassifier(preset)`` does, but its ``views``
        are a list, which you can extend or tune.

    Examples
    --------
    >>> from skbof import make_image_classifier
    >>> from skbof.datasets import load_textures
    >>> X, y = load_textures(return_X_y=True)
    >>> classifier = make_image_classifier(random_state=0).fit(X[::4], y[::4])
    >>> classifier.score(X[1::4], y[1::4]) > 0.9
    True
    """
    views = make_preset_views(check_option("preset", preset, PRESET_NAMES), random_state, n_jobs)
    return ImageClassifier(views, random_state=random_state, n_jobs=n_jobs, verbose=verbose)
