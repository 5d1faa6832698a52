import copy
import os
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from distributed import Client, LocalCluster
from estimator_contract import EstimatorContract
from numpy.testing import assert_array_equal
from PIL import Image
from skimage import data
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skbof import ImageIndex, SIFTExtractor
from skbof.search._inverted_index import build, shards


def assert_results_equal(actual, expected):
    for name in "indices", "scores", "verified":
        assert_array_equal(actual[name], expected[name])


class TestImageIndexContract(EstimatorContract):
    estimator = ImageIndex(n_words=8, random_state=0, n_jobs=1)
    inference_methods = ("search",)

    def make_dataset(self):
        return [data.camera()[::4, ::4], data.coins()[::2, ::2], data.text()[:, :200]], None

    def compute_outputs(self, model, X):
        return model.search(X, 2).scores


@pytest.fixture(scope="module")
def fitted(photo_paths):
    return ImageIndex(random_state=0).fit(photo_paths)


@pytest.fixture
def index(fitted):
    return copy.deepcopy(fitted)


@pytest.fixture(scope="module")
def expected_results(fitted, queries):
    return fitted.search(queries)


def test_search_ranks_and_verifies_only_source_image(expected_results):
    assert_array_equal(expected_results.indices[:, 0], range(7))
    assert_array_equal(expected_results.verified, np.tile(np.arange(10) == 0, (7, 1)))
    assert_array_equal(np.sort(expected_results.indices[:, :7]), np.tile(range(7), (7, 1)))
    assert (expected_results.indices[:, 7:] == -1).all()
    assert (expected_results.scores[:, 7:] == 0).all()
    assert (np.diff(expected_results.scores) <= 0).all()


def test_search_verifies_query_only_after_add(index, stereo_pair):
    assert not index.search(stereo_pair[1:]).verified.any()
    results = index.add(stereo_pair[:1]).search(stereo_pair[1:], k=2)
    assert results.indices[0, 0] == 7
    assert results.verified.tolist() == [[True, False]]


@pytest.mark.parametrize("n_others", [0, 1, 3])
def test_search_verifies_pair_in_minimal_collection(stereo_pair, photos, n_others):
    results = ImageIndex(random_state=0).fit([*stereo_pair, *photos[:n_others]]).search()
    assert results.indices[:2, 0].tolist() == results.indices[results.verified].tolist() == [1, 0]


def test_search_does_not_verify_shared_logo(photos):
    logo = photos[2][60:130, 80:150]
    first = photos[0].copy()
    first[:70, :70] = logo
    second = photos[6].copy()
    second[-70:, -70:] = logo
    results = ImageIndex(random_state=0).fit([first, photos[1]]).search([second])
    assert results.indices[0, 0] == 0
    assert not results.verified.any()


def test_search_with_smaller_k_returns_prefix(fitted, queries, expected_results):
    results = fitted.search(queries[3:4], k=2)
    assert_results_equal(
        results, {name: values[3:4, :2] for name, values in expected_results.items()}
    )


def test_search_verifies_all_matches_beyond_max_rerank_count(photos):
    crops = [photos[1][i : i + 150, i : i + 150] for i in range(45)]
    index = ImageIndex(random_state=0).fit([*photos[2:], *crops])
    assert index.search(photos[1:2], k=60).verified.sum() == 45


def test_add_and_fit_update_paths_and_length(index, photos, photo_paths):
    index.add([photos[0], Path(photo_paths[1])]).add(pd.Series(photo_paths[2:3], [9])).add([])
    assert index.paths_.tolist() == [*photo_paths, None, *photo_paths[1:3]]
    assert len(index) == 10
    assert index.fit(photos[:2]).paths_.tolist() == [None, None]


def test_add_is_invariant_to_batch_size(photos, queries, monkeypatch):
    batch_index = ImageIndex(random_state=0).fit(photos[:2])
    incremental_index = copy.deepcopy(batch_index)
    results = batch_index.add(photos[2:]).search(queries)
    assert_array_equal(results.indices[:, 0], range(7))
    assert results.verified[:, 0].all()
    monkeypatch.setattr(shards, "SHARD_SIZE", 3)
    for photo in photos[2:]:
        incremental_index.add([photo])
    assert_results_equal(incremental_index.search(queries), results)


