"""Image retrieval with an inverted index and spatial re-ranking."""

import functools
import itertools
import math
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch, Tags, check_random_state

from skbof._core.checks import check_bool, check_int, check_output_size, is_auto
from skbof._core.estimators import Estimator, check_fitted
from skbof._core.parallel import map_threads
from skbof._core.progress import NO_PROGRESS, Progress
from skbof._core.samples import Samples
from skbof._core.types import FilePath, Float64Array, Images, IntArray, RandomStateLike
from skbof._images.errors import is_path
from skbof.search._features import (
    Features,
    check_extractor,
    extract_features,
    make_keypoint_extractor,
)
from skbof.search._inverted_index.build import (
    check_collection,
    collect_training_descriptors,
    encode_collection,
    sample_features,
)
from skbof.search._inverted_index.encoding import EncodedImage, encode_features
from skbof.search._inverted_index.serialization import (
    check_not_overwritten,
    read_index,
    write_index,
)
from skbof.search._inverted_index.shards import (
    Shard,
    append_shards,
    build_shards,
    compute_similarities,
    get_shard_size,
    mark_removed,
    read_keypoints,
    select_top_k,
    unpack_shard,
)
from skbof.search._inverted_index.vocabulary import (
    MAX_WORDS,
    compute_sample_size,
    fit_vocabulary,
    select_word_count,
)
from skbof.search._paths import PathArray, get_working_directory, resolve_paths
from skbof.search._verification.spatial import find_consensus_set, match_keypoints, verify_matches
from skbof.sift import SIFTExtractor

MAX_SIZE = 448
MAX_KEYPOINTS = 1000
# The number of re-ranking candidates: initially, and if the ASMK ranking proves unreliable.
MIN_RERANK_COUNT = 12
MAX_RERANK_COUNT = 40
QUERY_BATCH_SIZE = 64
# If the vocabulary had too little training data, `add` recommends a refit once the index has grown
# by this factor, and to at least this many images.
REFIT_GROWTH_FACTOR = 10
MIN_REFIT_IMAGES = 100

# The keys of `Vocabulary` and `Shard` in pickle format 2, and their current names.
_FORMAT_2_KEYS = {
    "axes": "projection",
    "offsets": "bias",
    "signature_axes": "signature_projection",
    "list_starts": "list_offsets",
    "point_starts": "keypoint_offsets",
    "point_checksums": "keypoint_checksums",
    "shapes": "image_shapes",
    "images": "image_ids",
    "places": "xy",
    "frames": "size_angle",
}

# Guards updates of the fitted state. It is not an attribute, because a lock cannot be pickled.
_state_lock = threading.Lock()
# Held from the snapshot to the rename in `save`, so that concurrent saves are serialized.
_save_locks: weakref.WeakKeyDictionary[Estimator, threading.Lock] = weakref.WeakKeyDictionary()


