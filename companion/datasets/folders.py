"""A folder of class folders, perhaps under `train/` and `test/`, as rows of a table."""

from collections import defaultdict
from pathlib import Path

import pandas as pd

from companion.datasets.finding import EXPORT, no_images, search
from companion.datasets.splits import SPLIT_NAMES, split_in
from companion.system.errors import InputError, listing
from companion.system.files import legible

type Places = list[tuple[str, ...]]  # for each image, the folders above it


def _split_level(places: Places) -> int | None:
    """Which folder of a place names its split: the first, the one below the class, or none."""
    tops = {place[0]: split_in(place[0]) for place in places if place}
    exact = {SPLIT_NAMES.get(top.lower()) for top in tops} - {None}
    splits = set(tops.values())
    # A folder named "train" with images right inside it is a class, beside "bus" and "car".
    deep = all(len(place) > 1 for place in places if place and tops[place[0]] == "train")
    only_splits = exact and None not in splits and all(len(place) > 1 for place in places)
    if only_splits or ("train" in exact and (deep or len(exact) > 1)):
        return 0
    if "train" in splits and len(splits - {None}) > 1 and (deep or None not in splits):
        return 0
    below = {split_in(name) for name in {place[1] for place in places if len(place) > 1}}
    return 1 if "train" in below and len(below - {None}) > 1 else None


def _refuse_recurring(folder: Path, places: Places) -> None:
    """Folders that all hold the same subfolders may be batches, and those the classes."""
    inside = defaultdict[str, set[str]](set)
    for place in filter(None, places):
        inside[place[0]].update(place[1:2])
    if len(inside) > 1 and len(shared := set.intersection(*inside.values())) > 1:
        tops, below = (", ".join(sorted(names)[:3]) for names in (inside, shared))
        raise InputError(
            f"The folders in {folder} ({tops}) hold the same subfolders ({below}), so either could "
            "be the classes. If the former are a split, name them train and test. Otherwise leave "
            "one folder for each class, or list the images and their labels in a CSV."
        )


def read_folder(folder: Path) -> pd.DataFrame:
    """Each image's `path`, `label` and `split`. A class may have subfolders."""
    images, unread = search(folder)
    if not images:
        raise no_images(folder)
    places = [path.relative_to(folder).parts[:-1] for path in images]
    level = _split_level(places)
    if level is None:
        _refuse_recurring(folder, places)

    def describe(path: Path) -> tuple[str | None, str | None]:
        first, second, *_ = *path.relative_to(folder).parts[:-1], "", ""
        label, split = (second, first) if level == 0 else (first, second)
        return legible(label) or None, "train" if level is None else split_in(split)

    described = [describe(path) for path in images]
    if strays := [
        str(path) for path, cells in zip(images, described, strict=True) if None in cells
    ]:
        layout = ["<class>"]
        if level is not None:
            layout.insert(level, "<train, val or test>")
        raise InputError(
            f"These images have no class. Move them into {folder.joinpath(*layout)}, or out of "
            f"{folder.name}:{listing(strays)}"
        )
    if lost := {cells for cells in map(describe, unread) if None not in cells} - set(described):
        names = sorted(f"{label} ({split})" for label, split in lost)
        raise InputError(
            f"In {folder}, all pictures of these classes are {EXPORT}, or move the folders out:"
            f"{listing(names)}"
        )
    paths = pd.Series([*map(str, images)], dtype=object)  # a file's name need not be Unicode
    return pd.DataFrame(described, columns=["label", "split"]).assign(path=paths)
