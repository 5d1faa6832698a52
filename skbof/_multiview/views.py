"""Feature extraction with several views, which share one decoding and downscaling per image."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from skbof._core.composites import flatten_steps
from skbof._core.linear import to_dense
from skbof._core.samples import Samples
from skbof._core.types import Float32Array, ImageStack, MatrixLike, NumericArray
from skbof._images.batch import DecodedImages, ImageBatch
from skbof._images.channels import COLOR
from skbof._images.errors import ImageError
from skbof._images.outliers import clip_outlier_pixels
from skbof._images.resize import resize
from skbof.descriptors import DescriptorSets

N_BLANK_IMAGES = 4

type NamedViews = list[tuple[str, BaseEstimator]]


def check_views(views: object, reserved_names: set[str]) -> NamedViews:
    """Validate ``views``, and return the (name, transformer) pairs that are not ``"drop"``."""
    pairs = list(views) if isinstance(views, list | tuple) else []
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        pairs = []
    active_views = [
        (name, view) for name, view in pairs if not (isinstance(view, str) and view == "drop")
    ]
    if not active_views or not all(
        hasattr(view, "fit") and hasattr(view, "transform") for _, view in active_views
    ):
        raise ValueError(
            "views must be a preset's name, such as 'fast', or a list of one or more "
            f"(name, transformer) pairs, got {views!r}."
        )
    names = [name for name, _ in pairs]
    for name in names:
        is_valid = isinstance(name, str) and "__" not in name and name not in reserved_names
        if not is_valid or names.count(name) > 1:
            raise ValueError(
                "The names in views must be distinct strings that do not contain '__' and are not "
                f"constructor parameters, got {name!r}."
            )
    return active_views


def is_builtin_view(view: BaseEstimator) -> bool:
    """Return whether the first step of ``view`` is one of skbof's image transformers."""
    return hasattr(flatten_steps(view)[0], "_compute_working_shapes")


def downscale_images(
    views: list[BaseEstimator], samples: Samples, n_jobs: int | None
) -> DecodedImages:
    """Return the images as arrays, downscaled to the highest resolution that ``views`` use."""
    images = ImageBatch(samples, getattr(flatten_steps(views[0])[0], "n_channels_", "auto"))
    is_uint8 = np.empty(len(images), bool)
    view_scales = [
        flatten_steps(view)[0]._compute_working_shapes(images.shapes) / images.shapes
        for view in views
    ]
    scales = np.max(view_scales, axis=(0, 2)).clip(max=1)[:, None]
    shapes = np.maximum(np.rint(images.shapes * scales), 1).astype(np.int64)

    def downscale_stack(indices: slice, stack: ImageStack) -> list[NumericArray]:
        is_uint8[indices] = stack.dtype == np.uint8
        if images.get_mask(indices) is not None:
            return list(images.items[indices])
        if scales[indices.start] < 1:
            # Outlier pixels are clipped first, because resampling would make them undetectable.
            stack = resize(clip_outlier_pixels(stack)[0], tuple(shapes[indices.start].tolist()))
        return list(stack)

    stacks = images.map(downscale_stack, n_jobs, target_shapes=shapes)
    arrays = [image for stack in stacks for image in stack]
    return DecodedImages(arrays, images.n_channels, is_uint8)


@contextlib.contextmanager
def prepare_view_inputs(
    views: list[BaseEstimator], samples: Samples, n_jobs: int | None
) -> Iterator[list[Samples]]:
    """Yield each view's input: downscaled arrays if it is built in, and otherwise ``samples``.

    An `ImageError` raised in the block is re-raised with the path of the original sample.
    """
    builtin_views = list(filter(is_builtin_view, views))
    if not builtin_views or not isinstance(samples, list):
        yield [samples] * len(views)
        return
    downscaled = downscale_images(builtin_views, samples, n_jobs)
    try:
        yield [downscaled if is_builtin_view(view) else samples for view in views]
    except ImageError as error:
        item = None if error.index is None else samples[error.index]
        raise error.with_index(error.index, item) from error.__cause__


