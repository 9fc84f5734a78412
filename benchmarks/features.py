"""Each step from a folder to a model in use, by each interface, on a set and on a tenth of it.

The backbone is small, so that the package's own share of the time shows.
"""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import pandas as pd

import companion
from benchmarks import inputs
from benchmarks.commands import COMPANION, seconds
from benchmarks.methods import timed
from companion.book.report import assess, evaluate
from companion.datasets import Dataset

SMALL = {"backbone": "resnet18", "image_size": 64}


def in_python(images: Path, folder: Path) -> dict[str, float]:
    times = {}
    data, times["load_dataset"] = timed(companion.load_dataset, images)
    model, times["fit"] = timed(companion.fit, data, "bilinear", reduce=128, **SMALL)
    steps = {
        "report": lambda: assess(model, data).write(folder / "report"),
        "evaluate": lambda: evaluate(model, companion.load_dataset(images, for_testing=True)),
        "predict": lambda: model.predict(images),
        "embed": lambda: model.embed(images),
        "compress": lambda: model.compress(data),
        "export": lambda: model.export(folder / "model.onnx"),
    }
    return times | {name: timed(step)[1] for name, step in steps.items()}


def by_command(images: Path, folder: Path) -> dict[str, float]:
    model = folder / "model.safetensors"
    small = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
    given = [word for pair in (SMALL | {"dataset": images}).items() for word in ("-p", *pair)]
    commands = {
        "fit": [images, "bilinear", "--reduce=128", *small, "--output", model],
        "evaluate": [model, images, "--output", folder / "scored"],
        "predict": [model, images],
        "embed": [model, images, "--output", folder / "vectors.npz"],
        "compress": [model, images, "--output", folder / "small.safetensors"],
        "export": [model, "--output", folder / "model.onnx"],
        "run": [12, *given, "--output", folder / "runs"],
    }
    return {name: seconds([*COMPANION, name, *rest]) for name, rest in commands.items()}


def as_folder(data: Dataset, folder: Path) -> Path:
    for number, (path, target) in enumerate(data.table[["path", "target"]].to_numpy()):
        (folder / f"class {target}").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / f"class {target}" / f"{number}{Path(path).suffix}")
    return folder


def main(argv: Sequence[str] | None = None) -> None:
    whole, columns = inputs.load(inputs.parser(__doc__, num_classes=30).parse_args(argv)), {}
    for data in (whole.subset(max(2, len(whole.classes) // 10)), whole):
        for name, interface in {"Python": in_python, "command": by_command}.items():
            with (
                tempfile.TemporaryDirectory() as folder,
                mock.patch.dict(os.environ, COMPANION_CACHE=f"{folder}/cache"),
            ):
                images = as_folder(data, Path(folder, "images"))
                columns[f"{name}, {len(data.table):,} images"] = interface(images, Path(folder))
    print(pd.DataFrame(columns).round(1).to_string(na_rep=""))


if __name__ == "__main__":
    main()
