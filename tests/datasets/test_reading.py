import numpy as np
import pandas as pd
import pytest
from PIL import Image

from skbof import HOGTransformer
from skbof.datasets import check_images, read_image


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_check_images_messages_equal_estimator_errors(photo, tmp_path, n_jobs):
    valid_path = tmp_path / "valid.jpg"
    truncated_path = tmp_path / "truncated.jpg"
    Image.fromarray(photo).save(valid_path)
    truncated_path.write_bytes(valid_path.read_bytes()[:-500])
    invalid_items = [
        truncated_path,
        tmp_path / "missing.png",
        photo * np.nan,
        None,
        b"text",
        np.zeros(5),
        photo[:0],
    ]
    errors = check_images([valid_path, photo, *invalid_items, valid_path], n_jobs=n_jobs)
    assert list(errors) == list(range(2, 2 + len(invalid_items)))
    for index, item in enumerate(invalid_items, 2):
        with pytest.raises(ValueError, match=f"Image {index}") as error_info:
            HOGTransformer().fit_transform([photo] * index + [item])
        assert errors[index] == str(error_info.value)


def test_check_images_accepts_array_series_and_empty_batch(capsys):
    stack = np.ones((4, 9, 9))
    stack[2, 0, 0] = np.inf
    assert list(check_images(stack, verbose=True)) == [2]
    assert "4/4" in capsys.readouterr().err
    assert list(check_images(pd.Series(["missing.png"], index=[7]))) == [0]
    assert check_images([]) == {}
    with pytest.raises(ValueError, match="load_image_folder"):
        check_images("directory")


def test_read_image_returns_writable_contiguous_array(photo):
    pixels = read_image(Image.fromarray(photo))
    assert pixels.flags.writeable
    assert pixels.flags.c_contiguous


def test_read_image_rejects_array(photo):
    with pytest.raises(TypeError, match="ndarray"):
        read_image(photo)
