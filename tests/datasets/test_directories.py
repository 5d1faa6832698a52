"""Listing of image directories, with and without class subdirectories."""

import io
import tracemalloc

import pytest
import tifffile
from PIL import Image

from skbof.datasets import check_images, list_images, load_image_folder


def write_files(root, *names, content=None):
    if content is None:
        Image.new("L", (8, 8)).save(file := io.BytesIO(), "PNG")
        content = file.getvalue()
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


IMAGE_NAMES = ["a $x$/9.png", "b/1.png", "b/2.png", "b/more/0.png"]


@pytest.fixture
def dataset_directory(tmp_path):
    hidden_names = "a $x$/._9.png", "b/.ipynb_checkpoints/1.png", "__MACOSX/b/1.png", ".git/1.png"
    write_files(tmp_path, *IMAGE_NAMES[::-1], *hidden_names, "b/folder.ico", "b/1.THM")
    non_image_names = (
        "b/.DS_Store",
        "b/Thumbs.db",
        "b/README",
        "b/1.txt",
        "b/1.png.json",
        "README.md",
    )
    write_files(tmp_path, *non_image_names, "labels/1.xml", content=b"text")
    return tmp_path


def test_loaders_list_only_images(dataset_directory):
    dataset = load_image_folder(dataset_directory)
    assert (
        list(dataset.data)
        == list(list_images(dataset_directory))
        == [str(dataset_directory / name) for name in IMAGE_NAMES]
    )
    assert dataset.target_names.tolist() == ["a $x$", "b"]
    assert dataset.target.tolist() == [0, 1, 1, 1]
    X, y = load_image_folder(str(dataset_directory), return_X_y=True)
    assert (list(X), list(y)) == (list(dataset.data), ["a $x$", "b", "b", "b"])


def test_list_images_requires_no_class_directories(dataset_directory, monkeypatch):
    monkeypatch.chdir(dataset_directory)
    assert list(list_images("b")) == [str(dataset_directory / name) for name in IMAGE_NAMES[1:]]
    assert len(list_images("labels")) == 0
    with pytest.raises(FileNotFoundError):
        list_images("missing")


def test_load_image_folder_follows_symlinks_except_cycles(dataset_directory):
    (dataset_directory / "c").symlink_to(dataset_directory / "a $x$")
    (dataset_directory / "b" / "up").symlink_to(dataset_directory)
    assert list(load_image_folder(dataset_directory).target) == [0, 1, 1, 1, 2]


def test_load_image_folder_reports_images_outside_class_directories(dataset_directory):
    with pytest.warns(UserWarning, match="2 images .* no class"):
        load_image_folder(dataset_directory / "b")
    with pytest.raises(ValueError, match="one subdirectory per class"):
        load_image_folder(dataset_directory / "a $x$")


def test_load_image_folder_keeps_index_of_empty_class(dataset_directory):
    write_files(dataset_directory, "aa/.gitkeep", "aa/Thumbs.db")
    with pytest.warns(UserWarning, match=r"empty or missing: \['aa'\]"):
        dataset = load_image_folder(dataset_directory)
    assert dataset.target_names.tolist() == ["a $x$", "aa", "b"]
    assert dataset.target.tolist() == [0, 2, 2, 2]


def test_classes_parameter_selects_and_orders_classes(dataset_directory):
    write_files(dataset_directory, "other/1.heic", "7/1.png", content=b"")
    with pytest.warns(UserWarning, match=r"empty or missing: \['missing'\]"):
        dataset = load_image_folder(dataset_directory, classes=["b", "missing", 7])
    assert dataset.target_names.tolist() == ["b", "missing", "7"]
    assert dataset.target.tolist() == [0, 0, 0, 2]
    assert dataset.data[-1] == str(dataset_directory / "7" / "1.png")


@pytest.mark.parametrize("classes", ["b", [], ["b", "b"], {"b"}, 3, ["missing"]])
def test_load_image_folder_rejects_invalid_classes(dataset_directory, classes):
    with pytest.raises(ValueError, match=r"classes must be|among \['missing'\]"):
        load_image_folder(dataset_directory, classes=classes)


@pytest.mark.parametrize(
    "names",
    [
        ["train", "val", "Test"],
        ["Training", "Testing", "validation"],
        ["train2017", "val2017"],
        ["seg_train", "seg_test", "seg_pred"],
        ["training_set", "test_set"],
        ["train"],
    ],
)
def test_load_image_folder_rejects_split_directories(tmp_path, names):
    write_files(tmp_path, *[f"{name}/cat/1.png" for name in names], "annotations/all.json")
    with pytest.raises(ValueError, match="named for splits"):
        load_image_folder(tmp_path)
    assert load_image_folder(tmp_path, classes=names).target_names.tolist() == names


