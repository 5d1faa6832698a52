import json
import pickle
import shutil
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from skimage import data

from skbof import ImageIndex, SIFTExtractor
from skbof.search._inverted_index import serialization
from skbof.search._inverted_index.vocabulary import MIN_APPROXIMATE_WORDS

# Never regenerate this file: every release must load it. It indexes scikit-image's camera and coins
# (by path), astronaut (removed) and chelsea (added as an array).
FORMAT_1_PATH = Path(__file__).parents[1] / "format-1.index"


@pytest.fixture(scope="module")
def fitted(photo_paths, photos):
    return ImageIndex(random_state=np.int64(0)).fit(photo_paths[:6]).add(photos[6:])


@pytest.fixture(scope="module")
def approximate_index(photos):
    """An index with enough words and descriptors to have a coarse quantizer."""
    images = [np.rot90(photo[::-1], k) for photo in photos for k in range(2)]
    images += [photo[5:, 3:] for photo in photos]
    return ImageIndex(n_words=MIN_APPROXIMATE_WORDS, random_state=0).fit(photos + images)


@pytest.fixture
def path(fitted, tmp_path):
    fitted.save(tmp_path / "index")
    return tmp_path / "index"


@pytest.fixture
def lazy_checksums(monkeypatch):
    monkeypatch.setattr(serialization, "MAX_EAGER_CHECK_BYTES", 0)


def test_load_reads_format_1_file():
    index = ImageIndex.load(FORMAT_1_PATH)
    assert index.paths_.tolist() == ["camera.png", "coins.png", None, None]
    assert (len(index), index.n_words_, index.extractor.max_keypoints) == (3, 32, 150)
    results = index.search(
        [np.rot90(data.camera()), data.coins()[30:], data.astronaut(), data.chelsea()]
    )
    assert results.verified.sum(axis=1).tolist() == [1, 1, 0, 1]
    assert results.indices[results.verified].tolist() == [0, 1, 3]
    assert index.add([data.astronaut()]).search([data.astronaut()]).indices[0, 0] == 4


@pytest.mark.parametrize("mmap", [False, True])
def test_loaded_index_returns_same_results(fitted, path, queries, mmap):
    loaded = ImageIndex.load(path, mmap=mmap)
    assert loaded.get_params() == fitted.get_params()
    assert_array_equal(loaded.paths_, fitted.paths_)
    for index in loaded, pickle.loads(pickle.dumps(loaded)):
        for name, values in fitted.search(queries).items():
            assert_array_equal(index.search(queries)[name], values)


@pytest.mark.parametrize("mmap", [False, True])
def test_loaded_index_keeps_coarse_quantizer(approximate_index, queries, tmp_path, mmap):
    approximate_index.save(tmp_path / "index")
    loaded = ImageIndex.load(tmp_path / "index", mmap=mmap)
    assert_equal(loaded._vocabulary["quantizer"], approximate_index._vocabulary["quantizer"])
    results = loaded.search(queries)
    assert_equal(dict(results), dict(approximate_index.search(queries)))
    assert results.verified[:, 0].all()


@pytest.mark.parametrize(
    ("name", "value"), [("words", -1), ("words", MIN_APPROXIMATE_WORDS), ("offsets", 0)]
)
def test_load_rejects_invalid_candidate_lists(approximate_index, tmp_path, name, value):
    index = pickle.loads(pickle.dumps(approximate_index))
    index._vocabulary["quantizer"]["candidates"][name][1] = value
    index.save(tmp_path / "index")
    with pytest.raises(ValueError, match="corrupt"):
        ImageIndex.load(tmp_path / "index")


@pytest.mark.parametrize(
    "edit_content", [lambda old: b"", lambda old: old[::-1], lambda old: old * 2]
)
def test_mapped_index_rejects_overwritten_file(path, queries, edit_content):
    index = ImageIndex.load(path, mmap=True)
    path.write_bytes(edit_content(path.read_bytes()))
    operations = {index.search: queries, index.add: queries, index.remove: 0, index.save: path}
    for operation, argument in (operations | {len: index, pickle.dumps: index}).items():
        with pytest.raises(ValueError, match="overwritten"):
            operation(argument)
    assert len(index.fit(queries[:2])) == 2


