"""Your own images: check their classes, find their copies, and see to an honest test split."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path

import pandas as pd

from companion.datasets.folders import read_folder
from companion.datasets.sheets import read_csv, read_frame
from companion.datasets.splits import split_off_test
from companion.datasets.table import Dataset, tabulate
from companion.system.errors import InputError, listing
from companion.system.files import legible
from companion.system.progress import note

TEST_SHARE = 0.2


def _classes(source: str, labels: pd.Series) -> list[str]:
    classes, spellings = sorted(set(labels)), defaultdict(list)
    for label in classes:  # as single letters, a and A may well be two classes
        key = re.sub(r"[\s_]+", " ", label).strip().casefold() if len(label) > 1 else label
        spellings[key].append(repr(label))
    if alike := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        raise InputError(
            f"In {source}, these labels differ only in capitals or spacing. Spell them alike, or "
            f"give them different names:{listing(alike)}"
        )
    return classes


def _require_training(source: str, rows: pd.DataFrame, classes: list[str]) -> None:
    if len(classes) < 2:
        raise InputError(
            f"{source} has a single class, {classes[0]!r}, and a classifier needs two or more. "
            "Give the folder that holds one folder for each class, or a CSV with several labels."
        )
    if unseen := sorted(set(classes) - set(rows["label"][rows["split"] == "train"])):
        raise InputError(
            f"{source} has no training images of these classes. Check their spelling, and add "
            f"training images or remove them:{listing(unseen)}"
        )


def read_own(given: Path | pd.DataFrame, seed: int, for_testing: bool) -> Dataset:
    """The dataset in a folder, a CSV or a DataFrame. `seed` draws a test split if it has none."""
    from companion.datasets.copies import find_groups  # it brings torch, which takes seconds

    if isinstance(given, pd.DataFrame):
        source, name, rows = "The DataFrame", "table", read_frame(given)
    elif given.is_dir():
        source, name, rows = str(given), legible(given.name), read_folder(given)
    else:
        source, name, rows = str(given), legible(given.stem), read_csv(given)
    # macOS and Windows spell an accented letter with different code points.
    rows["label"] = [unicodedata.normalize("NFC", label) for label in rows["label"]]
    classes = _classes(source, rows["label"])
    if not for_testing:
        _require_training(source, rows, classes)
    rows["group"] = find_groups(rows)
    if set(rows["split"]) == {"train"}:
        rows = rows.assign(split="test") if for_testing else split_off_test(rows, TEST_SHARE, seed)
    elif "test" not in set(rows["split"]):
        rows["split"] = rows["split"].replace("val", "test")

    trained = rows["split"] == "train"
    leaked = ~trained & rows["group"].isin(rows["group"][trained])
    if "test" not in set(rows["split"][~leaked]):
        raise InputError(
            f"Every test image of {source} is a copy of a training image, or in its group. "
            "Test on other photographs, or give no split and let one be drawn."
        )
    if leaked.any():
        note(
            f"{leaked.sum():,} of the {(~trained).sum():,} held-out images are copies of training "
            f"images, or in their group, and are left out. One is {rows['path'][leaked].iloc[0]}."
        )
    return tabulate(name, rows[~leaked], classes, leaked=tuple(rows["path"][leaked]))
