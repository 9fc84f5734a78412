"""How well and how fast `load_dataset` finds copies, on bursts made from photographs."""

import argparse
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance

from companion import load_dataset
from companion.datasets import find_images


def frame(picture: Image.Image, shake: float, random: np.random.Generator) -> Image.Image:
    """Another shot: turned, cropped by about `shake` of its side, exposed anew and resized."""
    side, size = 1 - shake * random.uniform(0.5, 1.5), np.array(picture.size)
    corner = random.uniform(0, 1 - side, 2) * size
    turned = picture.rotate(random.uniform(-30, 30) * shake, Image.Resampling.BILINEAR)
    smaller = (size * random.uniform(0.4, 1)).astype(int)
    shot = turned.resize(tuple(smaller), box=(*corner, *(corner + side * size)))
    return ImageEnhance.Brightness(shot).enhance(random.uniform(0.8, 1.2))


def write_bursts(paths: Sequence[str], folder: Path, frames: int, shake: float) -> None:
    """`frames` of each photograph, as `<class>/<scene>-<frame>.jpg`."""
    random = np.random.default_rng(1)
    for scene, path in enumerate(map(Path, paths)):
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        picture = Image.open(path).convert("RGB")
        for number in range(frames):
            target = folder / path.parent.name / f"{scene}-{number}.jpg"
            frame(picture, shake, random).save(target, quality=int(random.integers(60, 95)))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="A folder of class folders, without bursts.")
    parser.add_argument("--scenes", type=int, default=600)
    args = parser.parse_args(argv)
    paths = find_images(args.images)[-args.scenes :]
    print(f"{'shake':>6}{'scenes whole':>14}{'scenes joined':>15}{'ms an image':>13}")
    for shake in (0, 0.05, 0.1, 0.2):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["COMPANION_CACHE"] = f"{folder}/cache"
            write_bursts(paths, Path(folder, "images"), 4, shake)
            start = time.process_time()
            table = load_dataset(Path(folder, "images")).table
            each = 1000 * (time.process_time() - start) / len(table)
        scene = pd.Series([Path(path).name.split("-")[0] for path in table["path"]])
        whole = table["group"].groupby(scene).nunique() == 1
        joined = (scene.groupby(table["group"]).transform("nunique") > 1).groupby(scene).any()
        print(f"{shake:6.0%}{whole.mean():14.1%}{joined.mean():15.1%}{each:13.1f}", flush=True)


if __name__ == "__main__":
    main()
