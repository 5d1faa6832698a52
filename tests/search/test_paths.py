"""The paths of an index after a change of directory, or a move of its files."""

import os
import pickle
import shutil
from pathlib import Path

import pytest

from skbof import ImageIndex

RELATIVE_PATHS = [os.path.join("album", name) for name in ("0.png", "1.png")]


@pytest.fixture
def project(tmp_path, photo_paths, monkeypatch):
    """The working directory, with two images, and their index as a file and as a pickle."""
    directory = tmp_path / "project"
    (directory / "album").mkdir(parents=True)
    (directory / "indexes").mkdir()
    monkeypatch.chdir(directory)
    for source, destination in zip(photo_paths, RELATIVE_PATHS, strict=False):
        shutil.copy(source, destination)
    index = ImageIndex(16, random_state=0).fit(RELATIVE_PATHS)
    index.save("indexes/file")
    Path("indexes/pickle").write_bytes(pickle.dumps(index))
    return directory


def load_index(path):
    return ImageIndex.load(path) if path.name == "file" else pickle.loads(path.read_bytes())


def join_paths(directory):
    return [str(directory / path) for path in RELATIVE_PATHS]


@pytest.mark.parametrize("name", ["file", "pickle"])
def test_paths_are_valid_in_any_working_directory(project, tmp_path, monkeypatch, name):
    assert load_index(project / "indexes" / name).paths_.tolist() == RELATIVE_PATHS
    shutil.copytree(project / "album", tmp_path / "album")  # Other files of the same names.
    monkeypatch.chdir(tmp_path)
    assert load_index(project / "indexes" / name).paths_.tolist() == join_paths(project)


@pytest.mark.parametrize("name", ["file", "pickle"])
def test_paths_are_unchanged_inside_moved_project(project, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    moved = project.rename(tmp_path / "moved")
    monkeypatch.chdir(moved)
    assert load_index(moved / "indexes" / name).paths_.tolist() == RELATIVE_PATHS


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_relative_paths_are_rebased_with_index_and_images(project, tmp_path, monkeypatch, transfer):
    monkeypatch.chdir(tmp_path)
    transfer(project, tmp_path / "new")
    assert ImageIndex.load("new/indexes/file").paths_.tolist() == join_paths(tmp_path / "new")


def test_paths_resolve_to_originals_when_only_index_moves(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.move(project / "indexes/file", "file")
    assert ImageIndex.load("file").paths_.tolist() == join_paths(project)


def test_absolute_paths_are_rebased_after_move_but_not_copy(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ImageIndex.load(project / "indexes/file").save(project / "indexes/file")
    shutil.copytree(project, "copy")
    assert ImageIndex.load("copy/indexes/file").paths_.tolist() == join_paths(project)
    shutil.rmtree(project)
    assert ImageIndex.load("copy/indexes/file").paths_.tolist() == join_paths(tmp_path / "copy")


def test_add_in_another_directory_keeps_all_paths_valid(project, monkeypatch):
    index = ImageIndex.load("indexes/file")
    monkeypatch.chdir("album")
    index.add(["1.png"]).remove(1).save("../indexes/file")
    monkeypatch.chdir(project)
    first, second = join_paths(project)
    assert ImageIndex.load("indexes/file").paths_.tolist() == [first, None, second]


def test_release_0_2_paths_resolve_against_index_directory(tmp_path):
    shutil.copy(Path(__file__).with_name("format-1.index"), tmp_path / "file")
    (tmp_path / "coins.png").touch()
    expected = ["camera.png", str(tmp_path / "coins.png"), None, None]
    assert ImageIndex.load(tmp_path / "file").paths_.tolist() == expected
