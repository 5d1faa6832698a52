"""Benchmark skbof's speed against other libraries. docs/speed.md explains how to install them."""

import argparse
import functools
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

from harness import get_cpu_description, run_benchmark

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
# Restricts every implementation to AVX2, as on a CPU without later instruction set extensions.
AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+avx",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "OPENCV_CPU_DISABLE": "AVX512-SKX",
    "OPENCV_IPP": "avx2",
}
# The module in cases/ and the generator function of each step. Only a subprocess imports them.
STEPS = {
    "hog": ("features", "generate_hog_benchmarks"),
    "dense": ("features", "generate_dense_sift_benchmarks"),
    "camera": ("features", "generate_large_jpeg_benchmarks"),
    "keypoints": ("features", "generate_keypoint_benchmarks"),
    "nearest": ("encoding", "generate_nearest_word_benchmarks"),
    "codebook": ("encoding", "generate_codebook_benchmarks"),
    "search": ("encoding", "generate_grid_search_benchmarks"),
    "fisher": ("encoding", "generate_fisher_benchmarks"),
    "classifiers": ("encoding", "generate_classifier_benchmarks"),
    "threads": ("process", "generate_threading_benchmarks"),
    "start": ("process", "generate_startup_benchmarks"),
    "compiling": ("process", "generate_compilation_benchmarks"),
}
BLAS_STEPS = {"nearest", "fisher", "classifiers"}
# These steps are too slow to run in both environments. Nearest-word search dominates their
# baseline's time, so they use the environment where that library is fastest in the step "nearest".
SLOW_STEP_BASELINES = {"codebook": "faiss", "search": "scikit-learn"}


def make_environments(force_avx2):
    """Return the environments to benchmark in. The fastest kernels depend on the OpenBLAS build."""
    excluded_names = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"
    base = {name: value for name, value in os.environ.items() if name not in excluded_names}
    base |= SINGLE_THREAD_ENVIRONMENT
    if force_avx2:
        return [base | AVX2_ENVIRONMENT]
    has_avx512 = "avx512f" in Path("/proc/cpuinfo").read_text()
    return [base, base | {"OPENBLAS_CORETYPE": "SkylakeX" if has_avx512 else "Haswell"}]


def run_step_in_subprocess(data_directory, step, env):
    command = [sys.executable, __file__, data_directory, "--child", "--steps", step]
    output = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def run_step(data_directory, step):
    """Return the records of ``step``, by benchmark name and implementation name."""
    module_name, function_name = STEPS[step]
    generate_benchmarks = getattr(importlib.import_module(f"cases.{module_name}"), function_name)
    return {
        benchmark.name: run_benchmark(benchmark)
        for benchmark in generate_benchmarks(data_directory)
    }


@functools.cache
def measure_step(data_directory, step, force_avx2):
    """Return the result of run_step in each environment that is relevant to ``step``."""
    environments = make_environments(force_avx2)
    if step in SLOW_STEP_BASELINES and len(environments) > 1:
        baseline_name = SLOW_STEP_BASELINES[step]
        total_seconds = [
            sum(
                records[baseline_name]["seconds"]
                for records in run.values()
                if baseline_name in records
            )
            for run in measure_step(data_directory, "nearest", force_avx2)
        ]
        environments = [environments[total_seconds.index(min(total_seconds))]]
    if step not in BLAS_STEPS:
        environments = environments[:1]
    return [run_step_in_subprocess(data_directory, step, env) for env in environments]


def format_duration(seconds):
    if seconds >= 1:
        return f"{seconds:.3g} s"
    if seconds >= 1e-3:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds * 1e6:.3g} µs"


def print_benchmark_rows(benchmark_name, runs):
    """Print a row for each baseline, using each implementation's fastest record in ``runs``."""
    fastest_records = {
        name: min((run[benchmark_name][name] for run in runs), key=lambda record: record["seconds"])
        for name in runs[0][benchmark_name]
    }
    skbof_record = fastest_records.pop("skbof")
    for baseline_name, record in fastest_records.items():
        speedup = record["seconds"] / skbof_record["seconds"]
        decimal_count = (speedup < 20) + (speedup < 2)
        print(
            f"| {benchmark_name} | {format_duration(skbof_record['seconds'])} | {baseline_name} | "
            f"{speedup:.{decimal_count}f}× | "
            f"{skbof_record['megabytes']:.0f}, {record['megabytes']:.0f} | {record['check']} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", help="contains scene15/train")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--avx2", action="store_true", help="use no instructions beyond AVX2")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        (step,) = arguments.steps
        print(json.dumps(run_step(arguments.data_directory, step)))
        return
    print(get_cpu_description(), end="\n\n")
    print("| benchmark | skbof | baseline | speedup | peak MB: skbof, baseline | check |")
    print("| --- | ---: | --- | ---: | ---: | --- |")
    for step in arguments.steps:
        runs = measure_step(arguments.data_directory, step, arguments.avx2)
        for benchmark_name in runs[0]:
            print_benchmark_rows(benchmark_name, runs)


if __name__ == "__main__":
    main()
