"""Reading and writing index files. docs/search.md specifies the format."""

import math
import mmap
import os
import struct
import weakref
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from skbof._core.files import open_atomic
from skbof._core.types import FilePath, NumericArray, UInt8Array
from skbof.search._inverted_index.header import Header, decode_header, encode_header
from skbof.search._inverted_index.quantizer_arrays import (
    flatten_quantizer,
    get_quantizer_sizes,
    make_quantizer_layout,
    pop_quantizer,
)
from skbof.search._inverted_index.shards import (
    CorruptIndexError,
    Shard,
    check_shard,
    compact_shard,
    get_shard_size,
)
from skbof.search._inverted_index.vocabulary import REDUCED_LENGTH, SIGNATURE_BITS, Vocabulary

MAGIC = b"SKBOFIDX"
FORMAT_VERSION = 2  # Version 1 is the same, without a coarse quantizer.
# The magic number, the format version, the checksum of the header and tables, the header length.
PREAMBLE = struct.Struct("<8sIIQ")
ALIGNMENT = 8
# These arrays are nearly all of a file. They have separate checksums, which are verified on access.
PAYLOAD_ARRAYS = "image_ids", "signatures", "codes", "xy", "size_angle"
# Loading verifies all checksums, unless the file is memory-mapped and larger than this.
MAX_EAGER_CHECK_BYTES = 32 * 2**20

# The preamble of each memory-mapped file at the time of loading.
_loaded_preambles: weakref.WeakKeyDictionary[mmap.mmap, bytes] = weakref.WeakKeyDictionary()


class _ArraySpec(NamedTuple):
    """One array of the file. ``section`` is 0 for the vocabulary, and ``i + 1`` for shard ``i``."""

    section: int
    name: str
    dtype: str
    shape: tuple[int, ...]


def _compute_layout(header: Header) -> list[_ArraySpec]:
    """Return the arrays in file order: the tables, then the payload."""
    n_words = header["n_words"]
    layout = [
        _ArraySpec(0, "projection", "<f4", (header["descriptor_length"], REDUCED_LENGTH)),
        _ArraySpec(0, "bias", "<f4", (REDUCED_LENGTH,)),
        _ArraySpec(0, "codebook", "u1", (n_words, REDUCED_LENGTH)),
        _ArraySpec(0, "signature_projection", "<f4", (REDUCED_LENGTH, SIGNATURE_BITS)),
    ]
    if header["quantizer"]:
        layout += [_ArraySpec(0, *spec) for spec in make_quantizer_layout(*header["quantizer"])]
    for section, (n_images, n_entries, n_keypoints) in enumerate(header["shards"], 1):
        layout += [
            _ArraySpec(section, "list_offsets", "<i4", (n_words + 1,)),
            _ArraySpec(section, "list_checksums", "<u8", (n_words,)),
            _ArraySpec(section, "word_counts", "<i4", (n_images,)),
            _ArraySpec(section, "keypoint_offsets", "<i8", (n_images + 1,)),
            _ArraySpec(section, "keypoint_checksums", "<u4", (n_images,)),
            _ArraySpec(section, "image_shapes", "<i4", (n_images, 2)),
            _ArraySpec(section, "removed", "?", (n_images,)),
            _ArraySpec(section, "image_ids", "<u2", (n_entries,)),
            _ArraySpec(section, "signatures", "<u8", (n_entries, 2)),
            _ArraySpec(section, "codes", "<u8", (n_keypoints,)),
            _ArraySpec(section, "xy", "<u2", (n_keypoints, 2)),
            _ArraySpec(section, "size_angle", "u1", (n_keypoints, 2)),
        ]
    return sorted(layout, key=lambda spec: spec.name in PAYLOAD_ARRAYS)


