"""The five benchmarks in miniature: their true layouts, around a few small drawn images.

Each writer takes the `root` that `load_dataset` is given, and returns the folder that it made.
A class is told by its colour, so a model can learn these.
"""

from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import savemat

SIZE = (96, 80)
OBJECT = (20, 10, 70, 50)
"""The box, counted from 0, that the class's colour fills."""
COLOURS = [(220, 40, 40), (40, 180, 60), (50, 70, 230), (240, 220, 40)]


def write_image(path: Path, target: int, number: int, banner: bool = False) -> Path:
    random = np.random.default_rng([target, number])
    pixels = random.integers(90, 166, (SIZE[1], SIZE[0], 3), dtype=np.uint8)
    left, top, right, bottom = OBJECT
    pixels[top:bottom, left:right] = COLOURS[target]
    if banner:
        pixels[-20:] = 0
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=95)
    return path


def _write_lines(path, lines, end="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + end, encoding="utf-8")


def write_cub(root: Path, per_class: int = 4) -> Path:
    """Four classes whose ids have gaps, with `per_class` images of each in each split."""
    folder = root / "CUB_200_2011"
    names = {
        1: "Black_footed_Albatross",
        2: "Laysan_Albatross",
        9: "Brewer_Blackbird",
        17: "Cardinal",
    }
    files = {
        "classes.txt": [f"{key} {key:03}.{name}" for key, name in names.items()],
        "parts/parts.txt": ["1 back", "2 left eye"],
    }
    images = product(enumerate(names.items()), range(2 * per_class))
    for key, ((target, (label, name)), number) in enumerate(images, 1):
        relative = f"{label:03}.{name}/{name}_{number:04}_{key}.jpg"
        write_image(folder / "images" / relative, target, number)
        for file, value in [
            ("images.txt", relative),
            ("image_class_labels.txt", label),
            ("train_test_split.txt", number % 2),
            ("bounding_boxes.txt", "20.0 10.0 50.0 40.0"),
            ("parts/part_locs.txt", "1 0.0 0.0 0"),
            ("parts/part_locs.txt", "2 45.0 30.0 1"),
        ]:
            files.setdefault(file, []).append(f"{key} {value}")
    for file, lines in files.items():
        _write_lines(folder / file, lines)
    return folder


def _structs(rows, *fields):
    return np.array([rows], dtype=[(field, object) for field in fields])


def write_cars(root: Path, per_class: int = 4, joint: bool = False) -> Path:
    """With the devkit, or with `joint` in the packaging of `car_ims/` and `cars_annos.mat`."""
    folder = root / "stanford_cars"
    names = [
        "AM General Hummer SUV 2000",
        "Acura RL Sedan 2012",
        "Ram C/V Cargo Van Minivan 2012",
        "smart fortwo Convertible 2012",
    ]
    classes = {"class_names": np.array([names], dtype=object)}
    fields, box = ["bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class"], (21, 11, 70, 50)
    if joint:
        rows = []
        for key, (target, number) in enumerate(product(range(4), range(2 * per_class)), 1):
            write_image(folder / f"car_ims/{key:06}.jpg", target, number)
            rows.append((f"car_ims/{key:06}.jpg", *box, target + 1, number % 2))
        annotations = _structs(rows, "relative_im_path", *fields, "test")
        savemat(folder / "cars_annos.mat", {"annotations": annotations, **classes})
        return folder
    (folder / "devkit").mkdir(parents=True)
    savemat(folder / "devkit/cars_meta.mat", classes)
    lists = {"train": "devkit/cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
    for shift, (split, file) in enumerate(lists.items()):
        rows = []
        for key in range(1, 4 * per_class + 1):
            target = (key + shift) % 4  # The same name is another class in the other folder.
            write_image(folder / f"cars_{split}/{key:05}.jpg", target, 2 * key + shift)
            rows.append((*box, target + 1, f"{key:05}.jpg"))
        savemat(folder / file, {"annotations": _structs(rows, *fields, "fname")})
    unlabelled = _structs([(*box, row[-1]) for row in rows], *fields[:4], "fname")
    savemat(folder / "devkit/cars_test_annos.mat", {"annotations": unlabelled})
    return folder


def write_aircraft(root: Path, per_class: int = 4) -> Path:
    """Ids with leading zeros, names with spaces and a slash, and a black banner."""
    data = root / "fgvc-aircraft-2013b/data"
    names = ["707-320", "Cessna 172", "F/A-18", "Falcon 2000"]
    lists, boxes = {"trainval": [], "test": []}, []
    for key, (target, number) in enumerate(product(range(4), range(2 * per_class)), 34000):
        write_image(data / f"images/{key:07}.jpg", target, number, banner=True)
        lists["test" if number % 2 else "trainval"].append(f"{key:07} {names[target]}")
        boxes.append(f"{key:07} 21 11 70 50")
    for name, lines in lists.items():
        _write_lines(data / f"images_variant_{name}.txt", lines)
    _write_lines(data / "images_box.txt", boxes)
    _write_lines(data / "variants.txt", names)
    return data.parent


def write_dtd(root: Path, per_class: int = 4) -> Path:
    """Ten folds, each of which deals the same images into train, val and test."""
    folder = root / "dtd"
    images = []
    for target, name in enumerate(["banded", "blotchy", "polka-dotted", "zigzagged"]):
        for number in range(3 * per_class):
            images.append(f"{name}/{name}_{number:04}.jpg")
            write_image(folder / "images" / images[-1], target, number)
    for fold, (turn, split) in product(range(1, 11), enumerate(["train", "val", "test"])):
        _write_lines(folder / f"labels/{split}{fold}.txt", images[(fold + turn) % 3 :: 3])
    return folder


def write_indoor(root: Path, per_class: int = 4) -> Path:
    """Names with spaces, lists without a final newline, and images that neither list names."""
    names = ["airport_inside", "bakery", "kitchen", "winecellar"]
    images = []
    for number, target in product(range(2 * per_class + 1), range(4)):
        images.append(f"{names[target]}/room {number}.jpg")
        write_image(root / "Images" / images[-1], target, number)
    _write_lines(root / "TrainImages.txt", images[: 4 * per_class], end="")
    _write_lines(root / "TestImages.txt", images[4 * per_class : 8 * per_class], end="")
    return root / "Images"


WRITERS = {
    "cub": write_cub,
    "cars": write_cars,
    "aircraft": write_aircraft,
    "dtd": write_dtd,
    "indoor": write_indoor,
}


def scene(seed, size=(160, 120)):
    """A synthetic picture with detail at every scale, as a photograph has."""
    random, (width, height) = np.random.default_rng([7, seed]), size
    cycles = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)).clip(0.01)
    noise = np.fft.rfft2(random.normal(size=(3, height, width)))
    field = np.fft.irfft2(noise / cycles**1.3, s=(height, width))
    pixels = 128 + 50 * (field - field.mean()) / field.std()
    return Image.fromarray(pixels.transpose(1, 2, 0).clip(0, 255).astype(np.uint8))
