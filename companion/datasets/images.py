"""Image files to pixels, and the square view of them that a model sees."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from companion.datasets.table import Box


def digest(path: str | Path) -> str:
    """A name for the file's content."""
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def digests(paths: Sequence[str]) -> list[str]:
    """The `digest` of each file."""
    return [digest(path) for path in paths]


def read_image(path: str | Path) -> Image.Image:
    """The upright 8-bit RGB image in a file."""
    with Image.open(path) as image:
        return image.convert("RGB")


def check_images(paths: Sequence[str]) -> None:
    """Decode every file."""
    for path in paths:
        read_image(path)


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
    return image.resize((size, size), Image.Resampling.BICUBIC, window(image.size, crop, resize))
