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
    args = running.parser(__doc__, METHODS).parse_args(argv)
    data = inputs.load(args)
    for seed, method in product(args.seed, args.only):
        settings = {"image_size": args.image_size, "epochs": args.epochs, "recipe": "paper"}
        row = trial(data, method, args.output, seed=seed, **settings)
        print(f"{method}, seed {seed}: {results.interval(row)}", flush=True)
        if method == "bilinear" and seed == 0:
            model = companion.fit(data, method, checkpoints=args.output / "checkpoints", **settings)
            cut(model, data, args.output / f"tuned-{row['image_size']:g}")


if __name__ == "__main__":
    main()
