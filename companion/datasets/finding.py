"""Which of the files that a user points at are images."""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from companion.datasets.decoding import FORMATS, RAW, Source
from companion.system.errors import InputError, listing
from companion.system.progress import note

type Images = Source | Iterable[Source] | pd.DataFrame

SUFFIXES = {suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS}
UNREAD = {*RAW, ".dcm", ".eps", ".exr", ".jxl", ".mov", ".mp4", ".pdf", ".psd", ".svg", ".xcf"}
EXPORT = "camera raw, or in another format that is not read. Export them as JPEG or TIFF"
JUNK = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")
SIDECARS = (".txt", ".md", ".csv", ".json", ".xml", ".xmp", ".db", ".ini", ".ds_store")


def _is_image(path: Path) -> bool:
    """By its extension, so that a damaged image is reported later; else by its header."""
    if path.suffix.lower() in SUFFIXES:
        return True
    if path.suffix.lower() in UNREAD or not path.is_file():
        return False
    try:
        # Not TIFF: a camera's raw file passes for one, and would yield its thumbnail.
        with Image.open(path, formats=["JPEG", "PNG", "WEBP", "GIF", "HEIF"]):
            return True
    except Image.DecompressionBombError:
        return True
    except OSError:
        return False


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files under a folder, by name. Links are followed, unless they lead in a circle."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be listed: {error.strerror}.") from None
    for entry in entries:
        if not entry.name.startswith(JUNK):
            path = folder / entry.name
            yield from _walk(path, (*above, real)) if entry.is_dir() else [path]


def search(folder: Path) -> tuple[list[Path], list[Path]]:
    """The images under a folder, and the pictures that are passed over for their format.

    A raw file with an image of the same name beside it is in neither list.
    """
    files = list(_walk(folder))
    images = [path for path in files if _is_image(path)]
    twins = {path.with_suffix("") for path in images}
    unread = [p for p in files if p.suffix.lower() in UNREAD and p.with_suffix("") not in twins]
    if unread and not images:
        raise InputError(f"The pictures in {folder} are {EXPORT}.")
    if unread:
        note(f"{len(unread):,} files such as {unread[0]} are passed over: they are {EXPORT}.")
    return images, unread


def find_images(paths: str | Path | Iterable[str | Path], must_exist: bool = True) -> list[str]:
    """The files in the order given, and in place of each folder the images under it, by name.

    Notes and system files are left out, since a shell's `photos/*` brings them along.
    """
    given = [paths] if isinstance(paths, str | Path) else list(paths)
    found: list[Path] = []
    for path in (Path(path).expanduser() for path in given):
        if not path.name.startswith(("._", "__MACOSX")):
            if path.is_dir():
                found += search(path)[0]
            elif not path.name.lower().endswith(SIDECARS):
                found.append(path)
    if given and not found:
        raise no_images(", ".join(map(str, given)))
    if must_exist:
        require_files(map(str, found), "Check the paths.")
    return [str(path) for path in found]


def gather(images: Images, must_exist: bool = True) -> pd.DataFrame:
    """A row for each image, whose `path` is a file's or a PIL image, with the `crop` to show.

    A DataFrame keeps its rows and its index.
    """
    if isinstance(images, pd.DataFrame):
        if "path" not in images:
            raise InputError(f"The DataFrame has no column `path`, only {list(images.columns)}.")
        paths = [
            p if isinstance(p, Image.Image) else str(Path(str(p)).expanduser())
            for p in images["path"]
        ]
        crops = [crop if isinstance(crop, tuple) else None for crop in images.get("crop", paths)]
        return _rows(paths, crops).set_axis(images.index)
    single = isinstance(images, str | Path | Image.Image) or not isinstance(images, Iterable)
    found: list[Source] = []
    given: Any = [images] if single else images
    for kind, run in groupby(given, _kind):
        some = list(run)
        found += find_images(some, must_exist) if kind == "path" else some
    return _rows(found, [None] * len(found))


def _kind(item: object) -> str:
    if not isinstance(item, str | os.PathLike | Image.Image):
        raise InputError(
            f"Images are paths, folders, PIL images or a DataFrame with `path`, and not "
            f"{type(item).__name__}. `PIL.Image.fromarray` makes one of an array."
        )
    return "image" if isinstance(item, Image.Image) else "path"


def _rows(paths: list, crops: list) -> pd.DataFrame:
    # NumPy would take a PIL image for the array of its pixels.
    return pd.DataFrame(
        {"path": np.fromiter(paths, object), "crop": np.fromiter(crops, object)}, dtype=object
    )


def no_images(where: object) -> InputError:
    return InputError(f"There are no images in {where}. Known formats: {', '.join(FORMATS)}.")


def require_files(paths: Iterable[str], remedy: str) -> None:
    """Raise one error that lists the paths at which there is no file."""
    # Path.is_file raises on text that cannot be a path, as a CSV may hold.
    if missing := [path for path in paths if not os.path.isfile(path)]:  # noqa: PTH113
        count = "1 image is" if len(missing) == 1 else f"{len(missing):,} images are"
        raise InputError(f"{count} missing. {remedy}{listing(missing)}")
