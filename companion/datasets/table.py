"""The one form that every dataset takes: a table with a row for each image."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from companion.datasets.splits import split_off_test
from companion.system.errors import InputError

COLUMNS = ["path", "label", "target", "split", "box", "crop", "group"]
PATHS = pd.StringDtype("python", np.nan)  # Arrow, if installed, refuses a name that is not Unicode
SPLITS = ["train", "val", "test"]
type Metric = Literal["per-image", "per-class"]


@dataclass(frozen=True)
class Protocol:
    """How a dataset is trained on and reported. The defaults are those of your own images."""

    resize: str = "squash"  # the default view; a benchmark's photographers centred their subject
    scenes: bool = False  # Nakka's recipe has another size and schedule for scenes than for objects
    benchmark: str | None = None  # under which name `data/published.csv` has its figures
    synthetic: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images with their classes and their split.

    `load_dataset` makes one.

    Args:
        name: What reports and results call it.
        table: A row for each image, with `path` (absolute, as text), `label` (the class's name),
            `target` (its index in `classes`), `split` (`train`, `val` or `test`), `box` (the
            object's `Box`, or None), `crop` (the `Box` that a model is shown, or None for the
            whole image) and `group` (shared by the copies of a scene, or None).
        classes: The names of the classes, in the order of a model's scores.
        boxes: Whether `crop` is the object's box.
        metric: `per-image` counts every test image alike, and `per-class` every class.
        parts: The visible parts, where a dataset has them: `path`, `part`, `x` and `y`.
        held_out: The share of the training images that `validation` made the test split.
        protocol: How it is trained on and reported.
        leaked: The held-out images that were left out, as copies of training images.
    """

    name: str
    table: pd.DataFrame
    classes: list[str]
    boxes: bool = False
    metric: Metric = "per-image"
    parts: pd.DataFrame | None = None
    held_out: float | None = None
    protocol: Protocol = Protocol()
    leaked: tuple[str, ...] = ()

    def _rows(self, split: str) -> pd.DataFrame:
        return self.table[self.table["split"] == split].reset_index(drop=True)

    @property
    def train(self) -> pd.DataFrame:
        """The rows of the training images."""
        return self._rows("train")

    @property
    def val(self) -> pd.DataFrame:
        """Images held out from training to calibrate probabilities. Most datasets have none."""
        return self._rows("val")

    @property
    def test(self) -> pd.DataFrame:
        """The rows of the test images."""
        return self._rows("test")

    @property
    def test_weights(self) -> NDArray[np.float64]:
        """What each test image counts for in the dataset's metric."""
        targets = self.test["target"].to_numpy(int)
        per_class = self.metric == "per-class"
        return 1 / np.bincount(targets)[targets] if per_class else np.ones(len(targets))

    def groups(self, split: str) -> NDArray[np.intp]:
        """A number for each image of a split, which the copies of a scene share."""
        numbers = pd.factorize(self._rows(split).reindex(columns=["group"])["group"])[0]
        return np.where(numbers < 0, len(numbers) + np.arange(len(numbers)), numbers)

    def __repr__(self) -> str:
        counts = self.table["split"].value_counts()
        sizes = [f"{counts[split]:,} {split}" for split in SPLITS if split in counts]
        cropped = ", cropped to boxes" if self.boxes else ""
        return f"<Dataset {self.name}: {len(self.classes)} classes, {', '.join(sizes)}{cropped}>"

    def _keeping(self, table: pd.DataFrame) -> Dataset:
        parts = self.parts
        if parts is not None:
            parts = parts[parts["path"].isin(table["path"])].reset_index(drop=True)
        return replace(self, table=table.reset_index(drop=True), parts=parts)

    def subset(self, num_classes: int | None = None, per_class: int | None = None) -> Dataset:
        """The first `num_classes` classes, and the first `per_class` images of each in a split."""
        if num_classes is not None and num_classes > len(self.classes):
            raise InputError(
                f"num_classes={num_classes}, but {self.name} has {len(self.classes)} classes. "
                "Ask for fewer, or leave it out to keep all."
            )
        classes = self.classes[:num_classes]
        table = self.table[self.table["target"] < len(classes)]
        if per_class is not None:
            table = table.groupby(["split", "target"]).head(per_class)
        return replace(self._keeping(table), classes=classes)

    def unsplit(self) -> Dataset:
        """Every image as a training image, for a last fit once a model has been scored."""
        return replace(self, table=self.table.assign(split="train"), held_out=None)

    def validation(self, share: float = 0.2, seed: int = 0) -> Dataset:
        """The training images alone, with `share` of each class as the test split.

        Choose settings on this, and the real test images stay unseen.
        """
        if not 0 < share < 1:
            raise InputError(f"share={share!r} must lie between 0 and 1, such as 0.2.")
        return replace(self._keeping(split_off_test(self.train, share, seed)), held_out=share)


def tabulate(name: str, rows: pd.DataFrame, classes: Sequence[str], **facts: Any) -> Dataset:
    """A `Dataset` from rows with `path`, `label` and `split`, and perhaps the other columns."""
    targets = {label: target for target, label in enumerate(classes)}
    table = rows.assign(
        path=pd.Series([*map(str, rows["path"])], rows.index, PATHS),
        target=[targets[label] for label in rows["label"]],
        **{column: rows.get(column) for column in ("box", "crop", "group")},
    )
    return Dataset(name, table[COLUMNS].reset_index(drop=True), list(classes), **facts)
