import copy
import os
import pickle
from unittest.mock import Mock

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skbof import BoFEncoder, DescriptorSets, MultinomialLogNB
from skbof.encoding import bof

ARRAY_NAMES = "descriptors", "offsets", "keypoints", "image_shapes"
VALID_ARRAYS = {
    "descriptors": np.arange(12, dtype=np.uint8).reshape(6, 2),
    "offsets": [0, 3, 3, 4, 6],
    "keypoints": np.arange(24.0).reshape(6, 4),
    "image_shapes": [(10, 11), (20, 21), (30, 31), (40, 41)],
}


@pytest.fixture
def sets():
    return DescriptorSets(**VALID_ARRAYS)


def assert_sets_equal(actual, expected):
    assert type(actual) is type(expected) is DescriptorSets
    for name in ARRAY_NAMES:
        assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)


@pytest.mark.parametrize(
    "key",
    [
        slice(1, 3),
        slice(None, None, -2),
        slice(0),
        [3, 0, 0],
        np.array([-1, 1]),
        np.array([True, False, True, True]),
        (np.array([2, 3]), ...),
    ],
    ids=repr,
)
def test_getitem_selects_descriptors_keypoints_and_shapes(sets, key):
    indices = np.arange(4)[key]
    subset = sets[key]
    rows = [row for i in indices for row in range(*VALID_ARRAYS["offsets"][i : i + 2])]
    assert subset.shape == (len(indices),)
    assert [len(item) for item in subset] == [len(sets[i]) for i in indices]
    assert_array_equal(subset.descriptors, VALID_ARRAYS["descriptors"][rows])
    assert_array_equal(subset.keypoints, VALID_ARRAYS["keypoints"][rows])
    assert_array_equal(subset.image_shapes, np.array(VALID_ARRAYS["image_shapes"])[indices])


def test_copy_pickle_and_concatenation_preserve_all_arrays(sets):
    copies = sets.copy(), copy.copy(sets), copy.deepcopy(sets), pickle.loads(pickle.dumps(sets))
    for result in *copies, sets[:1] + sets[1:]:
        assert_sets_equal(result, sets)
    with pytest.raises(ValueError, match="lose"):
        sets + DescriptorSets.from_arrays(sets)


def test_descriptor_sets_reject_mutation(sets):
    for mutate in sets.pop, sets.reverse, lambda: sets.append(None), lambda: sets.__delitem__(0):
        with pytest.raises(TypeError, match="read-only"):
            mutate()
    with pytest.raises(ValueError, match="read-only"):
        sets[0][0, 0] = 1
    with pytest.raises(AttributeError):
        sets.offsets = [0, 99]


def test_asarray_pads_with_nan(sets):
    array = np.asarray(sets)
    assert_array_equal(array[0], sets[0])
    assert_array_equal(np.isnan(array).all(axis=2).sum(axis=1), [0, 3, 2, 1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("offsets", [0, 3, 3, 4, 7]),
        ("offsets", [1, 3, 3, 4, 6]),
        ("offsets", [0, 5, 3, 4, 6]),
        ("offsets", [0, -3, 3, 4, 6]),
        ("offsets", np.array([0, 2**63, 3, 4, 6], np.uint64)),
        ("offsets", [0.0, 3, 3, 4, 6]),
        ("offsets", np.array([], int)),
        ("descriptors", np.zeros(6)),
        ("descriptors", np.zeros((6, 0))),
        ("descriptors", np.full((6, 2), "a")),
        ("descriptors", np.full((6, 2), np.nan)),
        ("keypoints", np.zeros((5, 4))),
        ("keypoints", np.zeros((6, 2))),
        ("keypoints", np.full((6, 4), np.inf)),
        ("image_shapes", [(1, 1)]),
        ("image_shapes", [(0, 1)] * 4),
    ],
)
def test_init_and_load_reject_invalid_arrays(name, value, tmp_path):
    with pytest.raises(ValueError, match=name):
        DescriptorSets(**VALID_ARRAYS | {name: value})
    np.savez(tmp_path / "invalid.npz", format_version=1, **VALID_ARRAYS | {name: value})
    with pytest.raises(ValueError, match=f"invalid.npz.*{name}"):
        DescriptorSets.load(tmp_path / "invalid.npz")


def test_from_arrays_error_includes_image_index():
    with pytest.raises(ValueError, match="Image 2 has descriptors of width 3"):
        DescriptorSets.from_arrays([np.ones((1, 2)), None, np.ones((1, 3))])
    with pytest.raises(ValueError, match="Image 2 has NaN"):
        DescriptorSets.from_arrays([np.ones((1, 2)), [], [[1, np.nan]]])
    with pytest.raises(ValueError, match="one row for each"):
        DescriptorSets.from_arrays([np.ones((2, 2)), None], [np.ones((1, 4))] * 2)


