"""Measure the retrieval accuracy and speed of ImageIndex against OpenCV and asmk, on one thread.

The directory holds ``ukbench200`` (Nistér and Stewénius), ``dvd_covers`` with ``reference`` and
``phone`` (Chandrasekhar and colleagues), ``gardens_point`` with ``day_right`` and ``night_right``
(Arren Glover), and the distractor images named in ``DISTRACTOR_SETS``. The ASMK baseline needs
``pip install asmk faiss-cpu``. Without it, its cells are left empty.
"""

import argparse
import importlib.util
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from harness import format_percentage, get_cpu_description, measure_seconds, print_header, print_row
from threadpoolctl import threadpool_limits

from skbof import ImageIndex, SIFTExtractor
from skbof.datasets import list_images

DISTRACTOR_SETS = "caltech25", "flowers9", "raccoon/images", "scene15", "dtd10"
INDEX_PARAMETERS = {"random_state": 0, "n_jobs": 1}
TIMED_QUERY_COUNT = 25
VIEWS_PER_OBJECT = 4  # UKBench's views of one object are consecutive.
MAX_FRAME_OFFSET = 2  # Of a correct result in Gardens Point.
ADD_BATCH_SIZE = 1000
AUGMENTED_SIZE = 448, 336  # Width and height.


class ImageSets(NamedTuple):
    """The image paths of each data set."""

    covers: list[str]
    cover_queries: list[str]
    ukbench: list[str]
    day_frames: list[str]
    night_frames: list[str]
    distractors: list[str]


def list_image_sets(directory):
    def list_paths(*names):
        return [str(path) for name in names for path in list_images(directory / name)]

    return ImageSets(
        covers=list_paths("dvd_covers/reference"),
        cover_queries=list_paths("dvd_covers/phone"),
        ukbench=list_paths("ukbench200"),
        day_frames=list_paths("gardens_point/day_right"),
        night_frames=list_paths("gardens_point/night_right"),
        distractors=list_paths(*DISTRACTOR_SETS),
    )


def extract_opencv_descriptors(path):
    """Return the RootSIFT descriptors of the 1,000 strongest keypoints."""
    image = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
    _, descriptors = cv2.SIFT.create(1000).detectAndCompute(image, None)
    if descriptors is None:
        descriptors = np.ones((1, 128), np.float32)
    return np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True))


def stack_descriptors(paths, extract_descriptors):
    """Return the descriptors of all images, and the image id of each descriptor."""
    descriptor_sets = [extract_descriptors(path) for path in paths]
    counts = [len(descriptors) for descriptors in descriptor_sets]
    return np.concatenate(descriptor_sets), np.arange(len(paths)).repeat(counts)


class ASMKBaseline:
    """The asmk package in its fastest configuration: binary signatures and single assignment."""

    def __init__(self, paths, n_words, extract_descriptors):
        from asmk.asmk_method import ASMKMethod

        parameters = {
            "index": {"gpu_id": None},
            "train_codebook": {"codebook": {"size": n_words}},
            "build_ivf": {
                "kernel": {"binary": True},
                "ivf": {"use_idf": False},
                "quantize": {"multiple_assignment": 1},
                "aggregate": {},
            },
            "query_ivf": {
                "quantize": {"multiple_assignment": 1},
                "aggregate": {},
                "search": {"topk": 10},
                "similarity": {"similarity_threshold": 0.0, "alpha": 3.0},
            },
        }
        descriptors, image_ids = stack_descriptors(paths, extract_descriptors)
        training_descriptors = np.random.default_rng(0).permutation(descriptors)[: 24 * n_words]
        method = ASMKMethod.initialize_untrained(parameters).train_codebook(training_descriptors)
        self.method = method.build_ivf(descriptors, image_ids)

    def search(self, paths, extract_descriptors):
        """Return the ranked image ids for each query."""
        return self.method.query_ivf(*stack_descriptors(paths, extract_descriptors))[2]


def is_same_cover(image_ids):
    """Return which results are the query's DVD cover. That of query i has image id i."""
    return image_ids == np.arange(len(image_ids))[:, None]


def is_same_object(image_ids, first_id):
    """Return which results show the query's object, if UKBench's ids start at ``first_id``."""
    query_objects = np.arange(len(image_ids)) // VIEWS_PER_OBJECT
    return (image_ids - first_id) // VIEWS_PER_OBJECT == query_objects[:, None]


def is_same_location(image_ids, first_id=0):
    """Return whether each top result is a correct frame, if frame ids start at ``first_id``."""
    frame_offsets = image_ids[:, 0] - first_id - np.arange(len(image_ids))
    return np.abs(frame_offsets) <= MAX_FRAME_OFFSET