@pytest.mark.parametrize(
    "overwrite", [joblib.dump, lambda _, path: shutil.copy(FORMAT_1_PATH, path)]
)
def test_loaded_index_is_unaffected_by_overwriting_its_file(path, queries, overwrite):
    index = ImageIndex.load(path)
    overwrite(index, path)
    assert_array_equal(index.search(queries, k=1).indices.ravel(), range(7))
    if overwrite is joblib.dump:
        assert_array_equal(joblib.load(path).search(queries, k=1).indices.ravel(), range(7))


def test_mapped_index_is_usable_in_workers_after_save_replaces_its_file(path, queries):
    index = ImageIndex.load(path, mmap=True)
    ImageIndex.load(FORMAT_1_PATH).save(path)
    (results,) = joblib.Parallel(2, max_nbytes=None)([joblib.delayed(index.search)(queries, 1)])
    assert_array_equal(results.indices.ravel(), range(7))


def test_slow_save_does_not_replace_later_save(path, queries, monkeypatch):
    index = ImageIndex.load(path)
    first_started = threading.Event()
    second_finished = threading.Event()

    def write_delayed(*arguments):
        if not first_started.is_set():
            first_started.set()
            second_finished.wait(timeout=0.5)
        serialization.write_index(*arguments)

    monkeypatch.setattr("skbof.search.index.write_index", write_delayed)
    with ThreadPoolExecutor(1) as pool:
        first_save = pool.submit(index.add(queries[:1]).save, path)
        assert first_started.wait(timeout=30)
        index.add(queries[1:2]).save(path)
        second_finished.set()
        first_save.result()
    assert len(ImageIndex.load(path)) == 9


@pytest.mark.parametrize("mmap", [False, True])
def test_concurrent_add_remove_save_and_search(path, queries, photo_paths, mmap):
    index = ImageIndex.load(path, mmap=mmap)

    def replace_image(image_id):
        index.add([photo_paths[image_id]]).remove(image_id).save(path)
        for reader in index, ImageIndex.load(path), pickle.loads(pickle.dumps(index)):
            results = reader.search([queries[image_id]], k=1)
            assert reader.paths_[results.indices[0, 0]] == photo_paths[image_id]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(replace_image, range(7)))
    loaded = ImageIndex.load(path)
    assert len(loaded) == 7
    assert sorted(loaded.paths_[7:]) == sorted(photo_paths)


@pytest.mark.parametrize("mmap", [False, True])
def test_save_replaces_source_file_of_loaded_index(path, queries, stereo_pair, mmap):
    original_content = path.read_bytes()
    index = ImageIndex.load(path, mmap=mmap).add(stereo_pair[:1]).remove([0, 1, 2])
    assert path.read_bytes() == original_content
    index.save(path)
    assert path.stat().st_size < len(original_content)
    assert b"astronaut" in original_content
    assert b"astronaut" not in path.read_bytes()
    assert list(path.parent.iterdir()) == [path]
    for reader in index, ImageIndex.load(path):
        results = reader.search([*queries, stereo_pair[1]])
        assert results.indices[results.verified].tolist() == [3, 4, 5, 6, 7]
        assert (len(reader), len(reader.paths_)) == (5, 8)


def test_save_preserves_custom_extractor_without_keypoints(degenerate_images, photos, tmp_path):
    extractor = SIFTExtractor(sampling="keypoints", color="opponent", resize=(150, 150))
    rng = np.random.RandomState(0)
    ImageIndex(64, extractor=extractor, random_state=rng).fit(degenerate_images[:2]).save(
        tmp_path / "a"
    )
    loaded = ImageIndex.load(tmp_path / "a")
    assert loaded.extractor.get_params() == extractor.get_params()
    assert loaded.add(photos[:2]).search(photos[:1]).indices[0, 0] == 2


def test_save_writes_documented_format(fitted, path):
    content = path.read_bytes()
    magic, version, _, length = struct.unpack_from("<8sIIQ", content)
    header = json.loads(content[24 : 24 + length])
    assert (magic, version, header["paths"]) == (b"SKBOFIDX", 2, fitted.paths_.tolist())
    assert content[24 + length :].startswith(fitted._vocabulary["projection"].tobytes())
    assert [n_images for n_images, _, _ in header["shards"]] == [6, 1]
    assert all(
        18 * entries + 14 * keypoints <= 32_000 * n for n, entries, keypoints in header["shards"]
    )


