"""The model sees the picture that the user sees."""

import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.ExifTags import Base as Tag

import companion
from companion import InputError
from companion.datasets import decoding
from companion.datasets.images import read_image, read_view
from tests.layouts import scene

TO_XYZ = {  # each space's primaries, adapted to D50
    "sRGB": [[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]],
    "P3": [[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0011, 0.0419, 0.7841]],
    "Adobe": [[0.6097, 0.2053, 0.1492], [0.3111, 0.6257, 0.0632], [0.0195, 0.0609, 0.7446]],
}


def profile(space, padding=0):
    """An ICC profile with these primaries and the sRGB curve."""
    raw = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, primary in zip((b"rXYZ", b"gXYZ", b"bXYZ"), np.transpose(TO_XYZ[space]), strict=True):
        (offset,) = struct.unpack_from(">I", raw, raw.index(tag) + 4)
        struct.pack_into(">3i", raw, offset + 8, *np.rint(primary * 65536).astype(int))
    return bytes(raw).replace("sRGB".encode("utf-16-be"), "wide".encode("utf-16-be")) + bytes(
        padding
    )


def converted(pixels, source, target):
    values = np.asarray(pixels) / 255
    linear = np.where(values < 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    linear = (linear @ np.linalg.solve(TO_XYZ[target], TO_XYZ[source]).T).clip(0, 1)
    return 255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("space", ["P3", "Adobe"])
def test_a_wide_profile_is_converted(tmp_path, space, suffix):
    stored = np.rint(converted(scene(0), "sRGB", space)).astype(np.uint8)
    path = tmp_path / f"wide.{suffix}"
    Image.fromarray(stored).save(path, icc_profile=profile(space), lossless=True)
    shown = np.asarray(scene(0), float)
    assert np.abs(stored - shown).mean() > 5
    assert np.abs(read_image(path) - shown).mean() < 0.6
    small = np.asarray(scene(0).resize((64, 64), Image.Resampling.BICUBIC), float)
    assert np.abs(read_view(path, None, 64, "squash") - small).mean() < 1


@pytest.mark.parametrize("grey", [True, False])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_deep_pixels_read_as_their_export(tmp_path, suffix, bits, grey):
    shown = np.asarray(scene(1).convert("L" if grey else "RGB"))
    deep = np.rint(shown / 255 * (2**bits - 1)).astype(np.uint16)
    imagecodecs.imwrite(tmp_path / f"deep.{suffix}", deep)
    found = read_image(tmp_path / f"deep.{suffix}")
    np.testing.assert_array_equal(found.convert("L") if grey else found, shown)


@pytest.mark.parametrize("fault", ["text for a number", "profile"])
def test_metadata_never_refuses_sound_pixels(tmp_path, fault):
    entries = struct.pack(">HHIHH", Tag.Orientation, 3, 1, 6, 0)
    entries += struct.pack(">HHI4s", Tag.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + entries + bytes(4)
    extra = {"profile": {"icc_profile": b"none" * 99}}
    stored = scene(2).transpose(Image.Transpose.ROTATE_90)
    stored.save(
        tmp_path / "a.jpg", quality=98, subsampling=0, **{"exif": exif} | extra.get(fault, {})
    )
    assert np.abs(read_image(tmp_path / "a.jpg") - np.asarray(scene(2), float)).mean() < 3


def test_a_large_profile_is_read_up_to_the_stated_limit(tmp_path):
    scene(3).save(tmp_path / "a.png", icc_profile=profile("sRGB", 2_500_000))
    assert np.abs(read_image(tmp_path / "a.png") - np.asarray(scene(3), float)).max() <= 1
    scene(3).save(tmp_path / "b.png", icc_profile=profile("sRGB", decoding.MAX_METADATA))
    with pytest.raises(InputError, match="limit of 64 MB"):
        read_image(tmp_path / "b.png")


@pytest.mark.parametrize(
    ("name", "tags"), [("a.NEF", {}), ("a.tif", {Tag.DNGVersion: b"\1\4\0\0"})]
)
def test_a_raw_files_thumbnail_is_not_taken_for_it(tmp_path, name, tags):
    scene(4).save(tmp_path / name, "TIFF", tiffinfo=tags)
    with pytest.raises(InputError, match="camera raw"):
        read_image(tmp_path / name)


def test_a_subject_at_the_side_of_a_wide_photograph_is_seen(weave, tmp_path):
    for number, path in enumerate(weave(tmp_path, [15, 15, 15]).glob("*/*")):
        wide = scene(number, (256, 64)).convert("L").convert("RGB")
        wide.paste(Image.open(path))
        wide.save(path)
    data, small = companion.load_dataset(tmp_path), {"backbone": "resnet18", "image_size": 96}
    assert companion.fit(data, "gap", **small).score(data) == 1
    assert companion.fit(data, "gap", resize="crop", **small).score(data) < 0.8


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_metadata_that_is_cut_short_is_passed_over(tmp_path):
    scene(5).save(tmp_path / "a.jpg", exif=b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 9))
    assert read_image(tmp_path / "a.jpg").size == scene(5).size
