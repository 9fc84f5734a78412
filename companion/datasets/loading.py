"""`load_dataset`: from a name or a path to a `Dataset`."""

import os
from collections.abc import Callable
from copy import replace
from functools import partial
from numbers import Integral
from pathlib import Path

import pandas as pd
from scipy.io.matlab import MatReadError

from companion.datasets import benchmarks
from companion.datasets.finding import require_files
from companion.datasets.own import read_own
from companion.datasets.sources import SOURCES, locate
from companion.datasets.specimens import read_specimens
from companion.datasets.table import Dataset
from companion.system.errors import InputError, unknown

NAMES = ["specimens", *SOURCES]


def load_dataset(
    name_or_path: str | Path | pd.DataFrame,
    root: str | Path | None = None,
    num_classes: int | None = None,
    boxes: bool = False,
    *,
    seed: int = 0,
    per_class: int | None = None,
    download: bool = True,
    fold: int = 1,
    train_on_val: bool = False,
    for_testing: bool = False,
) -> Dataset:
    """Load a dataset by its name, or your own images by their path.

    Args:
        name_or_path: "specimens", "cub", "cars", "aircraft", "dtd" or "indoor"; or a folder of
            class folders, a folder with train/ and test/ of them, or a CSV or a DataFrame
            with the columns path and label, and perhaps split and group.
        root: The folder that holds what a benchmark's archive unpacks to; ~/datasets by default.
        num_classes: Keep the first so many classes.
        boxes: Show models the object's box in place of the whole image.
        seed: Draws the specimens, and the split of your own images if they come without one.
        per_class: Keep at most so many images of each class in each split.
        download: Fetch a benchmark that is not under `root`.
        fold: Which of DTD's ten splits.
        train_on_val: Train on DTD's val list, as most papers do. By default it is tested on,
            which gives the 1,880 / 3,760 images of Kong & Fowlkes' Table 3.
        for_testing: Your own images only score a model that exists, so without a split all of them
            are test images.
    """
    counts = [("num_classes", num_classes, 2), ("per_class", per_class, 1), ("seed", seed, 0)]
    for setting, value, least in counts:
        if (value is not None or setting == "seed") and not (
            isinstance(value, Integral) and int(value) >= least
        ):
            raise InputError(f"{setting}={value!r} must be a whole number, {least} or more.")
    for setting, flag in [("boxes", boxes), ("download", download), ("train_on_val", train_on_val)]:
        if flag not in (True, False):
            raise InputError(f"{setting}={flag!r} must be True or False.")
    name = name_or_path if isinstance(name_or_path, str) else None
    if name != "dtd" and (fold != 1 or train_on_val):
        raise InputError("fold and train_on_val apply to dtd alone.")
    if not isinstance(fold, Integral) or fold not in range(1, 11):
        raise InputError(f"fold={fold!r} must be one of DTD's folds, 1 to 10.")

    if name == "specimens":
        data = read_specimens(num_classes, per_class, seed)
    elif name and name in SOURCES:
        source = SOURCES[name]
        folder = locate(source, _absolute(root or "~/datasets"), download)
        data = _read_benchmark(name, folder, fold, train_on_val)
        data = data.subset(num_classes, per_class)
        require_files(data.table["path"], source.by_hand(folder))
    else:
        data = read_own(_located(name_or_path), seed, for_testing).subset(num_classes, per_class)
    if not boxes:
        return data
    if data.table["box"].isna().any():
        raise InputError(f"{data.name} has no bounding boxes. Use boxes=False.")
    return replace(data, table=data.table.assign(crop=data.table["box"]), boxes=True)


def _absolute(path: str | Path) -> Path:
    # Not resolve(): a linked CSV's paths start from the link's folder, not from its target's.
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def _read_benchmark(name: str, folder: Path, fold: int, train_on_val: bool) -> Dataset:
    readers: dict[str, Callable[[Path], Dataset]] = {
        "cub": benchmarks.read_cub,
        "cars": benchmarks.read_cars,
        "aircraft": benchmarks.read_aircraft,
        "dtd": partial(benchmarks.read_dtd, fold=fold, train_on_val=train_on_val),
        "indoor": benchmarks.read_indoor,
    }
    try:
        return readers[name](folder)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, MatReadError) as error:
        source = SOURCES[name]
        raise InputError(
            f"{source.title} is incomplete or damaged ({type(error).__name__}: {error}). "
            f"{source.by_hand(folder)}"
        ) from error


def _located(given: str | Path | pd.DataFrame) -> Path | pd.DataFrame:
    if isinstance(given, pd.DataFrame):
        return given
    path = _absolute(given)
    if given and path.exists():
        return path
    if isinstance(given, Path) or path.suffix or Path(given).name != given:
        raise InputError(f"There is no folder or CSV at {path}. Check the path.")
    raise InputError(f"{unknown('dataset', given, NAMES)} Or give the path of a folder or a CSV.")
