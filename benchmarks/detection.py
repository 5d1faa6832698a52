"""Both detectors' accuracy and speed, beside OpenCV, dlib and YOLO11n. It prints Markdown tables.

    python benchmarks/detection.py DATA [--parts objects ten rotate cars scan dlib]
        [--sets raccoon bccd chess steel] [--seeds 0 1 2] [--yolo yolo11n.onnx]

DATA holds the directories raccoon, bccd, chess, steel, dlib_faces and uiuc_cars. "objects", "ten"
and "rotate" train ObjectDetector on each of --sets with each of --seeds; the other parts use the
first seed. "dlib" needs dlib, and is not run unless asked for. "scan" needs
opencv-contrib-python-headless, for HOGDescriptor. --yolo needs ONNX Runtime and a model from
Ultralytics, whose weights do not matter to its speed:

    yolo export model=yolo11n.yaml format=onnx imgsz=480,640
"""

import argparse
import copy
import csv
import re
import time
import warnings
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from harness import get_cpu_description, measure_seconds, print_header, print_row
from PIL import Image
from skimage import data

from skbof import BoostedTreesClassifier, Boxes, HOGDetector, HOGTransformer, ObjectDetector
from skbof.datasets import load_annotations
from skbof.metrics import average_precision, box_iou

OBJECT_SETS = ["raccoon", "bccd", "chess", "steel"]
ACCURACY_HEADINGS = "AP at IoU 0.5", "at 0.75", "detections / objects"
FRAME_SIZE = 640, 480
STEEL_FRAME_SIZE = 200, 200  # The size of all its images.
FRAME_COUNT = 10
CAR_HEIGHT = 40
CAR_WIDTH = 100


def measure_min_times(functions, repeat_count):
    """Return each function's minimum time in milliseconds, over interleaved calls."""
    return 1000 * np.min([[*map(measure_seconds, functions)] for _ in range(repeat_count)], axis=0)


def load_raccoon_split(directory, split):
    with (directory / f"{split}_labels.csv").open() as file:
        file_names = {row["filename"] for row in csv.DictReader(file)}
    paths, gt_boxes = load_annotations(directory)
    indices = [index for index, path in enumerate(paths) if Path(path).name in file_names]
    return [paths[index] for index in indices], [gt_boxes[index] for index in indices]


def load_splits(data_directory, name):
    """Return the (paths, boxes) of a data set's training split, and those of its test split."""
    directory = data_directory / name
    if name == "raccoon":
        return [load_raccoon_split(directory, split) for split in ("train", "test")]
    if name == "bccd":
        with warnings.catch_warnings(action="ignore"):  # It has a few boxes of zero area.
            return [load_annotations(directory, subset=split) for split in ("trainval", "test")]
    if name == "steel":
        return [load_annotations(directory, subset=split) for split in ("train", "test")]
    if name == "chess":
        paths = [directory / split / "_annotations.coco.json" for split in ("train", "valid")]
        return [*map(load_annotations, paths)]
    return [load_annotations(directory / f"{split}.xml") for split in ("training", "testing")]


def make_yolo_forward_pass(model_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options)
    pixels = np.random.default_rng(0).random((1, 3, *FRAME_SIZE[::-1]), np.float32)
    return lambda: session.run(None, {session.get_inputs()[0].name: pixels})


def measure_frame_times(detector, paths, frame_size, baselines):
    """Return the median time for a frame on one thread, of the detector and of each baseline."""
    detector.set_params(n_jobs=1)
    times = []
    for path in paths:
        frame = np.asarray(Image.open(path).convert("RGB").resize(frame_size))
        times.append(measure_min_times([partial(detector.predict, [frame]), *baselines], 4))
    return np.median(times, axis=0)


def format_mean_and_range(values):
    return f"{np.mean(values):.3f} ({min(values):.3f}–{max(values):.3f})"


def evaluate_detector(detector, X, y):
    """Return the AP at IoU 0.5 and 0.75, and the number of detections at the default threshold."""
    detections = copy.copy(detector).set_params(threshold=0).predict(X)
    detection_count = sum(np.sum(boxes.scores >= detector.threshold) for boxes in detections)
    return *(average_precision(y, detections, min_iou=iou) for iou in (0.5, 0.75)), detection_count


