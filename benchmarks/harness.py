"""Interleaved single-threaded timing of skbof and its baselines, and Markdown table output.

Memory measurement requires Linux and glibc.
"""

import ctypes
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

TIME_BUDGET_SECONDS = 1  # For the repeated rounds of one benchmark.
MIN_ROUNDS = 5
MAX_ROUNDS = 200
MAX_REPEAT_SECONDS = 3  # A slower call is timed only once.
# A faster call is repeated at once, since the previous implementation leaves the CPU caches cold.
FAST_CALL_SECONDS = 0.1
FAST_CALL_REPEATS = 2


@dataclass
class Benchmark:
    """One workload, with its skbof implementation and its baseline implementations by name.

    ``compare_outputs(skbof_output, baseline_output)`` returns whether the outputs are equivalent,
    and a summary of the comparison.
    """

    name: str
    run_skbof: Callable
    baselines: dict[str, Callable]
    compare_outputs: Callable


def print_row(*cells):
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*headings):
    """Start a Markdown table, in which all columns but the first are right-aligned."""
    print()
    print_row(*headings)
    print_row("---", *["---:"] * (len(headings) - 1))


def format_percentage(mask):
    """Format the fraction of true values in the Boolean array ``mask``."""
    return f"{mask.mean():.1%}"


def get_cpu_description():
    cpu_info = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", cpu_info, re.MULTILINE))
    return ", ".join(f"{name} {value}" for name, value in fields.items())


def read_memory_megabytes(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


def measure_peak_memory(function):
    """Return the result of ``function()``, and its peak increase of resident memory in MB."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM, the peak resident set size.
    initial_megabytes = read_memory_megabytes("VmRSS")
    result = function()
    return result, read_memory_megabytes("VmHWM") - initial_megabytes


def measure_seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def run_benchmark(benchmark):
    """Return a record for each implementation: minimum time, peak memory and output comparison."""
    implementations = {"skbof": benchmark.run_skbof, **benchmark.baselines}
    benchmark.run_skbof()  # Warm-up, for JIT compilation.
    records = {}
    outputs = {}
    for name, function in implementations.items():
        start = time.perf_counter()
        outputs[name], megabytes = measure_peak_memory(function)
        records[name] = {"seconds": time.perf_counter() - start, "megabytes": megabytes}
        if name != "skbof":
            is_equivalent, summary = benchmark.compare_outputs(outputs["skbof"], outputs.pop(name))
            records[name]["check"] = summary if is_equivalent else f"DIFFERS: {summary}"
    deadline = time.perf_counter() + TIME_BUDGET_SECONDS
    for round_index in range(MAX_ROUNDS):
        if round_index >= MIN_ROUNDS and time.perf_counter() >= deadline:
            break
        for name, function in implementations.items():
            if records[name]["seconds"] > MAX_REPEAT_SECONDS:
                continue
            timings = [measure_seconds(function)]
            if timings[0] < FAST_CALL_SECONDS:
                timings += [measure_seconds(function) for _ in range(FAST_CALL_REPEATS)]
            records[name]["seconds"] = min(records[name]["seconds"], *timings)
    return records
