"""Measure the recall, precision and speed of duplicate_groups, on one thread.

The directory holds ``ukbench200`` (Nistér and Stewénius), ``dvd_covers/reference`` (Chandrasekhar
and colleagues), ``chess`` (Roboflow), ``mvtec`` (Bergmann and colleagues), ``gardens_point`` (Arren
Glover), and the unrelated photographs named in ``UNRELATED_SETS``.
"""

import argparse
import io
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import format_percentage, get_cpu_description, print_header, print_row
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from threadpoolctl import threadpool_limits

from skbof import duplicate_groups
from skbof.datasets import list_images

UNRELATED_SETS = "caltech25", "flowers9", "raccoon/images", "scene15", "dtd10"


def list_paths(directory, *names):
    return [str(path) for name in names for path in list_images(directory / name)]


def load_rgb(path):
    return Image.open(path).convert("RGB")


def compute_groups(images, **options):
    """Return the group labels, and the processor time in seconds."""
    start = time.process_time()
    groups = duplicate_groups(images, random_state=0, n_jobs=1, **options)
    return groups, time.process_time() - start


def is_singleton(groups):
    return np.bincount(groups)[groups] == 1


def recompress_jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def crop_image(image, fraction):
    left, top = (1 - fraction) * np.array(image.size) / 3
    return image.crop((left, top, left + fraction * image.width, top + fraction * image.height))


