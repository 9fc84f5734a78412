"""Your own images: a folder of class folders, or a CSV that lists files and labels."""

import csv
import os
import unicodedata
from collections.abc import Iterable, Iterator
from io import StringIO
from pathlib import Path

import pandas as pd
from charset_normalizer import from_bytes
from PIL import Image

from companion.datasets.images import FORMATS, listing
from companion.datasets.table import Dataset, split_off_test, tabulate
from companion.errors import InputError

TEST_SHARE = 0.2
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
SUFFIXES = {suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS}
JUNK = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")
SIDECARS = (".txt", ".md", ".csv", ".json", ".xml", ".xmp", ".db", ".ini", ".ds_store")


def _is_image(path: Path) -> bool:
    """By its extension, so that a damaged image is reported later; else by its header."""
    if path.suffix.lower() in SUFFIXES:
        return True
    if not path.is_file():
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
    """The images under a folder, by name. Links are followed, unless they lead in a circle."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be listed: {error.strerror}.") from None
    for entry in entries:
        if entry.name.startswith(JUNK):
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*above, real))
        elif _is_image(folder / entry.name):
            yield folder / entry.name


def find_images(paths: str | Path | Iterable[str | Path]) -> list[str]:
    """The files in the order given, and in place of each folder the images under it, by name.

    Notes and system files are left out, since a shell's `photos/*` brings them along.
    """
    given = [paths] if isinstance(paths, str | Path) else list(paths)
    found: list[Path] = []
    for path in (Path(path).expanduser() for path in given):
        if not path.name.startswith(("._", "__MACOSX")):
            if path.is_dir():
                found += _walk(path)
            elif not path.name.lower().endswith(SIDECARS):
                found.append(path)
    if given and not found:
        where = ", ".join(map(str, given))
        raise InputError(f"There are no images in {where}. Known formats: {', '.join(FORMATS)}.")
    require_files(map(str, found), "Check the paths.")
    return [str(path) for path in found]


def require_files(paths: Iterable[str], remedy: str) -> None:
    """Raise one error that lists the paths at which there is no file."""
    # Path.is_file raises on text that cannot be a path, as a CSV may hold.
    if missing := [path for path in paths if not os.path.isfile(path)]:  # noqa: PTH113
        count = "1 image is" if len(missing) == 1 else f"{len(missing):,} images are"
        raise InputError(f"{count} missing. {remedy}{listing(missing)}")


def _finish(name: str, source: Path, rows: pd.DataFrame, seed: int) -> Dataset:
    """Check the classes of rows with `path`, `label` and `split`, and see to a test split."""
    # macOS and Windows spell an accented letter with different code points.
    rows = rows.assign(label=[unicodedata.normalize("NFC", label) for label in rows["label"]])
    classes = sorted(set(rows["label"]))
    if len(classes) < 2:
        raise InputError(
            f"{source} has a single class, {classes[0]!r}, and a classifier needs two or more. "
            "Give the folder that holds one folder for each class, or a CSV with several labels."
        )
    if set(rows["split"]) == {"train"}:
        rows = split_off_test(rows, TEST_SHARE, seed)
    elif "test" not in set(rows["split"]):
        rows = rows.assign(split=rows["split"].replace("val", "test"))
    if unseen := sorted(set(classes) - set(rows["label"][rows["split"] == "train"])):
        raise InputError(
            f"{source} has no training images of these classes. Check their spelling, and add "
            f"training images or remove them:{listing(unseen)}"
        )
    return tabulate(name, rows, classes)


def read_folder(folder: Path, seed: int) -> Dataset:
    """`folder/class/image`, or `folder/split/class/image`. A class may have subfolders."""
    paths = find_images(folder)
    places = [Path(path).relative_to(folder).parts for path in paths]
    splits = [SPLIT_NAMES.get(place[0].lower()) for place in places]
    # A lone folder named "train" with images right inside it is a class, beside "bus" and "car".
    depths = [len(place) for place, split in zip(places, splits, strict=True) if split == "train"]
    divided = bool(depths) and (min(depths) > 2 or "test" in splits or "val" in splits)
    rows = pd.DataFrame({"path": paths, "split": splits if divided else "train"})
    rows["label"] = [place[divided] if len(place) > 1 + divided else None for place in places]
    if strays := rows["path"][rows.isna().any(axis="columns")].tolist():
        layout = folder / ("<train, val or test>" if divided else "") / "<class>"
        raise InputError(
            f"These images have no class. Move them into {layout}, or out of {folder.name}:"
            f"{listing(strays)}"
        )
    return _finish(folder.name, folder, rows, seed)


def _records(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each filled row below the header: its line, and its cells by lower-case column name."""
    # Unicode only: a few labels cannot tell one legacy code page from another.
    text = from_bytes(file.read_bytes(), cp_isolation=["utf_8", "utf_16"]).best()
    if text is None:
        raise InputError(f"{file} is not Unicode text. Save it as 'CSV UTF-8'.")
    for delimiter in ",;\t|":
        lines = StringIO(str(text), newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader)
        names = ([cell.lower() for cell in row] for row in rows)
        if header := next((row for row in names if {"path", "label"} <= set(row)), None):
            break
    else:
        raise InputError(
            f"{file} has no header with the columns path and label. "
            "Make its first line `path,label` or `path,label,split`."
        )
    if twice := [name for name in ("path", "label", "split") if header.count(name) > 1]:
        raise InputError(f"{file} has two columns named {twice[0]}. Rename or remove one.")
    for row in rows:
        if any(row[len(header) :]):
            raise InputError(
                f"{file}, line {reader.line_num}, has more cells than the header. "
                f"Put quotes around a name that holds {delimiter!r}."
            )
        if any(row) and [cell.lower() for cell in row] != header:
            yield reader.line_num, dict(zip(header, row + [""] * len(header), strict=False))


def read_csv(file: Path, seed: int) -> Dataset:
    """A CSV with `path` (absolute, or from the CSV's folder), `label` and perhaps `split`."""
    rows, faults = [], []
    first: dict[Path, tuple[int, str, str | None]] = {}
    try:
        records = list(_records(file))
    except (OSError, csv.Error) as error:
        raise InputError(f"{file} cannot be read as a CSV: {error}.") from None
    for line, cells in records:
        split = SPLIT_NAMES.get(cells.get("split", "train").lower())
        faults += [f"line {line}: no {name}" for name in ("path", "label") if not cells[name]]
        if split is None:
            faults.append(f"line {line}: the split {cells['split']!r} is not train, val or test")
        if "\n" in cells["label"]:
            faults.append(f"line {line}: the label spans lines; is a quotation mark left open?")
        path = file.parent / cells["path"].replace("\\", "/")
        label = " ".join(cells["label"].split())
        earlier, *described = first.setdefault(path, (line, label, split))
        if cells["path"] and described != [label, split]:
            faults.append(f"line {line}: line {earlier} gives {path.name} another label or split")
        rows.append((str(path), label, split))
    if faults:
        raise InputError(f"Correct or remove these rows of {file}:{listing(faults)}")
    if not rows:
        raise InputError(f"{file} lists no images. Add a row for each below its header.")
    table = pd.DataFrame(rows, columns=["path", "label", "split"])
    require_files(table["path"], f"Correct {file.name}, whose paths start from its own folder.")
    return _finish(file.stem, file, table, seed)
