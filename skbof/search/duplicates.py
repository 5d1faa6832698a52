"""Near-duplicate detection in a collection of images."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
from sklearn.utils import Bunch, check_random_state

from skbof._core.checks import check_option
from skbof._core.progress import Progress
from skbof._core.samples import Samples, take_samples
from skbof._core.types import Float64Array, Images, IntArray, RandomStateLike
from skbof._extractor import ImageChunk
from skbof._images.distribute import map_batches
from skbof._images.errors import ImageError, remap_image_indices
from skbof.search._features import make_keypoint_extractor
from skbof.search._inverted_index.build import BATCH_SIZE, check_collection
from skbof.search._near_duplicates.candidates import (
    CANDIDATE_COUNT,
    CandidateIndex,
    Pair,
    encode_images,
)
from skbof.search._near_duplicates.extraction import extract_with_errors, extract_with_thumbnails
from skbof.search._near_duplicates.geometric_check import MAX_KEYPOINTS, MAX_SIZE, MIN_SIZE
from skbof.search._near_duplicates.graph import DuplicateGraph
from skbof.search._near_duplicates.thumbnails import read_digests
from skbof.sift import SIFTExtractor

LEVELS = "identical", "copy", "similar"


def find_duplicates(
    images: Images,
    reference: Images | None = None,
    *,
    random_state: RandomStateLike = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Bunch:
    """Find pairs of near-duplicate images, and the level of each pair.

    - ``"identical"``: equal pixels.
    - ``"copy"``: the same image resized, recompressed, cropped, padded, rotated, flipped or
      recoloured. One image's field of view contains the other's.
    - ``"similar"``: mostly the same, with a local difference such as a caption, a moved object or
      a defect. A partial overlap is similar, as is any ambiguous pair.

    Parameters
    ----------
    images : list or array
        Arrays, PIL images or file paths.
    reference : list or array, default=None
        A second collection, such as a training set. If given, each pair is one of ``images`` and
        one of ``reference``.
    random_state : int, RandomState instance or None, default=None
        Seeds the learning of the visual words that select the candidate pairs.
    n_jobs : int, default=None
        Number of threads, or of workers under a joblib backend such as Dask. None uses all.
    verbose : bool, default=False
        Show progress bars.

    Returns
    -------
    result : Bunch
        pairs : ndarray of shape (k, 2)
            Sorted rows of two indices into ``images``, the lower first. With ``reference``, the
            second is an index into that. Up to five mutual near-duplicates give all their pairs.
            A larger group gives a connected subgraph, with a few pairs for each image.
        levels : ndarray of shape (k,)
            ``"identical"``, ``"copy"`` or ``"similar"``.
        scores : ndarray of shape (k,)
            The fraction of the overlap with a small residual, up to 1, excluding uniform regions.

    See Also
    --------
    duplicate_groups : Cluster near-duplicates.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import find_duplicates
    >>> camera, coins = data.camera(), data.coins()
    >>> stained = coins.copy()
    >>> stained[40:50, 40:50] = 0
    >>> result = find_duplicates([camera, coins, camera[50:, :400], stained], random_state=0)
    >>> result.pairs.tolist(), result.levels.tolist()
    ([[0, 2], [1, 3]], ['copy', 'similar'])
    """
    items = _check_images(images, "images")
    if reference is None:
        return _find_pairs(items, None, random_state, n_jobs, verbose)
    with _annotate_reference_errors(0):
        reference_items = _check_images(reference, "reference")
    with _annotate_reference_errors(len(items)):
        return _find_pairs([*items, *reference_items], len(items), random_state, n_jobs, verbose)


def duplicate_groups(
    images: Images,
    *,
    level: Literal["identical", "copy", "similar"] = "copy",
    random_state: RandomStateLike = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> IntArray:
    """Cluster near-duplicate images, and return a group label for each.

    Parameters
    ----------
    images : list or array
        Arrays, PIL images or file paths.
    level : {"identical", "copy", "similar"}, default="copy"
        The levels of `find_duplicates`. Each includes those before it.

        - ``"identical"``: a group has equal pixels.
        - ``"copy"``: a group has a representative that contains the others, selected by field of
          view, then colour, resolution and file size. Images with a local difference are not
          grouped.
        - ``"similar"``: a group is a connected component of similar pairs, so two members can be
          disjoint. Use this for ``GroupKFold``.
    random_state : int, RandomState instance or None, default=None
        Seeds the learning of the visual words that select the candidate pairs.
    n_jobs : int, default=None
        Number of threads, or of workers under a joblib backend such as Dask. None uses all.
    verbose : bool, default=False
        Show progress bars.

    Returns
    -------
    groups : ndarray of shape (n_images,)
        Labels from 0, in order of first appearance.

    See Also
    --------
    find_duplicates : Return the pairs, within a collection or between two.
    ImageIndex : Also finds other views of an object.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import duplicate_groups
    >>> camera, coins = data.camera(), data.coins()
    >>> duplicate_groups([camera, coins, camera[::2, ::-2], coins[50:, 80:]], random_state=0)
    array([0, 1, 0, 1])
    """
    check_option("level", level, LEVELS)
    items = _check_images(images, "images")
    if level == "identical":
        return _label_identical(items, np.arange(len(items)), n_jobs, verbose)
    copies_only = level == "copy"
    graph = _build_graph(items, None, random_state, n_jobs, verbose, needs_similar=not copies_only)
    graph.compare_candidates(copies_only=copies_only, skip_connected=True)
    graph.merge_components(copies_only=copies_only, verify_copies=copies_only)
    node_labels = (
        graph.find_representatives() if copies_only else graph.label_components(copies_only=False)
    )
    return _encode_labels(node_labels[graph.index.nodes].tolist())


def scan_images[Result](
    items: Samples,
    inspect: Callable[[ImageChunk], Result],
    random_state: np.random.RandomState,
    n_jobs: int | None,
    verbose: bool,
) -> tuple[list[Result | ImageError], DuplicateGraph | None]:
    """Validate, inspect and index each image in one decoding pass, and find the near-duplicates.

    Returns ``inspect(chunk)`` for the chunk of each valid image, or the error that `check_images`
    would report. The graph has only the valid images, and is None if there is none.
    """
    extractor = _make_extractor()
    del extractor.n_channels_  # Without one, it accepts any channel count.
    extract = functools.partial(extract_with_errors, inspect=inspect)
    images, n_words = encode_images(items, extract, extractor, random_state, n_jobs, verbose)
    results = [image.inspection for image in images]
    valid_indices = np.flatnonzero([image.thumbnail is not None for image in images])
    if not len(valid_indices):
        return results, None
    index = CandidateIndex([images[i] for i in valid_indices], n_words, None, n_jobs)
    valid_items = items if len(valid_indices) == len(items) else take_samples(items, valid_indices)
    graph = DuplicateGraph(valid_items, index, True, n_jobs, verbose)
    graph.find_edges()
    return results, graph


def classify_pairs(graph: DuplicateGraph, pairs: IntArray) -> tuple[np.ndarray, Float64Array]:
    """Return the level and score of ``pairs`` (k, 2) of images, each in one node or on one edge."""
    levels = np.full(len(pairs), "copy", "U9")
    scores = np.ones(len(pairs))
    may_be_equal = np.zeros(len(pairs), bool)
    for row, (first, second) in enumerate(np.sort(graph.index.nodes[pairs]).tolist()):
        if first != second:
            edge = graph.edges[first, second]
            levels[row] = "copy" if edge.copy else "similar"
            scores[row] = edge.similarity
        shapes = {graph.index.images[node].thumbnail.image_shape for node in (first, second)}
        may_be_equal[row] = levels[row] == "copy" and len(shapes) == 1
    # A large JPEG was hashed at a reduced resolution, so equality is decided on a full decoding.
    indices = np.unique(pairs[may_be_equal])
    labels = np.arange(len(graph.items)) + len(graph.items)
    labels[indices] = _label_identical(graph.items, indices, graph.n_jobs, graph.verbose)
    is_identical = labels[pairs[:, 0]] == labels[pairs[:, 1]]
    levels[is_identical] = "identical"
    scores[is_identical] = 1
    return levels, scores


def _make_extractor() -> SIFTExtractor:
    return make_keypoint_extractor(MAX_SIZE, MAX_KEYPOINTS).set_params(min_size=MIN_SIZE)


def _check_images(images: Images, name: str) -> Samples:
    items = check_collection(images, _make_extractor())
    if not len(items):
        raise ValueError(f"{name} must have at least one image, but is empty.")
    return items


@contextlib.contextmanager
def _annotate_reference_errors(reference_start: int) -> Iterator[None]:
    """Subtract ``reference_start`` from the index of an `ImageError` about a reference image."""
    try:
        yield
    except ImageError as error:
        if error.index is None or error.index < reference_start:
            raise
        renumbered = error.with_index(error.index - reference_start)
        renumbered.add_note("The index refers to reference, not to images.")
        raise renumbered from error.__cause__


def _build_graph(
    items: Samples,
    reference_start: int | None,
    seed: RandomStateLike,
    n_jobs: int | None,
    verbose: bool,
    *,
    needs_similar: bool,
) -> DuplicateGraph:
    """Index the images, and return a graph without edges."""
    extractor = _make_extractor()
    images, n_words = encode_images(
        items, extract_with_thumbnails, extractor, check_random_state(seed), n_jobs, verbose
    )
    index = CandidateIndex(images, n_words, reference_start, n_jobs)
    return DuplicateGraph(items, index, needs_similar, n_jobs, verbose)


def _find_pairs(
    items: Samples,
    reference_start: int | None,
    seed: RandomStateLike,
    n_jobs: int | None,
    verbose: bool,
) -> Bunch:
    """Return the result of `find_duplicates`. ``items[reference_start:]`` is the reference."""
    graph = _build_graph(items, reference_start, seed, n_jobs, verbose, needs_similar=True)
    if reference_start is None:
        graph.find_edges()
    else:
        graph.compare_candidates(copies_only=True, skip_connected=False)
    pairs = np.array(sorted(_list_image_pairs(graph, reference_start)), np.intp).reshape(-1, 2)
    levels, scores = classify_pairs(graph, pairs)
    pairs[:, 1] -= reference_start or 0
    return Bunch(pairs=pairs, levels=levels, scores=scores)


def _list_image_pairs(graph: DuplicateGraph, reference_start: int | None) -> Iterator[Pair]:
    """Yield the pairs of the images of each node, and of each edge's two nodes.

    Only a node's first `CANDIDATE_COUNT` images are paired with all others, to bound the output.
    """
    members = graph.index.members
    loops = [(node, node) for node in range(len(members)) if len(members[node]) > 1]
    for first, second in [*loops, *graph.edges]:
        pairs = set()
        for anchors, others in (members[first], members[second]), (members[second], members[first]):
            partitions = [(anchors, others)]
            if reference_start is not None:
                partitions = [
                    (
                        [i for i in anchors if (i < reference_start) == is_query],
                        [i for i in others if (i < reference_start) != is_query],
                    )
                    for is_query in (True, False)
                ]
            for anchor_indices, other_indices in partitions:
                product = itertools.product(anchor_indices[:CANDIDATE_COUNT], other_indices)
                pairs |= {(min(i, j), max(i, j)) for i, j in product if i != j}
        yield from pairs


def _label_identical(
    items: Samples, indices: IntArray, n_jobs: int | None, verbose: bool
) -> IntArray:
    """Return a label for each of the images at ``indices``, equal where their pixels are equal."""
    progress = Progress("Hashing", verbose)
    with remap_image_indices(indices):
        selected = items if len(indices) == len(items) else take_samples(items, indices)
        batches = map_batches(read_digests, selected, BATCH_SIZE, n_jobs, progress)
        return _encode_labels(list(itertools.chain.from_iterable(batches)))


def _encode_labels(keys: list[int] | list[bytes]) -> IntArray:
    """Number the distinct keys from 0, in order of first appearance."""
    labels: dict[int | bytes, int] = {}
    return np.array([labels.setdefault(key, len(labels)) for key in keys], np.intp)
