"""``skbof compile``. Numba compiles on first use, so this runs each task on synthetic images."""

import os
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from skbof._core.jit import kernel
from skbof._core.simd.internals import CPU_NAME
from skbof._core.text import escape_unprintable
from skbof._core.types import NumericArray
from skbof.anomaly import AnomalyDetector
from skbof.audit import audit_images
from skbof.classify import ImageClassifier, compute_evidence
from skbof.cli._console import Console, ExitCode
from skbof.cli._parser import COMPILE_TARGETS, PRESET_NAMES
from skbof.detection import ObjectDetector
from skbof.encoding import BoFEncoder
from skbof.sift import SIFTExtractor

IMAGE_COUNT = 8
IMAGE_SIDE = 128
OBJECT_BOX = 32, 40, 88, 96
# Estimators upscale the first and downscale the second.
VARIANT_SIDES = 32, 400


def run_subcommand(arguments: Namespace, console: Console) -> ExitCode:
    """Compile the kernels of the requested tasks, and print the location of the cache."""
    cache_directory = _find_cache_directory()
    targets = [target for target in COMPILE_TARGETS if target in (arguments.targets or [target])]
    images = _make_images()
    for number, target in enumerate(targets, 1):
        console.print_status(f"Compiling {number} of {len(targets)}: {target}.")
        # Warnings about the synthetic images are irrelevant to the user.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            _RUNNERS[target](images)
    print(escape_unprintable(f"Kernels for the processor {CPU_NAME} are in {cache_directory}"))
    return ExitCode.SUCCESS


def _find_cache_directory() -> Path:
    """Return the root of the kernel cache, or raise ValueError if it cannot be written."""

    def probe_cache() -> None:
        """Never compiled. Numba selects its cache directory on decoration."""

    dispatcher: Any = kernel(probe_cache)
    if not hasattr(dispatcher, "stats"):
        raise ValueError("JIT compilation is disabled. Unset NUMBA_DISABLE_JIT.")
    cache_path = dispatcher.stats.cache_path
    requested_path = os.environ.get("NUMBA_CACHE_DIR", "")
    # Numba falls back silently to another directory, which a container's build may not keep.
    if not (
        cache_path and cache_path.startswith(requested_path) and os.access(cache_path, os.W_OK)
    ):
        raise ValueError(
            f"Cannot write the kernel cache to {requested_path or 'the default directories'}. Set "
            "NUMBA_CACHE_DIR to a writable directory."
        )
    module_directory = Path(cache_path)
    return module_directory.parents[1 if module_directory.name == "__pycache__" else 0]


def _make_images() -> list[NumericArray]:
    """Return RGB images of smooth noise, each with a white frame at `OBJECT_BOX`."""
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 200, (IMAGE_COUNT, 24, 24, 3), np.uint8)
    images = [cv2.resize(pixels, (IMAGE_SIDE, IMAGE_SIDE)) for pixels in noise]
    return [cv2.rectangle(image, OBJECT_BOX[:2], OBJECT_BOX[2:], (255,) * 3, 4) for image in images]


def _generate_variants(image: NumericArray) -> Iterator[NumericArray]:
    """Yield ``image`` in each size, channel count and dtype that can select another kernel."""
    for side in VARIANT_SIDES:
        rgb = cv2.resize(image, (side, side))
        for pixels in rgb, rgb[..., 0]:
            yield from (pixels, pixels.astype(np.uint16) * 257, pixels / 255)


def _run_classifier(images: list[NumericArray]) -> None:
    for preset in PRESET_NAMES:
        model = ImageClassifier(preset, random_state=0).fit(images, np.arange(len(images)) % 2)
        model.predict(list(_generate_variants(images[0])))
    compute_evidence(model, images[0])


def _run_detector(images: list[NumericArray]) -> None:
    boxes = [[OBJECT_BOX]] * len(images)
    model = ObjectDetector(random_state=0).fit(images, boxes)
    model.predict(list(_generate_variants(images[0])))
    model.score(images, boxes)


def _run_anomaly_detector(images: list[NumericArray]) -> None:
    model = AnomalyDetector(random_state=0).fit(images)
    model.predict(list(_generate_variants(images[0])))
    model.compute_anomaly_maps(images[:1])


def _run_audit(images: list[NumericArray]) -> None:
    rotated_crop = np.rot90(cv2.resize(images[0], (400, 400))[20:, 20:])
    batch = [*images, *_generate_variants(images[0]), rotated_crop, rotated_crop / 255]
    report = audit_images(batch, np.arange(len(batch)) % 2, random_state=0)
    with tempfile.TemporaryDirectory() as directory:
        report.save_html(Path(directory, "report.html"))
    # A larger collection has a vocabulary that is searched approximately.
    descriptor_sets = SIFTExtractor().transform(images)
    BoFEncoder(256, algorithm="approximate", random_state=0).fit_transform(descriptor_sets)


_RUNNERS = {
    "classifier": _run_classifier,
    "detector": _run_detector,
    "anomaly": _run_anomaly_detector,
    "audit": _run_audit,
}
