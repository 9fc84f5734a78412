"""Each paper's pair of methods under its own recipe, on the test images."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import pandas as pd

import companion
from benchmarks import inputs
from companion import results
from companion.book.analysis import spectra
from companion.model import Model
from companion.training.sweeps import trial
from studies import running

METHODS = ("netvlad", "att-netvlad", "bilinear", "lrbp")
RANKS = (1, 2, 4, 6, 8, 10, 20, 50)
GRID = (2, 4, 8, 12, 20), (10, 20, 30, 50, 100, 200, 300)


def cut(model: Model, data: companion.datasets.Dataset, folder: Path) -> None:
    """Kong's Figs 2, 3 and 5, as chapters 5 and 8 keep them."""
    values = spectra.spectrum(spectra.matrices(model))[0].sort(descending=True).values
    summary = {"mean": values.mean(0), "std": values.std(0), "magnitude": values.abs().mean(0)}
    tables = {
        "05_spectrum": pd.DataFrame({"position": range(1, values.shape[1] + 1)} | summary),
        "05_ranks": spectra.grid(model, data, (*RANKS, values.shape[1])),
        "08_grid": spectra.grid(model, data, *GRID),
    }
    for name, table in tables.items():
        results.write_table(table, folder / f"{name}.csv")


def main(argv: Sequence[str] | None = None) -> None:
    parser = running.parser(__doc__, METHODS)
    parser.add_argument("--backbone", default="vgg16")
    args = parser.parse_args(argv)
    data = inputs.load(args)
    settings = {name: getattr(args, name) for name in ("backbone", "image_size", "epochs")}
    for seed, method in product(args.seed, args.only):
        row = trial(data, method, args.output, seed=seed, recipe="paper", **settings)
        print(f"{method}, seed {seed}: {results.interval(row)}", flush=True)
        if method == "bilinear" and seed == 0:  # the checkpoint has the model just scored
            saved = {"checkpoints": args.output / "checkpoints", "calibrate": False}
            model = companion.fit(data, method, recipe="paper", **settings | saved)
            cut(model, data, args.output / f"tuned-{args.backbone}-{row['image_size']:g}")


if __name__ == "__main__":
    main()
