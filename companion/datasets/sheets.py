"""A CSV as people save it, or a DataFrame, that lists files and labels, as rows of a table."""

import csv
import math
import os
from collections.abc import Iterator
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd
from charset_normalizer import from_bytes

from companion.datasets.finding import require_files
from companion.datasets.splits import SPLIT_NAMES, split_in
from companion.system.errors import InputError, listing

TRUTHS = {"0", "1", "true", "false", "yes", "no"}
type Records = dict[int, dict[str, str]]  # by a row's first line, its cells by lower-case column


def _located(folder: Path, cell: str) -> Path:
    return folder / os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111


def _rows(file: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line, and its cells."""
    line, lines = 1, StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {line}: {error}. Is a quotation mark left open?") from None


def _records(file: Path) -> Records:
    """The filled rows below the header."""
    # Unicode only: a few labels cannot tell one legacy code page from another.
    text = from_bytes(file.read_bytes(), cp_isolation=["utf_8", "utf_16"]).best()
    if text is None:
        raise InputError(f"{file} is not Unicode text. Save it as 'CSV UTF-8'.")
    for delimiter in ",;\t|":
        rows = _rows(file, str(text), delimiter)
        names = ([cell.lower() for cell in row] for _, row in rows)
        if header := next((row for row in names if {"path", "label"} <= set(row)), None):
            break
    else:
        raise InputError(
            f"{file} has no header with the columns path and label. "
            "Make its first line `path,label` or `path,label,split`."
        )
    if twice := [name for name in ("path", "label", "split", "group") if header.count(name) > 1]:
        raise InputError(f"{file} has two columns named {twice[0]}. Rename or remove one.")
    records = {}
    for line, row in rows:
        # A note may span lines. One whose later lines name files has swallowed their rows.
        later = (more for cell in row for more in cell.splitlines()[1:] if delimiter in more)
        pieces = (piece.strip(' "') for more in later for piece in more.split(delimiter))
        if any(os.path.isfile(_located(file.parent, piece)) for piece in pieces):  # noqa: PTH113
            raise InputError(f"{file}, line {line}, leaves a quotation mark open. Close it.")
        if any(row[len(header) :]):
            raise InputError(
                f"{file}, line {line}, has more cells than the header. "
                f"Put quotes around a name that holds {delimiter!r}."
            )
        if any(row) and [cell.lower() for cell in row] != header:
            records[line] = dict(zip(header, row + [""] * len(header), strict=False))
    if not records:
        raise InputError(f"{file} lists no images. Add a row for each below its header.")
    return records


def _split_column(file: str, records: Records) -> str | None:
    """`split`, or else the column, by whatever name, that mostly holds the names of splits."""
    table = pd.DataFrame(records.values()).drop(columns=["path", "label"])
    if "split" in table:
        return "split"
    found = []
    for name in table.columns:
        cells = table[name][table[name] != ""].str.lower()
        splits = cells.map(SPLIT_NAMES)
        if splits.notna().mean() > 0.5 and (splits.nunique() > 1 or "test" in set(splits)):
            found.append(name)
        elif split_in(name) and cells.nunique() == 2 and set(cells) <= TRUTHS:
            raise InputError(
                f"The column {name!r} of {file} looks like a split. If it is one, make it a column "
                "`split` that holds train and test. If not, rename it."
            )
    if len(found) > 1:
        raise InputError(f"The columns {found} of {file} each hold a split. Name one `split`.")
    return found[0] if found else None


def read_csv(file: Path) -> pd.DataFrame:
    """Each image's `path` (absolute, or from the CSV's folder), `label`, `split` and `group`."""
    return _checked(_records(file), str(file), file.parent, "line")


def read_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """`read_csv` for a DataFrame of those columns, whose paths start from the current folder."""
    frame = frame.rename(columns=lambda name: str(name).strip().lower())
    if not {"path", "label"} <= set(frame) or frame.empty or frame.columns.has_duplicates:
        raise InputError("A DataFrame needs some rows, one column `path` and one column `label`.")
    cells = frame.astype(object).map(_text).to_dict("records")
    return _checked(dict(enumerate(cells)), "the DataFrame", Path.cwd(), "row")  # type: ignore[arg-type]


def _text(cell: Any) -> str:
    """A missing value makes floats of a column of whole numbers."""
    if cell is None or cell is pd.NA or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _checked(records: Records, file: str, folder: Path, unit: str) -> pd.DataFrame:
    rows, faults = [], []
    column = _split_column(file, records)
    first: dict[Path, tuple[int, str, str | None]] = {}
    for line, cells in records.items():
        named = "train" if column is None else cells[column]
        split = SPLIT_NAMES.get(named.lower())
        faults += [f"{unit} {line}: no {name}" for name in ("path", "label") if not cells[name]]
        if split is None:
            faults.append(f"{unit} {line}: the split {named!r} is not train, val or test")
        if "\n" in cells["label"]:
            faults.append(f"{unit} {line}: the label spans lines; is a quotation mark left open?")
        path, label = _located(folder, cells["path"]), " ".join(cells["label"].split())
        earlier, *described = first.setdefault(path, (line, label, split))
        if cells["path"] and described != [label, split]:
            faults.append(
                f"{unit} {line}: {unit} {earlier} gives {path.name} another label or split"
            )
        group = " ".join(cells.get("group", "").casefold().split())
        rows.append((str(path), label, split, group or None))
    if faults:
        raise InputError(f"Correct or remove these rows of {file}:{listing(faults)}")
    table = pd.DataFrame(rows, columns=["path", "label", "split", "group"], dtype=object)
    require_files(table["path"], f"Correct {file}, whose paths start from {folder}.")
    return table