def test_fit_extracts_each_image_once_with_partial_sample(photos, queries, monkeypatch):
    extracted_ids = []

    def record_extraction(images, *arguments, **options):
        extracted_ids.extend(map(id, images))
        return build.extract_features(images, *arguments, **options)

    monkeypatch.setattr("skbof.search.index.extract_features", record_extraction)
    monkeypatch.setattr(build, "SAMPLING_BATCH_SIZE", 3)
    monkeypatch.setattr(build, "compute_sample_size", lambda n_words: 1)
    index = ImageIndex(random_state=0).fit(photos).add(queries[:1])
    assert sorted(extracted_ids) == sorted(map(id, [*photos, queries[0]]))
    assert_array_equal(index.search(photos, k=1).indices.ravel(), range(7))
    for invalid_index in range(7):
        with pytest.raises(ValueError, match=f"Image {invalid_index} is None"):
            index.fit(
                [None if i == invalid_index else item[:99, :99] for i, item in enumerate(photos)]
            )


def test_remove_preserves_other_image_ids(index, queries, photo_paths):
    index.remove([1, 4]).remove(4).remove([])
    assert len(index) == 5
    assert index.paths_.tolist() == [
        None if i in (1, 4) else item for i, item in enumerate(photo_paths)
    ]
    results = index.search(queries)
    assert not np.isin(results.indices, [1, 4]).any()
    assert results.indices[results.verified].tolist() == [0, 2, 3, 5, 6]
    results = index.add(photo_paths * 2).search(queries[1:2], k=3)  # This merges the shards.
    assert results.indices[results.verified].tolist() == [8, 15]
    assert len(index) == 19
    assert (index.remove(range(21)).search(queries[:1]).indices == -1).all()


@pytest.mark.parametrize("indices", [[0, 7], [0, -1], [0.0], [True] * 7, "a.png"])
def test_remove_rejects_invalid_indices_atomically(index, indices):
    with pytest.raises(ValueError, match="indices must be"):
        index.remove(indices)
    assert len(index) == 7


def test_search_without_queries_excludes_self_matches(index, photos, queries):
    results = index.add(queries).remove(13).search(k=3)
    assert results.indices[:6, 0].tolist() == [7, 8, 9, 10, 11, 12]
    assert results.indices[7:13, 0].tolist() == [0, 1, 2, 3, 4, 5]
    assert not results.verified[6].any()
    assert (results.indices[13] == -1).all()
    explicit_results = index.search(photos, k=4)
    assert_array_equal(results.scores[:7], explicit_results.scores[:, 1:])


def test_index_accepts_images_without_keypoints(degenerate_images, photos, queries):
    index = (
        ImageIndex(random_state=0).fit(degenerate_images[:3]).add([degenerate_images[3], *photos])
    )
    assert len(index) == 11
    assert (index.search(degenerate_images[:3]).indices == -1).all()
    assert not index.search(degenerate_images).verified.any()
    results = index.search(queries)
    assert results.indices[results.verified].tolist() == list(range(4, 11))
    assert not np.isin(results.indices, range(3)).any()


