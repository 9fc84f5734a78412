"""A chapter's settings, joined to its data, its models and its output folder."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stderr
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

import companion
from companion import results
from companion.book import solutions
from companion.book.figures import theme
from companion.book.settings import Settings
from companion.datasets import Dataset, load_dataset
from companion.model.model import Model
from companion.system import runtime
from companion.system.cache import cache_dir
from companion.system.files import fingerprint
from companion.training.fit import fit
from companion.training.sweeps import trial


class Study:
    """Calls the package with a chapter's settings, and trains nothing twice.

    Trained heads and their scores are kept in the cache, under a name made from the package's
    source, so chapters share them in any order. An edit to that, or to a pooling of your own,
    trains them again.

    Making one prints the chapter's device and precision.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.runtime = settings, runtime.choose(settings.device)
        with redirect_stderr(sys.stdout):  # JupyterLab gives stderr the red ground of a fault
            self.runtime.announce()
        solutions.keep_folded()
        package = Path(companion.__file__).parent
        sources = [
            path for path in sorted(package.rglob("*.py")) if package / "book" not in path.parents
        ]
        self.folder = cache_dir() / "models" / fingerprint(*(p.read_bytes() for p in sources))

    @property
    def device(self) -> torch.device:
        """Where the chapter's models run, and so where its own modules and tensors belong."""
        return self.runtime.device

    @cached_property
    def data(self) -> Dataset:
        s = self.settings
        return load_dataset(s.dataset, s.root, s.num_classes, s.boxes, per_class=s.per_class)

    def arguments(self, **options: Any) -> dict[str, Any]:
        """The keywords for `companion.fit`: the chapter's settings, overridden by `options`."""
        names = "backbone", "image_size", "tune", "epochs", "device", "seed"
        recipe = "paper" if self.settings.profile == "paper" else "default"
        return {name: getattr(self.settings, name) for name in names} | {"recipe": recipe} | options

    def fit(self, method: str, data: Dataset | None = None, **options: Any) -> Model:
        """`companion.fit` on the chapter's data, or on `data`."""
        folder = self.folder / "checkpoints"
        return fit(data or self.data, method, checkpoints=folder, **self.arguments(**options))

    def run(self, method: str, data: Dataset | None = None, **options: Any) -> pd.Series:
        """Fit and score, with `flip=False` if asked. Gives the row, and adds it to the output."""
        row = trial(data or self.data, method, self.folder, **self.arguments(**options))
        if self.settings.output is not None:
            results.record(row, self.settings.output / "results.csv")
            curves = f"curves/{row['run']}"
            self.keep(results.read_table(self.folder / f"{curves}.csv"), curves)
        return pd.Series(row)

    def compare(self, methods: Iterable[str], **options: Any) -> pd.DataFrame:
        """`run` for each method: a row each."""
        return pd.DataFrame([self.run(method, **options) for method in methods])

    def keep(self, table: pd.DataFrame, name: str) -> None:
        """Save a table as `output/<name>.csv`, if there is an output."""
        if self.settings.output is not None:
            results.write_table(table, self.settings.output / f"{name}.csv")

    def show(self, figure: Figure, name: str, alt: str | None = None) -> None:
        """Display a figure, and save it in the output."""
        theme.show(figure, name, self.settings.output, alt)