def format_accuracy(results, gt_boxes):
    """Return the table cells for the results of `evaluate_detector`, one for each seed."""
    scores_at_50, scores_at_75, counts = zip(*results, strict=True)
    count_cell = f"{min(counts):,}–{max(counts):,} / {sum(map(len, gt_boxes)):,}"
    return format_mean_and_range(scores_at_50), f"{np.mean(scores_at_75):.2f}", count_cell


def benchmark_object_detector(data_directory, names, seeds, yolo_path):
    baselines = [make_yolo_forward_pass(yolo_path)] if yolo_path else []
    ObjectDetector().fit(*load_splits(data_directory, "dlib_faces")[0])  # Compiles the kernels.
    time_headings = ["frame", "YOLO11n", "ratio"] if yolo_path else ["frame"]
    print_header("set", *ACCURACY_HEADINGS, "training, CPU time", *time_headings)
    for name in names:
        training_set, (X_test, y_test) = load_splits(data_directory, name)
        results = []
        fit_times = []
        for seed in seeds:
            start = time.process_time()
            detector = ObjectDetector(random_state=seed, n_jobs=1).fit(*training_set)
            fit_times.append(time.process_time() - start)
            results.append(evaluate_detector(detector, X_test, y_test))
        frame_size = STEEL_FRAME_SIZE if name == "steel" else FRAME_SIZE
        frame_time, *baseline_times = measure_frame_times(
            detector, X_test[:FRAME_COUNT], frame_size, baselines
        )
        cells = [f"{np.mean(fit_times):.0f} s", f"{frame_time:.1f} ms"]
        for baseline_time in baseline_times:
            cells += [f"{baseline_time:.1f} ms", f"{frame_time / baseline_time:.2f}"]
        print_row(name, *format_accuracy(results, y_test), *cells)


def benchmark_ten_images(data_directory, names, seeds):
    print_header("set, ten training images", *ACCURACY_HEADINGS)
    for name in names:
        (X_train, y_train), (X_test, y_test) = load_splits(data_directory, name)
        results = []
        for seed in seeds:
            indices = np.random.default_rng(seed).choice(len(X_train), 10, replace=False)
            detector = ObjectDetector(random_state=seed)
            detector.fit([X_train[i] for i in indices], [y_train[i] for i in indices])
            results.append(evaluate_detector(detector, X_test, y_test))
        print_row(name, *format_accuracy(results, y_test))


def rotate_split(paths, gt_boxes):
    """Return the images and their boxes, rotated anticlockwise by 90 degrees."""
    images = [np.rot90(Image.open(path).convert("RGB")) for path in paths]
    rotated_boxes = []
    for image, boxes in zip(images, gt_boxes, strict=True):
        x0, y0, x1, y1 = boxes.xyxy.T
        xyxy = np.column_stack([y0, len(image) - x1, y1, len(image) - x0])
        rotated_boxes.append(Boxes(xyxy, boxes.labels, ignore=boxes.ignore))
    return images, rotated_boxes


def benchmark_rotation(data_directory, names, seeds):
    print_header("set, rotate=True", "AP at 0.5, upright", "rotated by 90°")
    for name in names:
        training_set, test_set = load_splits(data_directory, name)
        rotated_set = rotate_split(*test_set)
        scores = []
        for seed in seeds:
            detector = ObjectDetector(rotate=True, random_state=seed).fit(*training_set)
            scores.append([detector.score(*test_set), detector.score(*rotated_set)])
        print_row(name, *map(format_mean_and_range, np.transpose(scores)))


