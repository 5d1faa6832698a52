"""Out-of-core training on a Dask cluster. Requires Dask: pip install "skbof[dask]".

Usage: python large_collection.py [directory with one subdirectory of images per class]
"""

import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
from distributed import Client, LocalCluster
from PIL import Image
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils import gen_batches

from skbof import BatchTransformer, BoFEncoder, MultinomialLogNB, SIFTExtractor
from skbof.datasets import load_image_folder, load_textures

# Small, so that the sample dataset has several chunks. Use as many rows as easily fit in memory.
CHUNK_SIZE = 100


def write_sample_dataset(directory):
    textures = load_textures()
    for index, class_name in enumerate(textures.target_names[textures.target]):
        Path(directory, class_name).mkdir(exist_ok=True)
        Image.fromarray(textures.data[index]).save(Path(directory, class_name, f"{index}.png"))
    return directory


def train_classifier(directory):
    # Only paths are sent to the workers, so every worker needs read access to the files.
    paths, y = load_image_folder(directory, return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(paths, y, stratify=y, random_state=0)

    # The codebook is fitted on the client, on a subsample. Other descriptors stay on the workers.
    bof_pipeline = make_pipeline(SIFTExtractor(max_size=256), BoFEncoder(200, random_state=0))
    encoder = BatchTransformer(bof_pipeline, max_fit_samples=200, random_state=0).fit(X_train)

    # Naive Bayes only accumulates counts, so each chunk can be discarded after partial_fit.
    naive_bayes = MultinomialLogNB()
    classes = np.unique(y)
    for rows in gen_batches(len(X_train), CHUNK_SIZE):
        naive_bayes.partial_fit(encoder.transform(X_train[rows]), y_train[rows], classes)
        print(f"Trained on {rows.stop} of {len(X_train)} images")

    chunks = gen_batches(len(X_test), CHUNK_SIZE)
    y_pred = np.concatenate(
        [naive_bayes.predict(encoder.transform(X_test[rows])) for rows in chunks]
    )
    print(f"Test accuracy: {np.mean(y_pred == y_test):.1%}")


# Each worker process imports this file, and must not start a cluster of its own.
if __name__ == "__main__":
    # For a multi-node cluster, pass the scheduler address to Client instead.
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "threads_per_worker": 1,
    }
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        LocalCluster(n_workers=2, **cluster_options) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        directory = sys.argv[1] if len(sys.argv) > 1 else write_sample_dataset(temporary_directory)
        train_classifier(directory)
