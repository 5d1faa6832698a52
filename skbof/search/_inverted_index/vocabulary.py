"""The visual vocabulary: dimensionality reduction, codebook and signature projection."""

from typing import NotRequired, TypedDict

import numpy as np

from skbof._core.parallel import make_slices, single_threaded_blas
from skbof._core.types import Float32Array, UInt8Array
from skbof.encoding import (
    CoarseQuantizer,
    find_nearest_words,
    fit_coarse_quantizer,
    fit_kmeans,
    split_held_out,
)

SIGNATURE_BITS = 128
REDUCED_LENGTH = 64
# The mean and standard deviation of each uint8 component of a reduced descriptor.
REDUCED_MEAN = 128
REDUCED_STD = 40
MAX_WORDS = 2**16
MAX_AUTO_WORDS = 8192
# A small index gets an oversized vocabulary, because more images may be added to it.
MIN_GROWABLE_WORDS = 1024
MIN_DESCRIPTORS_PER_WORD = 4
DESCRIPTORS_PER_WORD = 48  # For n_words="auto".
KMEANS_SAMPLES_PER_WORD = 24
MIN_SAMPLES = 2**15  # Also sufficient to estimate a covariance matrix.
KMEANS_ITERATIONS = 4  # The signatures compensate for a codebook that has not converged.
MIN_APPROXIMATE_WORDS = 2048  # With fewer, the exact search of one image is about as fast.


class Vocabulary(TypedDict):
    """The fitted arrays, for descriptors of length d. The keys are part of the pickled format."""

    projection: Float32Array  # (d, REDUCED_LENGTH)
    bias: Float32Array  # (REDUCED_LENGTH,)
    codebook: UInt8Array  # (n_words, REDUCED_LENGTH)
    signature_projection: Float32Array  # (REDUCED_LENGTH, SIGNATURE_BITS), applied to residuals.
    quantizer: NotRequired[CoarseQuantizer]  # Without it, words are assigned exactly.


def compute_sample_size(n_words: int | None) -> int:
    """Return the descriptor count beyond which more training data does not improve the codebook."""
    return max(DESCRIPTORS_PER_WORD * (n_words or MAX_AUTO_WORDS), MIN_SAMPLES)


def select_word_count(n_descriptors: int, *, may_grow: bool) -> int:
    """Return the automatic vocabulary size for a collection with ``n_descriptors`` descriptors."""
    min_words = 1
    if may_grow:
        min_words = min(n_descriptors // MIN_DESCRIPTORS_PER_WORD, MIN_GROWABLE_WORDS)
    return min(max(n_descriptors // DESCRIPTORS_PER_WORD, min_words), MAX_AUTO_WORDS)


def reduce_descriptors(
    descriptors: UInt8Array, projection: Float32Array, bias: Float32Array
) -> UInt8Array:
    """Project descriptors to shape (k, `REDUCED_LENGTH`), with mean `REDUCED_MEAN`.

    Word assignment is twice as fast in the reduced space, and no less accurate.
    """
    return (descriptors.astype(np.float32) @ projection + bias).clip(0, 255).astype(np.uint8)


def _fit_projection(
    X: Float32Array, n_components: int, random_state: np.random.RandomState
) -> Float32Array:
    """Return a projection of ``X`` with about unit variance and nearly independent signs.

    It is PCA followed by a random rotation. The whitening is partial, because full whitening would
    amplify noise.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(X.T))
    # The quantization noise of uint8 has variance 1/12, although a small sample may show none.
    stds = np.sqrt(np.maximum(eigenvalues[-REDUCED_LENGTH:], 1 / 12))
    whitening = eigenvectors[:, -REDUCED_LENGTH:] / np.sqrt(stds * stds.sum() / n_components)
    rotation, _ = np.linalg.qr(random_state.standard_normal((n_components, REDUCED_LENGTH)))
    return (whitening @ rotation.T).astype(np.float32)


def fit_vocabulary(
    descriptors: UInt8Array,
    n_words: int,
    random_state: np.random.RandomState,
    n_jobs: int | None,
    verbose: bool,
) -> Vocabulary:
    """Fit a vocabulary to ``descriptors``, which must have at least ``n_words`` distinct rows."""
    n_samples = max(KMEANS_SAMPLES_PER_WORD * n_words, MIN_SAMPLES)
    sample_indices = random_state.permutation(len(descriptors))[:n_samples]
    with single_threaded_blas:
        X = descriptors[sample_indices[:MIN_SAMPLES]].astype(np.float32)
        projection = _fit_projection(X, REDUCED_LENGTH, random_state) * REDUCED_STD
        bias = REDUCED_MEAN - X.mean(axis=0) @ projection
        batches = [
            reduce_descriptors(descriptors[sample_indices[batch]], projection, bias)
            for batch in make_slices(len(sample_indices), len(X))
        ]
        reduced = np.concatenate(batches)
        is_approximate = n_words >= MIN_APPROXIMATE_WORDS
        if is_approximate:
            reduced, held_out = split_held_out(reduced, n_words)
        centers, labels, _ = fit_kmeans(
            reduced, n_words, KMEANS_ITERATIONS, random_state, n_jobs, verbose
        )
        codebook = centers.round().astype(np.uint8)
        words = find_nearest_words(batches[0], codebook, n_jobs)
        residuals = batches[0].astype(np.float32) - codebook[words]
        signature_projection = _fit_projection(residuals, SIGNATURE_BITS, random_state)
    vocabulary = Vocabulary(
        projection=projection,
        bias=bias,
        codebook=codebook,
        signature_projection=signature_projection,
    )
    if is_approximate and (
        quantizer := fit_coarse_quantizer(reduced, labels, held_out, codebook, random_state, n_jobs)
    ):
        vocabulary["quantizer"] = quantizer
    return vocabulary