def format_ukbench_score(image_ids, first_id):
    """Format the N-S score: the mean number of relevant images among the top four results."""
    is_relevant = is_same_object(image_ids[:, :VIEWS_PER_OBJECT], first_id)
    return f"{is_relevant.sum(axis=1).mean():.2f}"


def print_cover_rejection_rate(image_ids, verified, *empty_cells):
    has_false_positive = (verified & ~is_same_cover(image_ids)).any(axis=1)
    print_row("covers with no false positive", format_percentage(~has_false_positive), *empty_cells)


def measure_query_times(implementations, paths):
    """Return each implementation's milliseconds per query: the median of the minima of two runs."""
    queries = paths[:: len(paths) // TIMED_QUERY_COUNT]
    seconds = [
        [[measure_seconds(function, query) for function in implementations] for query in queries]
        for _ in range(2)
    ]
    return 1000 * np.median(np.min(seconds, axis=0), axis=0)


def measure_file_size(index):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "index"
        index.save(path)
        return path.stat().st_size


def print_query_times(index, baseline, paths):
    implementations = {
        "`ImageIndex.search`": lambda path: index.search([path]),
        "OpenCV's decoding and SIFT alone": extract_opencv_descriptors,
    }
    if baseline:
        implementations["the same, and `asmk`"] = lambda path: baseline.search(
            [path], extract_opencv_descriptors
        )
    print_header("one 640×480 file", "ms", "relative to skbof")
    times = measure_query_times(implementations.values(), paths)
    for name, milliseconds in zip(implementations, times, strict=True):
        print_row(name, f"{milliseconds:.1f}", f"{milliseconds / times[0]:.1f}")


def benchmark_small_index(data):
    """Measure one index of the covers, UKBench, the day frames and 100 distractors."""
    collection = [*data.covers, *data.ukbench, *data.day_frames, *data.distractors[::70][:100]]
    queries = [*data.cover_queries, *data.ukbench, *data.night_frames]
    # Each data set starts at the same offset in ``collection`` and in ``queries``.
    ukbench_start = len(data.covers)
    frame_start = ukbench_start + len(data.ukbench)
    cover_rows = slice(ukbench_start)
    ukbench_rows = slice(ukbench_start, frame_start)
    frame_rows = slice(frame_start, None)

    start = time.perf_counter()
    index = ImageIndex(**INDEX_PARAMETERS).fit(collection)
    fit_seconds = time.perf_counter() - start
    results = index.search(queries)
    rankings = [results.indices]
    baseline = None
    if importlib.util.find_spec("asmk"):
        descriptors = {path: extract_opencv_descriptors(path) for path in {*collection, *queries}}
        baseline = ASMKBaseline(collection, index.n_words_, descriptors.get)
        rankings.append(baseline.search(queries, descriptors.get))
    print(f"{len(index)} images, {index.n_words_} visual words, fitted in {fit_seconds:.1f} s.")

    print_header("metric", "skbof", "asmk")
    metrics = {
        "UKBench, relevant images in the top 4": lambda image_ids: format_ukbench_score(
            image_ids[ukbench_rows], ukbench_start
        ),
        "DVD covers, top-1 accuracy": lambda image_ids: format_percentage(
            is_same_cover(image_ids[cover_rows])[:, 0]
        ),
        "Gardens Point, night against day, top-1 accuracy": lambda image_ids: format_percentage(
            is_same_location(image_ids[frame_rows], frame_start)
        ),
    }
    empty_cells = [] if baseline else [""]
    for name, format_metric in metrics.items():
        print_row(name, *map(format_metric, rankings), *empty_cells)
    upright_extractor = SIFTExtractor(**index.extractor_.get_params() | {"upright": True})
    for name, extractor in [
        ("the same, in an index of the day frames alone", None),
        ("and with `upright=True`", upright_extractor),
    ]:
        day_index = ImageIndex(extractor=extractor, **INDEX_PARAMETERS).fit(data.day_frames)
        image_ids = day_index.search(data.night_frames, k=1).indices
        print_row(name, format_percentage(is_same_location(image_ids)), "")

    cover_ids = results.indices[cover_rows]
    cover_verified = results.verified[cover_rows]
    is_true_positive = cover_verified & is_same_cover(cover_ids)
    print_row("covers verified", format_percentage(is_true_positive[:, 0]), "")
    ukbench_ids = results.indices[ukbench_rows]
    is_query = ukbench_ids == np.arange(ukbench_start, frame_start)[:, None]
    is_other_view = is_same_object(ukbench_ids, ukbench_start) & ~is_query
    has_verified_view = (results.verified[ukbench_rows] & is_other_view).any(axis=1)
    print_row("objects verified by another view", format_percentage(has_verified_view), "")
    print_cover_rejection_rate(cover_ids, cover_verified, "")
    distractor_queries = data.distractors[35::70] + data.distractors[17::70]
    is_rejected = ~index.search(distractor_queries).verified.any(axis=1)
    print_row("distractor queries with no false positive", format_percentage(is_rejected), "")
    print_row("file size per image", f"{measure_file_size(index) / len(index) / 1000:.1f} kB", "")

    print_query_times(index, baseline, data.ukbench)


def generate_augmented_images(paths, rng):
    """Yield a crop of each image, with a random horizontal flip, centre, scale and rotation."""
    for path in paths:
        image = cv2.imread(path, cv2.IMREAD_GRAYSCALE)[:, :: rng.choice([1, -1])]
        center = np.array(image.shape[::-1]) * rng.uniform(0.3, 0.7, 2)
        scale = max(AUGMENTED_SIZE) / max(image.shape) * rng.uniform(0.7, 1.3)
        matrix = cv2.getRotationMatrix2D(tuple(center), rng.uniform(0, 360), scale)
        matrix[:, 2] += np.divide(AUGMENTED_SIZE, 2) - center
        yield cv2.warpAffine(image, matrix, AUGMENTED_SIZE, borderMode=cv2.BORDER_REFLECT)


def build_large_index(data, image_count, index_path):
    """Grow an index to ``image_count`` images with augmented distractors, and save it."""
    rng = np.random.default_rng(0)
    index = ImageIndex(**INDEX_PARAMETERS)
    index.fit([*data.covers, *data.ukbench, *data.distractors[::35]])
    added_count = image_count - len(index)
    cpu_seconds = 0
    while len(index) < image_count:
        batch_size = min(ADD_BATCH_SIZE, image_count - len(index))
        paths = rng.choice(data.distractors, batch_size).tolist()
        images = list(generate_augmented_images(paths, rng))
        start = time.process_time()
        index.add(images)
        cpu_seconds += time.process_time() - start
    print_row("`add`, per image", f"{1000 * cpu_seconds / added_count:.1f} ms")
    print_row("`save`", f"{measure_seconds(index.save, index_path):.1f} s")


def benchmark_large_index(data, image_count, index_path):
    """Measure the index at ``index_path``, which is built first if it does not exist."""
    print_header(f"{image_count:,} images", "")
    if not index_path.exists():
        build_large_index(data, image_count, index_path)
    print_row("file size", f"{index_path.stat().st_size / 1e9:.2f} GB")
    load_seconds = measure_seconds(lambda: ImageIndex.load(index_path, mmap=True))
    print_row("`load` with `mmap=True`", f"{1000 * load_seconds:.0f} ms")

    index = ImageIndex.load(index_path, mmap=True).set_params(n_jobs=1)
    results = index.search(data.cover_queries)
    print_row("DVD covers, top-1 accuracy", format_percentage(is_same_cover(results.indices)[:, 0]))
    print_cover_rejection_rate(results.indices, results.verified)
    ukbench_ids = index.search(data.ukbench, k=VIEWS_PER_OBJECT).indices
    ukbench_score = format_ukbench_score(ukbench_ids, len(data.covers))
    print_row("UKBench, relevant images in the top 4", ukbench_score)

    implementations = (
        lambda path: index.search([path]),
        lambda path: index.extractor_.transform([path]),
    )
    search_time, extraction_time = measure_query_times(implementations, data.ukbench)
    print_row("`search`, one 640×480 file", f"{search_time:.1f} ms")
    print_row("of which decoding and SIFT", f"{extraction_time:.1f} ms")
    add_seconds = measure_seconds(index.add, data.cover_queries[:1])
    print_row("`add`, one more file", f"{1000 * add_seconds:.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "--large", type=Path, help="measure only a large index, cached at this path (15 minutes)"
    )
    parser.add_argument("--size", type=int, default=100_000, help="image count of the large index")
    arguments = parser.parse_args()
    data = list_image_sets(arguments.directory)
    print(f"{get_cpu_description()}; OpenCV {cv2.__version__}")
    cv2.setNumThreads(1)
    if importlib.util.find_spec("faiss"):
        importlib.import_module("faiss")  # threadpool_limits affects only loaded libraries.
    ImageIndex().fit(data.ukbench[:2]).search()  # Compile the kernels.
    with threadpool_limits(1):
        if arguments.large:
            benchmark_large_index(data, arguments.size, arguments.large)
        else:
            benchmark_small_index(data)


if __name__ == "__main__":
    main()
