"""Image files as people have them give the pixels of a clean one, or an error that names them."""

import hashlib
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from companion.datasets.images import check_image, digests, each, read_image, read_view, to_view
from companion.system.errors import InputError

QUARTERS = np.array([[(255, 0, 0), (0, 160, 0)], [(0, 0, 255), (120, 120, 120)]], dtype=np.uint8)
CLEAN = Image.fromarray(QUARTERS.repeat(32, axis=0).repeat(48, axis=1))
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 96, 3), dtype=np.uint8))


def assert_looks_clean(image):
    assert (image.mode, image.size) == ("RGB", CLEAN.size)
    np.testing.assert_allclose(np.asarray(image, dtype=int)[16::32, 24::48], QUARTERS, atol=6)


@pytest.mark.parametrize(
    "case",
    [
        "JPEG RGB",
        "JPEG CMYK",
        "PNG P",
        "PNG RGBA",
        "WEBP RGB",
        "TIFF CMYK",
        "BMP RGB",
        "GIF P",
        "HEIF RGB",
        "AVIF RGB",
    ],
)
def test_every_format_is_read_whatever_its_extension(tmp_path, case):
    kind, mode = case.split()
    CLEAN.convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / "a.JPG", kind)
    assert_looks_clean(read_image(tmp_path / "a.JPG"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
def test_a_photograph_taken_sideways_is_upright(tmp_path, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    CLEAN.rotate(90, expand=True).save(tmp_path / "a", kind, exif=exif.tobytes())
    assert_looks_clean(read_image(tmp_path / "a"))


@pytest.mark.parametrize(
    ("name", "dtype", "step"),
    [("a.png", "u1", 1), ("a.png", "<u2", 257), ("a.tif", ">u2", 257), ("a.tif", "f4", 1 / 255)],
)
def test_greys_of_any_depth_keep_their_levels(tmp_path, name, dtype, step):
    levels = np.arange(256).reshape(16, 16)
    Image.fromarray((levels * step).astype(dtype)).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.dstack([levels] * 3))


def test_values_with_no_known_white_are_refused(tmp_path):
    Image.new("F", (4, 4), 1234.5).save(tmp_path / "heights.tif")
    with pytest.raises(InputError, match=r"heights\.tif.*8 or 16 bits"):
        read_image(tmp_path / "heights.tif")


@pytest.mark.parametrize(
    ("mode", "colour", "options", "shown"),
    [
        ("RGBA", (255, 0, 0, 0), {}, (255, 255, 255)),
        ("RGBA", (0, 0, 0, 51), {}, (204, 204, 204)),
        ("LA", (9, 0), {}, (255, 255, 255)),
        ("P", 0, {"transparency": 0}, (255, 255, 255)),
        ("RGB", (1, 2, 3), {"transparency": (1, 2, 3)}, (255, 255, 255)),
        ("I;16", 700, {"transparency": 700}, (255, 255, 255)),
    ],
)
def test_transparency_shows_white(tmp_path, mode, colour, options, shown):
    Image.new(mode, (4, 4), colour).save(tmp_path / "a.png", **options)
    assert read_image(tmp_path / "a.png").getpixel((0, 0)) == shown


def test_a_file_that_was_checked_and_then_damaged_is_refused(tmp_path):
    NOISE.save(path := tmp_path / "noise.jpg")
    check_image(path)
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(InputError, match="truncated"):
        check_image(path)


def test_one_error_lists_every_unreadable_file(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    cut = [tmp_path / f"cut.{kind}" for kind in ("jpg", "png", "webp", "tif", "bmp", "gif", "heic")]
    for path in cut:
        NOISE.save(path)
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    NOISE.save(tmp_path / "good.jpg")
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    with pytest.raises(InputError, match="10 of 11 images") as caught:
        each(check_image, [*tmp_path.iterdir(), tmp_path / "gone.jpg"], "Checking")
    causes = [
        "empty.jpg: empty",
        "gone.jpg: no such",
        "page.jpg: damaged",
        "cut.jpg: image file is truncated",
    ]
    assert all(str(fault) in str(caught.value) for fault in causes + cut)
    assert "good.jpg" not in str(caught.value)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("size", "cause"),
    [
        ((16320, 12240), "truncated"),
        ((20000, 16000), "300 megapixels"),
        ((10**5, 10**5), "300 megapixels"),
    ],
)
def test_the_header_decides_the_pixel_limit_and_phones_pass_it(tmp_path, size, cause):
    path = tmp_path / "vast.png"
    Image.new("1", (1, 1)).save(path)
    header = b"IHDR" + struct.pack(">II", *size) + path.read_bytes()[24:29]
    rest = path.read_bytes()[33:43]
    path.write_bytes(path.read_bytes()[:12] + header + struct.pack(">I", zlib.crc32(header)) + rest)
    with pytest.raises(InputError, match=cause):
        read_image(path)


def test_digests_keep_their_order_and_list_all_missing_files(tmp_path):
    paths = [tmp_path / name for name in "cab"]
    for path in paths:
        path.write_text(path.name)
    assert digests(paths) == [hashlib.sha256(name).hexdigest() for name in (b"c", b"a", b"b")]
    with pytest.raises(InputError, match=r"(?s)2 of 5.*x\.jpg.*y\.jpg"):
        digests([*paths, tmp_path / "x.jpg", tmp_path / "y.jpg"])


@pytest.mark.parametrize("resize", ["crop", "squash"])
@pytest.mark.parametrize("crop", [None, (30, 10, 100, 60), (40, -5, 300, 70)])
def test_a_point_lands_where_the_view_shows_it(tmp_path, crop, resize):
    image = Image.new("L", (120, 80))
    image.paste(255, (68, 28, 72, 32))
    image.save(tmp_path / "dot.png")
    view = np.asarray(read_view(tmp_path / "dot.png", crop, 100, resize))[..., 0]
    centres = (np.arange(100) + 0.5) / 100
    seen = [np.average(centres, weights=view.sum(axis)) for axis in (0, 1)]
    np.testing.assert_allclose(to_view([[70, 30]], image.size, crop, resize), [seen], atol=0.003)


def test_a_box_outside_its_image_is_refused(tmp_path):
    CLEAN.save(tmp_path / "small.png")
    with pytest.raises(InputError, match=r"small\.png.*resized"):
        read_view(tmp_path / "small.png", (200, 10, 300, 50), 32, "crop")