def train_dlib(images, gt_boxes):
    """Train dlib's HOG detector. It rejects mixed aspect ratios, so all boxes get the median."""
    import dlib

    widths, heights = np.vstack([boxes.xyxy[:, 2:] - boxes.xyxy[:, :2] for boxes in gt_boxes]).T
    aspect_root = np.sqrt(np.median(widths / heights))

    def make_rectangle(box):
        size = np.sqrt(np.prod(box[2:] - box[:2]))
        center = (box[:2] + box[2:]) / 2
        half_extent = size * np.array([aspect_root, 1 / aspect_root]) / 2
        xyxy = np.concatenate([center - half_extent, center + half_extent])
        return dlib.rectangle(*np.rint(xyxy).astype(int))

    options = dlib.simple_object_detector_training_options()
    options.add_left_right_image_flips = True
    options.C = 5
    options.num_threads = 2
    rectangles = [[*map(make_rectangle, boxes.xyxy[~boxes.ignore])] for boxes in gt_boxes]
    detector = dlib.train_simple_object_detector(images, rectangles, options)

    def detect_objects(image):
        detections, scores, _ = dlib.simple_object_detector.run_multiple(
            [detector], image, detector.upsampling_amount, adjust_threshold=-1
        )
        xyxy = [[box.left(), box.top(), box.right() + 1, box.bottom() + 1] for box in detections]
        return Boxes(xyxy, scores=scores)

    return detect_objects


def decode_single_class_split(paths, gt_boxes):
    images = [np.array(Image.open(path).convert("RGB")) for path in paths]
    return images, [Boxes(boxes.xyxy, ignore=boxes.ignore) for boxes in gt_boxes]


def benchmark_dlib(data_directory, seed):
    print_header("set", "detector", "AP at 0.5", "training, 2 threads")
    for name in "dlib_faces", "raccoon":
        training_split, test_split = load_splits(data_directory, name)
        X_train, y_train = decode_single_class_split(*training_split)
        X_test, y_test = decode_single_class_split(*test_split)
        for detector_class in ObjectDetector, HOGDetector:
            detector = detector_class(random_state=seed, n_jobs=2)
            fit_time = measure_seconds(detector.fit, X_train, y_train)
            score = detector.score(X_test, y_test)
            print_row(name, detector_class.__name__, f"{score:.3f}", f"{fit_time:.0f} s")
        start = time.perf_counter()
        detect_objects = train_dlib(X_train, y_train)
        fit_time = time.perf_counter() - start
        score = average_precision(y_test, [*map(detect_objects, X_test)])
        print_row(name, "dlib", f"{score:.3f}", f"{fit_time:.0f} s")


def load_car_crops(directory):
    positives = sorted(directory.glob("TrainImages/pos-*.pgm"))
    negatives = sorted(directory.glob("TrainImages/neg-*.pgm"))
    gt_boxes = [[[0, 0, CAR_WIDTH, CAR_HEIGHT]]] * len(positives) + [[]] * len(negatives)
    return positives + negatives, gt_boxes


def load_car_scenes(directory, suffix):
    paths = []
    gt_boxes = []
    annotations = (directory / f"trueLocations{suffix}.txt").read_text()
    for image_number, line in re.findall(r"(\d+):(.*)", annotations):
        cars = [[*map(int, car.split(",")), CAR_WIDTH] for car in re.findall(r"\((.*?)\)", line)]
        paths.append(directory / f"TestImages{suffix}" / f"test-{image_number}.pgm")
        gt_boxes.append(np.array([[x, y, x + width, y + 0.4 * width] for y, x, width, *_ in cars]))
    return paths, gt_boxes


def convert_to_center_and_width(boxes):
    return np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2] - boxes[:, 0]])


def compute_equal_error_recall(detector, images, gt_boxes):
    """Return the percentage recall at as many detections as cars, where it equals precision."""
    outcomes = []
    for image_boxes, detections in zip(gt_boxes, detector.detect(images, -np.inf), strict=True):
        unmatched = convert_to_center_and_width(image_boxes)
        boxes, scores = np.hsplit(detections, [4])
        for detection, (score,) in zip(convert_to_center_and_width(boxes), scores, strict=True):
            tolerances = unmatched[:, 2:] * [0.25, 0.1, 0.25]
            errors = np.square((detection - unmatched) / tolerances).sum(axis=1)
            is_true_positive = errors.min(initial=np.inf) <= 1
            outcomes.append((score, is_true_positive))
            if is_true_positive:
                unmatched = np.delete(unmatched, errors.argmin(), axis=0)
    top_outcomes = sorted(outcomes, key=lambda outcome: -outcome[0])[: sum(map(len, gt_boxes))]
    return 100 * np.mean([is_true_positive for _, is_true_positive in top_outcomes])