def write_index(
    path: FilePath, metadata: dict[str, Any], vocabulary: Vocabulary, shards: Sequence[Shard]
) -> None:
    """Write the JSON-serializable ``metadata`` and the arrays, without removed images' data."""
    shards = [compact_shard(shard) for shard in shards]
    quantizer = vocabulary.get("quantizer")
    header = metadata | {
        "quantizer": get_quantizer_sizes(quantizer),
        "n_words": len(vocabulary["codebook"]),
        "descriptor_length": len(vocabulary["projection"]),
        "shards": [
            (get_shard_size(shard), len(shard["image_ids"]), len(shard["codes"]))
            for shard in shards
        ],
    }
    header_bytes = encode_header(header)
    header_bytes += b" " * (-len(header_bytes) % ALIGNMENT)
    quantizer_arrays = flatten_quantizer(quantizer) if quantizer else {}
    sections: list[Any] = [{**vocabulary, **quantizer_arrays}, *shards]
    checksum = zlib.crc32(header_bytes)
    with open_atomic(path) as file:
        file.write(bytes(PREAMBLE.size) + header_bytes)
        for spec in _compute_layout(header):
            array = np.ascontiguousarray(sections[spec.section][spec.name], spec.dtype)
            padding = bytes(-array.nbytes % ALIGNMENT)
            for block in array.reshape(-1).data, padding:
                file.write(block)
                if spec.name not in PAYLOAD_ARRAYS:
                    checksum = zlib.crc32(block, checksum)
        file.seek(0)
        file.write(PREAMBLE.pack(MAGIC, FORMAT_VERSION, checksum, len(header_bytes)))


def read_index(path: FilePath, *, use_mmap: bool) -> tuple[Header, Vocabulary, list[Shard]]:
    """Read or memory-map an index file, and return its header and its read-only arrays."""
    filename = os.fspath(path)
    with open(path, "rb") as file:
        preamble = file.read(PREAMBLE.size)
        if len(preamble) < PREAMBLE.size or not preamble.startswith(MAGIC):
            raise ValueError(f"{filename} is corrupt, or was not written by ImageIndex.save.")
        if use_mmap:
            # Not np.memmap: joblib sends that to workers by file name, and `save` may have
            # replaced the file.
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            _loaded_preambles[mapping] = preamble
            data = np.frombuffer(mapping, np.uint8, offset=PREAMBLE.size)
        else:
            data = np.fromfile(file, np.uint8)
            data.setflags(write=False)
    _, version, checksum, header_length = PREAMBLE.unpack(preamble)
    if not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"{filename} is corrupt or has format version {version}; the installed skbof supports "
            f"versions up to {FORMAT_VERSION}. Upgrade skbof to load a newer format."
        )
    try:
        header, vocabulary, shards = _parse_index(data, checksum, header_length)
        if not use_mmap or len(data) <= MAX_EAGER_CHECK_BYTES:
            for shard in shards:
                check_shard(shard)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise ValueError(
            f"{filename} is corrupt or truncated. Restore it from a backup, or rebuild the index."
        ) from error
    return header, vocabulary, shards


def check_not_overwritten(array: NumericArray) -> None:
    """Raise ValueError if ``array`` maps a file that was overwritten. Reading it could crash."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, memoryview):
        owner = owner.obj
    if not isinstance(owner, mmap.mmap) or owner not in _loaded_preambles:
        return
    if owner.size() != len(owner) or owner[: PREAMBLE.size] != _loaded_preambles[owner]:
        raise ValueError(
            "The memory-mapped file of this index has been overwritten. Load the index again. "
            "To replace a file that is in use, call save or rename another file to it, or load it "
            "with mmap=False."
        )


def _parse_index(
    data: UInt8Array, checksum: int, header_length: int
) -> tuple[Header, Vocabulary, list[Shard]]:
    """Parse the bytes after the preamble. The arrays are views of ``data``."""
    if header_length > len(data):
        raise CorruptIndexError
    header = decode_header(data[:header_length].tobytes())
    sections: list[dict[str, NumericArray]] = [{} for _ in range(1 + len(header["shards"]))]
    offset = header_length
    payload_offset = header_length
    for spec in _compute_layout(header):
        array = np.ndarray(spec.shape, spec.dtype, data, offset)
        sections[spec.section][spec.name] = array
        offset += math.ceil(array.nbytes / ALIGNMENT) * ALIGNMENT
        if spec.name not in PAYLOAD_ARRAYS:
            payload_offset = offset
    vocabulary = cast(Vocabulary, sections[0])
    shards = cast(list[Shard], sections[1:])
    if (
        offset != len(data)
        or zlib.crc32(data[:payload_offset].data) != checksum
        or not all(map(_has_valid_offsets, shards))
    ):
        raise CorruptIndexError
    if header["quantizer"]:
        vocabulary["quantizer"] = pop_quantizer(sections[0], header["n_words"])
    return header, vocabulary, shards


def _has_valid_offsets(shard: Shard) -> bool:
    """Return whether the list offsets are sorted and in bounds. Kernels do not check bounds."""
    list_offsets = shard["list_offsets"].astype(np.int64)
    increments = np.diff(list_offsets, prepend=0, append=len(shard["image_ids"]))
    return bool((increments >= 0).all())