class ImageIndex(Estimator):
    """Image retrieval: find the indexed images that show the same object or scene as a query.

    An inverted index of visual words (ASMK*) selects candidates without scanning most of the
    collection. The candidates are then re-ranked by spatial verification: their keypoint matches
    with the query must be consistent with one geometric transform.

    Each image has a permanent *image id*: its index in the order of `fit` and `add`. Threads may
    call `search`, `add`, `remove` and `save` concurrently.

    Parameters
    ----------
    n_words : int or "auto", default="auto"
        Number of visual words, up to 65,536. "auto" selects from 256 to 8,192, depending on the
        number of descriptors in `fit`. More words make a large index faster to search.
    extractor : SIFTExtractor, default=None
        Must have ``sampling="keypoints"``. The default also has ``root=True, max_size=448,
        max_keypoints=1000, contrast_threshold=0.005``.
    random_state : int, RandomState instance or None, default=None
        Seeds the training of the vocabulary.
    n_jobs : int, default=None
        Number of threads, or of workers under a joblib backend such as Dask. None uses all.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    paths_ : ndarray of shape (n_image_ids,)
        The path for each image id, as a string. None for an image that was not given as a path,
        or has been removed. ``len(index)`` counts the images that have not been removed.
        Paths are as given, unless loading or a change of the working directory would invalidate
        them: then they are absolute.
    n_words_ : int
        The number of visual words.
    extractor_ : SIFTExtractor
        The feature extractor.

    See Also
    --------
    match_images : Estimate the transform between two images.
    duplicate_groups : Cluster the near-duplicates within a collection.

    References
    ----------
    G. Tolias, Y. Avrithis and H. Jégou, "To aggregate or not to aggregate: selective match
    kernels for image search", ICCV 2013.

    Examples
    --------
    >>> import numpy as np
    >>> from skimage import data
    >>> from skbof import ImageIndex
    >>> index = ImageIndex(random_state=0).fit([data.camera(), data.coins(), data.astronaut()])
    >>> results = index.search([np.rot90(data.coins()[50:250, 100:]), data.chelsea()], k=1)
    >>> int(results.indices[0, 0]), results.verified.ravel().tolist()
    (1, [True, False])
    """

    def __init__(
        self,
        n_words: int | str = "auto",
        *,
        extractor: SIFTExtractor | None = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_words = n_words
        self.extractor = extractor
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Images, y: object = None) -> Self:
        """Fit the vocabulary to a random sample of ``X``, and index all images of ``X``.

        Parameters
        ----------
        X : list or array
            Arrays, PIL images or file paths. An image without keypoints, such as a blank one, gets
            an image id but is never retrieved.
        y : None
            Ignored.

        Returns
        -------
        self : ImageIndex
            The fitted index. Previously indexed images are discarded.
        """
        n_words = None
        if not is_auto(self.n_words):
            n_words = check_int("n_words, if not 'auto',", self.n_words, 1, MAX_WORDS)
        if self.extractor is None:
            self.extractor_ = make_keypoint_extractor(MAX_SIZE, MAX_KEYPOINTS)
        else:
            self.extractor_ = check_extractor(self.extractor)
        items = check_collection(X, self.extractor_)
        rng = check_random_state(self.random_state)
        sample = sample_features(
            items, extract_features, self.extractor_, n_words, rng, self.n_jobs, self.verbose
        )
        descriptors = collect_training_descriptors(sample, self.extractor_, rng)
        if n_words is not None and n_words > len(descriptors):
            raise ValueError(
                f"X has too few keypoints for n_words={n_words}: there are {len(descriptors)} "
                "training descriptors. Use n_words='auto', or fit on more images."
            )
        self.n_words_ = n_words or select_word_count(len(descriptors), may_grow=True)
        self._vocabulary = fit_vocabulary(
            descriptors, self.n_words_, rng, self.n_jobs, self.verbose
        )
        self._refit_threshold = 0  # Disables the warning in `add`.
        if 4 * len(descriptors) < compute_sample_size(n_words):
            self._refit_threshold = max(REFIT_GROWTH_FACTOR * len(items), MIN_REFIT_IMAGES)
        progress = Progress("Indexing", self.verbose)
        self._shards = build_shards(self._encode_images(items, sample, progress), self.n_words_)
        self._working_directory = get_working_directory()
        self.paths_ = _collect_paths(items)
        return self

    def add(self, X: Images) -> Self:
        """Add images to the index, with the next image ids. If one fails, none is added.

        Warns once if the index becomes so much larger than in `fit` that a refit is advisable.

        Parameters
        ----------
        X : list or array
            Arrays, PIL images or file paths.

        Returns
        -------
        self : ImageIndex
            The index.
        """
        self._check_usable()
        items = check_collection(X, self.extractor_)
        progress = Progress("Indexing", self.verbose)
        new_shards = build_shards(self._encode_images(items, {}, progress), self.n_words_)
        with _state_lock:
            # Warn before the update, so that a warning raised as an error changes no state.
            if len(self.paths_) < self._refit_threshold <= len(self.paths_) + len(items):
                warnings.warn(
                    f"The index is growing to {len(self) + len(items):,} images, but its "
                    f"{self.n_words_:,} visual words were fitted on far fewer. It remains usable; "
                    "to improve accuracy, refit it by calling fit on all the images.",
                    stacklevel=2,
                )
            paths = np.concatenate([self._resolve_paths(), _collect_paths(items)])
            self._replace_state(append_shards(self._shards, new_shards), paths)
        return self

    def remove(self, indices: ArrayLike) -> Self:
        """Remove images from the index. The other images keep their ids.

        Parameters
        ----------
        indices : int or array-like of int
            Image ids. Removing an image again has no effect.

        Returns
        -------
        self : ImageIndex
            The index.
        """
        self._check_usable()
        with _state_lock:
            image_ids = _check_image_ids(indices, len(self.paths_))
            paths = self.paths_.copy()
            paths[image_ids] = None
            self.__dict__.update(_shards=mark_removed(self._shards, image_ids), paths_=paths)
        return self

    def search(self, X: Images | None = None, k: int = 10) -> Bunch:
        """Retrieve the ``k`` most similar indexed images for each query.

        Parameters
        ----------
        X : list or array, default=None
            The queries: arrays, PIL images or file paths. If None, each indexed image is a query
            against the others, and the result has a row for every image id.
        k : int, default=10
            Number of results for each query.

        Returns
        -------
        results : Bunch
            Three arrays of shape (n_queries, k), with the best result first.

            - ``indices``: image ids, padded with -1 if fewer than ``k`` images share a visual word
              with the query.
            - ``scores``: the number of geometrically consistent matches, times the square root of
              the ASMK similarity, which is from 0 to 1. They rank the results of one query.
              Matches in a shared caption, logo or frame do not count.
            - ``verified``: whether the result passes spatial verification. Every query has a
              nearest neighbour, so this is what indicates the same object or scene.
        """
        self._check_usable()
        k = check_int("k", k)
        shards = self._shards
        queries: Iterable[EncodedImage | None]
        if X is None:
            n_queries = sum(map(get_shard_size, shards))
            queries = itertools.chain.from_iterable(map(unpack_shard, shards))
        else:
            items = check_collection(X, self.extractor_)
            n_queries = len(items)
            queries = self._encode_images(items, {}, NO_PROGRESS)
        check_output_size((n_queries, k), 8, "Use a smaller k, or fewer queries at a time.")
        indices = np.full((n_queries, k), -1, np.intp)
        scores = np.zeros(indices.shape)
        verified = np.zeros(indices.shape, bool)

        def run_query(task: tuple[int, EncodedImage | None]) -> None:
            row, query = task
            if query is not None:
                results = _search_shards(shards, query, k, excluded_id=row if X is None else None)
                n_results = len(results.image_ids)
                indices[row, :n_results] = results.image_ids
                scores[row, :n_results] = results.scores
                verified[row, :n_results] = results.verified

        with Progress("Searching", self.verbose).open_bar(n_queries) as update_progress:
            for batch in itertools.batched(enumerate(queries), QUERY_BATCH_SIZE, strict=False):
                map_threads(run_query, batch, self.n_jobs)
                update_progress(len(batch))
        return Bunch(indices=indices, scores=scores, verified=verified)

    def save(self, path: FilePath) -> None:
        """Write the index to one file, without pickle and without the removed images' data.

        The write is atomic: a temporary file is renamed to ``path``. So a failure loses no data,
        and ``path`` may be the file that the index was loaded from.

        Parameters
        ----------
        path : str or path-like
            The output file.
        """
        self._check_usable()
        seed = self.random_state if isinstance(self.random_state, Integral) else None
        with _save_locks.setdefault(self, threading.Lock()):
            with _state_lock:
                shards = self._shards
                metadata = {
                    "parameters": {"n_words": self.n_words, "random_state": seed},
                    "extractor": self.extractor_.get_params(),
                    "default_extractor": self.extractor is None,
                    "refit_at": self._refit_threshold,
                    "paths": self.paths_,
                    "working_directory": self._working_directory,
                    "index_directory": _get_directory(path),
                }
            write_index(path, metadata, self._vocabulary, shards)

    @classmethod
    def load(cls, path: FilePath, *, mmap: bool = False) -> Self:
        """Load an index from a file written by `save`.

        ``paths_`` is valid in any working directory, also if the images have been
        moved together with the file.

        Parameters
        ----------
        path : str or path-like
            The index file. `add` and `remove` do not change it.
        mmap : bool, default=False
            Memory-map the file instead, so that a large index opens immediately and searches read
            only the parts they need. The file then holds the only copy of the data: replace it
            by `save` or by renaming, never by writing into it as ``cp`` and ``joblib.dump`` do.

        Returns
        -------
        index : ImageIndex
            The index, with default ``n_jobs`` and ``verbose``.
        """
        header, vocabulary, shards = read_index(path, use_mmap=check_bool("mmap", mmap))
        extractor = None if header["default_extractor"] else header["extractor"]
        index = cls(extractor=extractor, **header["parameters"])
        index.extractor_ = check_extractor(header["extractor"])
        index.n_words_ = header["n_words"]
        index._vocabulary = vocabulary
        index._refit_threshold = header["refit_at"]
        directories = header["working_directory"], header["index_directory"], _get_directory(path)
        index._replace_state(shards, resolve_paths(header["paths"], *directories))
        return index

    def __len__(self) -> int:
        self._check_mapped_file()
        return sum(int((~shard["removed"]).sum()) for shard in getattr(self, "_shards", []))

    def __getstate__(self) -> dict[str, Any]:
        self._check_mapped_file()
        with _state_lock:
            return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "paths_"):
            self._replace_state(self._shards, self._resolve_paths())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags

    def _upgrade_state(self, version: int) -> None:
        if version == 2 and hasattr(self, "paths_"):
            state = self.__dict__
            state["_vocabulary"] = _rename_format_2_keys(state["_vocabulary"])
            state["_shards"] = [_rename_format_2_keys(shard) for shard in state["_shards"]]
            state["_refit_threshold"] = state.pop("_refit_at")
            self._working_directory = ""  # Unknown, so the paths are left unchanged.

    def _resolve_paths(self) -> PathArray:
        """Return ``paths_`` as valid in the current working directory."""
        return resolve_paths(self.paths_, self._working_directory)

    def _check_mapped_file(self) -> None:
        if hasattr(self, "_vocabulary"):
            check_not_overwritten(self._vocabulary["projection"])

    def _check_usable(self) -> None:
        check_fitted(self, "paths_")
        self._check_mapped_file()

    def _encode_images(
        self, items: Samples, sample: dict[int, Features], progress: Progress
    ) -> Iterable[EncodedImage]:
        return encode_collection(
            items,
            sample,
            extract_features,
            encode_features,
            self.extractor_,
            self._vocabulary,
            self.n_jobs,
            progress,
        )

    def _replace_state(self, shards: list[Shard], paths: PathArray) -> None:
        """Replace the state atomically. ``paths`` are valid in the current working directory."""
        directory = get_working_directory()
        self.__dict__.update(_shards=shards, paths_=paths, _working_directory=directory)


