"""Shared overlays and printed words do not match, in `match_images` and in `ImageIndex.search`."""

import itertools

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from skbof import ImageIndex, match_images
from skbof.search._verification.overlays import MatchedImage, measure_overlap
from skbof.search._verification.transforms import transform_keypoints

WIDTH, HEIGHT = 448, 336
OVERLAYS = "bars", "text", "sidebar", "logo", "watermark", "frame"
TITLE = "TRAIL CAM HD  North Ridge Feeder #7"
STATUS = "CAM04 18C 64F BATT 87% 2024-05-17 29.9inHg"
WORDS = "the quick brown fox jumps over lazy dog while seven wizards pack my box with liquor jugs"


def resize_grey(pixels, size=(WIDTH, HEIGHT)):
    return np.asarray(Image.fromarray(pixels).convert("L").resize(size))


def draw_overlay(pixels, kind):
    image = Image.fromarray(pixels).copy()
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(18)
    if kind == "bars":
        draw.rectangle((0, 0, WIDTH, 30), fill=0)
        draw.rectangle((0, HEIGHT - 30, WIDTH, HEIGHT), fill=0)
    if kind in ("bars", "text"):
        for y, text in (4, TITLE), (HEIGHT - 26, STATUS):
            draw.text((6, y), text, 255, font, stroke_width=2, stroke_fill=0)
    if kind == "sidebar":
        draw.rectangle((0, 0, 90, HEIGHT), fill=30)
        draw.text((4, 4), "\n".join(f"{TITLE} {STATUS}".split()), 255, font)
    if kind == "logo":
        image.paste(Image.fromarray(resize_grey(data.coins(), (110, 110))), (WIDTH - 118, 8))
    if kind == "watermark":
        mask = Image.new("L", image.size)
        ImageDraw.Draw(mask).text((15, 285), "Jane Doe Photography", 200, font_size=40)
        image.paste(255, mask=mask)
    if kind == "frame":
        frame = Image.fromarray(resize_grey(data.gravel()))
        frame.paste(image.crop((36, 30, WIDTH - 36, HEIGHT - 30)), (36, 30))
        image = frame
    return np.asarray(image)


def draw_page(seed):
    rng = np.random.default_rng(seed)
    lines = [" ".join(rng.choice(WORDS.split(), 7)) for _ in range(17)]
    page = Image.new("L", (600, 700), 255)
    ImageDraw.Draw(page).text((30, 30), "\n".join(lines), 0, font_size=26, spacing=12)
    return np.asarray(page)


def add_noise(pixels, seed=0):
    noise = np.random.default_rng(seed).normal(0, 1.5, pixels.shape)
    return (pixels + noise).clip(0, 255).astype(np.uint8)


def warp_image(pixels):
    matrix = np.array([[0.9, 0.1, 5], [-0.08, 0.9, 40], [1e-4, 0, 1]])
    return add_noise(cv2.warpPerspective(pixels, matrix, pixels.shape[::-1], borderValue=128))


def is_matched(first, second):
    return bool(match_images(first, second, random_state=0, n_jobs=1))


@pytest.fixture(scope="module")
def scenes():
    names = "astronaut", "camera", "chelsea", "coffee"
    return [resize_grey(getattr(data, name)()) for name in names]


@pytest.mark.parametrize("kind", OVERLAYS)
def test_match_images_ignores_shared_overlay(scenes, kind):
    images = [draw_overlay(scene, kind) for scene in scenes]
    assert not any(itertools.starmap(is_matched, itertools.combinations(images, 2)))
    assert is_matched(images[0], draw_overlay(add_noise(scenes[0]), kind))


@pytest.mark.parametrize("kind", OVERLAYS)
def test_search_verifies_only_same_scene_under_overlay(scenes, kind):
    images = [draw_overlay(scene, kind) for scene in scenes]
    index = ImageIndex(random_state=0).fit(images)
    assert not index.search().verified.any()
    query_sets = [
        [draw_overlay(add_noise(scene), kind) for scene in scenes],
        [draw_overlay(warp_image(scene), kind) for scene in scenes],
    ]
    if kind != "logo":  # A large logo seen from another viewpoint is a shared object.
        query_sets.append([warp_image(image) for image in images])
    for queries in query_sets:
        results = index.search(queries, k=4)
        assert_array_equal(results.indices[:, 0], range(4))
        assert results.verified.tolist() == [[True, False, False, False]] * 4


