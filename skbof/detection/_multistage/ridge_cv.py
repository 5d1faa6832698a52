"""Ridge regression with one model for each held-out fold, and a cross-validated penalty."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from skbof._core.parallel import map_threads, single_threaded_blas
from skbof._core.ridge import solve_ridge
from skbof._core.samples import take_samples
from skbof._core.types import BoolArray, Float32Array, IntArray


class RegressionData(NamedTuple):
    """The features and targets of one image, and the mask of the rows to train on."""

    features: Float32Array
    targets: Float32Array
    row_mask: BoolArray


def _stack_rows(images: list[RegressionData]) -> tuple[Float32Array, Float32Array]:
    X = np.vstack([image.features[image.row_mask] for image in images])
    Y = np.vstack([image.targets[image.row_mask] for image in images])
    return X, Y


def _exclude_fold[Item](items: list[Item], fold: int) -> list[Item]:
    """Return the items of all other folds. A single fold is its own training set."""
    return items[:fold] + items[fold + 1 :] or items


def solve_out_of_fold(
    images_by_fold: list[list[RegressionData]], penalties: tuple[float, ...], n_jobs: int | None
) -> Float32Array:
    """Return the weights (folds, penalties, features, targets), each fitted without its fold."""

    def solve_dual(fold: int) -> list[Float32Array]:
        training_folds = _exclude_fold(images_by_fold, fold)
        X, Y = _stack_rows([image for images in training_folds for image in images])
        gram = X @ X.T
        return [X.T @ solve_ridge(gram, Y, penalty) for penalty in penalties]

    def compute_moments(images: list[RegressionData]) -> tuple[Float32Array, Float32Array]:
        X, Y = _stack_rows(images)
        return X.T @ X, X.T @ Y

    def solve_primal(fold: int) -> list[Float32Array]:
        grams, cross_products = zip(*_exclude_fold(moments_by_fold, fold), strict=True)
        gram = reduce(np.add, grams)
        products = reduce(np.add, cross_products)
        return [solve_ridge(gram, products, penalty) for penalty in penalties]

    folds = range(len(images_by_fold))
    row_count = sum(image.row_mask.sum() for images in images_by_fold for image in images)
    feature_count = images_by_fold[0][0].features.shape[1]
    if row_count < feature_count:
        return np.array(map_threads(solve_dual, folds, n_jobs))
    moments_by_fold = map_threads(compute_moments, images_by_fold, n_jobs)
    return np.array(map_threads(solve_primal, folds, n_jobs))


def fit_ridge_cv(
    images: list[RegressionData], folds: IntArray, penalties: tuple[float, ...], n_jobs: int | None
) -> Float32Array:
    """Return the weights (folds, features, targets) of the penalty with the lowest CV error."""
    images_by_fold = [
        take_samples(images, np.flatnonzero(folds == fold)) for fold in range(folds.max() + 1)
    ]
    with single_threaded_blas:
        weights = solve_out_of_fold(images_by_fold, penalties, n_jobs)
        residuals = (
            (image.features @ weights[fold] - image.targets)[:, image.row_mask]
            for image, fold in zip(images, folds, strict=True)
        )
        squared_errors = sum(np.square(residual).sum(axis=(1, 2)) for residual in residuals)
    return weights[:, np.argmin(squared_errors)]