def _get_directory(path: FilePath) -> str:
    return os.path.dirname(os.path.realpath(os.fsdecode(path)))


def _collect_paths(items: Samples) -> PathArray:
    return np.array([str(os.fsdecode(item)) if is_path(item) else None for item in items], object)


def _rename_format_2_keys(arrays: Mapping[str, object]) -> dict[str, object]:
    return {_FORMAT_2_KEYS.get(key, key): array for key, array in arrays.items()}


def _check_image_ids(indices: ArrayLike, n_image_ids: int) -> IntArray:
    image_ids = np.ravel(indices)
    if len(image_ids) and image_ids.dtype.kind not in "iu":
        raise ValueError(
            f"indices must be integer image ids, got dtype {image_ids.dtype}. For a mask, use "
            "np.flatnonzero(mask); for a path, np.flatnonzero(index.paths_ == path)."
        )
    # `search` pads its results with -1, so negative indices must not wrap around.
    out_of_range = image_ids[(image_ids < 0) | (image_ids >= n_image_ids)]
    if len(out_of_range):
        raise ValueError(f"indices must be from 0 to {n_image_ids - 1}, got {out_of_range[0]}.")
    return image_ids.astype(np.intp)


class _QueryResults(NamedTuple):
    """The results of one query, by descending score."""

    image_ids: IntArray
    scores: Float64Array
    verified: list[bool]


