import io
import itertools

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from skimage import data

from skbof import duplicate_groups, find_duplicates
from skbof.search._near_duplicates import graph

PHOTO_NAMES = "astronaut", "camera", "chelsea", "coffee", "coins", "rocket", "immunohistochemistry"


@pytest.fixture(scope="module")
def photos():
    images = [Image.fromarray(getattr(data, name)()).convert("RGB") for name in PHOTO_NAMES]
    return [ImageOps.contain(image, (300, 300)) for image in images]


@pytest.fixture
def comparisons(monkeypatch):
    """A list that gains an entry for each comparison of two thumbnails."""
    calls = []
    compare = graph.compare_thumbnails
    monkeypatch.setattr(
        graph, "compare_thumbnails", lambda *args: calls.append(1) or compare(*args)
    )
    return calls


def compute_groups(images, level="copy", **options):
    return duplicate_groups(images, level=level, random_state=0, **options).tolist()


def find_levels(images, reference=None):
    result = find_duplicates(images, reference, random_state=0)
    return dict(zip(map(tuple, result.pairs.tolist()), result.levels.tolist(), strict=True))


def recompress_jpeg(image, quality=20):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def add_noise(image, seed):
    noise = np.random.default_rng(seed).normal(0, 3, np.shape(image))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def pad_with_blur(image):
    padded = image.resize((400, 400)).filter(ImageFilter.GaussianBlur(10))
    padded.paste(image, ((400 - image.width) // 2, (400 - image.height) // 2))
    return padded


def rotate_hue(image):
    hue, *others = image.convert("HSV").split()
    return Image.merge("HSV", (hue.point(lambda level: (level + 40) % 256), *others)).convert("RGB")


def add_captions(image):
    image = image.resize((400, 300))
    for y, text in (6, "HAPPY BIRTHDAY TO YOU"), (256, "FROM ALL OF THE FAMILY"):
        ImageDraw.Draw(image).text((12, y), text, font_size=30, stroke_width=2, stroke_fill="black")
    return image


def add_watermark(image):
    image = image.resize((400, 300))
    for y in range(12, 300, 56):
        ImageDraw.Draw(image).text((12, y), "(c) Jane Doe Photography PROOF", font_size=25)
    return image


def make_screenshot(image):
    screen = Image.new("RGB", (270, 500), "white")
    lines = {5: "9:41   LTE 87%", 40: "Photogram  Search  Inbox", 350: "Like  Comment  Share"}
    for y, text in (lines | {400: "View all comments", 470: "Home  Explore  Profile"}).items():
        ImageDraw.Draw(screen).text((10, y), text, "black", font_size=18)
    screen.paste(image.resize((270, 220)), (0, 105))
    return screen


def draw_invoice(total):
    page = Image.new("RGB", (850, 1100), "white")
    draw = ImageDraw.Draw(page)
    draw.text((60, 50), "ACME INVOICE", "black", font_size=36)
    for row in range(14):
        text = f"Item {row**3}, at {97 * row}.50 a unit"
        draw.text((60, 200 + 45 * row), text, "black", font_size=14)
    draw.text((600, 900), f"Total {total}", "black", font_size=14)
    return page


def draw_circuit_board():
    """Return a board with a horizontal trace through (300, 300)."""
    board = Image.new("RGB", (640, 640), (20, 90, 40))
    draw = ImageDraw.Draw(board)
    for x, y, length in np.random.default_rng(0).integers(20, [620, 620, 150], (60, 3)).tolist():
        end = (x + length, y) if length % 2 else (x, y + length)
        draw.line((x, y, *end), (70, 160, 80), 4)
        draw.circle((x, y), 7, (200, 190, 150))
    draw.line((250, 300, 350, 300), (70, 160, 80), 4)
    return board


EDITS = {
    "resized": lambda image: image.reduce(2),
    "point_sampled": lambda image: np.asarray(image)[::2, ::2],
    "stretched": lambda image: image.resize((image.width * 3 // 4, image.height)),
    "recompressed": recompress_jpeg,
    "cropped": lambda image: image.crop((60, 20, 260, 180)),
    "padded": lambda image: recompress_jpeg(ImageOps.expand(image, (10, 50)), 75),
    "blur_padded": pad_with_blur,
    "cropped_and_padded": lambda image: ImageOps.expand(image.crop((60, 20, 260, 180)), 30, "blue"),
    "rotated": lambda image: image.rotate(110, Image.BILINEAR, expand=True),
    "rotated_in_frame": lambda image: image.rotate(25, Image.BILINEAR),
    "flipped": ImageOps.mirror,
    "recolored": lambda image: Image.merge("RGB", image.split()[::-1]).point(lambda v: v**0.7 * 5),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "hue_rotated": rotate_hue,
    "uint16": lambda image: np.asarray(image).astype(np.uint16) * 257,
    "combined": lambda image: recompress_jpeg(
        ImageOps.flip(image).crop((30, 0, 280, 190)).convert("L")
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_copies_are_grouped_with_originals(photos, edit):
    copies = [EDITS[edit](photo) for photo in photos[:5]]
    assert compute_groups([*photos[:5], *copies]) == [0, 1, 2, 3, 4] * 2
    assert compute_groups([photos[0], copies[0]]) == [0, 0]


def test_each_level_includes_the_previous_levels(photos):
    images = [photos[0], photos[0].copy(), photos[0].reduce(2), add_captions(photos[0]), photos[1]]
    assert compute_groups(images, "identical") == [0, 0, 1, 2, 3]
    assert compute_groups(images, "copy") == [0, 0, 0, 1, 2]
    assert compute_groups(images, "similar") == [0, 0, 0, 0, 1]
    result = find_duplicates(images, random_state=0)
    assert_array_equal(result.pairs, list(itertools.combinations(range(4), 2)))
    assert result.levels.tolist() == ["identical", "copy", "similar", "copy", "similar", "similar"]
    assert result.scores[0] == 1
    assert result.scores[1] > 0.95 > result.scores[2] > 0.6


def test_unrelated_images_return_empty_arrays(photos):
    result = find_duplicates(photos[:3], random_state=0)
    assert (result.pairs.shape, result.levels.shape, result.scores.shape) == ((0, 2), (0,), (0,))


def test_reference_restricts_pairs_to_both_collections(photos):
    images = [photos[0], photos[0].reduce(2), photos[1], photos[1], add_captions(photos[2])]
    reference = [photos[3], photos[3], photos[2], photos[0], photos[3].reduce(2)]
    assert find_levels(images, reference) == {
        (0, 3): "identical",
        (1, 3): "copy",
        (4, 2): "similar",
    }


def test_reference_match_is_found_despite_duplicate_queries(photos):
    images = [add_noise(photos[4], seed) for seed in range(8)]
    reference = [photos[1], photos[4].crop((30, 30, 250, 200))]
    assert find_levels(images, reference) == {(i, 1): "copy" for i in range(8)}


def test_other_views_are_not_copies(photos):
    stereo_pair = [Image.fromarray(view).reduce(2) for view in data.stereo_motorcycle()[:2]]
    homography = np.array([[1, 0, 0], [0, 1, 0], [3e-4, 0, 1]])
    tilted = cv2.warpPerspective(np.asarray(photos[0]), homography, (270, 270))
    assert compute_groups([*stereo_pair, photos[0], tilted]) == [0, 1, 2, 3]


def test_fixed_camera_frames_with_a_moved_object_are_similar(photos):
    frames = []
    for i in range(8):
        frame = photos[3].copy()
        ImageDraw.Draw(frame).circle((20 + 35 * i, 185), 4, "white", "black")
        frames.append(recompress_jpeg(add_noise(frame, i), 85))
    images = [*frames, frames[5].reduce(2)]
    assert compute_groups(images) == [*range(8), 5]
    assert compute_groups(images, "similar") == [0] * 9


@pytest.mark.parametrize(
    ("box", "color"),
    [
        ((298, 297, 302, 303), (20, 90, 40)),
        ((300, 302, 304, 308), (70, 160, 80)),
        ((295, 298, 311, 302), (190, 100, 80)),
    ],
    ids=["open_circuit", "spur", "equal_luma"],
)
@pytest.mark.parametrize("is_noisy", [False, True])
def test_circuit_board_with_a_defect_is_similar(box, color, is_noisy):
    boards = [draw_circuit_board(), draw_circuit_board()]
    ImageDraw.Draw(boards[1]).rectangle(box, color)
    if is_noisy:
        boards = [recompress_jpeg(add_noise(board, seed), 85) for seed, board in enumerate(boards)]
    assert find_levels(boards) == {(0, 1): "similar"}


def test_invoices_that_differ_in_one_digit_are_not_copies():
    invoices = [draw_invoice(total) for total in ("1830.50", "1880.50", "1830.60", "")]
    copies = recompress_jpeg(invoices[0], 40), invoices[1].resize((680, 880))
    assert compute_groups([*invoices, *copies]) == [0, 1, 2, 3, 0, 1]


@pytest.mark.parametrize("color", ["red", (215, 215, 215)])
def test_color_mapping_does_not_erase_a_large_stamp(color):
    page = draw_invoice(10)
    stamped = page.copy()
    ImageDraw.Draw(stamped).rectangle((400, 150, 800, 800), color)
    assert compute_groups([page, stamped]) == [0, 1]


@pytest.mark.parametrize("step", [3, 20])
def test_pan_frames_are_similar_and_not_copies(step):
    scene = data.immunohistochemistry()
    frames = [scene[100:250, x : x + 180] for x in range(0, 17 * step, step)]
    assert compute_groups(frames) == list(range(17))
    assert compute_groups(frames, "similar") == [0] * 17


def test_shared_crop_does_not_merge_partially_overlapping_images(photos):
    scene = np.asarray(photos[6])
    left, right, shared = scene[:, :200], scene[:, 100:], scene[:, 100:200]
    groups = compute_groups([shared, left, right])
    assert groups[1] != groups[2]
    assert groups[0] in groups[1:]
    assert compute_groups([shared, left, right, scene]) == [0] * 4


def test_crop_of_identical_region_does_not_merge_different_images(photos):
    changed = photos[6].copy()
    ImageDraw.Draw(changed).circle((270, 270), 5, "black")
    groups = compute_groups([photos[6].crop((0, 0, 200, 200)), photos[6], changed])
    assert groups[1] != groups[2]
    assert groups[0] in groups[1:]


def test_nested_crops_form_one_group(photos):
    crops = [photos[6].crop((i, i, 300 - i, 300 - i)) for i in range(77, -1, -7)]
    assert compute_groups(crops) == [0] * 12


def test_captioned_copies_are_similar(photos):
    assert find_levels([*photos, *map(add_captions, photos)]) == {
        (i, i + 7): "similar" for i in range(7)
    }


def test_caption_in_an_added_margin_is_similar(photos):
    captioned = ImageOps.expand(photos[2], (0, 40), "white")
    ImageDraw.Draw(captioned).text((10, 5), "Monday morning", "black", font_size=24)
    assert find_levels([photos[2], captioned]) == {(0, 1): "similar"}


@pytest.mark.parametrize("level", ["copy", "similar"])
@pytest.mark.parametrize("overlay", [add_captions, add_watermark, make_screenshot])
def test_shared_overlay_does_not_group_images(photos, overlay, level):
    images = [overlay(photo) for photo in photos]
    assert compute_groups([*images, recompress_jpeg(images[2])], level) == [*range(7), 2]


def test_shared_caption_does_not_align_smooth_images():
    smooth = cv2.resize(np.random.default_rng(0).uniform(60, 160, (4, 3)), (400, 600))
    images = [Image.fromarray(half.astype(np.uint8)) for half in np.split(smooth, 2)]
    for image, y in zip(images, (6, 256), strict=True):
        ImageDraw.Draw(image).text((12, y), "HAPPY BIRTHDAY TO YOU", 255, font_size=30)
    assert compute_groups(images, "similar") == [0, 1]


def test_collage_is_not_a_copy_of_its_parts(photos):
    left, right = (np.asarray(photo)[:190] for photo in photos[2:4])
    original = np.asarray(photos[0])
    images = [left, right, np.hstack([left, right]), original, original[:, :150], original[:, 150:]]
    assert compute_groups(images) == [0, 1, 2, 3, 3, 3]


def test_masked_difference_is_ignored(photos):
    changed = np.array(photos[0])
    changed[150:270, 30:150] = np.asarray(photos[6])[:120, :120]
    mask = np.zeros(changed.shape, bool)
    mask[150:270, 30:150] = True
    assert compute_groups([photos[0], changed]) == [0, 1]
    assert compute_groups([photos[0], np.ma.array(changed, mask=mask)]) == [0, 0]


@pytest.mark.parametrize("level", ["identical", "copy", "similar"])
def test_equal_pixels_are_grouped_without_keypoints(level):
    noise = np.random.default_rng(0).integers(256, size=(2, 12, 12), dtype=np.uint8)
    stripes = np.tile([0, 255], (900, 450))
    blanks = np.zeros((200, 300)), np.full((90, 90, 3), 255, np.uint8), np.ones((1, 1))
    images = [*noise, stripes, stripes.T, np.arange(900.0)[None], *blanks, noise[0, :4, :4]]
    assert compute_groups(images * 2, level) == [*range(9)] * 2


def test_identical_does_not_depend_on_file_format(photos, tmp_path):
    jpeg_path, png_path = tmp_path / "large.jpg", tmp_path / "large.png"
    photos[1].convert("L").resize((1700, 1700)).save(jpeg_path)
    decoded = Image.open(jpeg_path).convert("RGB")
    decoded.save(png_path, compress_level=1)
    changed = np.array(decoded)
    changed[5, 5] -= 1
    assert compute_groups([jpeg_path, png_path, changed], "identical") == [0, 0, 1]
    assert find_levels([jpeg_path, png_path, changed]) == {
        (0, 1): "identical",
        (0, 2): "copy",
        (1, 2): "copy",
    }


def test_smooth_images_are_grouped_only_with_their_copies():
    y, x = np.mgrid[:300, :400]
    sky = np.dstack([200 - y / 3, 150 - y / 4, 80 + y / 3])
    suns = [50 * np.exp(-((x - center) ** 2 + (y - 110) ** 2) / 400) for center in (140, 160)]
    images = [Image.fromarray((sky + sun[..., None]).astype(np.uint8)) for sun in suns]
    assert compute_groups([*images, recompress_jpeg(images[0], 75), images[1].reduce(3)]) == [
        0,
        1,
        0,
        1,
    ]


def test_distinct_tiny_images_are_not_copies():
    """Silhouettes of 28×28 pixels share their outline, as product photographs do."""
    outline = cv2.resize(
        1 - data.horse().astype(np.float32), (28, 28), interpolation=cv2.INTER_AREA
    )
    shading = np.random.default_rng(0).normal(180, 25, (12, 10, 10))
    images = [outline * cv2.resize(levels, (28, 28)) for levels in shading]
    images = [Image.fromarray(image.clip(0, 255).astype(np.uint8)) for image in images]
    assert compute_groups([*images, recompress_jpeg(images[3], 75)]) == [*range(12), 3]


@pytest.mark.parametrize("size", [32, 64])
def test_tiny_images_are_grouped_with_their_copies(photos, size):
    images = [photo.resize((size, size)) for photo in photos[:3]]
    copies = [
        ImageOps.mirror(images[0]),
        images[1].crop((3, 3, size * 4 // 5, size * 4 // 5)),
        recompress_jpeg(images[2].rotate(15, Image.BILINEAR), 90),
    ]
    assert compute_groups([*images, *copies]) == [0, 1, 2] * 2


def test_low_contrast_noise_images_are_not_grouped():
    tiles = np.random.default_rng(0).normal([40, 70, 90], 1.5, (12, 64, 64, 3)).astype(np.uint8)
    assert compute_groups(tiles, "similar") == list(range(12))


def test_output_is_linear_in_the_number_of_identical_images(photos, comparisons):
    images = [np.asarray(photos[4].reduce(8))] * 200
    result = find_duplicates(images, random_state=0)
    assert set(result.levels) == {"identical"}
    assert len(result.pairs) < 5 * len(images)
    assert_array_equal(np.unique(result.pairs), range(200))
    assert not comparisons


@pytest.mark.parametrize("level", ["copy", "similar"])
def test_comparisons_are_linear_in_the_number_of_copies(photos, comparisons, level):
    original = photos[4].crop((0, 0, 150, 120)).resize((64, 52))
    images = [add_noise(original.crop((8, 4, 64, 52)), seed) for seed in range(30)]
    images += [add_noise(original, seed) for seed in range(30)]
    assert compute_groups([*images, photos[1].reduce(4)], level, n_jobs=1) == [0] * 60 + [1]
    assert len(comparisons) < 5 * len(images)


def test_results_do_not_depend_on_n_jobs(textures, comparisons):
    stack = np.concatenate([textures[0], textures[0][[40, 50], :, ::-1]])
    assert compute_groups(stack, n_jobs=1) == [*range(96), 40, 50]
    assert len(comparisons) < 9 * len(stack)
    assert compute_groups(stack, n_jobs=2) == [*range(96), 40, 50]
    serial, parallel = (find_duplicates(stack, random_state=0, n_jobs=n) for n in (1, 2))
    for key in serial:
        assert_array_equal(serial[key], parallel[key])


def test_invalid_input_raises(photos):
    with pytest.raises(FileNotFoundError, match=r"Image 2 \(missing.png\)"):
        duplicate_groups([*photos[:2], "missing.png"])
    with pytest.raises(ValueError, match=r"images must .* empty"):
        duplicate_groups([])
    with pytest.raises(ValueError, match=r"reference must .* empty"):
        find_duplicates(photos[:2], [])
    with pytest.raises(ValueError, match=r"level .*'near'"):
        duplicate_groups(photos[:2], level="near")
    with pytest.raises(ValueError, match=r"(?s)Image 1 .*refers to reference"):
        find_duplicates(photos[:2], [photos[0], b"not an image"])


def test_dark_images_are_grouped_with_their_copies(photos):
    dark = [photo.point(lambda level: level // 12) for photo in photos[:3]]
    assert compute_groups([*dark, *(image.reduce(2) for image in dark)]) == [0, 1, 2] * 2
