"""Image sources: invalid files, reduced JPEG decoding, bytes, file objects and PIL images."""

import io
import os
import tracemalloc

import cv2
import numpy as np
import pytest
from image_samples import (
    INVERSE_ORIENTATIONS,
    encode_image,
    make_exif_block,
    make_png,
)
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skbof import BatchTransformer, HOGTransformer, SIFTExtractor
from skbof._images.io.sources import open_image
from skbof.datasets import check_images, read_image

ESTIMATORS = [
    HOGTransformer(resize=(32, 32)),
    SIFTExtractor(),
    BatchTransformer(HOGTransformer(resize=(32, 32)), batch_size=2),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
class TestInvalidFiles:
    @pytest.mark.parametrize(
        "suffix", ["jpg", "png", "tif", "bmp", "gif", "webp", "ppm", "tga", "jp2"]
    )
    @pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.6])
    def test_estimator_rejects_truncated_file(
        self, estimator, photo, tmp_path, suffix, kept_fraction
    ):
        path = tmp_path / f"truncated.{suffix}"
        Image.fromarray(photo).save(path)
        path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
        with pytest.raises(
            ValueError, match=rf"Image 3 \(.*truncated.{suffix}\) cannot be .*check_images"
        ):
            estimator.fit_transform([photo, photo, photo, path])

    def test_estimator_rejects_non_image_file(self, estimator, tmp_path):
        (tmp_path / "page.jpg").write_text("<html>Not found</html>")
        with pytest.raises(ValueError, match=r"page\.jpg.* not an image"):
            estimator.fit_transform([tmp_path / "page.jpg"])

    def test_estimator_rejects_missing_file_before_decoding(
        self, estimator, texture_files, monkeypatch
    ):
        estimator.fit(texture_files[0])
        monkeypatch.delattr(cv2, "imdecode")
        for method in estimator.fit, estimator.transform:
            with pytest.raises(FileNotFoundError, match=r"Image 96 \(missing.png\)"):
                method([*texture_files[0], "missing.png"])

    def test_estimator_rejects_oversized_image_before_decoding(
        self, estimator, tmp_path, monkeypatch
    ):
        (tmp_path / "huge.png").write_bytes(make_png(20_000, 20_000, 8, 0, b""))
        monkeypatch.delattr(cv2, "imdecode")
        with pytest.raises(ValueError, match=r"huge\.png.*MAX_IMAGE_PIXELS"):
            estimator.fit_transform([tmp_path / "huge.png"])


def test_extractor_decodes_large_files_sequentially(tmp_path):
    pixels = np.zeros((4000, 6000, 3), np.uint8)
    pixels[::50] = 255
    cv2.imwrite(str(tmp_path / "big.jpg"), pixels)
    extractor = SIFTExtractor(max_size=1024, n_jobs=1)
    extractor.transform([pixels[:100]])
    tracemalloc.start()
    sets = extractor.transform([tmp_path / "big.jpg"] * 4)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.8 * pixels.nbytes
    assert_allclose(sets.keypoints[:, :2].max(axis=0), (6000, 4000), rtol=0.03)


class TestReducedJpeg:
    @pytest.mark.parametrize(
        ("target_shape", "expected_shape"),
        [
            (None, (403, 610)),
            ((101, 50), (403, 610)),
            ((100, 152), (202, 305)),
            ((26, 38), (101, 152)),
            ((25, 38), (50, 76)),
            ((1, 1), (50, 76)),
        ],
    )
    @pytest.mark.parametrize(("orientation", "mode"), [(1, "RGB"), (6, "L"), (7, "CMYK")])
    def test_read_keeps_twice_the_target_shape(
        self, photo, target_shape, expected_shape, orientation, mode
    ):
        image = Image.fromarray(cv2.resize(photo[:24, :32], (610, 403))).convert(mode)
        stored = Image.frombytes(
            mode,
            image.size if orientation == 1 else image.size[::-1],
            INVERSE_ORIENTATIONS[orientation](np.asarray(image)).tobytes(),
        )
        file = io.BytesIO()
        stored.save(file, "JPEG", exif=b"Exif\0\0" + make_exif_block(orientation))
        lazy_image = open_image(file)
        pixels = lazy_image.read_pixels(target_shape)
        assert (lazy_image.shape, pixels.shape[:2]) == ((403, 610), expected_shape)
        expected = cv2.resize(read_image(file), expected_shape[::-1], interpolation=cv2.INTER_AREA)
        assert abs(pixels - np.atleast_3d(expected).astype(float)).mean() < 3

    def test_read_does_not_reduce_png_and_rejects_truncated_jpeg(self, photo):
        assert_array_equal(open_image(encode_image(photo, "PNG")).read_pixels((1, 1)), photo)
        with pytest.raises(ValueError, match="truncated"):
            open_image(encode_image(photo, "JPEG")[:-300]).read_pixels((1, 1))


class TestNonPathSources:
    @pytest.mark.parametrize("format_name", ["JPEG", "PNG", "TIFF", "GIF"])
    def test_estimator_reads_bytes_and_file_objects_and_restores_offset(
        self, photo, tmp_path, format_name
    ):
        content = encode_image(photo, format_name)
        path = tmp_path / "a"
        path.write_bytes(content)
        with open(path, "rb") as file:
            buffer = io.BytesIO(content)
            file.seek(5)
            buffer.seek(0, os.SEEK_END)
            X = [read_image(path), content, bytearray(content), *[file, buffer] * 40]
            hog = HOGTransformer(n_jobs=2).fit(X).transform(X)
            assert (file.tell(), buffer.tell()) == (5, len(content))
        assert (hog == hog[0]).all()

    def test_check_images_reports_closed_text_and_non_seekable_files(self, photo, tmp_path):
        (tmp_path / "a.png").write_bytes(encode_image(photo, "PNG"))
        reader, writer = os.pipe()
        os.close(writer)
        with open(tmp_path / "a.png", "rb") as closed_file:
            pass
        with open(tmp_path / "a.png", encoding="utf-8") as text_file, open(reader, "rb") as pipe:
            errors = check_images([closed_file, text_file, pipe])
        assert "a.png) is a closed file" in errors[0]
        assert "mode 'rb'" in errors[1]
        assert "file.read()" in errors[2]

    @pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "gif"])
    def test_estimator_rejects_pil_image_closed_before_loading(self, photo, tmp_path, suffix):
        path = tmp_path / f"a.{suffix}"
        Image.fromarray(photo).save(path)
        with Image.open(path) as closed, Image.open(path) as loaded:
            loaded.load()
        with pytest.raises(ValueError, match=rf"Image 1 \(.*a.{suffix}\) .* closed .* `with`"):
            HOGTransformer().fit_transform([loaded, closed])