def _search_shards(
    shards: Sequence[Shard], query: EncodedImage, k: int, excluded_id: int | None
) -> _QueryResults:
    """Select candidates by ASMK similarity, re-rank them spatially, and return the top ``k``."""
    similarities = compute_similarities(shards, query.descriptor)
    if excluded_id is not None:
        similarities[excluded_id] = 0
    candidate_ids = select_top_k(similarities, max(k, MAX_RERANK_COUNT))

    verifiers: list[Callable[[], tuple[int, bool]]] = []
    scores: list[float] = []

    def match_candidates(count: int) -> None:
        for image_id in candidate_ids[len(scores) : count].tolist():
            keypoints = read_keypoints(shards, image_id)
            matches = match_keypoints(query.keypoints, keypoints)
            consensus_set = find_consensus_set(matches)
            arguments = query.keypoints, keypoints, matches, consensus_set
            verifiers.append(functools.partial(verify_matches, *arguments))
            scores.append(math.sqrt(similarities[image_id]) * len(consensus_set.first))

    @functools.cache
    def verify_candidate(rank: int) -> bool:
        n_votes, is_verified = verifiers[rank]()
        scores[rank] = min(scores[rank], math.sqrt(similarities[candidate_ids[rank]]) * n_votes)
        return is_verified

    match_candidates(max(k, MIN_RERANK_COUNT))
    # Re-rank all candidates if the first fails spatial verification, or if the last passes.
    if scores and (not verify_candidate(0) or verify_candidate(len(scores) - 1)):
        match_candidates(len(candidate_ids))
    # Verification can only lower a score, by discarding the votes of an overlay. So the top k are
    # final once verifying them leaves the ranking unchanged.
    top_ranks: list[int] = []
    verified: list[bool] = []
    while top_ranks != (ranking := sorted(range(len(scores)), key=lambda rank: -scores[rank])[:k]):
        top_ranks = ranking
        verified = [verify_candidate(rank) for rank in top_ranks]
    return _QueryResults(candidate_ids[top_ranks], np.array(scores)[top_ranks], verified)
