"""The `companion` command in a new process: a cold start, large photographs, and a busy machine."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import inputs
from companion.datasets import Dataset

COMPANION = sys.executable, "-m", "companion"
PHONE, SMALL = (4000, 3000), (640, 480)


def seconds(*commands: Sequence[object], cache: Path | None = None) -> float:
    """Until the last of some commands, started together, has ended."""
    env = os.environ | ({"COMPANION_CACHE": str(cache)} if cache else {})

    def run(command: Sequence[object]) -> None:
        subprocess.run([*map(str, command)], check=True, capture_output=True, env=env)

    start = time.perf_counter()
    with ThreadPoolExecutor(len(commands)) as pool:
        list(pool.map(run, commands))
    return time.perf_counter() - start


def lay_out(data: Dataset, folder: Path, size: tuple[int, int]) -> Path:
    """The images as class folders of JPEGs of this size, with a sensor's grain added."""
    grain = np.random.default_rng(0).normal(0, 4, (*size[::-1], 1)).astype(np.int16)

    def save(number: int, path: str, target: int) -> None:
        pixels = np.asarray(Image.open(path).convert("RGB").resize(size, Image.Resampling.BILINEAR))
        (folder / str(target)).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8))
        image.save(folder / str(target) / f"{number}.jpg", quality=92)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(save, range(len(data.table)), data.table["path"], data.table["target"]))
    return folder


def _fit(images: Path, name: str, *options: object) -> list[object]:
    return [
        *COMPANION,
        "fit",
        images,
        *options,
        "--output",
        images.with_name(f"{name}.safetensors"),
    ]


def start(data: Dataset, folder: Path) -> str:
    images = lay_out(data.subset(2, 3), folder / "images", SMALL)
    seconds(command := _fit(images, "model"), cache=folder / "cache")
    predict = *COMPANION, "predict", command[-1], data.test["path"].iloc[-1]
    imports = sys.executable, "-c", "import torch, timm"
    rounds = [(seconds(predict), seconds(imports)) for _ in range(5)]
    ours, floor = map(statistics.median, zip(*rounds, strict=True))
    return f"predict, one photograph: {ours:.2f} s; importing torch and timm: {floor:.2f} s"


def phone(data: Dataset, folder: Path) -> str:
    sets = [lay_out(data, folder / str(size[0]), size) for size in (PHONE, SMALL)]
    megabytes = statistics.mean(path.stat().st_size for path in sets[0].rglob("*.jpg")) / 1e6
    large, small = (seconds(_fit(one, one.name), cache=folder / "cache") for one in sets)
    return (
        f"fit, {len(data.table)} photographs of 12 megapixels and {megabytes:.1f} MB: "
        f"{large:.0f} s, {large / small:.2f} times the {small:.0f} s on small copies"
    )


def together(data: Dataset, folder: Path) -> str:
    """Each job has images of its own, so that neither can use the other's features."""
    sets = [lay_out(data.subset(4, 8), folder / str(n), (SMALL[0] + n, SMALL[1])) for n in range(3)]
    first, *others = (_fit(one, one.name, "att-netvlad", "--image-size", 224) for one in sets)
    one, two = (seconds(*jobs, cache=folder / "cache") for jobs in ([first], others))
    return f"two fits at once: {two:.0f} s, {two / one:.2f} times the {one:.0f} s of one"


CASES = {"start": start, "phone": phone, "together": together}


def main(argv: Sequence[str] | None = None) -> None:
    parser = inputs.parser(__doc__, num_classes=10, per_class=15)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    args = parser.parse_args(argv)
    data = inputs.load(args)
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            print(CASES[name](data, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