def test_load_rejects_bit_flips_and_truncation(tmp_path):
    content = FORMAT_1_PATH.read_bytes()
    path = tmp_path / "index"
    byte_offsets = [*range(0, 40, 3), *range(40, len(content) - 8, len(content) // 60)]
    flipped = [content[:i] + bytes([content[i] ^ 4]) + content[i + 1 :] for i in byte_offsets]
    for corrupt_content in (
        *flipped,
        *(content[:i] for i in byte_offsets),
        content + b"\0",
        pickle.dumps([1]),
    ):
        path.write_bytes(corrupt_content)
        with pytest.raises(ValueError, match=r"index is .*corrupt"):
            ImageIndex.load(path)


def write_with_edited_header(path, edit_text):
    """Write the stored index with an edited header and the checksum that matches it."""
    content = FORMAT_1_PATH.read_bytes()
    magic, version, _, length = serialization.PREAMBLE.unpack_from(content)
    text = edit_text(content[24 : 24 + length].decode()).encode()
    text += b" " * (-len(text) % 8)
    arrays = content[24 + length :]
    first_payload_array = ImageIndex.load(FORMAT_1_PATH)._shards[0]["image_ids"].tobytes()
    checksum = zlib.crc32(text + arrays[: arrays.index(first_payload_array)])
    path.write_bytes(
        serialization.PREAMBLE.pack(magic, version, checksum, len(text)) + text + arrays
    )


def test_malformed_header_raises_corrupt_file_error(tmp_path):
    path = tmp_path / "index"
    write_with_edited_header(path, lambda text: f" {text}")
    assert len(ImageIndex.load(path)) == 3
    content = FORMAT_1_PATH.read_bytes()
    header = json.loads(content[24 : 24 + serialization.PREAMBLE.unpack_from(content)[3]])
    edits = [{key: value} for key in header for value in (None, -1, 1.5, "abcd", [], [[1]], {})]
    edits += [
        {"paths": [1, 2, 3, 4]},
        {"working_directory": 3},
        *({"quantizer": sizes} for sizes in (0, [], [0, 0], [2, 1], [1, 6], ["1", 6])),
        {"parameters": header["parameters"] | {"colour": 1}},
        {"parameters": header["parameters"] | {"random_state": [0]}},
        {"extractor": header["extractor"] | {"max_size": "large"}},
        {"extractor": header["extractor"] | {"color": "opponent"}},
    ]
    texts = ["[" * 200_000, '{"a":' * 200_000, "[]", "null", "9" * 5000]
    texts += [json.dumps(header | edit) for edit in edits]
    texts += [json.dumps({k: v for k, v in header.items() if k != missing}) for missing in header]
    for text in texts:
        write_with_edited_header(path, lambda _, text=text: text)
        with pytest.raises(ValueError, match="index is corrupt"):
            ImageIndex.load(path)


@pytest.mark.usefixtures("lazy_checksums")
@pytest.mark.parametrize("name", serialization.PAYLOAD_ARRAYS)
def test_large_mapped_file_is_verified_on_access(fitted, path, photos, name):
    content = path.read_bytes()
    array_bytes = fitted._shards[0][name].tobytes()
    path.write_bytes(content.replace(array_bytes, b"\xff" * len(array_bytes)))
    with pytest.raises(ValueError, match="corrupt"):
        ImageIndex.load(path)
    index = ImageIndex.load(path, mmap=True)
    for operation in lambda: index.search(photos[:1]), index.search, lambda: index.add(photos):
        with pytest.raises(ValueError, match="corrupt"):
            operation()
    assert len(index) == 7


def test_load_rejects_out_of_bounds_offsets_with_valid_checksum(path):
    index = ImageIndex.load(path)
    list_offsets = index._shards[0]["list_offsets"].copy()
    list_offsets[5] = 2**31 - 1
    index._shards[0]["list_offsets"] = list_offsets
    index.save(path.with_name("edited"))
    with pytest.raises(ValueError, match="corrupt"):
        ImageIndex.load(path.with_name("edited"))


def test_load_rejects_newer_format_and_missing_file(path):
    path.write_bytes(b"SKBOFIDX\3" + path.read_bytes()[9:])
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade"):
        ImageIndex.load(path)
    with pytest.raises(FileNotFoundError):
        ImageIndex.load(path.with_name("missing"))
