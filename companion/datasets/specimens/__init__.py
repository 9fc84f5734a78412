"""Specimens: a synthetic dataset of birds, drawn from a seed on first use."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from companion.datasets.decoding import decode
from companion.datasets.specimens.birds import SPECIES
from companion.datasets.specimens.scenes import draw_scene
from companion.datasets.table import Dataset, Protocol, tabulate
from companion.system.cache import cache_dir
from companion.system.errors import InputError
from companion.system.files import atomic
from companion.system.progress import progress

VERSION = 2
"""Raise it with any change to the drawing, or caches will go on serving the old one."""

DEFAULT_SPECIES = 12
NUMBERS = {"train": range(30), "test": range(30, 50)}


def _annotations(path: Path, seed: int, species: int, number: int) -> dict:
    """One specimen's box and parts. It is drawn unless the cache has it."""
    with suppress(InputError):
        decode(path, draft=1)  # a crash can leave a file that is cut short
        with Image.open(path) as saved:
            return json.loads(saved.info["comment"])
    image, box, parts = draw_scene(SPECIES[species], np.random.default_rng([seed, species, number]))
    # Kept inside the JPEG, so that one atomic write holds the picture and what is true of it.
    comment = json.dumps({"box": box, "parts": parts})
    with atomic(path) as scratch:
        image.save(scratch, "JPEG", quality=92, subsampling=0, comment=comment)
    return json.loads(comment)


def read_specimens(num_classes: int | None, per_class: int | None, seed: int) -> Dataset:
    """Each image depends on the seed, its species and its number, and on nothing else."""
    if num_classes is not None and num_classes > len(SPECIES):
        raise InputError(
            f"num_classes={num_classes}, but specimens has {len(SPECIES)} species. Ask for fewer."
        )
    classes = [species.name for species in SPECIES[: num_classes or DEFAULT_SPECIES]]
    folder = cache_dir().absolute() / "specimens" / f"v{VERSION}-seed{seed}"
    wanted = [
        (species, split, number)
        for species in range(len(classes))
        for split, numbers in NUMBERS.items()
        for number in numbers[:per_class]
    ]
    rows, parts = [], []
    for species, split, number in progress(wanted, "Drawing birds"):
        path = folder / classes[species].replace(" ", "_") / f"{number:02}.jpg"
        notes = _annotations(path, seed, species, number)
        rows.append((path, classes[species], split, tuple(notes["box"])))
        parts += [(str(path), part, x, y) for part, (x, y) in notes["parts"].items()]
    table = pd.DataFrame(rows, columns=["path", "label", "split", "box"])
    points = pd.DataFrame(parts, columns=["path", "part", "x", "y"])
    protocol = Protocol("crop", synthetic=True)
    return tabulate("specimens", table, classes, parts=points, protocol=protocol)
