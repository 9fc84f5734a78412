"""The papers' five benchmarks, each read from the folder that its archive unpacks to."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy.io import loadmat

from companion.datasets.finding import require_files
from companion.datasets.images import Box
from companion.datasets.table import Dataset, Protocol, tabulate
from companion.system.errors import InputError

BANNER = 20
"""The height in pixels of the copyright line under every aircraft."""


def _benchmark(name: str, rows: pd.DataFrame, classes: list[str], **facts: Any) -> Dataset:
    return tabulate(name, rows, classes, **{"protocol": Protocol("crop", benchmark=name)} | facts)


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in file.read_text("utf-8-sig").splitlines() if line.strip()]


def _by_id(file: Path) -> dict[str, str]:
    """Lines of an id and a value, which may hold spaces."""
    return dict(line.split(maxsplit=1) for line in _lines(file))


def _box_from_one(left: float, top: float, right: float, bottom: float) -> Box:
    """A box whose first and last pixels are counted from 1, as MATLAB does."""
    return float(left) - 1, float(top) - 1, float(right), float(bottom)


def read_cub(folder: Path) -> Dataset:
    """CUB-200-2011, with boxes and parts."""
    files = _by_id(folder / "images.txt")
    paths = {key: str(folder / "images" / name) for key, name in files.items()}
    names = _by_id(folder / "classes.txt")
    names = {key: name.split(".", 1)[-1].replace("_", " ") for key, name in names.items()}
    labels = _by_id(folder / "image_class_labels.txt")
    training = _by_id(folder / "train_test_split.txt")
    boxes = _by_id(folder / "bounding_boxes.txt")
    rows = []
    for key, path in paths.items():
        x, y, width, height = map(float, boxes[key].split())
        split = "train" if training[key] == "1" else "test"
        rows.append((path, names[labels[key]], split, (x, y, x + width, y + height)))
    parts = None
    if (folder / "parts/part_locs.txt").exists():
        part_names = _by_id(folder / "parts/parts.txt")
        parts = pd.DataFrame(
            [
                (paths[key], part_names[part], float(x), float(y))
                for key, part, x, y, seen in map(str.split, _lines(folder / "parts/part_locs.txt"))
                if seen == "1" and key in paths
            ],
            columns=["path", "part", "x", "y"],
        )
    table = pd.DataFrame(rows, columns=["path", "label", "split", "box"])
    return _benchmark("cub", table, list(names.values()), parts=parts)


def _matlab(file: Path, variable: str) -> list:
    with file.open("rb") as stream:
        return list(np.atleast_1d(loadmat(stream, simplify_cells=True)[variable]))


def read_cars(folder: Path) -> Dataset:
    """Stanford Cars, as `cars_train/` and `cars_test/` with the devkit, or as `car_ims/`."""
    joint, labelled = folder / "cars_annos.mat", "cars_test_annos_withlabels.mat"
    devkit = folder / "devkit"
    if joint.exists() and (folder / "car_ims").is_dir():
        classes = _matlab(joint, "class_names")
        cars = [
            (folder / car["relative_im_path"], "test" if car["test"] else "train", car)
            for car in _matlab(joint, "annotations")
        ]
    elif joint.exists() and not devkit.is_dir():
        raise InputError(
            f"{folder} mixes the two packagings of Stanford Cars: cars_annos.mat describes "
            "car_ims/, and would give wrong labels to cars_train/ and cars_test/. "
            f"Add devkit/ and {labelled}, or car_ims/."
        )
    else:
        tests = devkit / labelled if (devkit / labelled).exists() else folder / labelled
        lists = {"train": devkit / "cars_train_annos.mat", "test": tests}
        classes = _matlab(devkit / "cars_meta.mat", "class_names")
        cars = [
            (folder / f"cars_{split}" / car["fname"], split, car)
            for split, file in lists.items()
            if file.exists() or split == "train"
            for car in _matlab(file, "annotations")
        ]
        if not tests.exists() or "class" not in cars[-1][2]:
            raise InputError(
                f"{folder} has no test labels: the devkit's own cars_test_annos.mat holds no "
                f"classes. Add the real {labelled}."
            )
    corners = ["bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2"]
    rows = [
        (path, classes[int(car["class"]) - 1], split, _box_from_one(*map(car.get, corners)))
        for path, split, car in cars
    ]
    table = pd.DataFrame(rows, columns=["path", "label", "split", "box"])
    return _benchmark("cars", table, [str(name) for name in classes])


def read_aircraft(folder: Path) -> Dataset:
    """FGVC-Aircraft's variants, trained on trainval. Crops and boxes stop above the banner."""
    data = folder / "data"
    boxes = _by_id(data / "images_box.txt")
    rows = [
        (str(data / "images" / f"{key}.jpg"), label, split, boxes[key])
        for split, listed in [("train", "trainval"), ("test", "test")]
        for key, label in _by_id(data / f"images_variant_{listed}.txt").items()
    ]
    table = pd.DataFrame(rows, columns=["path", "label", "split", "box"])
    require_files(table["path"], f"Unpack {folder} again.")
    crops, clipped = [], []
    for path, corners in zip(table["path"], table["box"], strict=True):
        with Image.open(path) as image:
            width, height = float(image.width), float(image.height - BANNER)
        left, top, right, bottom = _box_from_one(*map(float, corners.split()))
        crops.append((0.0, 0.0, width, height))
        clipped.append((left, top, right, min(bottom, height)))
    table = table.assign(box=clipped, crop=crops)
    return _benchmark("aircraft", table, _lines(data / "variants.txt"))


def _listed(images: Path, lists: list[tuple[str, Path]]) -> tuple[pd.DataFrame, list[str]]:
    """The rows and classes of (split, file) pairs, where each file has `class/image` lines."""
    rows = [
        (images / line, line.split("/")[0], split) for split, file in lists for line in _lines(file)
    ]
    table = pd.DataFrame(rows, columns=["path", "label", "split"])
    return table, sorted(set(table["label"]))


def read_dtd(folder: Path, fold: int = 1, train_on_val: bool = False) -> Dataset:
    """One of DTD's ten folds. Its val list joins the test images, as in Kong's Table 3."""
    splits = {"train": "train", "val": "train" if train_on_val else "test", "test": "test"}
    lists = [(split, folder / "labels" / f"{name}{fold}.txt") for name, split in splits.items()]
    return _benchmark("dtd", *_listed(folder / "images", lists))


def read_indoor(folder: Path) -> Dataset:
    """MIT Indoor-67 from `Images/` and the two lists beside it, scored per class."""
    lists = [(split, folder.parent / f"{split.title()}Images.txt") for split in ("train", "test")]
    protocol = Protocol("crop", scenes=True, benchmark="indoor")
    return _benchmark("indoor", *_listed(folder, lists), metric="per-class", protocol=protocol)
