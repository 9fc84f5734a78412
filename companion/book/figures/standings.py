"""The figures of chapters 10 and 11, which set runs beside each other."""

from collections.abc import Mapping
from textwrap import fill

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from companion.book.figures.theme import color

TINTS = {"holds": "#CCDDAA", "does not hold": "#FFCCCC", "undecided": "#EEEEBB"}
TINTS["not seen here"] = "#FFE3CC"


def over_the_probe(table: pd.DataFrame, title: str) -> Figure:
    """A table of `comparisons.gains`, with each run's accuracy and the size of its head."""
    groups = table.groupby("backbone", sort=False)
    heights = groups.size() + 0.8
    size = 8.6, 1 + 0.24 * heights.sum() + 0.25 * len(heights)
    figure, axes = plt.subplots(
        len(heights), figsize=size, height_ratios=heights, sharex=True, squeeze=False
    )
    for ax, (backbone, rows) in zip(axes[:, 0], groups, strict=True):
        for y, row in enumerate(rows.to_dict("records")):
            shade = color(row["method"])
            if row["method"] != "probe":
                ax.hlines(y, 100 * row["low"], 100 * row["high"], color=shade)
            ax.plot(100 * row["difference"], y, "o", color=shade)
            facts = f"{row['accuracy']:.1%}, {row['head_megabytes']:.2f} MB"
            ax.text(1.02, y, facts, transform=ax.get_yaxis_transform(), va="center", fontsize=8)
        ax.axvline(0, color="0.6", linewidth=0.8)
        ax.set_yticks(range(len(rows)), rows["name"])
        ax.set_ylim(len(rows) - 0.4, -0.6)
        ax.set_title(str(backbone), loc="left")
    ax.set_xlabel("gain over the probe, points (paired 95% interval)")
    figure.suptitle(title)
    return figure


def sizes(tables: Mapping[str, pd.DataFrame], title: str) -> Figure:
    """Accuracy against the size of the head, with a marker for each titled table of runs."""
    figure, ax = plt.subplots(figsize=(7.5, 4))
    for marker, (legend, rows) in zip("osD", tables.items(), strict=False):
        for row in rows.to_dict("records"):
            place = row["head_megabytes"], 100 * row["accuracy"]
            ax.plot(*place, marker, color=color(row["method"]))
            label = "probe" if row["method"] == "probe" else row["name"]
            ax.annotate(label, place, (6, 0), textcoords="offset points", va="center", fontsize=8)
        ax.plot([], [], marker, color="0.4", label=legend)
    ax.set(xscale="log", xlabel="size of the head, MB", ylabel="test accuracy, %", title=title)
    ax.margins(x=0.1, y=0.1)
    ax.legend(loc="lower right")
    return figure


def verdicts(rows: pd.DataFrame) -> Figure:
    """Ledgers at a glance: a row for each claim, under its paper, and a column for each setting."""
    papers = rows.groupby("paper", sort=False)["claim"].unique()
    lines = pd.Index([line for paper, claims in papers.items() for line in (paper, *claims)])
    names, rows = pd.Index(rows["setting"].unique()), rows[rows["verdict"] != "not run"]
    figure, ax = plt.subplots(figsize=(min(9, 3.4 + 1.5 * len(names)), 1.2 + 0.3 * len(lines)))
    x, y = names.get_indexer(rows["setting"]), lines.get_indexer(rows["claim"])
    ax.barh(y, 0.96, 0.9, x - 0.48, color=[TINTS.get(v, "#F2F2F2") for v in rows["verdict"]])
    for place, verdict in zip(np.column_stack([x, y]), rows["verdict"], strict=True):
        ax.text(place[0], place[1], verdict, ha="center", va="center", fontsize=7.5)
    heads = ["\n".join(fill(part, 11) for part in name.split(", ")) for name in names]
    ax.set_xticks(range(len(names)), heads, fontsize=7.5)
    ax.set_yticks(range(len(lines)), lines, fontsize=8)
    for label in ax.get_yticklabels():
        label.set_fontweight("bold" if label.get_text() in papers else "normal")
    ax.set(xlim=(-0.5, len(names) - 0.5), ylim=(len(lines) - 0.5, -0.5))
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    figure.suptitle("Which claims hold?")
    return figure
