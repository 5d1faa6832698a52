"""The groups that cross-validation holds out: near-duplicates are found in each view's Gram matrix.

An image's copies are separated from its other neighbours by a gap in cosine distance, whereas
different images of one class, however similar, are not. Each view is searched by itself, so that a
flipped or rotated copy is found by a view with that invariance.
"""

from collections import Counter

import numpy as np

from skbof._core.parallel import make_slices
from skbof._core.types import Float32Array, Float64Array, IntArray
from skbof._multiview.feature_store import QuantizedFeatureStore

# The distance before a gap, over that after it. In the "fast" views of flowers9, dtd10, caltech25,
# scene15 and eurosat, it is 0.1 to 0.6 for most copies, and above 0.8 for nine images in ten.
MAX_DISTANCE_RATIO = 0.7
# The distance after a gap. Images that vary in only a few ways have close neighbours, with gaps.
MIN_OUTSIDE_DISTANCE = 0.5
MAX_COPIES = 32  # Of one image. They may also be at most a quarter of all images.
MIN_VIEW_FEATURES = 256  # In fewer dimensions, gaps occur by chance.
ROWS_PER_CHUNK = 256
BLOCK_SIZE = 2048  # A large store is searched in blocks of this many rows.
POWER_ITERATIONS = 4


def find_duplicate_pairs(gram: Float32Array, view_columns: slice) -> IntArray:
    """Return the pairs of near-duplicates, (k, 2), from the Gram matrix of one view."""
    n_neighbors = min(MAX_COPIES, len(gram) // 4) + 1
    if view_columns.stop - view_columns.start < MIN_VIEW_FEATURES or n_neighbors < 2:
        return np.empty((0, 2), np.int64)
    inverse_norms = 1 / np.sqrt(np.maximum(gram.diagonal(), np.finfo(np.float32).tiny))
    radii = np.empty(len(gram), np.float32)  # Within its radius are an image's copies.
    candidates = []
    for rows in make_slices(len(gram), ROWS_PER_CHUNK):
        distances = 1 - gram[rows] * inverse_norms * inverse_norms[rows, None]
        np.fill_diagonal(distances[:, rows], np.inf)
        nearest = np.sort(np.partition(distances, n_neighbors - 1)[:, :n_neighbors])
        # Among few images, centering makes the distances above 1 differ by chance.
        is_gap = nearest[:, :-1] < MAX_DISTANCE_RATIO * nearest[:, 1:].clip(max=1)
        is_gap &= nearest[:, 1:] > MIN_OUTSIDE_DISTANCE
        radii[rows] = np.where(is_gap, nearest[:, :-1], -np.inf).max(axis=1)
        candidates.append(np.argwhere(distances <= radii[rows, None]) + np.array([rows.start, 0]))
    pairs = np.concatenate(candidates)
    _, first_indices, counts = np.unique(
        np.sort(pairs) @ [len(gram), 1], return_index=True, return_counts=True
    )
    return pairs[first_indices[counts == 2]]  # Each image must have selected the other.


def search_store_for_duplicates(
    store: QuantizedFeatureStore, targets: Float64Array, permutation: IntArray, n_jobs: int | None
) -> IntArray:
    """Return most pairs of near-duplicates with equal ``targets``, in time linear in their number.

    Such a pair is close in the order by target and then by first principal component, so only
    blocks of that order are searched. ``permutation`` selects the rows that give the component.
    """
    sample = store.read_rows(np.sort(permutation[:ROWS_PER_CHUNK]))
    scores = np.eye(len(sample.codes), 1)
    for _ in range(POWER_ITERATIONS):
        component = np.zeros((store.n_features, 1), np.float32)
        sample.add_transposed_product(scores / (abs(scores).max() or 1), component, n_jobs)
        scores = sample.compute_product(component, n_jobs)
    projections = [batch.compute_product(component, n_jobs) for batch in store.iterate_batches()]
    order = np.lexsort([np.vstack(projections)[:, 0], *targets.T])
    pairs = []
    for rows in np.array_split(order, -(-len(order) // BLOCK_SIZE)):
        block = store.read_rows(rows)
        for view_index, columns in enumerate(store.view_slices):
            gram = block.approximate_gram(view_index, n_jobs)
            pairs.append(rows[find_duplicate_pairs(gram, columns)])
    return np.concatenate(pairs)


def merge_groups(groups: IntArray, pairs: IntArray, strata: IntArray) -> IntArray:
    """Return ``groups``, with the groups of the two samples of each of ``pairs`` merged.

    A merge is skipped if it would hold out more than half of a stratum. A class of nearly identical
    images could otherwise not be cross-validated, nor could groups that a chain of copies connects.
    """
    stratum_sizes = np.bincount(strata).tolist()
    parents = list(range(groups.max() + 1))
    stratum_counts: list[Counter[int]] = [Counter() for _ in parents]
    for group, stratum in zip(groups.tolist(), strata.tolist(), strict=True):
        stratum_counts[group][stratum] += 1

    def find_root(group: int) -> int:
        while parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group

    for pair in groups[pairs].tolist():
        first, second = map(find_root, pair)
        if first == second:
            continue
        merged = stratum_counts[first] + stratum_counts[second]
        shared_strata = stratum_counts[first].keys() & stratum_counts[second].keys()
        if all(2 * merged[stratum] <= stratum_sizes[stratum] for stratum in shared_strata):
            parents[second] = first
            stratum_counts[first] = merged
    return np.array([find_root(group) for group in groups.tolist()])
