"""The one form that every dataset takes: a table with a row for each image."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels of the upright image, counted from 0."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images with their classes and their split.

    The columns of `table` are `path` (absolute, as text), `label` (the class's name), `target`
    (its index in `classes`), `split` (`train`, `val` or `test`), `box` (the object's `Box`, or
    None) and `crop` (the `Box` that a model is shown, or None for the whole image).
    `parts`, where a dataset has them, holds the visible ones: `path`, `part`, `x` and `y`.
    """

    name: str
    table: pd.DataFrame
    classes: list[str]
    boxes: bool = False
    metric: Literal["per-image", "per-class"] = "per-image"
    parts: pd.DataFrame | None = None

    def _rows(self, split: str) -> pd.DataFrame:
        return self.table[self.table["split"] == split].reset_index(drop=True)

    @property
    def train(self) -> pd.DataFrame:
        return self._rows("train")

    @property
    def val(self) -> pd.DataFrame:
        """Images held out from training to calibrate probabilities. Most datasets have none."""
        return self._rows("val")

    @property
    def test(self) -> pd.DataFrame:
        return self._rows("test")


def hold_out(targets: NDArray[np.integer], share: float, seed: int) -> NDArray[np.bool_]:
    """Mark a seeded `share` of each class: at least one of its rows, unless it has only one."""
    random = np.random.default_rng(seed)
    held = np.zeros(len(targets), dtype=bool)
    for target in np.unique(targets):
        rows = random.permutation(np.flatnonzero(targets == target))
        held[rows[: min(len(rows) - 1, max(1, round(share * len(rows))))]] = True
    return held