def benchmark_cars(directory, seed):
    crops = load_car_crops(directory)
    single_scale = load_car_scenes(directory, "")
    multi_scale = load_car_scenes(directory, "_Scale")
    ten_scenes = [column[:10] for column in single_scale]
    stumps = BoostedTreesClassifier(200, max_depth=1)
    for estimator in None, stumps:  # Compiles the kernels.
        HOGDetector(estimator, mining_rounds=1).fit(*ten_scenes)
    print_header("classifier", "trained on", "single-scale", "multi-scale", "training, 1 thread")
    for name, estimator, description, training_set in [
        ("SVM", None, "1,050 crops", crops),
        ("SVM", None, "170 single-scale scenes", single_scale),
        ("SVM", None, "10 of those", ten_scenes),
        ("200 boosted stumps", stumps, "1,050 crops", crops),
    ]:
        detector = HOGDetector(estimator, random_state=seed, n_jobs=1)
        fit_time = measure_seconds(detector.fit, *training_set)
        multi_scale_recall = f"{compute_equal_error_recall(detector, *multi_scale):.1f}%"
        single_scale_recall = ""
        if training_set is crops:
            detector.set_params(min_height=CAR_HEIGHT, max_height=CAR_HEIGHT)
            single_scale_recall = f"{compute_equal_error_recall(detector, *single_scale):.1f}%"
        print_row(name, description, single_scale_recall, multi_scale_recall, f"{fit_time:.1f} s")


def benchmark_scan():
    if not hasattr(cv2, "HOGDescriptor"):
        print("\nThe scan benchmark is skipped, because this OpenCV has no HOGDescriptor.")
        return
    cv2.setNumThreads(1)
    baseline = cv2.HOGDescriptor()
    baseline.setSVMDetector(cv2.HOGDescriptor.getDefaultPeopleDetector())
    color_image = cv2.resize(data.astronaut(), FRAME_SIZE)
    gray_image = cv2.cvtColor(color_image, cv2.COLOR_RGB2GRAY)
    gt_box = [220, 20, 340, 300]
    hog = HOGTransformer(cells_per_block=(2, 2), interpolate=True)
    detector = HOGDetector(
        hog=hog, window_shape=(112, 48), min_height=112, scale_step=1.2, random_state=0, n_jobs=1
    ).fit([color_image], [[gt_box]])
    assert detector.hog_.image_shape_ == (128, 64)
    assert box_iou(detector.predict([color_image])[0], [gt_box]).max() > 0.5

    print_header("image", "skbof", f"OpenCV {cv2.__version__}", "ratio")
    for name, image in ("colour", color_image), ("grey", gray_image):
        implementations = (
            partial(detector.detect, [image]),
            partial(baseline.detectMultiScale, image, winStride=(8, 8), padding=(0, 0), scale=1.2),
        )
        skbof_time, opencv_time = measure_min_times(implementations, 30)
        speedup = opencv_time / skbof_time
        print_row(name, f"{skbof_time:.1f} ms", f"{opencv_time:.1f} ms", f"{speedup:.1f}×")


def main():
    parts = ["objects", "ten", "rotate", "cars", "scan", "dlib"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts[:-1])
    parser.add_argument("--yolo", help="YOLO11n as ONNX, for an input of 480×640")
    parser.add_argument("--sets", nargs="+", choices=OBJECT_SETS, default=OBJECT_SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    print(get_cpu_description())
    if "objects" in options.parts:
        benchmark_object_detector(options.data, options.sets, options.seeds, options.yolo)
    if "ten" in options.parts:
        benchmark_ten_images(options.data, options.sets, options.seeds)
    if "rotate" in options.parts:
        benchmark_rotation(options.data, options.sets, options.seeds)
    if "cars" in options.parts:
        benchmark_cars(options.data / "uiuc_cars", options.seeds[0])
    if "scan" in options.parts:
        benchmark_scan()
    if "dlib" in options.parts:
        benchmark_dlib(options.data, options.seeds[0])


if __name__ == "__main__":
    main()
