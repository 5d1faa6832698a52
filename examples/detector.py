"""Train a detector on annotated images, and plot its detections in held-out images.

Usage: python detector.py [annotations [subset ...]]

The annotations are any file or directory that `load_annotations` reads, followed by the subsets to
use if it has several. Without them, a data set is generated from scikit-image's photographs.
"""

import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image, ImageDraw
from skimage import data
from sklearn.model_selection import train_test_split

from skbof import Boxes, ObjectDetector
from skbof.datasets import load_annotations, save_annotations
from skbof.metrics import average_precision
from skbof.plot import plot_detections, plot_precision_recall


def generate_dataset(output_directory):
    """Paste resized and rotated crops on photographs. Return the path of the annotation file."""
    rng = np.random.default_rng(0)
    object_crops = {
        "face": data.astronaut()[50:185, 165:285],
        "cat": data.chelsea()[20:290, 100:390],
        "cup": data.coffee()[10:310, 160:420],
    }
    backgrounds = [data.rocket(), data.stereo_motorcycle()[0], data.gravel(), data.camera()]
    paths = [output_directory / f"{index}.jpg" for index in range(40)]
    gt_boxes = []
    for index, path in enumerate(paths):
        left, top = rng.integers(0, 150, 2)
        background = backgrounds[index % 4][top : top + 240, left : left + 360]
        image = Image.fromarray(background).convert("RGB")
        labels = rng.choice([*object_crops], rng.integers(1, 4))
        xyxy = []
        for label, column in zip(labels, rng.permutation([0, 120, 240]), strict=False):
            width, height, x, y = rng.integers([50, 50, column, 0], [100, 100, column + 20, 140])
            crop = Image.fromarray(object_crops[label]).rotate(rng.uniform(-20, 20))
            mask = Image.new("L", (width, height))
            ImageDraw.Draw(mask).ellipse([0, 0, width, height], 255)
            image.paste(crop.resize((width, height)), (x, y), mask)
            xyxy.append([x, y, x + width, y + height])
        image.save(path)
        gt_boxes.append(Boxes(xyxy, labels))
    annotation_path = output_directory / "boxes.json"
    save_annotations(annotation_path, paths, gt_boxes)
    return annotation_path


def main(annotation_path, subsets):
    paths, gt_boxes = load_annotations(annotation_path, subset=subsets or None)
    X_train, X_test, y_train, y_test = train_test_split(paths, gt_boxes, random_state=0)
    detector = ObjectDetector(random_state=0).fit(X_train, y_train)

    detections = detector.predict(X_test)
    detection_count = sum(map(len, detections))
    print(f"Found {detection_count} objects of {sum(map(len, y_test))} in unseen images.")

    # A complete precision-recall curve needs the low-scoring detections too.
    all_detections = detector.set_params(threshold=0).predict(X_test)
    for label, precision in average_precision(y_test, all_detections, average=None).items():
        print(f"Average precision for {label}: {precision:.2f}")

    figure, (image_axes, curve_axes) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
    index = np.argmax([len(boxes) for boxes in y_test])  # The image with the most objects.
    plot_detections(X_test[index], detections[index], truth=y_test[index], ax=image_axes)
    plot_precision_recall(y_test, all_detections, ax=curve_axes)
    figure.savefig("detections.png")
    print("Saved detections.png")


with tempfile.TemporaryDirectory() as temporary_directory:
    main(
        sys.argv[1] if len(sys.argv) > 1 else generate_dataset(Path(temporary_directory)),
        sys.argv[2:],
    )
