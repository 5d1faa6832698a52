"""Synthetic images for the detector tests, with their ground-truth boxes."""

import cv2
import numpy as np

from skbof import Boxes

WHEEL_ASPECT_RATIO = 0.75


def make_background(rng, shape=(110, 150)):
    """Return a greyscale image of smooth noise and random lines."""
    image = cv2.resize(rng.integers(60, 160, (12, 16), np.uint8), shape[::-1])
    for x0, y0, x1, y1, intensity in rng.integers(0, 150, (8, 5)).tolist():
        cv2.line(image, (x0, y0), (x1, y1), intensity, 2)
    return image


def draw_wheel(image, x, y, height):
    """Draw a circle on a triangle, and return its box."""
    width = round(WHEEL_ASPECT_RATIO * height)
    radius = width // 2
    thickness = max(height // 12, 1)
    center = x + radius, y + radius
    cv2.circle(image, center, radius - thickness, 250, thickness)
    triangle = np.array([center, [x, y + height], [x + width, y + height]], np.int32)
    cv2.fillConvexPoly(image, triangle, 10)
    return [x, y, x + width, y + height]


def make_wheel_dataset(seed, image_count):
    """Return images with up to two wheels, and their boxes."""
    rng = np.random.default_rng(seed)
    images = [make_background(rng) for _ in range(image_count)]
    gt_boxes = []
    for index, image in enumerate(images):
        geometries = [(x + rng.integers(20), *rng.integers([0, 36], [45, 60])) for x in (5, 80)]
        geometries = geometries[: (index + 1) % 3]
        gt_boxes.append([draw_wheel(image, *map(int, geometry)) for geometry in geometries])
    return images, gt_boxes


def draw_arrow(image, x, y, width, direction):
    """Draw an arrow whose ``direction`` is "left" or "right", and return its box."""
    outline = np.array([[0, 35], [40, 0], [40, 22], [100, 22], [100, 48], [40, 48], [40, 70]]) / 100
    if direction == "right":
        outline[:, 0] = 1 - outline[:, 0]
    cv2.fillPoly(image, [np.rint(outline * width + [x, y]).astype(np.int32)], 240)
    return [x, y, x + width, y + 0.7 * width]


def make_arrow_dataset(seed, image_count, directions=("left", "right")):
    """Return images with an arrow for each direction, and their boxes (images, directions, 4)."""
    rng = np.random.default_rng(seed)
    images = [make_background(rng) for _ in range(image_count)]
    gt_boxes = []
    for image in images:
        geometries = [rng.integers([x, 0, 40], [x + 10, 60, 56]) for x in rng.permutation([5, 80])]
        arrows = zip(geometries, directions, strict=False)
        gt_boxes.append([draw_arrow(image, *geometry, direction) for geometry, direction in arrows])
    return images, np.array(gt_boxes)


def draw_shape(image, label, x, y, width, height):
    """Draw a "wheel", an elliptical "ring" or a rectangular "slab", and return its box."""
    if label == "wheel":
        return draw_wheel(image, x, y, height)
    if label == "ring":
        center = x + width // 2, y + height // 2
        semi_axes = width // 2 - 1, height // 2 - 1
        cv2.ellipse(image, center, semi_axes, 0, 0, 360, 245, 3)
    else:
        cv2.rectangle(image, (x, y), (x + width - 1, y + height - 1), 20, -1)
    return [x, y, x + width, y + height]


def make_shape_dataset(seed, image_count):
    """Return images with up to three objects of three classes and varied aspect ratios."""
    rng = np.random.default_rng(seed)
    images = [make_background(rng, (100, 180)) for _ in range(image_count)]
    gt_boxes = []
    for index, image in enumerate(images):
        labels = rng.permutation(["ring", "slab", "wheel"])[: (index + 3) % 4]
        geometries = [rng.integers([x, 0, 28, 32], [x + 8, 40, 52, 60]) for x in (0, 60, 120)]
        objects = zip(labels, geometries, strict=False)
        xyxy = [draw_shape(image, label, *geometry.tolist()) for label, geometry in objects]
        gt_boxes.append(Boxes(xyxy, labels))
    return images, gt_boxes


def make_large_object_dataset(seed, image_count):
    """Return colour images (100, 140) with one large ellipse of brown noise, and its box."""
    rng = np.random.default_rng(seed)
    images = []
    gt_boxes = []
    for _ in range(image_count):
        image = np.dstack([make_background(rng, (100, 140))] * 3)
        box = rng.integers([0, 0, 90, 65], [45, 30, 140, 100])
        center = ((box[:2] + box[2:]) / 2).tolist()
        axes = (box[2:] - box[:2]).tolist()
        mask = np.zeros(image.shape[:2], np.uint8)
        cv2.ellipse(mask, (center, axes, 0), 1, -1)
        image[mask == 1] = rng.uniform(0.4, 1, (mask.sum(), 1)) * [200, 150, 100]
        images.append(image)
        gt_boxes.append(Boxes([box]))
    return images, gt_boxes


def draw_discs(seed, disc_count, grid_size):
    """Return an image with discs in random cells of a square grid, and their bounding boxes."""
    rng = np.random.default_rng(seed)
    cell_size = 28
    image = rng.normal(70, 8, (grid_size * cell_size,) * 2).clip(0, 255).astype(np.uint8)
    cells = np.unravel_index(rng.permutation(grid_size**2)[:disc_count], (grid_size, grid_size))
    centers = np.column_stack(cells) * cell_size + rng.integers(11, 18, (disc_count, 2))
    radii = rng.integers(7, 11, (disc_count, 1))
    for center, (radius,) in zip(centers.tolist(), radii.tolist(), strict=True):
        cv2.circle(image, center, radius, int(rng.integers(150, 230)), -1)
    return image, Boxes(np.hstack([centers - radii, centers + radii + 1]), "disc")