def check_view_output(name: str, output: MatrixLike, n_images: int) -> NumericArray:
    """Validate the output of the view ``name``, and return it dense, (n_images, n_features)."""
    if isinstance(output, DescriptorSets):
        raise TypeError(
            f"The view {name!r} returns DescriptorSets. End its pipeline with an encoder."
        )
    if hasattr(output, "iloc"):  # Pandas output must not change the dtype.
        output = np.asarray(output)
    if type(output) is np.ndarray and output.dtype.kind == "f":
        features = output
    else:
        features = to_dense(output)
    features = np.ascontiguousarray(features)  # The rounding of a sum depends on the layout.
    if features.ndim == 1:
        features = features[:, None]
    if features.ndim != 2 or len(features) != n_images or not features.size:
        raise ValueError(
            f"The view {name!r} must return one vector for each of {n_images} images, got an "
            f"array of shape {features.shape}."
        )
    is_finite = np.isfinite(features.sum(axis=1))
    if not is_finite.all():
        message = f"has NaN or infinity in the output of the view {name!r}."
        raise ImageError(message, int(is_finite.argmin()))
    return features


class ViewTransformer(NamedTuple):
    """Maps images to the concatenation of their fitted views' centered and scaled features."""

    views: NamedViews
    means: list[NumericArray]
    scales: list[float]

    def transform(self, samples: Samples) -> Float32Array:
        """Return the features of ``samples``, (n_samples, n_features)."""
        with prepare_view_inputs([view for _, view in self.views], samples, None) as inputs:
            outputs = [
                check_view_output(name, view.transform(X), len(X))
                for (name, view), X in zip(self.views, inputs, strict=True)
            ]
            return self.concatenate_outputs(outputs)

    def concatenate_outputs(self, outputs: list[NumericArray]) -> Float32Array:
        """Center, scale and concatenate the outputs of the views."""
        features = np.empty((len(outputs[0]), sum(map(len, self.means))), np.float32)
        start = 0
        for (name, _), output, mean, scale in zip(
            self.views, outputs, self.means, self.scales, strict=True
        ):
            if output.shape[1] != len(mean):
                raise ValueError(
                    f"The view {name!r} returned {output.shape[1]} features, but {len(mean)} "
                    "when it was fitted."
                )
            stop = start + len(mean)
            np.multiply(output - mean, scale, out=features[:, start:stop], casting="same_kind")
            start = stop
        return features

    def transform_blank_images(self, reference: Samples) -> Float32Array:
        """Return the features of two constant images and two of low-amplitude noise.

        ``reference`` is a batch of one training image, which sets their shape. The output of a
        custom view is imputed by its mean. The result has no rows if no view is built in, or if
        ``reference`` is a 2-D array of flattened samples.
        """
        builtin_views = [view for _, view in self.views if is_builtin_view(view)]
        if not builtin_views or getattr(reference, "ndim", 3) == 2:
            return self.concatenate_outputs([mean[None][:0] for mean in self.means])
        downscaled = downscale_images(builtin_views, reference, 1)
        shape = (*downscaled[0].shape[:2], downscaled.n_channels or COLOR)
        noise = np.random.default_rng(0).normal(128, 2, shape).astype(np.uint8)
        gray_noise = np.broadcast_to(noise[..., :1], shape)
        images = [np.zeros(shape, np.uint8), np.ones(shape, np.uint8), noise, gray_noise]
        outputs = [
            check_view_output(name, view.transform(images), N_BLANK_IMAGES)
            if is_builtin_view(view)
            else np.tile(mean, (N_BLANK_IMAGES, 1))
            for (name, view), mean in zip(self.views, self.means, strict=True)
        ]
        return self.concatenate_outputs(outputs)