def test_search_ranks_same_scene_above_same_overlay(scenes):
    index = ImageIndex(random_state=0).fit([draw_overlay(scenes[1], "frame"), scenes[2]])
    results = index.search([draw_overlay(warp_image(scenes[2]), "frame")], k=1)
    assert (results.indices.item(), results.verified.item()) == (1, True)


@pytest.mark.parametrize("translation", [0, 12, 140])
@pytest.mark.parametrize("kind", ["bars", "text", "logo", "frame"])
def test_match_images_returns_translation_of_smooth_scene_under_overlay(kind, translation):
    scene = cv2.GaussianBlur(resize_grey(data.astronaut(), (WIDTH + 140, HEIGHT)), (0, 0), 3)
    first, second = (
        draw_overlay(add_noise(scene[:, x : x + WIDTH], seed), kind)
        for seed, x in enumerate([0, translation])
    )
    x, y, w = match_images(first, second, random_state=0).matrix @ (290, 170, 1)
    assert_allclose([x / w, y / w], [290 - translation, 170], atol=1)


def test_identical_frames_match_without_keypoints_outside_overlay():
    frame = draw_overlay(np.full((HEIGHT, WIDTH), 90, np.uint8), "bars")
    assert is_matched(frame, frame)


def test_logo_matches_only_when_cropped(scenes):
    logo = resize_grey(data.coins(), (110, 110))
    images = [scene.copy() for scene in scenes]
    for image, (y, x) in zip(images, itertools.product([6, 220], [6, 332]), strict=True):
        image[y : y + 110, x : x + 110] = logo
    index = ImageIndex(random_state=0).fit(images)
    assert not index.search().verified.any()
    assert not any(itertools.starmap(is_matched, itertools.combinations(images, 2)))
    assert index.search([logo], k=4).verified.all()
    assert all(is_matched(logo, image) and is_matched(image, logo) for image in images)


def test_tiles_with_narrow_overlap_match():
    scene = resize_grey(data.immunohistochemistry(), (760, 400))
    matrix = match_images(scene[:, :400], scene[:, 360:], model="similarity").matrix
    assert_allclose(matrix[:2, 2], [-360, 0], atol=0.5)


def test_rotated_object_matches_between_two_backgrounds(scenes):
    first, second = scenes[1].copy(), scenes[2].copy()
    first[100:200, 100:200] = resize_grey(data.coins(), (100, 100))
    second[130:230, 200:300] = np.rot90(first[100:200, 100:200])
    assert is_matched(first, second)


def test_pages_of_one_font_match_only_their_own_photographs():
    pages = [draw_page(seed) for seed in range(12)]
    photographs = [warp_image(page) for page in pages[:3]]
    assert not any(itertools.starmap(is_matched, itertools.combinations(pages[:5], 2)))
    assert [is_matched(photographs[0], page) for page in pages[:3]] == [True, False, False]
    index = ImageIndex(random_state=0).fit(pages)
    assert not index.search().verified.any()
    results = index.search(photographs)
    assert results.indices[results.verified].tolist() == [0, 1, 2]


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(5))
def test_measure_overlap_matches_histograms(make_random_features, seed):
    rng = np.random.default_rng(seed)
    keypoints = make_random_features(rng, 150).keypoints.astype(float)
    other = make_random_features(rng, 6).keypoints.astype(float)
    matrix = np.array([[0.9, -0.2, 130], [0.2, 1.1, -60], [6e-4, -3e-4, 1]])
    mapped = transform_keypoints(keypoints, matrix)
    is_inside = ((mapped[:, :2] >= 0) & (mapped[:, :2] < (500, 300))).all(axis=1)
    inliers = keypoints[is_inside][:20]
    xy = np.vstack([inliers, keypoints[is_inside & (mapped[:, 2] >= other[:, 2].min())]])[:, :2]
    limits = np.transpose([xy.min(axis=0), xy.max(axis=0) + 1])
    all_counts, inlier_counts = (np.histogram2d(*rows.T, 8, limits)[0] for rows in (xy, xy[:20]))
    weights = np.outer(*[[0, 1, 2, 3, 3, 2, 1, 0]] * 2)
    coverage = weights[inlier_counts > 0].sum() / weights[all_counts > 0].sum()
    side = max(np.ptp(xy[:20], axis=0).max() + 1, coverage * np.ptp(limits, axis=1).max())
    expected = (
        coverage,
        side / (np.ptp(keypoints[:, :2], axis=0).max() + 1),
        inlier_counts[weights == 0].sum() / 20,
    )
    image = MatchedImage(keypoints, inliers, (300, 500))
    other_image = MatchedImage(other, other, (300, 500))
    assert_allclose(measure_overlap(image, other_image, matrix), expected)