def test_split_error_suggests_training_directory(tmp_path):
    write_files(tmp_path, "seg_test/cat/1.png", "seg_train/cat/1.png", "seg_pred/1.png")
    with pytest.raises(ValueError, match=r"such as \S*seg_train\."):
        load_image_folder(tmp_path)


@pytest.mark.parametrize("parent", ["pets", "pets/all"])
def test_load_image_folder_warns_about_nested_class_directories(tmp_path, parent):
    write_files(tmp_path, f"{parent}/cat/1.png", f"{parent}/dog/1.png")
    with pytest.warns(
        UserWarning, match=f"one class, 'pets'.* pass .*{parent[-3:]} instead"
    ) as records:
        load_image_folder(tmp_path)
    assert [warning.filename for warning in records] == [__file__]
    assert len(load_image_folder(tmp_path, classes=["pets"]).data) == 2


@pytest.mark.parametrize(
    "names", [["bus", "train"], ["freight_train", "steam_train"], ["test1", "test2"]]
)
def test_load_image_folder_accepts_class_names_similar_to_splits(tmp_path, names):
    write_files(tmp_path, *[f"{name}/1.png" for name in names])
    assert load_image_folder(tmp_path).target_names.tolist() == names


@pytest.mark.parametrize("loader", [load_image_folder, list_images])
class TestUnsupportedFiles:
    @pytest.mark.parametrize(
        ("name", "content"),
        [
            ("IMG_1.HEIC", b"\0\0\0\x18ftypheic"),
            ("DSC1.HIF", b""),
            ("cells.czi", b""),
            ("IM0001", bytes(128) + b"DICM"),
            ("1.2.840.7", bytes(128) + b"DICM"),
            ("download", b"\0\0\0\x18ftypheic"),
        ],
    )
    def test_loader_rejects_unsupported_image_format(
        self, loader, dataset_directory, name, content
    ):
        write_files(dataset_directory, f"b/{name}", content=content + bytes(64))
        with pytest.raises(ValueError, match=rf"{name}.*Convert"):
            loader(dataset_directory)

    def test_loader_rejects_camera_raw_with_unknown_suffix(self, loader, dataset_directory, photo):
        tifffile.imwrite(dataset_directory / "b" / "1.bin", photo[..., 0], photometric="cfa")
        with pytest.raises(ValueError, match="camera raw"):
            loader(dataset_directory)

    def test_loader_counts_non_image_files_without_loading_them(self, loader, dataset_directory):
        write_files(
            dataset_directory,
            "b/x.npy",
            "a $x$/y.NPY",
            "b/BMW",
            content=b"BMW and P1 are no signatures",
        )
        with open(dataset_directory / "b" / "all.zip", "wb") as archive:
            archive.truncate(2**26)
        tracemalloc.start()
        with pytest.warns(
            UserWarning, match="4 files .*2 .npy, 1 without a suffix, 1 .zip"
        ) as records:
            loader(dataset_directory)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert [warning.filename for warning in records] == [__file__]
        assert peak_bytes < 2**20


def test_list_images_skips_backups_and_keeps_nonstandard_names(tmp_path):
    image_names = ["1.jpg", "1.jpg.png", "2.jpg_large", "3.jfif", "4.heic", "5", "6.php"]
    backup_names = (
        "1.jpg.bak",
        "1.jpg_original",
        "1.jpg~",
        "1.jpg.1",
        "1.BAK",
        "7.png.orig",
        "8.jpg.part",
    )
    write_files(tmp_path, *image_names, *backup_names)
    assert list(list_images(tmp_path)) == [str(tmp_path / name) for name in image_names]


@pytest.mark.parametrize("loader", [load_image_folder, list_images])
def test_unsupported_format_error_suggests_include_unsupported(loader, tmp_path):
    write_files(tmp_path, "a/1.png", "b/2.png")
    write_files(tmp_path, "a/3.heic", "b/download", content=b"\0\0\0\x18ftypheic" + bytes(64))
    write_files(tmp_path, "b/4.jp2", "b/notes.txt", content=b"")
    with pytest.raises(ValueError, match=r"3\.heic.*include_unsupported=True"):
        loader(tmp_path)
    paths = list_images(tmp_path, include_unsupported=True)
    assert len(paths) == 5
    assert list(check_images(paths)) == [1, 3, 4]
