"""The plots that many chapters draw: accuracies, learning curves, and pictures under maps."""

from collections.abc import Mapping, Sequence
from textwrap import fill

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from PIL import Image

from companion.book.figures.theme import color
from companion.results import over_seeds

# Clear where a map is zero, so that the picture shows, then red, and yellow at its largest.
HEAT = LinearSegmentedColormap.from_list(
    "heat", ["#D0104C00", "#D0104C20", "#D0104C70", "#FF7A0090", "#FFF00098"]
)


def side_by_side(
    panels: Mapping[str, pd.DataFrame],
    height: float = 3.1,
    title: str = "",
    sharey: bool = False,
    sharex: bool = False,
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """Axes for each titled table: up to three in a row, and four in two rows of two."""
    columns = len(panels) if len(panels) <= 3 else 2 if len(panels) == 4 else 3
    rows = -(-len(panels) // columns)
    size = min(9, 3.2 + 2.3 * columns), height * rows
    figure, axes = plt.subplots(
        rows, columns, figsize=size, sharex=sharex, sharey=sharey, squeeze=False
    )
    figure.set_layout_engine("constrained", hspace=0.3 / height)  # keeps titles off the row above
    for ax in axes.flat[len(panels) :]:
        ax.remove()
    for ax, name in zip(axes.flat, panels, strict=False):
        ax.set_title(fill(name, 96 // max(2, columns)))
        ax.tick_params(labelbottom=True)
    if title:
        figure.suptitle(title)
    return figure, list(zip(axes.flat, panels.values(), strict=False))


def accuracies(panels: Mapping[str, pd.DataFrame], methods: Sequence[str] | None = None) -> Figure:
    """A dot for each method, in a panel for each titled table (live, recorded, published).

    A row has a `method`, its `accuracy` in 0..1 and perhaps its `low` and `high`. Several rows of
    one method are its seeds. The panels share one axis, which spans their marks.
    """
    panels = {title: table for title, table in panels.items() if len(table)}
    order = list(methods or dict.fromkeys(m for table in panels.values() for m in table["method"]))
    figure, pairs = side_by_side(panels, 1.1 + 0.3 * len(order), sharey=True, sharex=True)
    for ax, table in pairs:
        for _, runs in table[table["method"].isin(order)].groupby("method"):
            row = runs.iloc[0].to_dict() | (over_seeds(runs) if "seed" in runs else {})
            y, value, shade = (
                order.index(row["method"]),
                100 * row["accuracy"],
                color(row["method"]),
            )
            if "low" in row:
                ax.hlines(y, 100 * row["low"], 100 * row["high"], color=shade)
            ax.plot(value, y, "D" if row["method"].startswith("att-") else "o", color=shade)
            ax.text(value, y - 0.2, f"{value:.1f}", ha="center", va="bottom", fontsize=7)
        label = "accuracy, % (95% interval)" if "low" in table else "accuracy, %"
        ax.set(xlabel=label, ylim=(len(order) - 0.5, -0.8))
        ax.set_yticks(range(len(order)), order)
        ax.margins(x=0.08)
        ax.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
        ax.grid(axis="y", color="0.93")
    return figure


def band(ax: Axes, table: pd.DataFrame, x: str, **style: object) -> None:
    """A table's `accuracy` against its column `x`, in per cent, within its interval."""
    (line,) = ax.plot(table[x], 100 * table["accuracy"], marker="o", markersize=3, **style)  # type: ignore[arg-type]
    low, high = 100 * table["low"], 100 * table["high"]
    ax.fill_between(table[x], low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    ax.set_ylabel("accuracy, % (95% interval)")


def learning_curves(history: pd.DataFrame, method: str) -> Figure:
    """Loss and accuracy through the stages of `model.history`."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(7.5, 2.8))
    history = history.set_axis(np.arange(1, len(history) + 1))
    starts = history["stage"] != history["stage"].shift()
    for number, stage in history.groupby(starts.cumsum()):
        style = {"color": color(method), "marker": "o", "markersize": 3}
        left.plot(stage["loss"], **style)
        left.text(stage.index[0], 1, stage["stage"].iloc[0], transform=left.get_xaxis_transform())
        right.plot(100 * stage["accuracy"], label="training" if number == 1 else None, **style)
    if history["held_out"].notna().any():
        right.plot(
            100 * history["held_out"].astype(float), "s", color="0.3", ms=3, label="held out"
        )
    left.set(xlabel="epoch", ylabel="loss")
    right.set(xlabel="epoch", ylabel="accuracy, %")
    right.legend()
    for ax in (left, right):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.suptitle(f"Training {method}")
    return figure


def picture(ax: Axes, image: Image.Image, heat: ArrayLike | None = None, title: str = "") -> None:
    """An image, and over it a map of any resolution, from zero to the map's own largest value."""
    extent = (0, 1, 1, 0)  # the coordinates of `to_view`, so that boxes and parts can go on top
    if heat is None:
        ax.imshow(image, extent=extent)
    else:
        ax.imshow(image.convert("L"), cmap="gray", vmin=-50, vmax=255, extent=extent)
        ax.imshow(heat, cmap=HEAT, vmin=0, interpolation="bicubic", extent=extent)
    ax.set_title(fill(title, 20) if "\n" not in title else title, fontsize=8)
    ax.set_axis_off()


def outline(ax: Axes, box: Sequence[float]) -> None:
    """A frame on a `picture`: left, top, right and bottom, in 0..1."""
    left, top, right, bottom = box
    ax.add_patch(
        Rectangle((left, top), right - left, bottom - top, fc="none", ec="#FFDD00", lw=1.5)
    )


def gallery(
    images: Sequence[Image.Image],
    titles: Sequence[str] | None = None,
    heats: Sequence[ArrayLike | None] | None = None,
    columns: int = 6,
) -> Figure:
    """A grid of `picture`s, row by row."""
    columns = min(columns, len(images))
    rows, side = -(-len(images) // columns), min(1.9, 8.4 / columns)
    size = side * columns, (side + (0.3 if titles else 0)) * rows + 0.2
    figure, axes = plt.subplots(rows, columns, figsize=size, squeeze=False)
    for i, ax in enumerate(axes.flat):
        ax.set_axis_off()
        if i < len(images):
            picture(ax, images[i], heats[i] if heats else None, titles[i] if titles else "")
    return figure
