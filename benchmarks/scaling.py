"""Benchmark BatchTransformer against the file count: linear time, and nearly constant memory."""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from harness import get_cpu_description, measure_seconds
from sklearn.pipeline import make_pipeline

from skbof import BatchTransformer, BoFEncoder, SIFTExtractor
from skbof.datasets import load_image_folder


def measure_transformer(paths):
    """Return the fit and transform times in seconds, and the peak memory of the process in MB."""
    pipeline = make_pipeline(SIFTExtractor(step=4), BoFEncoder(512, random_state=0))
    transformer = BatchTransformer(pipeline, random_state=0)
    transformer.fit_transform(paths[:10])  # Warm-up, which loads the compiled kernels.
    fit_seconds = measure_seconds(transformer.fit, paths)
    transform_seconds = measure_seconds(transformer.transform, paths)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return fit_seconds, transform_seconds, peak_megabytes


def measure_in_subprocess(paths, file_count):
    with ProcessPoolExecutor(1) as executor:
        return executor.submit(measure_transformer, np.resize(paths, file_count)).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_directory", help="images in subdirectories, repeated as needed")
    dataset = load_image_folder(parser.parse_args().image_directory)
    paths = np.random.default_rng(0).permutation(dataset.data)
    print(get_cpu_description(), end="\n\n")
    print("| files | fit, s | transform, s | peak MB |\n| --- | ---: | ---: | ---: |")
    measure_in_subprocess(paths, 10)  # Warm-up, which fills the JIT cache.
    rows = {f"{count:,}": measure_in_subprocess(paths, count) for count in (2_000, 20_000)}
    rows["ratio"] = np.divide(rows["20,000"], rows["2,000"])
    for name, values in rows.items():
        print(f"| {name} |", " | ".join(f"{value:.3g}" for value in values), "|")


if __name__ == "__main__":
    main()
