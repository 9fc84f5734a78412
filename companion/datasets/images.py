"""Image files to pixels, and the square view of them that a model sees."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from companion.errors import InputError
from companion.progress import progress

type Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels of the upright image, counted from 0."""

MAX_PIXELS = 300_000_000
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF", "JPEG2000", "PPM"]

register_heif_opener()
# Pillow's own limit would refuse the pictures of a 200-megapixel phone.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS


def listing(faults: Sequence[str], most: int = 100) -> str:
    """An indented line for each of the first faults, to end an error message."""
    rest = [f"and {len(faults) - most:,} more"] if len(faults) > most else []
    return "".join(f"\n  {line}" for line in [*faults[:most], *rest])


def _each[T](work: Callable[[str], T], paths: Sequence[str], doing: str) -> list[T]:
    """Do `work` on every file in threads, and raise all of its refusals as one."""

    def attempt(path: str) -> T | InputError:
        try:
            return work(path)
        except InputError as error:
            return error

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        running = pool.map(attempt, paths)
        outcomes = list(progress(running, doing, len(paths)))
    if faults := [str(outcome) for outcome in outcomes if isinstance(outcome, InputError)]:
        raise InputError(
            f"{len(faults):,} of {len(paths):,} images cannot be read. "
            f"Replace or remove them:{listing(faults, most=len(faults))}"
        )
    return [outcome for outcome in outcomes if not isinstance(outcome, InputError)]


@contextmanager
def _blaming(path: str | Path) -> Iterator[None]:
    """Turn a failure to read a file into an error that names the file and the cause."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except UnidentifiedImageError:
        cause = f"damaged, or not in a known format ({', '.join(FORMATS)})"
        raise InputError(
            f"{path}: {cause if Path(path).stat().st_size else 'empty file'}"
        ) from None
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise InputError(f"{path}: larger than the limit of {limit}; scale it down") from None
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise many kinds of error for a damaged file.
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InputError(f"{path}: {cause}") from error


def digest(path: str | Path) -> str:
    """A name for the file's content."""
    with _blaming(path), Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digests(paths: Iterable[str]) -> list[str]:
    """The `digest` of each file. One error lists all that are missing."""
    return _each(digest, list(paths), "Reading files")


def _to_rgb(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images and uncovers what lies under transparency."""
    if image.mode.startswith(("I", "F")):
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values are not within 0 to {white}; save it with 8 or 16 bits")
        grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        image = Image.fromarray(grey)
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        screen = ImageCms.createProfile("sRGB")
        image = ImageCms.buildTransform(BytesIO(profile), screen, "CMYK", "RGB").apply(image)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _decode(path: str | Path, draft: tuple[int, int] | None = None) -> Image.Image:
    # Other code often turns this on, and Pillow then fills the missing rows with grey.
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    with _blaming(path), Image.open(path, formats=FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if image.format == "JPEG":
            image.draft(None, draft)
        ImageOps.exif_transpose(image, in_place=True)
        return _to_rgb(image)


def read_image(path: str | Path) -> Image.Image:
    """The upright 8-bit RGB image in a file, over white where it is transparent."""
    return _decode(path)


def check_images(paths: Iterable[str]) -> None:
    """Decode every file. One error lists all that cannot be read, each with its cause."""
    # A draft reads every byte of a JPEG, but computes few of its pixels.
    _each(lambda path: _decode(path, draft=(1, 1)).size, list(paths), "Checking images")


def window(size: tuple[int, int], crop: Box | None, resize: str) -> Box:
    """The part of an image of this (width, height) that its square view shows.

    `resize="crop"` takes the central square of the region; `"squash"` takes all of it.
    """
    left, top, right, bottom = crop or (0, 0, *size)
    left, top, right, bottom = max(left, 0), max(top, 0), min(right, size[0]), min(bottom, size[1])
    if resize == "squash":
        return left, top, right, bottom
    side = min(right - left, bottom - top)
    left, top = left + (right - left - side) / 2, top + (bottom - top - side) / 2
    return left, top, left + side, top + side


def read_view(path: str | Path, crop: Box | None, size: int, resize: str) -> Image.Image:
    """The `size` × `size` view of an image file."""
    image = read_image(path)
    left, top, right, bottom = region = window(image.size, crop, resize)
    if right <= left or bottom <= top:
        raise InputError(
            f"{path}: the crop {crop} lies outside its {image.width} × {image.height} pixels. "
            "Use the images that the boxes were drawn on, not resized copies."
        )
    return image.resize((size, size), Image.Resampling.BICUBIC, region)


def to_view(
    points: ArrayLike, size: tuple[int, int], crop: Box | None, resize: str
) -> NDArray[np.float64]:
    """Pixel positions [..., 2] (x, y) in an image of this (width, height) -> 0..1 in its view."""
    left, top, right, bottom = window(size, crop, resize)
    return (np.asarray(points, dtype=float) - (left, top)) / np.array([right - left, bottom - top])
