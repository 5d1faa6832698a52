"""Image encoding in about 28 kB: a binary signature per visual word, and 14 bytes per keypoint."""

import copy
import weakref
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skbof._core.jit import as_readonly_contiguous, kernel
from skbof._core.parallel import map_threads, single_threaded_blas
from skbof._core.simd import LANES, convert, load, store
from skbof._core.types import BoolArray, Float32Array, Float64Array, IntArray, Shape, UInt8Array
from skbof.encoding import WordFinder, make_approximate_finder, make_word_finder
from skbof.search._features import Features
from skbof.search._inverted_index.vocabulary import REDUCED_MEAN, Vocabulary, reduce_descriptors

# Quantization levels of a keypoint.
XY_LEVELS = 2**16  # Over the image's width and height.
SIZE_LEVELS_PER_OCTAVE = 16  # Logarithmic, decreasing from the image's longer side.
ANGLE_LEVELS = 2**8  # Over 360 degrees.
_RELATIVE_SIZES = 2 ** (-np.arange(256) / SIZE_LEVELS_PER_OCTAVE)

_word_finder_cache: dict[int, WordFinder] = {}


class ASMKDescriptor(NamedTuple):
    """The retrieval descriptor of an image: a binary signature for each of its visual words."""

    words: NDArray[np.uint16]  # (e,), distinct and ascending.
    signatures: NDArray[np.uint64]  # (e, 2)


class QuantizedKeypoints(NamedTuple):
    """The keypoints of an image, as stored for spatial verification."""

    codes: NDArray[np.uint64]  # (k,), the binarized descriptors.
    xy: NDArray[np.uint16]  # (k, 2)
    size_angle: UInt8Array  # (k, 2)
    shape: Shape  # Of the image.


class EncodedImage(NamedTuple):
    """The data that an index stores for one image."""

    descriptor: ASMKDescriptor
    keypoints: QuantizedKeypoints


@kernel
def _sum_residuals(
    descriptors: UInt8Array,
    words: IntArray,
    codebook: UInt8Array,
    rows: IntArray,
    sums: Float32Array,
) -> None:
    """Add ``descriptors[i] - codebook[words[i]]`` to ``sums[rows[i]]``, for each ``i``."""
    for i in range(len(descriptors)):
        for j in range(0, descriptors.shape[1], LANES):
            residual = convert(load(descriptors, (i, j)), np.float32)
            residual -= convert(load(codebook, (words[i], j)), np.float32)
            store(sums, (rows[i], j), load(sums, (rows[i], j)) + residual)


def _pack_bits(bits: BoolArray) -> NDArray[np.uint64]:
    return np.packbits(bits, axis=1, bitorder="little").view("<u8")


def _compute_asmk_descriptor(
    descriptors: UInt8Array, words: IntArray, vocabulary: Vocabulary
) -> ASMKDescriptor:
    """Aggregate and binarize each word's residuals (ASMK*; Tolias, Avrithis and Jégou, 2013)."""
    unique_words, rows = np.unique(words, return_inverse=True)
    sums = np.zeros((len(unique_words), descriptors.shape[1]), np.float32)
    _sum_residuals(
        as_readonly_contiguous(descriptors),
        words,
        as_readonly_contiguous(vocabulary["codebook"]),
        rows,
        sums,
    )
    signatures = _pack_bits(sums @ vocabulary["signature_projection"] > 0)
    return ASMKDescriptor(unique_words.astype(np.uint16), signatures)


def _quantize_keypoints(
    descriptors: UInt8Array, keypoints: Float32Array, shape: Shape
) -> QuantizedKeypoints:
    codes = _pack_bits(descriptors >= REDUCED_MEAN)
    xy = (keypoints[:, :2] + 0.5) / shape[::-1] * XY_LEVELS
    octaves = np.log2(max(shape) / keypoints[:, 2])
    sizes = np.rint(octaves * SIZE_LEVELS_PER_OCTAVE).clip(0, 255)
    angles = np.rint(keypoints[:, 3] * (ANGLE_LEVELS / 360)) % ANGLE_LEVELS
    size_angle = np.column_stack([sizes, angles]).astype(np.uint8)
    return QuantizedKeypoints(codes.ravel(), xy.astype(np.uint16), size_angle, shape)


def _get_word_finder(vocabulary: Vocabulary) -> WordFinder:
    """Return the nearest-word search, cached for the lifetime of the vocabulary's codebook."""
    codebook = vocabulary["codebook"]
    key = id(codebook)
    if key not in _word_finder_cache:
        weakref.finalize(codebook, _word_finder_cache.pop, key, None)
        # The copies keep the cache from referencing the codebook, or a memory-mapped file.
        arguments = codebook.copy(), np.dtype(np.uint8)
        quantizer = copy.deepcopy(vocabulary.get("quantizer"))
        _word_finder_cache[key] = (
            make_approximate_finder(*arguments, quantizer)
            if quantizer
            else make_word_finder(*arguments)
        )
    return _word_finder_cache[key]


def encode_features(
    features: list[Features], vocabulary: Vocabulary, n_jobs: int | None
) -> list[EncodedImage]:
    """Encode the features of each image."""
    find_words = _get_word_finder(vocabulary)

    def encode_image(image: Features) -> EncodedImage:
        reduced = reduce_descriptors(
            image.descriptors, vocabulary["projection"], vocabulary["bias"]
        )
        descriptor = _compute_asmk_descriptor(reduced, find_words(reduced), vocabulary)
        return EncodedImage(descriptor, _quantize_keypoints(reduced, image.keypoints, image.shape))

    with single_threaded_blas:
        return map_threads(encode_image, features, n_jobs)


def make_empty_encoding(shape: Shape) -> EncodedImage:
    """Return the encoding of an image without keypoints."""
    descriptor = ASMKDescriptor(np.empty(0, np.uint16), np.empty((0, 2), np.uint64))
    keypoints = QuantizedKeypoints(
        np.empty(0, np.uint64), np.empty((0, 2), np.uint16), np.empty((0, 2), np.uint8), shape
    )
    return EncodedImage(descriptor, keypoints)


@kernel
def _dequantize_keypoints(
    xy: IntArray, size_angle: UInt8Array, indices: IntArray, shape: Shape, out: Float64Array
) -> None:
    """Write to ``out`` (m, 4) the keypoints at ``indices`` (m,) of ``xy`` and ``size_angle``."""
    for i, index in enumerate(indices):
        out[i, 0] = (xy[index, 0] + 0.5) * (shape[1] / XY_LEVELS) - 0.5
        out[i, 1] = (xy[index, 1] + 0.5) * (shape[0] / XY_LEVELS) - 0.5
        out[i, 2] = _RELATIVE_SIZES[size_angle[index, 0]] * max(shape)
        out[i, 3] = size_angle[index, 1] * (360 / ANGLE_LEVELS)


def dequantize_keypoints(keypoints: QuantizedKeypoints, indices: IntArray) -> Float64Array:
    """Return x, y, size and angle (m, 4) of the keypoints at ``indices``, in image pixels."""
    out = np.empty((len(indices), 4))
    _dequantize_keypoints(
        as_readonly_contiguous(keypoints.xy),
        as_readonly_contiguous(keypoints.size_angle),
        as_readonly_contiguous(indices, np.int64),
        keypoints.shape,
        out,
    )
    return out
