import pytest

from skbof.datasets import discover_layout


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@pytest.mark.parametrize(
    "expected",
    [
        {"1.png": (None, None), "2.heic": (None, None)},
        {"1.png": (None, None), "cat/2020/1.png": ("cat", None), "dog/1.png": ("dog", None)},
        {"car/1.png": ("car", None), "train/1.png": ("train", None)},
        {"test/1.png": (None, "test"), "train/cat/1.png": ("cat", "train")},
        {"Training/cat/1.png": ("cat", "Training"), "valid/dog/1.png": ("dog", "valid")},
        {"seg_test/a/1.png": ("a", "test"), "seg_train/b/1.png": ("b", "train")},
        {"train/a/1.png": ("a", "train"), "train/b/1.png": ("b", "train")},
        {"archive/pets/cat/1.png": ("cat", None), "archive/pets/dog/1.png": ("dog", None)},
        {"images/train/1.png": (None, "train"), "images/val/1.png": (None, "val")},
        {"cat/1.png": (None, None)},
        {},
    ],
    ids=" ".join,
)
def test_discover_layout_returns_label_and_split_of_each_image(expected, tmp_path):
    create_files(tmp_path, [*expected, "labels/1.txt"])
    assert discover_layout(tmp_path) == [
        (str(tmp_path / name), label, split) for name, (label, split) in expected.items()
    ]


def test_discover_layout_warns_of_images_outside_splits(tmp_path):
    create_files(tmp_path, ["train/good/1.png", "test/bent/1.png", "masks/bent/1.png", "0.png"])
    with pytest.warns(UserWarning, match=r"Skipped 2 images .* \['test', 'train'\]"):
        entries = discover_layout(tmp_path)
    assert [entry[1:] for entry in entries] == [("bent", "test"), ("good", "train")]
