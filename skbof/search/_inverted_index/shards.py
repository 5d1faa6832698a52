"""The inverted file: for each visual word, an inverted list of image ids and signatures.

It is partitioned into shards of consecutive image ids. Shards are immutable, so searching needs no
lock, and a memory-mapped shard is never written to.
"""

import itertools
import zlib
from collections.abc import Iterable, Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from skbof._core.jit import as_readonly_contiguous, kernel
from skbof._core.simd import popcount, prefetch
from skbof._core.types import BoolArray, Float64Array, IntArray, UInt8Array
from skbof.search._inverted_index.encoding import (
    ASMKDescriptor,
    EncodedImage,
    QuantizedKeypoints,
    make_empty_encoding,
)
from skbof.search._inverted_index.vocabulary import SIGNATURE_BITS

# Large enough for long inverted lists, and small enough to build in one step and for the scores to
# fit in the L1 cache.
SHARD_SIZE = 4096
_IDS_PER_CACHE_LINE = 32
_SIGNATURES_PER_CACHE_LINE = 4
# The ASMK selectivity function, indexed by Hamming distance: the cube of the similarity. It has a
# positive floor, because a word fitted to only two images lies midway between their descriptors.
_SELECTIVITY = np.maximum(SIGNATURE_BITS // 2 - np.arange(SIGNATURE_BITS + 1), 4) ** 3


class Shard(TypedDict):
    """The arrays of n images, with E entries in w inverted lists, and K keypoints.

    The keys are part of the pickled format.
    """

    list_offsets: IntArray  # (w + 1,)
    list_checksums: IntArray  # (w,)
    word_counts: IntArray  # (n,)
    keypoint_offsets: IntArray  # (n + 1,)
    keypoint_checksums: IntArray  # (n,)
    image_shapes: IntArray  # (n, 2)
    removed: BoolArray  # (n,)
    image_ids: NDArray[np.uint16]  # (E,), local to the shard.
    signatures: NDArray[np.uint64]  # (E, 2)
    codes: NDArray[np.uint64]  # (K,)
    xy: NDArray[np.uint16]  # (K, 2)
    size_angle: UInt8Array  # (K, 2)


class CorruptIndexError(ValueError):
    """The arrays of an index do not match their checksums."""

    def __str__(self) -> str:
        return "The index file is corrupt. Restore it from a backup, or rebuild the index."


def _compute_offsets(counts: Sequence[int] | IntArray, dtype: type) -> IntArray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(dtype)


def _compute_list_checksums(
    list_offsets: IntArray, image_ids: IntArray, signatures: IntArray
) -> IntArray:
    """Return the sum of the image ids and signatures of each inverted list, modulo 2**64."""
    prefix_sums = np.zeros(len(image_ids) + 1, np.uint64)
    np.cumsum(signatures[:, 0] + signatures[:, 1] + image_ids, out=prefix_sums[1:])
    return np.diff(prefix_sums[list_offsets])


def _compute_keypoint_checksum(keypoints: QuantizedKeypoints) -> int:
    codes, xy, size_angle, _ = keypoints
    return zlib.crc32(codes.tobytes() + xy.tobytes() + size_angle.tobytes())


def _build_shard(images: Sequence[EncodedImage | None], n_words: int) -> Shard:
    """Build the inverted lists of ``images``, in which None denotes a removed image."""
    encodings = [image or make_empty_encoding((1, 1)) for image in images]
    descriptors = [image.descriptor for image in encodings]
    keypoint_sets = [image.keypoints for image in encodings]
    words = np.concatenate([descriptor.words for descriptor in descriptors])
    word_counts = np.array([len(descriptor.words) for descriptor in descriptors], np.int32)
    order = np.argsort(words, kind="stable")
    list_offsets = _compute_offsets(np.bincount(words, minlength=n_words), np.int32)
    image_ids = np.arange(len(images), dtype=np.uint16).repeat(word_counts)[order]
    signatures = np.concatenate([descriptor.signatures for descriptor in descriptors])
    signatures = signatures.take(order, axis=0)
    keypoint_counts = [len(keypoints.codes) for keypoints in keypoint_sets]
    keypoint_checksums = [_compute_keypoint_checksum(keypoints) for keypoints in keypoint_sets]
    return Shard(
        list_offsets=list_offsets,
        list_checksums=_compute_list_checksums(list_offsets, image_ids, signatures),
        word_counts=word_counts,
        keypoint_offsets=_compute_offsets(keypoint_counts, np.int64),
        keypoint_checksums=np.array(keypoint_checksums, np.uint32),
        image_shapes=np.array([keypoints.shape for keypoints in keypoint_sets], np.int32),
        removed=np.array([image is None for image in images]),
        image_ids=image_ids,
        signatures=signatures,
        codes=np.concatenate([keypoints.codes for keypoints in keypoint_sets]),
        xy=np.concatenate([keypoints.xy for keypoints in keypoint_sets]),
        size_angle=np.concatenate([keypoints.size_angle for keypoints in keypoint_sets]),
    )


def build_shards(images: Iterable[EncodedImage], n_words: int) -> list[Shard]:
    """Build shards from a stream of encoded images, `SHARD_SIZE` at a time."""
    batches = itertools.batched(images, SHARD_SIZE, strict=False)
    return [_build_shard(batch, n_words) for batch in batches]


def get_shard_size(shard: Shard) -> int:
    """Return the number of image ids in ``shard``, including those of removed images."""
    return len(shard["removed"])


def _get_word_count(shard: Shard) -> int:
    return len(shard["list_checksums"])


def _read_shard_keypoints(shard: Shard, local_id: int) -> QuantizedKeypoints:
    """Return the keypoints of one image of ``shard``, after verifying their checksum."""
    rows = slice(*shard["keypoint_offsets"][local_id : local_id + 2].tolist())
    height, width = shard["image_shapes"][local_id].tolist()
    keypoints = QuantizedKeypoints(
        shard["codes"][rows], shard["xy"][rows], shard["size_angle"][rows], (height, width)
    )
    if _compute_keypoint_checksum(keypoints) != shard["keypoint_checksums"][local_id]:
        raise CorruptIndexError
    return keypoints


def read_keypoints(shards: Sequence[Shard], image_id: int) -> QuantizedKeypoints:
    """Return the keypoints of the image with the index-wide ``image_id``."""
    local_id = image_id
    for shard in shards:
        if local_id < get_shard_size(shard):
            break
        local_id -= get_shard_size(shard)
    return _read_shard_keypoints(shard, local_id)


def check_shard(shard: Shard) -> None:
    """Verify all checksums of ``shard``, and raise `CorruptIndexError` on a mismatch."""
    _check_inverted_lists(shard)
    for local_id in range(get_shard_size(shard)):
        _read_shard_keypoints(shard, local_id)


def _check_inverted_lists(shard: Shard) -> None:
    checksums = _compute_list_checksums(
        shard["list_offsets"], shard["image_ids"], shard["signatures"]
    )
    if not np.array_equal(checksums, shard["list_checksums"]):
        raise CorruptIndexError


def unpack_shard(shard: Shard) -> list[EncodedImage | None]:
    """Return the encoded images that ``shard`` was built from, with None for removed images."""
    _check_inverted_lists(shard)
    order = np.argsort(shard["image_ids"], kind="stable")
    list_lengths = np.diff(shard["list_offsets"])
    words = np.arange(_get_word_count(shard), dtype=np.uint16).repeat(list_lengths)
    split_indices = np.cumsum(shard["word_counts"])[:-1]
    image_words = np.split(words[order], split_indices)
    image_signatures = np.split(shard["signatures"].take(order, axis=0), split_indices)
    descriptors = map(ASMKDescriptor, image_words, image_signatures, strict=True)
    return [
        None if shard["removed"][i] else EncodedImage(descriptor, _read_shard_keypoints(shard, i))
        for i, descriptor in enumerate(descriptors)
    ]


def append_shards(shards: Sequence[Shard], new_shards: Iterable[Shard]) -> list[Shard]:
    """Return the concatenation of both lists, with small shards merged to limit their number.

    A shard is rebuilt only if it grows by at least 50%, which bounds the copies of each image.
    """
    merged = list(shards)
    for shard in new_shards:
        while merged and _should_merge(merged[-1], shard):
            images = unpack_shard(merged.pop()) + unpack_shard(shard)
            shard = _build_shard(images, _get_word_count(shard))
        merged.append(shard)
    return merged


def _should_merge(previous_shard: Shard, new_shard: Shard) -> bool:
    new_size = get_shard_size(new_shard)
    return get_shard_size(previous_shard) <= min(2 * new_size, SHARD_SIZE - new_size)


def mark_removed(shards: Sequence[Shard], image_ids: IntArray) -> list[Shard]:
    """Return shallow copies of ``shards`` in which ``image_ids`` are also marked as removed."""
    removed = np.concatenate([shard["removed"] for shard in shards])
    removed[image_ids] = True
    split_indices = np.cumsum([get_shard_size(shard) for shard in shards])[:-1]
    masks = np.split(removed, split_indices)
    return [shard | {"removed": mask} for shard, mask in zip(shards, masks, strict=True)]


def compact_shard(shard: Shard) -> Shard:
    """Return ``shard`` without the list entries and keypoints of its removed images."""
    has_stale_entries = shard["word_counts"][shard["removed"]].any()
    return _build_shard(unpack_shard(shard), _get_word_count(shard)) if has_stale_entries else shard


@kernel
def _scan_inverted_lists(
    query_words: IntArray,
    query_signatures: IntArray,
    list_offsets: IntArray,
    list_checksums: IntArray,
    image_ids: IntArray,
    signatures: IntArray,
    scores: IntArray,
) -> bool:
    """Accumulate in ``scores`` (n,) the match kernel over the lists of ``query_words`` (e,).

    ``query_signatures`` is (e, 2), and the other arrays are those of a `Shard`. Returns whether the
    lists match their checksums. The scan is memory-bound, so verifying them is nearly free. The
    hardware prefetcher cannot predict the next list's address, so that list is prefetched
    explicitly, one cache line of ids per iteration.
    """
    max_id = np.uint64(len(scores) - 1)
    for i, word in enumerate(query_words):
        query_low, query_high = query_signatures[i, 0], query_signatures[i, 1]
        checksum = np.uint64(0)
        next_word = query_words[min(i + 1, len(query_words) - 1)]
        start, stop = list_offsets[word], list_offsets[word + 1]
        next_start, next_stop = list_offsets[next_word], list_offsets[next_word + 1]
        while start < stop or next_start < next_stop:
            if next_start < next_stop:
                prefetch(image_ids, next_start)
                for row in range(0, _IDS_PER_CACHE_LINE, _SIGNATURES_PER_CACHE_LINE):
                    prefetch(signatures, (min(next_start + row, next_stop - 1), 0))
            for entry in range(np.uint64(start), np.uint64(min(start + _IDS_PER_CACHE_LINE, stop))):
                low, high = signatures[entry, 0], signatures[entry, 1]
                image_id = np.uint64(image_ids[entry])
                distance = popcount(low ^ query_low) + popcount(high ^ query_high)
                scores[min(image_id, max_id)] += _SELECTIVITY[np.uint64(distance)]
                checksum += low + high + image_id
            start, next_start = start + _IDS_PER_CACHE_LINE, next_start + _IDS_PER_CACHE_LINE
        if checksum != list_checksums[word]:
            return False
    return True


def compute_similarities(shards: Sequence[Shard], query: ASMKDescriptor) -> Float64Array:
    """Return the ASMK* similarity of ``query`` to each image id: 1 to itself, 0 if removed."""
    query_words = as_readonly_contiguous(query.words)
    query_signatures = as_readonly_contiguous(query.signatures)
    shard_scores = []
    for shard in shards:
        scores = np.zeros(get_shard_size(shard), np.int64)
        is_valid = _scan_inverted_lists(
            query_words,
            query_signatures,
            as_readonly_contiguous(shard["list_offsets"]),
            as_readonly_contiguous(shard["list_checksums"]),
            as_readonly_contiguous(shard["image_ids"]),
            as_readonly_contiguous(shard["signatures"]),
            scores,
        )
        if not is_valid:
            raise CorruptIndexError
        scores[shard["removed"]] = 0
        shard_scores.append(scores / np.sqrt(np.maximum(shard["word_counts"], 1)))
    query_norm = _SELECTIVITY[0] * np.sqrt(max(len(query_words), 1))
    return np.concatenate(shard_scores) / query_norm


def select_top_k(scores: Float64Array, k: int) -> IntArray:
    """Return the indices of up to ``k`` highest positive scores, descending; ties by index."""
    threshold = np.partition(scores, -k)[-k] if k < len(scores) else 0
    indices = np.flatnonzero(scores >= threshold if threshold else scores)
    return indices[np.argsort(-scores[indices], kind="stable")[:k]]
