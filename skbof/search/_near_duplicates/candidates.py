"""Candidate pairs: nearest neighbours by visual words, and by a grid of mean colours."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from skbof._core.parallel import make_slices, map_threads
from skbof._core.progress import Progress
from skbof._core.samples import Samples
from skbof._core.types import BoolArray, Float64Array, IntArray
from skbof.search._features import Features, flip_features
from skbof.search._inverted_index.build import (
    ExtractFunction,
    collect_training_descriptors,
    encode_collection,
    sample_features,
)
from skbof.search._inverted_index.encoding import EncodedImage, encode_features
from skbof.search._inverted_index.shards import build_shards, compute_similarities, select_top_k
from skbof.search._inverted_index.vocabulary import (
    MAX_AUTO_WORDS,
    Vocabulary,
    fit_vocabulary,
    select_word_count,
)
from skbof.search._near_duplicates.geometric_check import HORIZONTAL_FLIP, estimate_alignment
from skbof.search._near_duplicates.thumbnails import Thumbnail
from skbof.sift import SIFTExtractor

type Pair = tuple[int, int]  # Two nodes or images, the lower first.

CANDIDATE_COUNT = 4  # For each query: by visual words, of the image or its horizontal flip.
COLOR_CANDIDATE_COUNT = 2  # By the colour grid.
TASK_SIZE = 16
# Quantizing an image takes time in proportion to the number of words, and searching for it in
# proportion to images per word. Their sum is least near this factor times sqrt(n_images) words.
WORD_COUNT_FACTOR = 30
# Resizing and recompression change an entry of `Thumbnail.color_grid` by less than this.
COLOR_GRID_TOLERANCE = 0.02


class DuplicateCandidate(NamedTuple):
    """The encodings and the thumbnail that are stored for one image."""

    encoding: EncodedImage
    flipped_encoding: EncodedImage
    thumbnail: Thumbnail
    inspection: Any  # See `extract_with_thumbnails`.


def encode_images(
    items: Samples,
    extract: ExtractFunction,
    extractor: SIFTExtractor,
    random_state: np.random.RandomState,
    n_jobs: int | None,
    verbose: bool,
) -> tuple[list[DuplicateCandidate], int]:
    """Learn visual words from the images. Return the encoded images, and the number of words."""
    n_words = min(round(WORD_COUNT_FACTOR * math.sqrt(len(items))), MAX_AUTO_WORDS)
    sample = sample_features(items, extract, extractor, n_words, random_state, n_jobs, verbose)
    descriptors = collect_training_descriptors(sample, extractor, random_state)
    n_words = min(n_words, select_word_count(len(descriptors), may_grow=False))
    vocabulary = fit_vocabulary(descriptors, n_words, random_state, n_jobs, verbose)
    progress = Progress("Indexing", verbose)
    images = encode_collection(
        items, sample, extract, _encode_batch, extractor, vocabulary, n_jobs, progress
    )
    return list(images), n_words


def _encode_batch(
    features: list[Features], vocabulary: Vocabulary, n_jobs: int | None
) -> list[DuplicateCandidate]:
    encodings = encode_features([*features, *map(flip_features, features)], vocabulary, n_jobs)
    return [
        DuplicateCandidate(encodings[i], encodings[len(features) + i], *image.metadata)
        for i, image in enumerate(features)
    ]


class CandidateIndex:
    """An index of nodes, which are the sets of images with equal digests.

    With a ``reference_start``, ``images[reference_start:]`` is the reference, and each candidate
    pair has one node with a query image and one with a reference image.

    Attributes
    ----------
    members : list of lists
        The image indices of each node, in ascending order.
    nodes : ndarray of shape (n_images,)
        The node of each image.
    images : list of DuplicateCandidate
        The first image of each node.
    """

    def __init__(
        self,
        images: list[DuplicateCandidate],
        n_words: int,
        reference_start: int | None,
        n_jobs: int | None,
    ) -> None:
        members = defaultdict(list)
        for i, image in enumerate(images):
            members[image.thumbnail.digest, image.thumbnail.image_shape].append(i)
        self.members = list(members.values())
        self.nodes = np.empty(len(images), np.intp)
        for node, indices in enumerate(self.members):
            self.nodes[indices] = node
        self.images = [images[indices[0]] for indices in self.members]
        self._shards = build_shards((image.encoding for image in self.images), n_words)
        self._n_jobs = n_jobs
        # Masks of the query nodes, each with the mask of the nodes that they are compared with.
        self._directions: list[tuple[BoolArray, BoolArray]] = [(np.ones(len(members), bool),) * 2]
        if reference_start is not None:
            in_images = np.array([indices[0] < reference_start for indices in self.members])
            in_reference = np.array([indices[-1] >= reference_start for indices in self.members])
            self._directions = [(in_images, in_reference), (in_reference, in_images)]
        self._color_neighbors = self._find_color_neighbors()

    def find_candidates(self, queries: IntArray, labels: IntArray) -> list[list[Pair]]:
        """Return, for each rank, the pairs of a query node and a node with another label."""

        def find_batch_candidates(batch: slice) -> list[tuple[int, Pair]]:
            return [
                (rank, (min(query, node), max(query, node)))
                for query in queries[batch].tolist()
                for nodes in self._rank_neighbors(query, labels != labels[query])
                for rank, node in enumerate(nodes)
            ]

        pairs_by_rank: list[list[Pair]] = [[] for _ in range(CANDIDATE_COUNT)]
        batches = map_threads(
            find_batch_candidates, make_slices(len(queries), TASK_SIZE), self._n_jobs
        )
        for rank, pair in itertools.chain(*batches):
            pairs_by_rank[rank].append(pair)
        return pairs_by_rank

    def propose_transforms(
        self, pair: Pair, *, needs_similar: bool
    ) -> Iterator[tuple[Float64Array, bool]]:
        """Yield each transform that may align two nodes, and whether keypoints support it."""
        first, second = (self.images[node] for node in pair)
        includes_identity = False
        for query, flip in (first.encoding, np.eye(3)), (first.flipped_encoding, HORIZONTAL_FLIP):
            transform = estimate_alignment(query.keypoints, second.encoding.keypoints)
            if transform is not None:
                includes_identity |= np.array_equal(transform @ flip, np.eye(3))
                yield transform @ flip, True
        # Fall back to the identity: a smooth image has few keypoints, possibly all on a caption.
        differences = np.abs(first.thumbnail.color_grid - second.thumbnail.color_grid)
        distance = np.median(differences) if needs_similar else differences.max()
        if not includes_identity and distance < COLOR_GRID_TOLERANCE:
            yield np.eye(3), False

    def _rank_neighbors(self, query: int, eligible: BoolArray) -> Iterator[list[int]]:
        """Yield lists of eligible nodes, nearest first."""
        image = self.images[query]
        masks = [targets & eligible for queries, targets in self._directions if queries[query]]
        scores = np.maximum(
            compute_similarities(self._shards, image.encoding.descriptor),
            compute_similarities(self._shards, image.flipped_encoding.descriptor),
        )
        for mask in masks:
            yield select_top_k(scores * mask, CANDIDATE_COUNT).tolist()
        for nodes in self._color_neighbors[query]:
            yield [node for node in nodes if eligible[node]]

    def _find_color_neighbors(self) -> list[list[list[int]]]:
        """Return, for each node and each of its directions, the nodes with a near-equal grid."""
        from scipy.spatial import KDTree

        grids = np.array([image.thumbnail.color_grid for image in self.images])
        neighbors: list[list[list[int]]] = [[] for _ in grids]
        for query_mask, target_mask in self._directions:
            queries, targets = np.flatnonzero(query_mask), np.flatnonzero(target_mask)
            _, rows = KDTree(grids[targets]).query(
                grids[queries],
                COLOR_CANDIDATE_COUNT + 1,
                p=np.inf,
                distance_upper_bound=COLOR_GRID_TOLERANCE,
            )
            for query, row in zip(queries, rows, strict=True):
                nodes = targets[row[row < len(targets)]]
                neighbors[query].append(nodes[nodes != query][:COLOR_CANDIDATE_COUNT].tolist())
        return neighbors
