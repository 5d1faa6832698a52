import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy import ndimage
from skimage import data
from skimage.util import view_as_blocks

from skbof import audit_images
from skbof._images.io.sources import LazyImage
from skbof.audit import images as audit_module
from skbof.audit._quality import estimate_blur_sigma
from skbof.datasets import check_images

PHOTO_NAMES = "astronaut", "camera", "chelsea", "coffee", "coins", "immunohistochemistry"


@pytest.fixture(scope="module")
def photos():
    images = [Image.fromarray(getattr(data, name)()).convert("RGB") for name in PHOTO_NAMES]
    return [ImageOps.fit(image, (128, 96)) for image in images]


def list_issues(images, y=None, **options):
    """Return the kind, index and related index of each row."""
    issues = audit_images(images, y, random_state=0, n_jobs=1, **options).issues
    return sorted(
        zip(*(issues[key].tolist() for key in ("kind", "index", "related_index")), strict=True)
    )


def encode_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def add_spot(image, x=60):
    image = image.copy()
    ImageDraw.Draw(image).circle((x, 50), 5, "red")
    return image


def test_invalid_images_are_findings_that_agree_with_check_images(photos, tmp_path):
    content = encode_jpeg(photos[1])
    invalid = [b"", np.zeros(5), content[:900], tmp_path, "missing", None, np.full((9, 9), np.nan)]
    images = [*invalid, photos[0], photos[0].reduce(2)]
    issues = audit_images(images, random_state=0).issues
    errors = check_images(images)
    assert issues["index"].tolist() == [*errors, 8]
    assert issues["related_index"].tolist() == [-1] * 7 + [7]
    for detail, message in zip(issues["detail"], errors.values(), strict=False):
        assert detail.removeprefix("It ") in message
    assert list_issues(invalid) == [("unreadable", i, -1) for i in range(7)]


def test_invalid_arguments_raise(photos):
    with pytest.raises(ValueError, match="at least one image"):
        audit_images([])
    with pytest.raises(ValueError, match="list_images"):
        audit_images("photos")
    with pytest.raises(ValueError, match="one image with channels"):
        audit_images(np.asarray(photos[0]))
    with pytest.raises(ValueError, match=r"y must .* 6 images, got shape \(6, 2\)"):
        audit_images(photos, np.ones((6, 2)))
    with pytest.raises(ValueError, match=r"splits has a missing label .* index 1"):
        audit_images(photos[:2], splits=["train", None])


@pytest.mark.parametrize(
    ("edit", "quality", "reason"),
    [
        (lambda image: image.crop((10, 10, 110, 90)), 100, "wider view"),
        (ImageOps.grayscale, 100, "in colour"),
        (lambda image: image.resize((96, 72)), 100, "more pixels"),
        (Image.Image.copy, 40, "larger file"),
    ],
)
def test_the_better_copy_is_kept(photos, tmp_path, edit, quality, reason):
    paths = [tmp_path / "edited.jpg", tmp_path / "original.jpg"]
    edit(photos[0]).save(paths[0], quality=quality)
    photos[0].save(paths[1], quality=95)
    issues = audit_images(paths, random_state=0).issues
    assert (issues["kind"].tolist(), issues["index"].tolist()) == (["duplicate"], [0])
    assert reason in issues["detail"][0]


def test_local_difference_is_not_a_duplicate(photos):
    images = [photos[0], add_spot(photos[0]), photos[0].copy()]
    assert list_issues(images) == [("duplicate", 2, 0), ("similar", 1, 0)]


def test_leakage_is_reported_outside_the_training_split(photos):
    images = [photos[0], photos[1], photos[2], add_spot(photos[0]), photos[1].reduce(2), photos[2]]
    splits = ["test"] * 3 + ["Training"] * 2 + ["val"]
    expected = [("leakage", 0, 3), ("leakage", 1, 4), ("leakage", 5, 2)]
    assert list_issues(images, splits=splits) == expected


def test_removing_duplicates_and_leakage_keeps_a_training_image(photos):
    images = [photos[0], photos[0].resize((96, 72)), photos[0].reduce(2)]
    issues = list_issues(images, splits=["test", "train", "train"])
    assert [issue[:2] for issue in issues] == [("duplicate", 2), ("leakage", 0)]


def test_leakage_is_found_despite_closer_copies_in_the_test_split(photos):
    noise = np.random.default_rng(0).normal(0, 2, (8, 96, 128, 3))
    test_images = list((np.asarray(photos[4]) + noise).clip(0, 255).astype(np.uint8))
    images = [photos[4].crop((10, 10, 110, 90)), *test_images]
    issues = list_issues(images, splits=["train"] + ["test"] * 8)
    assert [i for i in issues if i[0] == "leakage"] == [("leakage", i, 0) for i in range(1, 9)]


def test_frames_of_a_fixed_camera_leak_only_as_copies(photos):
    frames = [add_spot(photos[3], x) for x in range(10, 120, 10)]
    images = [*frames, frames[0].resize((96, 72))]
    assert list_issues(images, splits=["train"] * 8 + ["test"] * 4) == [("leakage", 11, 0)]


