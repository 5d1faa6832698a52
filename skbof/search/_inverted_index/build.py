"""Batched feature extraction and encoding of an image collection, on threads or a cluster."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from skbof._core.parallel import make_slices
from skbof._core.progress import Progress
from skbof._core.samples import Samples, as_samples, take_samples
from skbof._core.types import Images, UInt8Array
from skbof._images.distribute import check_files, map_batches
from skbof._images.errors import remap_image_indices
from skbof._images.estimator import read_images
from skbof.search._features import Features, extract_features, make_keypoint_extractor
from skbof.search._inverted_index.vocabulary import Vocabulary, compute_sample_size
from skbof.sift import SIFTExtractor

# Called as (images, extractor, n_jobs).
type ExtractFunction = Callable[..., list[Features]]
# Called as (features, vocabulary, n_jobs). Returns one result per image.
type EncodeFunction[Result] = Callable[[list[Features], Vocabulary, int | None], list[Result]]

BATCH_SIZE = 16
SAMPLING_BATCH_SIZE = 128  # Images between two checks of the sample's descriptor count.
MIN_TRAINING_DESCRIPTORS = 1024
NOISE_IMAGE_SIZE = 320


def check_collection(images: Images, extractor: SIFTExtractor) -> Samples:
    """Return ``images`` as samples, after all validation that requires no decoding of files."""
    items = as_samples(images)
    # An array is validated whole, because an error about one batch would report the wrong shape.
    if isinstance(items, np.ndarray) and len(items):
        items = read_images(extractor, items, reset=False).items
    check_files(items)
    return items


def sample_features(
    items: Samples,
    extract: ExtractFunction,
    extractor: SIFTExtractor,
    n_words: int | None,
    random_state: np.random.RandomState,
    n_jobs: int | None,
    verbose: bool,
) -> dict[int, Features]:
    """Return, by image index, the features of enough random images to fit a vocabulary."""
    if not len(items):
        raise ValueError("Expected at least one image, but the batch is empty.")
    extract_batch = functools.partial(extract, extractor=extractor, n_jobs=n_jobs)
    order = random_state.permutation(len(items))
    n_remaining = compute_sample_size(n_words)
    sample: dict[int, Features] = {}
    with Progress("Sampling", verbose).open_bar(None) as update_progress:
        for batch in make_slices(len(items), SAMPLING_BATCH_SIZE):
            indices = np.sort(order[batch])
            with remap_image_indices(indices):
                images = take_samples(items, indices)
                batches = map_batches(extract_batch, images, BATCH_SIZE, n_jobs)
                features = list(itertools.chain.from_iterable(batches))
            sample.update(zip(indices.tolist(), features, strict=True))
            update_progress(len(indices))
            n_remaining -= sum(len(image.keypoints) for image in features)
            if n_remaining <= 0:
                break
    return sample


def collect_training_descriptors(
    sample: dict[int, Features], extractor: SIFTExtractor, random_state: np.random.RandomState
) -> UInt8Array:
    """Return the unique descriptors of ``sample``, padded with those of a noise image if too few.

    The padding lets an index that was fitted on blank or tiny images accept other images.
    """
    descriptors = _deduplicate_rows(
        np.concatenate([image.descriptors for image in sample.values()])
    )
    if len(descriptors) >= MIN_TRAINING_DESCRIPTORS:
        return descriptors
    noise_extractor = make_keypoint_extractor(NOISE_IMAGE_SIZE, MIN_TRAINING_DESCRIPTORS)
    noise_extractor.set_params(
        root=extractor.root, color=extractor.color, upright=extractor.upright
    )
    noise_image = random_state.random((NOISE_IMAGE_SIZE, NOISE_IMAGE_SIZE, 3))
    (noise_features,) = extract_features([noise_image], noise_extractor, 1)
    return np.concatenate([descriptors, noise_features.descriptors])


def _deduplicate_rows(rows: UInt8Array) -> UInt8Array:
    """Return the unique rows. A void view sorts much faster than ``np.unique(axis=0)``."""
    _, indices = np.unique(rows.view(f"V{rows.shape[1]}"), return_index=True)
    return rows[indices]


def _extract_and_encode[Result](
    images: Samples,
    extract: ExtractFunction,
    encode: EncodeFunction[Result],
    extractor: SIFTExtractor,
    vocabulary: Vocabulary,
    n_jobs: int | None,
) -> list[Result]:
    return encode(extract(images, extractor, n_jobs), vocabulary, n_jobs)


def encode_collection[Result](
    items: Samples,
    sample: dict[int, Features],
    extract: ExtractFunction,
    encode: EncodeFunction[Result],
    extractor: SIFTExtractor,
    vocabulary: Vocabulary,
    n_jobs: int | None,
    progress: Progress,
) -> Iterator[Result]:
    """Yield the result of ``encode`` for each image. The features in ``sample`` are reused."""
    sample_results = encode(list(sample.values()), vocabulary, n_jobs) if sample else []
    cached_results = dict(zip(sample, sample_results, strict=True))
    pending_indices = np.setdiff1d(np.arange(len(items)), list(cached_results))
    pending_items = take_samples(items, pending_indices) if cached_results else items
    process_batch = functools.partial(
        _extract_and_encode,
        extract=extract,
        encode=encode,
        extractor=extractor,
        vocabulary=vocabulary,
        n_jobs=n_jobs,
    )
    batches = map_batches(process_batch, pending_items, BATCH_SIZE, n_jobs, progress)
    results = itertools.chain.from_iterable(batches)
    for index in range(len(items)):
        with remap_image_indices(pending_indices):
            result = cached_results.pop(index) if index in cached_results else next(results)
        yield result
    next(results, None)  # Exhaust the generator, so that joblib shuts down.