def test_add_and_fit_roll_back_on_error(index, queries, expected_results, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_SIZE", 4)
    corrupt_path = tmp_path / "corrupt.png"
    corrupt_path.write_bytes(b"not an image")
    for method in index.add, index.fit:
        with pytest.raises(ValueError, match=r"Image 20 \(.*corrupt.png\)"):
            method([queries[0][:60, :60]] * 20 + [corrupt_path])
    assert len(index) == len(index.paths_) == 7
    assert_results_equal(index.search(queries), expected_results)


def test_add_warns_once_at_refit_threshold(index, textures):
    index.add(textures[0][:92])
    with pytest.warns(UserWarning, match="growing to 101 images.*refit"):
        index.add(textures[0][:2])
    assert len(index.add(textures[0][:2])) == 103


def test_search_is_thread_safe_during_add(index, queries, textures):
    with ThreadPoolExecutor(4) as pool:
        searches = []
        for i in range(14):
            pool.submit(index.add, textures[0][i : i + 1])
            searches.append(pool.submit(index.search, [queries[i % 7]], 1))
    assert [search.result().indices[0, 0] for search in searches] == [*range(7)] * 2
    assert len(index) == len(index.paths_) == 21


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_search_is_invariant_to_n_jobs(photos, queries, expected_results, n_jobs):
    assert_results_equal(
        ImageIndex(random_state=0, n_jobs=n_jobs).fit(photos).search(queries), expected_results
    )


# Dask leaves sockets to the garbage collector.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_index_extracts_features_on_dask_workers(textures, tmp_path):
    paths = [str(tmp_path / f"{i}.png") for i in range(80)]
    for path, image in zip(paths, textures[0], strict=False):
        Image.fromarray(image).save(path)

    class PidRecordingExtractor(SIFTExtractor):
        def transform(self, X):
            (tmp_path / f"{os.getpid()}.pid").touch()
            return super().transform(X)

    index = ImageIndex(
        extractor=PidRecordingExtractor(sampling="keypoints", contrast_threshold=0.005),
        random_state=0,
    )
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 2}
    with (
        LocalCluster(n_workers=1, **options) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        results = index.fit(paths[:40]).add(paths[40:]).search(paths[::2])
    (pid_file,) = tmp_path.glob("*.pid")
    assert pid_file.stem != str(os.getpid())
    assert_results_equal(clone(index).fit(paths[:40]).add(paths[40:]).search(paths[::2]), results)


def test_index_round_trips_through_pickle_skops_and_joblib(
    fitted, queries, expected_results, tmp_path
):
    joblib.dump(fitted, tmp_path / "index")
    serialized = skops.io.dumps(fitted)
    untrusted = skops.io.get_untrusted_types(data=serialized)
    assert not [name for name in untrusted if "._" in name]
    for index in (
        pickle.loads(pickle.dumps(fitted)),
        skops.io.loads(serialized, trusted=untrusted),
        joblib.load(tmp_path / "index", mmap_mode="r"),
    ):
        assert_results_equal(index.search(queries), expected_results)
        assert len(index.remove(0).add(queries)) == 13


def test_verbose_displays_progress_bars(photos, capsys):
    ImageIndex(verbose=True).fit(photos[:2]).add(photos[2:3]).search()
    stderr = capsys.readouterr().err
    assert all(description in stderr for description in ("Sampling", "Indexing", "Searching"))


def test_index_rejects_invalid_input(fitted, photos):
    for options, message in [
        ({"n_words": "many"}, "n_words"),
        ({"n_words": 2**16 + 1}, "n_words"),
        ({"n_words": 5000}, "too few keypoints"),
        ({"extractor": SIFTExtractor()}, "sampling='keypoints'"),
    ]:
        with pytest.raises(ValueError, match=message):
            ImageIndex(**options).fit(photos[:2])
    with pytest.raises(ValueError, match="empty"):
        ImageIndex().fit([])
    with pytest.raises(ValueError, match=r"\(300, 300, 3\) is one image"):
        fitted.search(photos[0])
    with pytest.raises(ValueError, match="one image or path"):
        fitted.search("photo.png")
    with pytest.raises(ValueError, match="k must be"):
        fitted.search(k=0)
    with pytest.raises(ValueError, match="smaller k"):
        fitted.search(k=2**31 - 1)
    for method in "add", "remove", "search", "save":
        with pytest.raises(NotFittedError):
            getattr(ImageIndex(), method)([])


def test_index_has_no_routable_metadata():
    assert not [name for name in dir(ImageIndex) if re.fullmatch(r"set_\w+_request", name)]


def test_upgrade_migrates_format_2_pickle(fitted):
    path = Path(__file__).parents[1] / "stored" / "ImageIndex.pickle"
    index, _ = pickle.loads(path.read_bytes())
    assert vars(index).keys() == vars(fitted).keys()
    assert index._vocabulary.keys() == fitted._vocabulary.keys()
    assert index._shards[0].keys() == fitted._shards[0].keys()
