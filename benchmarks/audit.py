"""Measure what audit_images finds of the faults planted in real data sets, on one thread.

The peers are cleanvision and ImageHash's perceptual hash: ``pip install cleanvision ImageHash``.
docs/accuracy.md credits the data sets in the directory. ``--only scale`` needs Debian's
``dataset-fashion-mnist``.
"""

import argparse
import contextlib
import io
import itertools
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from duplicates import FILE_EDITS, load_rgb
from harness import (
    format_percentage,
    get_cpu_description,
    print_header,
    print_row,
    read_memory_megabytes,
)
from image_sets import load_fashion_mnist, write_temporary_images
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from threadpoolctl import threadpool_limits

from skbof import audit_images
from skbof.datasets import list_images, load_image_folder

# Each data set, and the two sets from which its foreign images come.
DATASETS = {
    "flowers9": ("scene15/test", "caltech25"),
    "caltech25": ("dtd10/test", "eurosat/test"),
    "scene15/train": ("flowers9", "dtd10/test"),
    "dtd10/train": ("caltech25", "scene15/test"),
    "eurosat/train": ("flowers9", "caltech25"),
}
MAX_IMAGES = 800
FAULT_FRACTIONS = {
    "copy": 0.04,
    "leakage": 0.04,
    "local difference": 0.02,
    "wrong label": 0.03,
    "blurry": 0.02,
    "dark": 0.02,
    "blank": 0.01,
    "unreadable": 0.01,
    "foreign": 0.02,
}
# The kinds that count as finding each fault of a single image.
EXPECTED_KINDS = {
    "wrong label": {"label_error"},
    "blurry": {"blurry"},
    "dark": {"dark"},
    "blank": {"blank", "dark", "bright"},
    "unreadable": {"unreadable"},
    "foreign": {"outlier"},
}
SINGLE_IMAGE_KINDS = {"unreadable", "outlier", "blank", "dark", "bright", "blurry", "odd_size"}
CLEANVISION_KINDS = {
    "blurry": "blurry",
    "dark": "dark",
    "light": "bright",
    "low_information": "blank",
    "odd_size": "odd_size",
    "odd_aspect_ratio": "odd_size",
}
MAX_HASH_DISTANCE = 10  # Of 64 bits.


class Sample(NamedTuple):
    path: str
    label: int
    split: str
    fault: str | None = None
    source_index: int | None = None  # The original of a copy or of a local difference.


def draw_local_difference(image, rng):
    """Invert the mean colour of a disc whose diameter is an eighth of the image."""
    radius = min(image.size) / 16
    x, y = rng.uniform(0.2, 0.8, 2) * image.size
    level = np.mean(image.crop((x - radius, y - radius, x + radius, y + radius)))
    ImageDraw.Draw(image).circle((x, y), radius, "black" if level > 127 else "white")
    return image


def degrade_image(image, fault, foreign_paths, rng):
    if fault == "blurry":
        radius = max(rng.uniform(0.006, 0.015) * max(image.size), 1.5)
        return image.filter(ImageFilter.GaussianBlur(radius))
    if fault == "dark":
        return ImageEnhance.Brightness(image).enhance(rng.uniform(0.05, 0.3))
    if fault == "blank":
        pixels = rng.integers(256) + rng.normal(0, rng.choice([0, 1]), image.size[::-1])
        return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    return load_rgb(rng.choice(foreign_paths)).resize(image.size)


