"""The figures of chapter 9: what a model sees, and how well that can be measured."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from companion.book.analysis.saliency import Removal
from companion.book.figures import plots
from companion.book.figures.theme import color
from companion.model.explain import Explanation

SHADES = {
    "attention": color("attention"),
    "least attention": color("netvlad"),
    "magnitude": color("bilinear"),
    "random": color("fc-conv"),
}


def three_ways(
    seen: Sequence[Explanation], slopes: Sequence[NDArray], removals: Sequence[Removal]
) -> Figure:
    """Kong's Fig 8: a row for each image, and a column for each visualisation."""
    figure, axes = plt.subplots(len(seen), 4, figsize=(6.8, 1.8 * len(seen) + 0.2), squeeze=False)
    for row, one, slope, removal in zip(axes, seen, slopes, removals, strict=True):
        plots.picture(row[0], one.image, title=one.label)
        # Single pixels would vanish on the page.
        plots.picture(
            row[1], one.image, gaussian_filter(slope, len(slope) / 100), "back-projection"
        )
        plots.picture(row[2], one.image, one.maps["magnitude"], "magnitude")
        count = len(removal)
        kept = max(1, count // 5)
        plots.picture(
            row[3], removal.after(count - kept), title=f"last {kept} of {count} superpixels"
        )
    return figure


def removing(removal: Removal, scores: pd.Series, removed: int, label: str) -> Figure:
    """What is left of a view, beside the class's score along the whole search."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(7, 2.9), width_ratios=[1, 1.5])
    plots.picture(left, removal.after(removed), title=f"{removed} removed")
    right.plot(scores, ".-", color=color("lrbp"))
    right.plot(removed, scores[removed], "o", color="black")
    right.set(xlabel="superpixels removed", ylabel="score of the true class", title=label)
    right.locator_params(axis="x", integer=True)
    return figure


def boxes(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Each map's share inside the box, against the box's area, from `box_table`s."""
    figure, panels = plots.side_by_side(tables, 1.3 + 0.28 * max(map(len, tables.values())))
    for ax, table in panels:
        y = np.arange(len(table))
        ax.barh(y, 100 * table["area"], color="0.88", label="box's area")
        ax.hlines(y, 100 * table["low"], 100 * table["high"], color=color("attention"))
        ax.plot(
            100 * table["share"], y, "o", color=color("attention"), label="map's sum (95% interval)"
        )
        ax.plot(100 * table["top_tenth"], y, "s", color=color("bilinear"), ms=4, label="top tenth")
        ax.plot(100 * table["peak"], y, "x", color="black", mew=1.2, label="peak")
        ax.set_yticks(y, table["map"] + ", n = " + table["images"].astype(str))
        ax.set(xlabel="inside the box, %", xlim=(0, 103), ylim=(len(y) - 0.5, -0.5))
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def parts(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Each map's lift at each part, from `part_table`s."""
    figure, panels = plots.side_by_side(
        tables, 1.5 + 0.2 * max(t["part"].nunique() for t in tables.values()), sharex=True
    )
    for ax, table in panels:
        order = table.groupby("part")["lift"].mean().sort_values().index
        for shift, (name, rows) in enumerate(table.groupby("map")):
            y, shade = order.get_indexer(rows["part"]) - 0.25 * shift + 0.125, SHADES[str(name)]
            ax.hlines(y, rows["low"].clip(lower=0), rows["high"], color=shade, linewidth=1)
            ax.plot(rows["lift"], y, "os"[shift], color=shade, ms=4, label=name)
        ax.axvline(1, color="0.6", linewidth=0.8)
        ax.set_yticks(range(len(order)), order)
        ax.set_xlabel("lift (95% interval)")
    ax.set_xlim(left=0)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def deletion(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Accuracy against the share of places removed, from `localisation.deletion` tables."""
    figure, panels = plots.side_by_side(tables, 3.3, sharey=True)
    for ax, table in panels:
        for name, rows in table.groupby("order", sort=False):
            line = rows.assign(removed=100 * rows["removed"])
            plots.band(
                ax,
                line,
                "removed",
                color=SHADES[str(name)],
                label=f"{name} first" if name != "random" else name,
            )
        ax.set_xlabel("places removed, %")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure
