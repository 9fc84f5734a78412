"""CPU time and peak memory of `companion fit` as a folder of synthetic 64 px images grows."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = 200


def grow(folder: Path, start: int, stop: int) -> None:
    """Add images of a noisy colour pattern that is particular to each class."""
    patterns = np.random.default_rng(0).uniform(40, 215, (CLASSES, 4, 4, 3))
    random = np.random.default_rng(start + 1)
    for number in range(start, stop):
        path = folder / f"class {number % CLASSES}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        colours = (patterns[number % CLASSES] + random.normal(0, 12, (4, 4, 3))).clip(0, 255)
        Image.fromarray(colours.astype(np.uint8)).resize((64, 64)).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[30_000, 120_000])
    parser.add_argument("--epochs", default="2")
    args, made = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as scratch:
        for count in sorted(args.images):
            grow(Path(scratch, "images"), made, count)
            made = count
            cache = os.environ | {"COMPANION_CACHE": f"{scratch}/cache-{count}"}
            for method, state in (("gap", "cold"), ("lrbp", "warm")):
                command = [sys.executable, "-m", "companion", "fit", f"{scratch}/images", method]
                command += ["--backbone=resnet18", "--image-size=64", f"--epochs={args.epochs}"]
                process = subprocess.Popen([*command, f"--output={scratch}/model"], env=cache)
                _, status, usage = os.wait4(process.pid, 0)
                if status:
                    sys.exit(f"{method} failed on {count} images")
                seconds, gigabytes = (
                    usage.ru_utime + usage.ru_stime,
                    usage.ru_maxrss / 1e6,
                )  # Linux: kB
                print(
                    f"{count:>8} {method:<5} {state} {seconds:5.0f} CPU s {gigabytes:4.1f} GB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
