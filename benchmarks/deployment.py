"""Start-up time, latency and memory of the command line, for docs/deployment.md. Requires Linux.

Usage: python benchmarks/deployment.py DATA WORK {compile,train,latency,memory}

Run the steps in that order. WORK holds the models. `compile` needs NUMBA_CACHE_DIR to name an
empty directory, which the later steps then read.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from harness import get_cpu_description, measure_seconds, print_header, print_row

from skbof import load_model
from skbof.datasets import list_images

# For each task, the data set of `skbof train` and the directory of the images to predict.
DATASETS = {
    "classifier": ("dtd10/train", "dtd10/test"),
    "detector": ("bccd", "bccd/JPEGImages"),
    "anomaly": ("mvtec/bottle", "mvtec/bottle/test"),
}
STARTUP_REPEATS = 3
LATENCY_IMAGE_COUNT = 30
STREAM_IMAGE_COUNTS = 100, 500


class ProcessUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def run_skbof(*arguments, stdin_text=""):
    """Run the command in a new process, and return its resource usage."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "skbof", *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        process.stdin.write(os.fsencode(stdin_text))
        process.stdin.close()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return ProcessUsage(time.perf_counter() - start, cpu_seconds, usage.ru_maxrss / 1024)


def count_cached_kernels():
    return len(list(Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*.nbc")))


def measure_compilation(data_directory, work_directory):
    """Time each task's compilation. A later task reuses the kernels of the earlier ones."""
    cache_directory = Path(os.environ["NUMBA_CACHE_DIR"])
    print_header("compile", "CPU time, s", "peak memory, MB", "kernels", "cache, MB")
    for target in *DATASETS, "audit":
        usage = run_skbof("compile", target, "--quiet")
        cache_bytes = sum(path.stat().st_size for path in cache_directory.rglob("*.nb?"))
        figures = (
            usage.cpu_seconds,
            usage.peak_megabytes,
            count_cached_kernels(),
            cache_bytes / 2**20,
        )
        print_row(target, *map(round, figures))


def train_models(data_directory, work_directory):
    """Train on real images, and count the kernels that `skbof compile` has missed."""
    print_header("train", "CPU time, s", "peak memory, MB", "model, MB", "kernels compiled")
    for task, (dataset_name, _) in DATASETS.items():
        initial_count = count_cached_kernels()
        model_path = work_directory / task
        usage = run_skbof("train", task, data_directory / dataset_name, "-qo", model_path)
        megabytes = f"{model_path.stat().st_size / 2**20:.1f}"
        compiled_count = count_cached_kernels() - initial_count
        print_row(task, *map(round, usage[1:]), megabytes, compiled_count)


def measure_latency(data_directory, work_directory):
    """Time a new process on one file, and then one file per call in a running process."""
    help_seconds = min(run_skbof("--help").seconds for _ in range(STARTUP_REPEATS))
    print(f"skbof --help: {help_seconds:.2f} s")
    paths_by_task = {
        task: list_images(data_directory / image_directory)[: LATENCY_IMAGE_COUNT + 1]
        for task, (_, image_directory) in DATASETS.items()
    }
    # This precedes the loading of models, because a child inherits its parent's peak memory.
    print_header("predict, new process", "time, s", "peak memory, MB")
    for task, paths in paths_by_task.items():
        arguments = "predict", work_directory / task, paths[0], "--quiet"
        usage = min(run_skbof(*arguments) for _ in range(STARTUP_REPEATS))
        print_row(task, f"{usage.seconds:.1f}", round(usage.peak_megabytes))
    print_header("predict, running process", "median, ms", "maximum, ms")
    for task, paths in paths_by_task.items():
        model = load_model(work_directory / task)
        _, *seconds = [measure_seconds(model.predict, [path]) for path in paths]
        print_row(task, round(1000 * statistics.median(seconds)), round(1000 * max(seconds)))


def measure_streaming_memory(data_directory, work_directory):
    print_header("predict", *(f"peak memory, {count:,} files, MB" for count in STREAM_IMAGE_COUNTS))
    for task, (_, image_directory) in DATASETS.items():
        paths = itertools.cycle(list_images(data_directory / image_directory))
        arguments = "predict", work_directory / task, "-", "--quiet"
        usages = [
            run_skbof(*arguments, stdin_text="\n".join(itertools.islice(paths, count)))
            for count in STREAM_IMAGE_COUNTS
        ]
        print_row(task, *(round(usage.peak_megabytes) for usage in usages))


STEPS = {
    "compile": measure_compilation,
    "train": train_models,
    "latency": measure_latency,
    "memory": measure_streaming_memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("step", choices=STEPS)
    options = parser.parse_args()
    print(get_cpu_description())
    STEPS[options.step](options.data_directory, options.work_directory)