def plant_faults(directory, name, output_directory, rng):
    """Return the samples of a data set, with a different image as the source of each fault."""
    paths, labels = load_image_folder(directory / name, return_X_y=True)
    samples = [
        Sample(str(paths[i]), labels[i], "test" if rng.random() < 0.25 else "train")
        for i in rng.permutation(len(paths))[:MAX_IMAGES]
    ]
    foreign_paths = itertools.cycle([list_images(directory / other) for other in DATASETS[name]])
    edits = itertools.cycle(FILE_EDITS.values())
    faults = [
        fault
        for fault, fraction in FAULT_FRACTIONS.items()
        for _ in range(round(fraction * len(samples)))
    ]
    for index, fault in enumerate(faults):
        source = samples[index]._replace(split="train")
        sample = source._replace(path=f"{output_directory}/{index}.jpg", fault=fault)
        with Image.open(source.path) as file:
            mode = file.mode
            image = file.convert("RGB")
        if fault == "wrong label":
            label = rng.choice(np.setdiff1d(labels, source.label))
            samples[index] = source._replace(label=label, fault=fault)
        elif fault == "unreadable":
            content = Path(source.path).read_bytes()
            Path(sample.path).write_bytes(content[: rng.choice([0, len(content) // 2])])
            samples[index] = sample
        elif fault in ("copy", "leakage", "local difference"):
            is_copy = fault != "local difference"
            edited = next(edits)(image) if is_copy else draw_local_difference(image, rng)
            edited.save(sample.path, quality=90)
            samples[index] = source
            split = "test" if fault == "leakage" else "train"
            samples.append(sample._replace(split=split, source_index=index))
        else:
            candidates = next(foreign_paths) if fault == "foreign" else None
            degrade_image(image, fault, candidates, rng).convert(mode).save(sample.path, quality=90)
            samples[index] = sample
    return samples


def run_skbof(samples):
    """Return each image's kinds, the pairs reported as copies, and those reported as leakage."""
    paths, labels, splits, *_ = zip(*samples, strict=True)
    issues = audit_images(paths, labels, splits=splits, random_state=0, n_jobs=1).issues
    kinds = defaultdict(set)
    pairs = defaultdict(set)
    rows = zip(issues["index"], issues["kind"], issues["related_index"], strict=True)
    for index, kind, related_index in rows:
        kinds[index].add(kind)
        pairs[kind].add(frozenset([index, related_index]))
    return kinds, pairs["duplicate"], pairs["leakage"]


def list_readable(samples):
    """Return the paths by index, without the unreadable files, which the peers do not report."""
    return {i: sample.path for i, sample in enumerate(samples) if sample.fault != "unreadable"}


def run_cleanvision(samples):
    from cleanvision import Imagelab

    indices = {path: i for i, path in list_readable(samples).items()}
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        imagelab = Imagelab(filepaths=list(indices), verbose=False)
        imagelab.find_issues(n_jobs=1, verbose=False)
    kinds = defaultdict(set)
    for name, kind in CLEANVISION_KINDS.items():
        for path in imagelab.issues.index[imagelab.issues[f"is_{name}_issue"]]:
            kinds[indices[path]].add(kind)
    pairs = {
        frozenset([indices[first], indices[second]])
        for name in ("exact_duplicates", "near_duplicates")
        for group in imagelab.info[name]["sets"]
        for first, second in itertools.combinations(group, 2)
    }
    return kinds, pairs, pairs


def run_imagehash(samples):
    import imagehash

    paths = list_readable(samples)
    bits = [np.packbits(imagehash.phash(Image.open(path)).hash) for path in paths.values()]
    hashes = np.array(bits).view(np.uint64)
    is_near = np.bitwise_count(hashes ^ hashes.T) <= MAX_HASH_DISTANCE
    pairs = set(map(frozenset, np.array(list(paths))[np.argwhere(np.triu(is_near, 1))].tolist()))
    return defaultdict(set), pairs, pairs


def score_findings(samples, kinds, copy_pairs, leakage_pairs):
    """Return, for each row of the table, a list with one Boolean outcome per case."""
    outcomes = defaultdict(list)
    dropped = set(itertools.chain(*copy_pairs))
    leaked = set(itertools.chain(*leakage_pairs))
    for index, sample in enumerate(samples):
        # The source may have its own copies, so a copy need not be paired with its source.
        if sample.fault == "copy":
            outcomes["copies found"].append(index in dropped)
        elif sample.fault == "leakage":
            outcomes["leakage found"].append(index in leaked)
        elif sample.fault == "local difference":
            is_copy = frozenset([index, sample.source_index]) in copy_pairs
            outcomes["local differences called copies"].append(is_copy)
        elif sample.fault:
            is_found = bool(kinds[index] & EXPECTED_KINDS[sample.fault])
            outcomes[f"{sample.fault}: found"].append(is_found)
        else:
            outcomes["clean images flagged"].append(bool(kinds[index] & SINGLE_IMAGE_KINDS))
        if sample.fault == "foreign":  # An enlarged image is reported as blurry instead.
            outcomes["foreign: flagged as any kind"].append(bool(kinds[index]))
        if "label_error" in kinds[index]:
            outcomes["flagged labels that are wrong"].append(sample.fault == "wrong label")
    return outcomes


def measure_planted_faults(directory, seed):
    tools = {"skbof": run_skbof, "cleanvision": run_cleanvision, "ImageHash": run_imagehash}
    outcomes = defaultdict(dict)
    seconds = defaultdict(float)
    image_count = 0
    for name in DATASETS:
        with tempfile.TemporaryDirectory() as output_directory:
            samples = plant_faults(directory, name, output_directory, np.random.default_rng(seed))
            image_count += len(samples)
            for tool, run_tool in tools.items():
                start = time.process_time()
                outcomes[tool][name] = score_findings(samples, *run_tool(samples))
                seconds[tool] += time.process_time() - start

    def format_outcomes(values):
        return format_percentage(np.array(values)) if values else ""

    print_header("", *DATASETS, *(f"all: {tool}" for tool in tools))
    for row in sorted({row for table in outcomes["skbof"].values() for row in table}):
        pooled = [
            [value for table in outcomes[tool].values() for value in table[row]] for tool in tools
        ]
        by_dataset = [table[row] for table in outcomes["skbof"].values()]
        print_row(row, *map(format_outcomes, by_dataset + pooled))
    times = [f"{1000 * seconds[tool] / image_count:.1f} ms" for tool in tools]
    print_row("CPU time per image", *[""] * len(DATASETS), *times)


def measure_scale(image_counts, labeled_fraction, output_directory):
    """Audit the first images of Fashion-MNIST as PNG files, with the last fifth as a test split."""
    paths, labels = write_temporary_images("", *load_fashion_mnist("train", max(image_counts)))
    print_header("images", "CPU time", "per image", "peak memory", "issues", "report")
    for count in sorted(image_counts):
        splits = np.where(np.arange(count) < 0.8 * count, "train", "test")
        y = np.where(np.arange(count) < labeled_fraction * count, labels[:count], None)
        start = time.process_time()
        report = audit_images(paths[:count], y, splits=splits, random_state=0, n_jobs=1)
        report.save_html(report_path := output_directory / f"audit-{count}.html")
        seconds = time.process_time() - start
        print_row(
            f"{count:,}",
            f"{seconds:.0f} s",
            f"{1000 * seconds / count:.1f} ms",
            f"{read_memory_megabytes('VmHWM'):,.0f} MB",
            f"{len(report.issues['index']):,}",
            f"{report_path.stat().st_size / 1e6:.1f} MB",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", choices=["planted", "scale"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--image-counts", type=int, nargs="+", default=[5000, 50000])
    parser.add_argument("--labeled-fraction", type=float, default=1)
    parser.add_argument("--output-directory", type=Path, default=Path(tempfile.gettempdir()))
    arguments = parser.parse_args()
    print(get_cpu_description())
    paths = list_images(arguments.directory / "flowers9")[:30]
    copy = load_rgb(paths[0]).rotate(10).convert("L")
    audit_images([*paths, copy], np.arange(31) % 2, n_jobs=1)  # Compile the kernels.
    with threadpool_limits(1):
        if arguments.only != "scale":
            measure_planted_faults(arguments.directory, arguments.seed)
        if arguments.only != "planted":
            measure_scale(
                arguments.image_counts, arguments.labeled_fraction, arguments.output_directory
            )


if __name__ == "__main__":
    main()
