"""What the studies share: their arguments, and a table that grows a row at a time."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import inputs
from companion import results
from companion.datasets import Dataset
from companion.features.backbones import fetch_weights
from companion.methods.spec import specify
from companion.model import Model
from companion.system.runtime import choose
from companion.training.run import Run

type Row = dict[str, Any]
type Variant = Callable[[Dataset, Row], Iterable[Row]]  # given the data and the shared settings
HELD_OUT = 1 / 3


def scored(correct: NDArray[np.bool_]) -> Row:
    return results.accuracy(correct) | {"correct": results.pack(correct)}


def unstarted(data: Dataset, method: str, **settings: Any) -> Run:
    """A run whose model and stages can still be changed. It sets no image aside to calibrate."""
    spec = specify(data, method, **settings)
    run = Run(Model(spec, choose(), fetch_weights(spec.backbone)), data, None)
    run.stages = [replace(stage, calibrate=False) for stage in run.stages]
    return run


def parser(description: str | None, names: Iterable[str]) -> argparse.ArgumentParser:
    made = inputs.parser(description)
    made.add_argument("--only", nargs="+", choices=[*names], default=[*names])
    made.add_argument("--seed", nargs="+", type=int, default=[0, 1, 2])
    made.add_argument("--image-size", type=int)
    made.add_argument("--epochs", type=int, help="for a rehearsal")
    made.add_argument("--output", type=Path, default=Path("runs"))
    return made


def study(
    description: str | None,
    table: str,
    variants: Mapping[str, Variant],
    argv: Sequence[str] | None = None,
    validation: bool = True,
) -> None:
    """Run the variants that the table lacks. With `validation`, no test image is seen."""
    args = parser(description, variants).parse_args(argv)
    whole, path = inputs.load(args), args.output / f"{table}.csv"
    for seed, name in product(args.seed, args.only):
        data = whole.validation(HELD_OUT, seed) if validation else whole
        settings = {"image_size": args.image_size, "epochs": args.epochs, "seed": seed}
        run = "-".join(map(str, [name, len(data.classes), *filter(None, settings.values())]))
        run += f"/{seed}/"
        if f"{run}0" in set(results.read_results(path)["run"]):
            continue
        shared = {"variant": name, "classes": len(data.classes), "test": len(data.test)} | settings
        rows = list(variants[name](data, settings))
        for number, row in reversed(list(enumerate(rows))):  # row 0, the last, marks it as done
            results.record(shared | row | {"run": f"{run}{number}"}, path)
        print(f"{name}, seed {seed}:", *(f"{row['accuracy']:.1%}" for row in rows), flush=True)
