"""The JSON header of an index file. docs/search.md lists its keys."""

import json
from typing import Any

import numpy as np

from skbof._core.checks import check_bool, check_int, is_auto
from skbof.search._features import check_extractor
from skbof.search._inverted_index.shards import SHARD_SIZE
from skbof.search._inverted_index.vocabulary import MAX_WORDS
from skbof.sift import SIFTExtractor, check_extractor_parameters, get_descriptor_length

type Header = dict[str, Any]

# Files of release 0.2.0 lack these keys.
UNKNOWN_DIRECTORIES = {"working_directory": "", "index_directory": ""}


def encode_header(header: Header) -> bytes:
    """Serialize ``header`` as JSON, and validate the result with `decode_header`."""
    text = json.dumps(header, default=lambda value: value.tolist()).encode()
    decode_header(text)
    return text


def decode_header(text: bytes) -> Header:
    """Parse and validate a header, and build its ``extractor``.

    A malformed one raises ValueError, TypeError, KeyError or RecursionError.
    """
    header = UNKNOWN_DIRECTORIES | {"quantizer": None} | json.loads(text)
    if not is_auto(n_words := header["parameters"]["n_words"]):
        check_int("n_words, if not 'auto',", n_words, 1, MAX_WORDS)
    if (seed := header["parameters"]["random_state"]) is not None:
        check_int("random_state", seed, 0, 2**32 - 1)
    check_int("the number of parameters", len(header["parameters"]), 2, 2)
    check_int("n_words", header["n_words"], 1, MAX_WORDS)
    check_int("refit_at", header["refit_at"], 0)
    check_bool("default_extractor", header["default_extractor"])
    if header["quantizer"] is not None:
        n_cells, n_candidates = header["quantizer"]
        check_int("the number of candidate words", n_candidates, check_int("n_cells", n_cells))

    check_int("the number of shards", len(header["shards"]))
    n_image_ids = 0
    for n_images, n_entries, n_keypoints in header["shards"]:
        n_image_ids += check_int("the size of a shard", n_images, 1, SHARD_SIZE)
        check_int("the entry count of a shard", n_entries, 0)
        check_int("the keypoint count of a shard", n_keypoints, 0)

    paths = header["paths"]
    if type(paths) is not list or not set(map(type, paths)) <= {str, type(None)}:
        raise TypeError("paths must be a list of strings and nulls.")
    check_int("the number of paths", len(paths), n_image_ids, n_image_ids)
    if any(type(header[key]) is not str for key in UNKNOWN_DIRECTORIES):
        raise TypeError("working_directory and index_directory must be strings.")

    extractor = _decode_extractor(header["extractor"])
    length = get_descriptor_length(extractor)
    check_int("descriptor_length", header["descriptor_length"], length, length)
    return header | {"extractor": extractor, "paths": np.array(paths, object)}


def _decode_extractor(parameters: dict[str, Any]) -> SIFTExtractor:
    """Build an extractor from ``parameters``, converting JSON lists back to tuples."""
    options: dict[str, Any] = {
        name: tuple(value) if type(value) is list else value
        for name, value in dict.items(parameters)
    }
    extractor = check_extractor(SIFTExtractor(**options))
    check_extractor_parameters(extractor)
    return extractor
