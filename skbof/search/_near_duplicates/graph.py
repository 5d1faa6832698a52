"""The graph of verified near-duplicate pairs, and the groups that it defines."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from skbof._core.parallel import make_slices, map_threads
from skbof._core.progress import Progress
from skbof._core.samples import Samples
from skbof._core.types import BoolArray, IntArray
from skbof._images.distribute import map_batches
from skbof._images.errors import remap_image_indices
from skbof.search._near_duplicates.candidates import (
    CANDIDATE_COUNT,
    TASK_SIZE,
    CandidateIndex,
    Pair,
)
from skbof.search._near_duplicates.comparison import (
    CopyHypothesis,
    CopyResult,
    compare_thumbnails,
    verify_copy,
)


class Edge(NamedTuple):
    """A pair that is at least similar. ``copy`` is None unless it is a verified copy pair."""

    similarity: float
    copy: CopyResult | None


class DuplicateGraph:
    """Compares pairs of nodes on demand, each at most once, and stores the results.

    A node is a set of images with equal digests. Pairs are sorted, so that the result of a
    comparison does not depend on the query that proposed it. Without ``needs_similar``, pairs
    that cannot be copies may be omitted.
    """

    def __init__(
        self,
        items: Samples,
        index: CandidateIndex,
        needs_similar: bool,
        n_jobs: int | None,
        verbose: bool,
    ) -> None:
        self.edges: dict[Pair, Edge] = {}
        self._compared: set[Pair] = set()
        self.items = items
        self.index = index
        self._needs_similar = needs_similar
        self.n_jobs = n_jobs
        self.verbose = verbose

    def label_components(self, *, copies_only: bool) -> IntArray:
        """Return the connected component of each node."""
        from scipy.sparse import coo_array, csgraph

        pairs = [pair for pair, edge in self.edges.items() if edge.copy or not copies_only]
        endpoints = np.array(pairs, np.intp).reshape(-1, 2).T
        size = len(self.index.members)
        adjacency = coo_array((np.ones(len(pairs), bool), tuple(endpoints)), shape=(size, size))
        return np.asarray(csgraph.connected_components(adjacency, directed=False)[1], np.intp)

    def compare_candidates(self, *, copies_only: bool, skip_connected: bool) -> None:
        """Compare every node with its candidates, in order of rank."""
        nodes = np.arange(len(self.index.members))
        for pairs in self.index.find_candidates(nodes, nodes):
            if skip_connected:
                labels = self.label_components(copies_only=copies_only)
                pairs = [(i, j) for i, j in pairs if labels[i] != labels[j]]
            self.compare_pairs(pairs, verify_copies=copies_only)

    def merge_components(self, *, copies_only: bool, verify_copies: bool) -> None:
        """Query again from each component that has grown, with its own nodes excluded.

        An image may have more near-duplicates than candidates. Any two components are compared
        through a bounded number of pairs in each round.
        """
        previous_sizes = np.ones(len(self.index.members), np.intp)
        while True:
            labels = self.label_components(copies_only=copies_only)
            sizes = np.bincount(labels)[labels]
            queries = np.flatnonzero(sizes > previous_sizes)
            if not len(queries):
                return
            counts: Counter[frozenset[int]] = Counter()
            pairs = []
            candidates = itertools.chain(*self.index.find_candidates(queries, labels))
            for pair in dict.fromkeys(candidates):
                components = frozenset(labels[list(pair)].tolist())
                if pair not in self._compared and counts[components] < CANDIDATE_COUNT:
                    counts[components] += 1
                    pairs.append(pair)
            self.compare_pairs(pairs, verify_copies=verify_copies)
            previous_sizes = sizes

    def find_edges(self) -> None:
        """Find the pairs of all levels. A large group gets a connected subgraph."""
        self.compare_candidates(copies_only=True, skip_connected=False)
        self.merge_components(copies_only=True, verify_copies=True)
        self.find_representatives()
        self.merge_components(copies_only=False, verify_copies=True)

    def compare_across(self, queries: IntArray, labels: IntArray) -> None:
        """Compare each query node with its candidates among the nodes with another label."""
        candidates = itertools.chain(*self.index.find_candidates(queries, labels))
        self.compare_pairs(candidates, verify_copies=True)

    def find_representatives(self, node_mask: BoolArray | None = None) -> IntArray:
        """Return each node's representative: itself, or a node that is verified to contain it.

        With a ``node_mask``, only the nodes where it is true are grouped.

        The copy relation is not transitive, so connectivity does not imply it. The roots of the
        copy edges are compared first, then each node with its root. For each remaining edge between
        two groups, each endpoint is compared with the representative of the other.
        """
        while True:
            copies = self._list_copies(node_mask)
            copy_edges = np.array(list(copies), np.intp).reshape(-1, 2)
            nodes = np.arange(len(self.index.members))
            roots = nodes.copy()
            roots[copy_edges[:, 1]] = copy_edges[:, 0]
            for _ in range(len(nodes).bit_length()):  # Pointer jumping.
                roots = roots[roots]
            representatives = self._assign_representatives(copies)
            cut_edges = copy_edges[
                representatives[copy_edges[:, 0]] != representatives[copy_edges[:, 1]]
            ]
            stages = (
                roots[copy_edges],
                np.column_stack([nodes, roots]),
                np.column_stack([cut_edges.ravel(), representatives[cut_edges[:, ::-1]].ravel()]),
            )
            for pairs in stages:
                pending = {(i, j) for i, j in np.sort(pairs).tolist() if i != j} - self._compared
                if pending:
                    self.compare_pairs(sorted(pending), verify_copies=True)
                    break
            else:
                return representatives

    def _list_copies(self, node_mask: BoolArray | None) -> dict[tuple[int, int], float]:
        """Return the peak residual of each copy pair, by the node to keep and the node to drop."""
        return {
            (pair[edge.copy.keep_index], pair[1 - edge.copy.keep_index]): edge.copy.peak_residual
            for pair, edge in self.edges.items()
            if edge.copy and (node_mask is None or (node_mask[pair[0]] and node_mask[pair[1]]))
        }

    def _assign_representatives(self, copies: dict[tuple[int, int], float]) -> IntArray:
        """Select representatives greedily, and assign other nodes by lowest peak residual."""
        covered_nodes = defaultdict(list)
        is_covered = np.zeros(len(self.index.members), bool)
        for (kept, dropped), peak_residual in copies.items():
            covered_nodes[kept].append((dropped, peak_residual))
            is_covered[dropped] = True
        representatives = np.arange(len(is_covered))
        best_residuals = np.full(len(is_covered), np.inf)
        for node in sorted(covered_nodes, key=lambda node: (is_covered[node], node)):
            if representatives[node] == node:
                best_residuals[node] = -np.inf  # A representative is never reassigned.
                for dropped, residual in covered_nodes[node]:
                    if residual < best_residuals[dropped]:
                        representatives[dropped] = node
                        best_residuals[dropped] = residual
        return representatives

    def compare_pairs(self, pairs: Iterable[Pair], *, verify_copies: bool) -> None:
        """Compare the pairs that are new, and store an edge for each that is at least similar."""
        pending = [pair for pair in dict.fromkeys(pairs) if pair not in self._compared]
        self._compared.update(pending)
        hypotheses = {}
        progress = Progress("Comparing", self.verbose and bool(pending))
        batches = map_threads(
            lambda batch: [self._compare_pair_thumbnails(pair) for pair in pending[batch]],
            make_slices(len(pending), TASK_SIZE),
            self.n_jobs,
            progress,
        )
        for pair, (similarity, hypothesis) in zip(pending, itertools.chain(*batches), strict=True):
            if similarity:
                self.edges[pair] = Edge(similarity, None)
            if hypothesis and verify_copies:
                hypotheses[pair] = hypothesis
        # A batch is the two images of a pair, so that a remote worker can open the files.
        indices = [self.index.members[node][0] for pair in hypotheses for node in pair]
        with remap_image_indices(indices):
            results = list(
                map_batches(
                    _verify_batch,
                    [self.items[i] for i in indices],
                    2,
                    self.n_jobs,
                    Progress("Verifying", self.verbose),
                    hypotheses=[hypothesis for hypothesis in hypotheses.values() for _ in range(2)],
                )
            )
        for pair, result in zip(hypotheses, results, strict=True):
            self.edges[pair] = self.edges[pair]._replace(copy=result)

    def _compare_pair_thumbnails(self, pair: Pair) -> tuple[float, CopyHypothesis | None]:
        """Return the result of the best alignment. A symmetric object has several."""
        first, second = (self.index.images[node].thumbnail for node in pair)
        best: tuple[float, CopyHypothesis | None] = 0, None
        alignments = self.index.propose_transforms(pair, needs_similar=self._needs_similar)
        for transform, has_keypoint_support in alignments:
            similarity, hypothesis = compare_thumbnails(
                first, second, transform, has_keypoint_support
            )
            if hypothesis:
                return similarity, hypothesis
            best = max(similarity, best[0]), None
        return best


def _verify_batch(images: Samples, hypotheses: list[CopyHypothesis]) -> CopyResult | None:
    return verify_copy(images, hypotheses[0])
