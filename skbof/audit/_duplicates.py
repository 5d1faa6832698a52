"""Duplicates and similar images within each split, and leakage between splits.

Splits are numbered by precedence, from 0 for the training split. An image is dropped only in favour
of one in its own split, so removing all duplicates and all leakage never removes a whole group.
"""

from collections.abc import Iterator

import numpy as np

from skbof._core.types import BoolArray, IntArray
from skbof.audit._issues import Issue
from skbof.search import DuplicateGraph, classify_pairs

_KEEP_REASONS = {
    "field_of_view": "has a wider view",
    "color": "is in colour",
    "resolution": "has more pixels",
    "padding": "has less padding",
    "file_size": "is a much larger file",
    None: "is listed first",
}
_LEVEL_PHRASES = {"identical": "Identical to", "copy": "A copy of", "similar": "Similar to"}
# Scores order the levels. Within a level, they increase with the similarity.
_LEVEL_SCORE_FACTORS = {"identical": 1, "copy": 0.99, "similar": 0.59}
MIN_FIXED_CAMERA_COUNT = 10
FIXED_CAMERA_PAIR_COUNT = 16


def find_fixed_camera_images(graph: DuplicateGraph, labels: IntArray) -> BoolArray:
    """Return the images for which similarity is no evidence of a common source.

    They form a group that holds most of a class, and in which arbitrary pairs are similar too, as
    distinct parts under an inspection camera are. In a video, only nearby frames are similar.
    """
    node_components = graph.label_components(copies_only=False)
    components = node_components[graph.index.nodes]
    class_sizes = np.bincount(labels + 1)
    is_fixed = np.zeros(len(labels), bool)
    for component in np.flatnonzero(np.bincount(node_components) >= MIN_FIXED_CAMERA_COUNT):
        is_member = components == component
        member_counts = np.bincount(labels[is_member] + 1, minlength=len(class_sizes))
        if not ((2 * member_counts > class_sizes) & (class_sizes >= MIN_FIXED_CAMERA_COUNT)).any():
            continue
        halves = np.array_split(np.flatnonzero(node_components == component), 2)
        pairs = list(zip(halves[0].tolist(), halves[1].tolist(), strict=False))
        pairs = pairs[:: len(pairs) // FIXED_CAMERA_PAIR_COUNT + 1]
        graph.compare_pairs(pairs, verify_copies=True)
        is_fixed[is_member] = 2 * sum(pair in graph.edges for pair in pairs) > len(pairs)
    return is_fixed


def find_duplicate_issues(
    graph: DuplicateGraph,
    splits: IntArray,
    split_names: list[str],
    is_included: BoolArray,
    is_fixed_camera: BoolArray,
) -> Iterator[Issue]:
    """Yield the issues of the included images. Those of a fixed camera count only as copies."""
    nodes = graph.index.nodes
    for split in np.unique(splits[is_included]).tolist():
        images = np.flatnonzero(is_included & (splits == split))
        first_images = _map_nodes_to_images(graph, images)
        representatives = graph.find_representatives(first_images >= 0)
        pairs = np.column_stack([images, first_images[representatives[nodes[images]]]])
        is_dropped = pairs[:, 0] != pairs[:, 1]
        for index, kept, level, score in _describe_pairs(graph, pairs[is_dropped]):
            edge = graph.edges.get((min(nodes[[index, kept]]), max(nodes[[index, kept]])))
            reason = _KEEP_REASONS[edge.copy.criterion if edge and edge.copy else None]
            detail = f"{_LEVEL_PHRASES[level]} another image. The one to keep {reason}."
            yield Issue(index, "duplicate", score, detail, kept)

        pairs = _select_similar_pairs(graph, first_images, representatives)
        pairs = pairs[~is_fixed_camera[pairs[:, 0]]]
        for index, related, _, score in _describe_pairs(graph, pairs):
            yield Issue(index, "similar", score, "A local difference or partial overlap.", related)

        earlier_images = np.flatnonzero(is_included & (splits < split))
        by_precedence = earlier_images[np.argsort(splits[earlier_images], kind="stable")]
        pairs = _select_leaking_pairs(graph, images, _map_nodes_to_images(graph, by_precedence))
        for index, related, level, score in _describe_pairs(graph, pairs):
            if level == "similar" and is_fixed_camera[index]:
                continue
            detail = f"{_LEVEL_PHRASES[level]} an image in '{split_names[splits[related]]}'."
            yield Issue(index, "leakage", score, detail, related)


def _map_nodes_to_images(graph: DuplicateGraph, images: IntArray) -> IntArray:
    """Return for each node the first of ``images`` that it holds, or -1."""
    first_images = np.full(len(graph.index.members), -1)
    nodes, first_indices = np.unique(graph.index.nodes[images], return_index=True)
    first_images[nodes] = images[first_indices]
    return first_images


def _describe_pairs(
    graph: DuplicateGraph, pairs: IntArray
) -> Iterator[tuple[int, int, str, float]]:
    """Yield the two images, the level and the issue score of each pair."""
    levels, similarities = classify_pairs(graph, pairs)
    for (first, second), level, similarity in zip(
        pairs.tolist(), levels.tolist(), similarities.tolist(), strict=True
    ):
        yield first, second, level, similarity * _LEVEL_SCORE_FACTORS[level]


def _select_similar_pairs(
    graph: DuplicateGraph, first_images: IntArray, representatives: IntArray
) -> IntArray:
    """Return the image pairs of a maximum spanning forest of the groups of copies in one split."""
    from scipy.cluster.hierarchy import DisjointSet

    components = DisjointSet(np.unique(representatives[first_images >= 0]).tolist())

    def compute_sort_key(pair: tuple[int, int]) -> tuple[int, float]:
        # Prefer a pair of images that are kept.
        dropped_count = sum(representatives[node] != node for node in pair)
        return dropped_count, -graph.edges[pair].similarity

    edges = [(i, j) for i, j in graph.edges if first_images[i] >= 0 and first_images[j] >= 0]
    pairs = []
    for i, j in sorted(edges, key=compute_sort_key):
        if components.merge(representatives[i], representatives[j]):
            pairs.append(sorted(first_images[[i, j]], reverse=True))
    return np.array(pairs, np.intp).reshape(-1, 2)


def _select_leaking_pairs(
    graph: DuplicateGraph, images: IntArray, earlier_images: IntArray
) -> IntArray:
    """Pair each of ``images`` with its closest near-duplicate in an earlier split, if it has one.

    ``earlier_images`` is the result of `_map_nodes_to_images` for those splits.
    """
    nodes = graph.index.nodes[images]
    is_earlier = earlier_images >= 0
    # The candidates of a node in a large group may all have been in its own split.
    components = graph.label_components(copies_only=False)
    is_connected = np.isin(components[nodes], components[is_earlier])
    is_unmatched = _find_closest_nodes(graph, is_earlier)[nodes] < 0
    graph.compare_across(np.unique(nodes[is_connected & is_unmatched]), is_earlier.astype(np.intp))
    closest_nodes = _find_closest_nodes(graph, is_earlier)[nodes]
    return np.column_stack([images, earlier_images[closest_nodes]])[closest_nodes >= 0]


def _find_closest_nodes(graph: DuplicateGraph, is_target: BoolArray) -> IntArray:
    """Return for each node the closest target: itself, a copy, or a similar node. -1 is none."""
    closest_nodes = np.full(len(is_target), -1)
    edges = sorted(graph.edges.items(), key=lambda item: (bool(item[1].copy), item[1].similarity))
    for pair, _ in edges:
        for node, other in pair, pair[::-1]:
            if is_target[other]:
                closest_nodes[node] = other
    return np.where(is_target, np.arange(len(is_target)), closest_nodes)