def test_save_and_load_round_trip(sets, tmp_path):
    for original in sets, sets[:0], DescriptorSets.from_arrays([np.ones((2, 3), "f2"), None]):
        original.save(tmp_path / "no suffix")
        assert_sets_equal(DescriptorSets.load(tmp_path / "no suffix"), original)
    assert [file.name for file in tmp_path.iterdir()] == ["no suffix"]


def test_save_preserves_existing_file_on_error(sets, tmp_path, monkeypatch):
    def raise_disk_full(file, **arrays):
        file.write(b"partial")
        raise OSError("No space left on device")

    sets.save(tmp_path / "sets.npz")
    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        sets[:1].save(tmp_path / "sets.npz")
    assert_sets_equal(DescriptorSets.load(tmp_path / "sets.npz"), sets)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.skipif(os.name != "posix", reason="Windows has no POSIX permission bits.")
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_save_preserves_permissions_of_existing_file(sets, tmp_path, mode):
    path = tmp_path / "sets.npz"
    path.touch()
    path.chmod(mode)
    sets.save(path)
    assert path.stat().st_mode & 0o777 == mode


def test_load_rejects_corrupt_and_unsupported_files(sets, tmp_path):
    path = tmp_path / "sets.npz"
    sets.save(path)
    for content in b"", path.read_bytes()[:-40], pickle.dumps(sets):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"Cannot load .*sets\.npz"):
            DescriptorSets.load(path)
    for arrays, expected_message in [
        (VALID_ARRAYS, "format_version"),
        (VALID_ARRAYS | {"format_version": 2}, "newer skbof"),
        (VALID_ARRAYS | {"format_version": 1, "keypoints": np.array([{}])}, "pickle"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(ValueError, match=expected_message):
            DescriptorSets.load(path)


def make_large_sets(rng):
    descriptors = rng.integers(0, 256, (60, 16), np.uint8)
    return DescriptorSets(descriptors, [0, 20, 60], rng.random((60, 4)), [[9, 9], [8, 8]])


@pytest.mark.parametrize("name", ["descriptors", "offsets", "keypoints", "image_shapes"])
def test_joblib_hash_depends_on_every_array(name):
    sets = make_large_sets(np.random.default_rng(0))
    names = "descriptors", "offsets", "keypoints", "image_shapes"
    arrays = {key: getattr(sets, key).copy() for key in names}
    assert joblib.hash(DescriptorSets(**arrays)) == joblib.hash(sets)
    arrays[name].flat[-2] += 1
    assert joblib.hash(DescriptorSets(**arrays)) != joblib.hash(sets)


def test_joblib_hash_depends_on_descriptor_dtype():
    descriptors = np.ones((4, 8), np.uint8)
    hashes = {joblib.hash(DescriptorSets(descriptors.view(kind), [0, 4])) for kind in "Bb"}
    assert len(hashes) == 2


@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_joblib_stores_plain_arrays(tmp_path, mmap_mode):
    sets = make_large_sets(np.random.default_rng(0))
    joblib.dump(sets, tmp_path / "sets")
    assert b"hashing" not in (tmp_path / "sets").read_bytes() + pickle.dumps(sets)
    loaded = joblib.load(tmp_path / "sets", mmap_mode=mmap_mode)
    for result in loaded, copy.copy(sets), copy.deepcopy(sets):
        assert type(result.descriptors) is np.ndarray
        assert_array_equal(result.descriptors.view(np.uint8), sets.descriptors)
        assert_array_equal(result.keypoints, sets.keypoints)


def test_pipeline_memory_fits_one_codebook_per_fold(tmp_path, monkeypatch):
    descriptors = np.random.default_rng(0).integers(0, 256, (80, 8), np.uint8)
    sets = DescriptorSets(descriptors, np.arange(0, 81, 10))
    fit_kmeans = Mock(wraps=bof.fit_kmeans)
    monkeypatch.setattr(bof, "fit_kmeans", fit_kmeans)
    pipeline = make_pipeline(
        BoFEncoder(4, random_state=0), MultinomialLogNB(), memory=str(tmp_path)
    )
    search = GridSearchCV(pipeline, {"multinomiallognb__alpha": [0.1, 1, 10]}, cv=2, refit=False)
    search.fit(sets, [0, 1] * 4)
    assert fit_kmeans.call_count == 2