def test_overlapping_frames_of_a_pan_leak():
    scene = data.immunohistochemistry()
    frames = [scene[100:180, x : x + 80] for x in range(0, 360, 30)]
    issues = list_issues(frames, splits=["train", "test"] * 6)
    assert [issue[:2] for issue in issues] == [("leakage", i) for i in range(1, 12, 2)]


def test_each_degradation_gets_its_kind(photos):
    degraded = [
        photos[2].point(lambda level: level // 6),
        photos[3].point(lambda level: level + 190),
        photos[4].filter(ImageFilter.GaussianBlur(2.5)),
        np.random.default_rng(0).normal(120, 1.5, (96, 128)).astype(np.uint8),
        np.zeros((96, 128), np.uint8),
        np.zeros((96, 128), np.uint8),
        data.grass()[:10, :200],
    ]
    kinds = "dark", "bright", "blurry", "blank", "blank", "blank", "odd_size"
    tiles = [data.gravel()[:96, x : x + 128] for x in (0, 128, 256)]
    expected = sorted((kind, index, -1) for index, kind in enumerate(kinds))
    assert list_issues([*degraded, photos[0], photos[1], photos[5], *tiles]) == expected


def test_a_dark_class_is_not_flagged():
    images = list(view_as_blocks(data.gravel(), (64, 64)).reshape(-1, 64, 64)[:24])
    images[14:] = [image // 8 for image in images[14:]]
    assert [issue[:2] for issue in list_issues(images)] == [("dark", i) for i in range(14, 24)]
    assert not list_issues(images, [None] * 14 + ["night"] * 10)


@pytest.mark.parametrize("convert", [lambda x: x / 255, lambda x: x.astype(np.uint16) + 30000])
def test_other_pixel_ranges_are_not_flagged(photos, convert):
    images = [convert(np.asarray(photo)) for photo in photos[:3]]
    assert list_issues([*images, *photos[3:]]) == []


def test_images_of_many_channels_are_duplicates_only_if_identical(photos):
    bands = np.dstack([photos[0]] * 4)
    changed = bands.copy()
    changed[40:44, 40:44, 5] //= 2
    expected = [("duplicate", 1, 0), ("odd_size", 3, -1), ("similar", 2, 0)]
    assert list_issues([bands, bands.copy(), changed, photos[1]]) == expected


@pytest.mark.parametrize("sigma", [1, 2, 4])
@pytest.mark.parametrize("axis", [0, 1])
def test_blur_estimate_matches_a_blurred_step_edge(sigma, axis):
    square = np.pad(np.full((60, 60), 200, np.float32), 40)
    blurred = ndimage.gaussian_filter1d(square, sigma, axis)
    assert estimate_blur_sigma(blurred) == pytest.approx(sigma, rel=0.15)


@pytest.fixture(scope="module")
def labeled_images(textures, photos):
    """Textures with one wrong label, one missing label, a class of one and a foreign image."""
    images, labels = textures
    labels = labels.astype(str).astype(object)
    true_label = labels[0]
    labels[:3] = labels[-1], np.nan, "rare"
    return [*images, photos[0].resize(images.shape[1:])], [*labels, true_label], true_label


def test_wrong_label_and_foreign_image_are_found(labeled_images):
    images, labels, true_label = labeled_images
    report = audit_images(images, labels, random_state=0, n_jobs=1)
    rows = list(zip(report.issues["kind"], report.issues["index"], strict=True))
    assert rows[:2] == [("label_error", 0), ("outlier", len(images) - 1)]
    assert len(rows) <= 3
    assert report.issues["detail"][0].startswith(f"Looks like '{true_label}'")
    assert "not checked in 1 class with under 5" in report.format_summary()


def test_foreign_image_is_found_without_labels_and_for_any_n_jobs(labeled_images):
    images = labeled_images[0][-60:]
    serial, parallel = (audit_images(images, random_state=0, n_jobs=n).issues for n in (1, 2))
    assert serial["index"][serial["kind"] == "outlier"][0] == 59
    for key in serial:
        assert_array_equal(serial[key], parallel[key])


def test_a_large_file_is_decoded_once(textures, tmp_path, monkeypatch):
    paths = [str(tmp_path / f"{i}.png") for i in range(12)]
    for path, image in zip(paths, textures[0][32:56:2], strict=True):
        Image.fromarray(image).save(path)
    sources = []
    read_pixels = LazyImage.read_pixels

    def record_source(image, *arguments, **options):
        sources.append(image.source)
        return read_pixels(image, *arguments, **options)

    monkeypatch.setattr(LazyImage, "read_pixels", record_source)
    monkeypatch.setattr(audit_module, "MAX_REDECODED_PIXEL_COUNT", 0)
    summary = audit_images(paths, [0] * 6 + [1] * 6, random_state=0, n_jobs=1).format_summary()
    assert "The classifier that checked the labels" in summary
    assert sorted(source for source in sources if source in paths) == sorted(paths)
