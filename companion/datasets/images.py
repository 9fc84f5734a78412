"""Many image files at once: their digests, their faults, and the square view that a model sees."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from companion.datasets.decoding import Source, blaming, decode, in_srgb
from companion.system.errors import InputError, listing
from companion.system.files import stamp
from companion.system.progress import progress

DRAFT = 448  # the fewest pixels a side to which a JPEG is reduced as it is decoded
THUMBNAIL = 64  # pixels a side
type Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels of the upright image, counted from 0."""


def attempt[S, T](work: Callable[[S], T], items: Sequence[S], doing: str) -> list[T | InputError]:
    """Do `work` on every file in threads, and give each one's result or refusal."""

    def one(item: S) -> T | InputError:
        try:
            return work(item)
        except InputError as error:
            return InputError(str(error))  # without the traceback, which holds the pixels

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        return list(progress(pool.map(one, items, buffersize=64), doing, len(items)))


def each[S, T](work: Callable[[S], T], items: Sequence[S], doing: str) -> list[T]:
    """`attempt`, with all of its refusals raised as one."""
    outcomes = attempt(work, items, doing)
    if faults := [str(outcome) for outcome in outcomes if isinstance(outcome, InputError)]:
        raise InputError(
            f"{len(faults):,} of {len(items):,} images cannot be read. "
            f"Replace or remove them:{listing(faults, most=len(faults))}"
        )
    return [outcome for outcome in outcomes if not isinstance(outcome, InputError)]


def digest(path: Source) -> str:
    """A name for the file's content. An image in memory gets one that no file has."""
    if isinstance(path, Image.Image):
        return f"{id(path):064x}"
    with blaming(path), Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digests(paths: Iterable[Source]) -> list[str]:
    """The `digest` of each file. One error lists all that are missing."""
    return each(digest, list(paths), "Reading files")


def read_image(path: str | Path) -> Image.Image:
    """The upright 8-bit sRGB image in a file, over white where it is transparent."""
    return in_srgb(decode(path))


@lru_cache(maxsize=4096)
def _thumbnail(path: str | Path, _stamp: tuple) -> NDArray[np.uint8]:
    image = decode(path, draft=2 * THUMBNAIL).convert("L")
    return np.asarray(image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.HAMMING))


def thumbnail(path: str | Path) -> NDArray[np.uint8]:
    """A small grey square. Recent ones are remembered, since even a draft reads every byte."""
    with blaming(path):
        state = stamp(Path(path))
    return _thumbnail(path, state)


def check_image(path: Source) -> None:
    """Refuse an image that won't decode."""
    if isinstance(path, Image.Image):
        decode(path)
    else:
        thumbnail(path)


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


def read_view(path: Source, crop: Box | None, size: int, resize: str) -> Image.Image:
    """The `size` × `size` view of an image file."""
    # A large JPEG decodes several times faster at a fraction of its size. A crop counts in pixels.
    image = decode(path, draft=None if crop else max(2 * size, DRAFT))
    left, top, right, bottom = region = window(image.size, crop, resize)
    if right <= left or bottom <= top:
        raise InputError(
            f"{path}: the crop {crop} lies outside its {image.width} × {image.height} pixels. "
            "Use the images that the boxes were drawn on, not resized copies."
        )
    return in_srgb(image.resize((size, size), Image.Resampling.BICUBIC, region))


def to_view(
    points: ArrayLike, size: tuple[int, int], crop: Box | None, resize: str
) -> NDArray[np.float64]:
    """Pixel positions [..., 2] (x, y) in an image of this (width, height) -> 0..1 in its view."""
    left, top, right, bottom = window(size, crop, resize)
    return (np.asarray(points, dtype=float) - (left, top)) / np.array([right - left, bottom - top])
