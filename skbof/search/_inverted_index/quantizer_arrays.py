"""The coarse quantizer of a vocabulary, as the arrays of an index file."""

import numpy as np

from skbof._core.types import NumericArray
from skbof.encoding import SKETCH_SIZE, CoarseQuantizer
from skbof.search._inverted_index.shards import CorruptIndexError
from skbof.search._inverted_index.vocabulary import REDUCED_LENGTH


def get_quantizer_sizes(quantizer: CoarseQuantizer | None) -> tuple[int, int] | None:
    """Return the number of cells, and the total length of their lists."""
    if quantizer is None:
        return None
    return len(quantizer["centroids"]), len(quantizer["candidates"]["words"])


def make_quantizer_layout(
    n_cells: int, n_candidates: int
) -> list[tuple[str, str, tuple[int, ...]]]:
    """Return the name, the dtype and the shape of each array, in file order."""
    return [
        ("sketch_mean", "<f8", (REDUCED_LENGTH,)),
        ("sketch_components", "<f4", (SKETCH_SIZE, REDUCED_LENGTH)),
        ("sketch_scale", "<f8", (1,)),
        ("cell_centroids", "u1", (n_cells, SKETCH_SIZE)),
        ("candidate_offsets", "<i8", (n_cells + 1,)),
        ("candidate_words", "<i4", (n_candidates,)),
    ]


def flatten_quantizer(quantizer: CoarseQuantizer) -> dict[str, NumericArray]:
    """Return the arrays of ``quantizer`` by name."""
    return {
        "sketch_mean": quantizer["projection"]["mean"],
        "sketch_components": quantizer["projection"]["components"],
        "sketch_scale": np.array([quantizer["projection"]["scale"]]),
        "cell_centroids": quantizer["centroids"],
        "candidate_offsets": quantizer["candidates"]["offsets"],
        "candidate_words": quantizer["candidates"]["words"],
    }


def pop_quantizer(arrays: dict[str, NumericArray], n_words: int) -> CoarseQuantizer:
    """Remove the quantizer from ``arrays``, and validate its indices. Kernels check no bounds."""
    offsets = arrays.pop("candidate_offsets")
    words = arrays.pop("candidate_words")
    has_valid_ends = offsets[0] == 0 and offsets[-1] == len(words)
    has_valid_offsets = has_valid_ends and (offsets[:-1] < offsets[1:]).all()
    if not has_valid_offsets or words.min() < 0 or words.max() >= n_words:
        raise CorruptIndexError
    return {
        "projection": {
            "mean": arrays.pop("sketch_mean"),
            "components": arrays.pop("sketch_components"),
            "scale": arrays.pop("sketch_scale").item(),
        },
        "centroids": arrays.pop("cell_centroids"),
        "candidates": {"words": words, "offsets": offsets},
    }