def add_caption(image):
    image = image.copy()
    style = {"font_size": image.width // 11, "stroke_width": 1, "stroke_fill": "black"}
    xy = 0.05 * image.width, 0.8 * image.height
    ImageDraw.Draw(image).text(xy, "Copyright ACME", "white", **style)
    return image


def pad_with_blur(image):
    side = max(image.size) * 5 // 4
    padded = image.resize((side, side)).filter(ImageFilter.GaussianBlur(side / 40))
    padded.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
    return padded


def rotate_hue(image):
    hue, saturation, value = image.convert("HSV").split()
    hue = hue.point(lambda level: (level + 40) % 256)
    return Image.merge("HSV", (hue, saturation, value)).convert("RGB")


EDITS = {
    "a third of the size": lambda image: image.reduce(3),
    "JPEG quality 15": lambda image: recompress_jpeg(image, 15),
    "cropped to a quarter of the area": lambda image: crop_image(image, 0.5),
    "rotated by 25°": lambda image: image.rotate(25, Image.BILINEAR),
    "flipped": ImageOps.mirror,
    "channels swapped, brightened": lambda image: Image.merge("RGB", image.split()[::-1]).point(
        lambda value: 16 * value**0.5
    ),
    "captioned": add_caption,
    "cropped, halved, flipped, grey, JPEG": lambda image: recompress_jpeg(
        ImageOps.flip(crop_image(image, 0.8)).reduce(2).convert("L"), 50
    ),
}
FURTHER_EDITS = {
    "halved by point sampling": lambda image: np.asarray(image)[::2, ::2],
    "enlarged by half": lambda image: ImageOps.scale(image, 1.5),
    "padded with black, JPEG": lambda image: recompress_jpeg(ImageOps.expand(image, (10, 50)), 75),
    "padded with its own blur": pad_with_blur,
    "cropped, then rotated": lambda image: crop_image(image, 0.7).rotate(15, Image.BICUBIC),
    "brightened until it clips": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "saturation raised by half": lambda image: ImageEnhance.Color(image).enhance(1.5),
    "hue rotated": rotate_hue,
}
FILE_EDITS = {
    "halved": lambda image: image.reduce(2),
    "JPEG quality 30": lambda image: recompress_jpeg(image, 30),
    "rotated by 15°": lambda image: image.rotate(15, Image.BILINEAR),
    "flipped": ImageOps.mirror,
    "cropped to half of the area": lambda image: crop_image(image, 0.7),
    "grey": ImageOps.grayscale,
}


def draw_text_rows(image, text, rows, **style):
    image = image.resize((640, 480))
    for y in rows:
        ImageDraw.Draw(image).text((20, y), text, "white", font_size=44, **style)
    return image


def make_screenshot(image):
    screen = Image.new("RGB", (540, 1000), "white")
    for y in 10, 70, 150, 680, 740, 800, 950:
        ImageDraw.Draw(screen).text((20, y), f"{y} likes   Comment   Share", "black", font_size=26)
    screen.paste(image.resize((540, 440)), (0, 210))
    return screen


OVERLAYS = {
    "a caption at top and bottom": lambda image: draw_text_rows(
        image, "HAPPY BIRTHDAY TO YOU", [10, 410], stroke_width=3, stroke_fill="black"
    ),
    "five lines of watermark": lambda image: draw_text_rows(
        image, "(c) Jane Doe Photography", range(20, 450, 90)
    ),
    "a phone's screen around it": make_screenshot,
}


def draw_invoice(total):
    page = Image.new("L", (850, 1100), 255)
    draw = ImageDraw.Draw(page)
    draw.text((60, 50), "ACME INVOICE", font_size=36)
    for row in range(14):
        draw.text((60, 200 + 45 * row), f"Item {row**3}, at {97 * row}.50 a unit", font_size=14)
    draw.text((600, 900), f"Total {total}.00", font_size=14)
    return page


def measure_edits(directory, edits=EDITS):
    """Give half of the photographs one edited copy each."""
    paths = list_paths(directory, "dvd_covers/reference", "ukbench200")
    paths += list_paths(directory, *UNRELATED_SETS)[::14]
    paths = np.random.default_rng(0).permutation(paths).tolist()
    n_copies = len(paths) // 2
    copies = [
        edit(load_rgb(p)) for edit, p in zip(itertools.cycle(edits.values()), paths[:n_copies])
    ]
    results = [compute_groups(paths + copies, level=level) for level in ("copy", "similar")]
    print_header(f"{len(paths)} photographs and {n_copies} copies", "copy", "similar")
    grouped = [groups[:n_copies] == groups[len(paths) :] for groups, _ in results]
    for i, name in enumerate(edits):
        print_row(name, *(format_percentage(mask[i :: len(edits)]) for mask in grouped))
    is_copy = np.resize([name != "captioned" for name in edits], n_copies)
    print_row("all but captioned", *(format_percentage(mask[is_copy]) for mask in grouped))
    singletons = [is_singleton(groups[: len(paths)]) for groups, _ in results]
    print_row("photographs in no group with another", *map(format_percentage, singletons))
    print_row("time", *(f"{seconds:.1f} s" for _, seconds in results))


def measure_files(directory):
    """Time the default call on JPEG files. This measurement also runs on release 0.2.0."""
    image_sets = {
        "flowers9": list_paths(directory, "flowers9"),
        "UKBench, DVD covers and raccoons": list_paths(
            directory, "ukbench200", "dvd_covers/reference", "raccoon/images"
        ),
    }
    print_header("set", "files", "copies found", "time")
    for name, paths in image_sets.items():
        sources = np.random.default_rng(0).permutation(len(paths))[:120]
        with tempfile.TemporaryDirectory() as output_directory:
            copy_paths = [f"{output_directory}/{i}.jpg" for i in sources]
            for i, path, edit in zip(sources, copy_paths, itertools.cycle(FILE_EDITS.values())):
                edit(load_rgb(paths[i])).save(path, quality=90)
            groups, seconds = compute_groups(paths + copy_paths)
        is_found = groups[sources] == groups[len(paths) :]
        print_row(name, len(groups), format_percentage(is_found), f"{seconds:.1f} s")


def measure_overlays(directory):
    """Give unrelated photographs one overlay. Half of them are also included without it."""
    images = [load_rgb(path) for path in list_paths(directory, *UNRELATED_SETS)[::70][:100]]
    print_header(f"{len(images)} photographs, at level similar", "kept apart", "with the original")
    for name, overlay in OVERLAYS.items():
        groups, _ = compute_groups([*map(overlay, images), *images[::2]], level="similar")
        overlaid, originals = np.split(groups, [len(images)])
        masks = is_singleton(overlaid), overlaid[::2] == originals
        print_row(name, *map(format_percentage, masks))


def measure_local_differences(directory):
    """Group sets of distinct images that are mostly the same."""
    image_sets = {
        "chess positions": list_paths(directory, "chess/train")[:100],
        "MVTec bottles and capsules": list_paths(
            directory, "mvtec/bottle/test", "mvtec/capsule/test"
        ),
        "frames of a walk": list_paths(directory, "gardens_point/day_right")[:100],
        "invoices that differ in the total": [draw_invoice(1000 + i) for i in range(50)],
    }
    print_header("set", "images", "groups at copy", "groups at similar", "time at copy")
    for name, images in image_sets.items():
        groups, seconds = compute_groups(images, level="copy")
        similar_groups, _ = compute_groups(images, level="similar")
        print_row(name, len(images), groups.max() + 1, similar_groups.max() + 1, f"{seconds:.1f} s")


MEASUREMENTS = {
    "edits": measure_edits,
    "further-edits": lambda directory: measure_edits(directory, FURTHER_EDITS),
    "files": measure_files,
    "overlays": measure_overlays,
    "local-differences": measure_local_differences,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    arguments = parser.parse_args()
    print(get_cpu_description())
    path, *other_paths = list_paths(arguments.directory, "ukbench200")[:100]
    image = load_rgb(path)
    compute_groups(
        [image, rotate_hue(crop_image(image, 0.8)), *other_paths]
    )  # Compile the kernels.
    with threadpool_limits(1):
        for name in arguments.only:
            MEASUREMENTS[name](arguments.directory)


if __name__ == "__main__":
    main()
