"""What a bilinear model gives up as its rank, projection, dimension or penalty changes.

A `sources` argument maps a title to a table, as `records.sources` makes it. They are drawn over one
another: the live one thick, the recorded ones thin, and the published one black.
"""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from torch import Tensor

from companion.book.figures.bilinear import MINUS, MUTED, PLUS, draw_margins, draw_matrix
from companion.book.figures.theme import color

Sources = Mapping[str, pd.DataFrame]

RECORDED = "#0072B2", "#E69F00", "#56B4E9", "#D55E00", "#CC79A7"  # Okabe and Ito's
ENDS = 12  # eigenvalues drawn at each end of a spectrum
EXACT = 100  # dB; beyond this, all that a PSNR measures is float32's rounding
ACCURACY = "accuracy, % (95% interval)"


def _styled(sources: Sources, method: str) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
    recorded = cycle(RECORDED)
    for title, table in sources.items():
        style: dict[str, Any]
        if title.startswith("Published"):
            style = {"color": "black", "marker": "D", "linestyle": "--", "lw": 1.1, "zorder": 3}
        elif title.startswith("Recorded"):
            style = {"color": next(recorded), "lw": 1.1}
        elif title.startswith("Control"):
            style = {"color": "0.55", "marker": "x", "linestyle": ":"}
        else:
            style = {"color": color(method), "lw": 2.2}
        yield table, style | {"label": title}


def _curve(ax: Axes, table: pd.DataFrame, x: str, y: str = "accuracy", **style: Any) -> None:
    """A column in per cent, within its interval if the table has one."""
    table = table.sort_values(x)
    ax.plot(table[x], 100 * table[y], marker=style.pop("marker", "o"), ms=3.5, **style)
    if "low" in table:
        low, high = 100 * table["low"], 100 * table["high"]
        ax.fill_between(table[x], low, high, color=style["color"], alpha=0.12, linewidth=0)


def _legend(figure: Figure, title: str) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, fontsize=8)
    figure.suptitle(title)
    return figure


def _log_axis(ax: Axes, values: Any, label: str) -> None:
    """Ticks at the values themselves, less any that would crowd the one before."""
    values = sorted(set(values))
    ticks, gap = values[:1], (values[-1] / values[0]) ** (1 / 12)
    for value in values[1:]:
        if value >= gap * ticks[-1]:
            ticks.append(value)
    ax.set(xscale="log", xlabel=label)
    ax.minorticks_off()
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks], fontsize=7)


def _ring(ax: Axes, x: float, y: float) -> None:
    ax.plot(x, y, "o", ms=10, markerfacecolor="none", markeredgecolor="black", markeredgewidth=1.2)


def _size(ax: Axes, full: float, cut: float, smallest: float) -> None:
    bars = ax.bar(["full", "cut"], [full, cut], color=[MUTED, color("bilinear")])
    ax.bar_label(bars, fmt="{:.3g}")
    ax.set(yscale="log", ylim=(smallest / 2, 4 * max(full, cut)), ylabel="size, MB", title="Size")
    ax.minorticks_off()


def spectra(sources: Sources) -> Figure:
    """Kong's Fig. 2, from tables of `position`, `mean` and perhaps `std`, each over its first."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.7), sharey=True)
    for table, style in _styled(sources, "bilinear"):
        top, dim = table["mean"].max(), table["position"].max()
        for ax, sign, place in (
            (left, 1, table["position"]),
            (right, -1, dim + 1 - table["position"]),
        ):
            end = pd.DataFrame({"place": place, "size": sign * table["mean"] / top})
            if "std" in table:
                end["low"], end["high"] = (end["size"] + k * table["std"] / top for k in (-1, 1))
            _curve(ax, end[place <= min(ENDS, dim // 2)], "place", "size", **style)
    left.set(title="For the class", xlabel="place among the positive eigenvalues", ylim=(0, None))
    right.set(title="Against the class", xlabel="place among the negative eigenvalues")
    left.set_ylabel("mean |σ|, % of the first (± s.d.)")
    for ax in (left, right):
        ax.set_xticks(range(1, ENDS + 1))
    return _legend(figure, "The two ends of the spectrum (Kong's Fig. 2)")


def rank_curves(sources: Sources) -> Figure:
    """Kong's Fig. 3, from tables of `rank` and `accuracy`. The largest rank is the full model."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.7))
    for table, style in _styled(sources, "bilinear"):
        _curve(left, table, "rank", **style)
        change = table["accuracy"] - table.sort_values("rank")["accuracy"].iloc[-1]
        close = pd.DataFrame({"rank": table["rank"], "change": change})
        _curve(right, close[close["rank"] >= 6], "rank", "change", **style)
    ranks = pd.concat(table["rank"] for table in sources.values())
    _log_axis(left, ranks, "rank r")
    _log_axis(right, ranks[ranks >= 6], "rank r")
    left.set(ylabel=ACCURACY, title="Every rank")
    right.set(ylabel="points against the full rank", title="From rank 6, close up")
    right.axhline(0, color=MUTED, linewidth=0.8, zorder=0)
    return _legend(figure, "The SVM cut to rank r (Kong's Fig. 3)")


def rank_frame(values: Tensor, table: pd.DataFrame, rank: int) -> Figure:
    """What a rank keeps of one class's eigenvalues [D], and its row of a `spectra.grid`."""
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(8.4, 2.9), width_ratios=[3, 3, 1.2])
    largest = values[values.abs().argsort(descending=True)].numpy()
    shown = largest[: 2 * ENDS]
    shades = np.where(np.arange(len(shown)) < rank, np.where(shown > 0, PLUS, MINUS), MUTED)
    left.bar(np.arange(len(shown)) + 1, shown, color=shades)
    share = np.square(largest[:rank]).sum() / np.square(largest).sum()
    left.set(xlabel="place, by magnitude", ylabel="eigenvalue σ")
    left.set_title(f"r = {rank} keeps {share:.0%} of ‖W‖²")
    row = table[table["rank"] == rank].iloc[0]
    _curve(middle, table, "rank", color=color("bilinear"))
    _log_axis(middle, table["rank"], "rank r")
    _ring(middle, rank, 100 * row["accuracy"])
    middle.set(ylabel=ACCURACY, title=f"Accuracy {row['accuracy']:.1%}")
    _size(right, table["megabytes"].max(), row["megabytes"], table["megabytes"].min())
    return figure


def sketch_errors(errors: pd.DataFrame) -> Figure:
    """The relative `error` of each `method` against `out_features`, beside the slope 1 / √d."""
    figure, ax = plt.subplots(figsize=(5.5, 3))
    for method, rows in errors.groupby("method"):
        ax.plot(
            rows["out_features"], 100 * rows["error"], "o-", color=color(str(method)), label=method
        )
    sizes = np.unique(errors["out_features"])
    ax.plot(sizes, 100 * np.sqrt(2 / sizes), ":", color="0.4", label="√(2 / d)")
    ax.set(yscale="log", ylabel="RMS relative error, %", title="Squared distances between images")
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    _log_axis(ax, sizes, "compact dimension d")
    ax.legend()
    return figure


def gaps(sources: Sources, title: str) -> Figure:
    """Each `method`'s `difference` from the full model, with a dot for each source."""
    methods = list(dict.fromkeys(m for table in sources.values() for m in table["method"]))
    height = 1.5 + len(methods) * (0.15 + 0.13 * len(sources))
    figure, ax = plt.subplots(figsize=(8, height))
    for number, (table, style) in enumerate(_styled(sources, "bilinear")):
        y = table["method"].map(methods.index) + 0.8 * ((number + 0.5) / len(sources) - 0.5)
        dot: dict[str, Any] = {"marker": "o", "ms": 5} | style | {"linestyle": "none"}
        ax.plot(100 * table["difference"], y, **dot)
        if "low" in table:
            ax.hlines(y, 100 * table["low"], 100 * table["high"], color=style["color"])
    for row in range(1, len(methods), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.96", zorder=0)
    ax.axvline(0, color="0.5", linewidth=0.8, zorder=1)
    ax.set_yticks(range(len(methods)), methods)
    ax.set(xlabel="points against full bilinear (95% interval)", ylim=(len(methods) - 0.5, -0.5))
    return _legend(figure, title)


def compact_curves(sources: Sources) -> Figure:
    """Each `method`'s `difference` from the full model, against `out_features`."""
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.6), sharey=True)
    sizes = pd.concat(table["out_features"] for table in sources.values())
    names = {"maclaurin": "Random Maclaurin", "sketch": "Tensor Sketch"}
    for ax, (method, name) in zip(axes, names.items(), strict=True):
        for table, style in _styled(sources, "bilinear"):
            _curve(ax, table[table["method"] == method], "out_features", "difference", **style)
        ax.axhline(0, color=MUTED, linewidth=0.8, zorder=0)
        ax.set_title(name)
        _log_axis(ax, sizes, "compact dimension d")
    axes[0].set_ylabel("points against full (95% interval)")
    return _legend(figure, "What compact pooling costs in accuracy")


def compact_frame(
    exact: Tensor, estimates: Mapping[str, Tensor], table: pd.DataFrame, size: int
) -> Figure:
    """Each method's estimates [draws, pairs] of the `exact` distances, and its accuracy."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(7.5, 3.1))
    reach = 1.5 * float(exact.max())
    left.plot([0, reach], [0, reach], color="0.4", linewidth=0.8)
    for method, found in estimates.items():
        left.scatter(exact.expand_as(found), found, s=6, color=color(method), label=method)
        _curve(right, table[table["method"] == method], "out_features", color=color(method))
    left.set(xlim=(0, reach), ylim=(0, reach), title=f"d = {size:,}")
    left.set(xlabel="true squared distance", ylabel="from the compact vectors")
    left.legend(loc="upper left")
    full = 100 * table.loc[table["method"] == "bilinear", "accuracy"].mean()
    right.axhline(full, color=color("bilinear"), linestyle=":", label="full bilinear")
    right.legend(loc="lower right")
    _log_axis(right, table["out_features"].dropna(), "compact dimension d")
    rows = table[table["out_features"] == size]
    for accuracy in rows["accuracy"]:
        _ring(right, size, 100 * accuracy)
    sizes = (f"{m} {mb:.2g} MB" for m, mb in rows[["method", "head_megabytes"]].to_numpy())
    right.set(ylabel=ACCURACY, title=", ".join(sizes))
    return figure


def penalty_frame(
    splits: Mapping[str, tuple[Tensor, Any]], table: pd.DataFrame, penalty: float
) -> Figure:
    """One λ: titled pairs of its scores [images, C] and targets, and its place among the others."""
    figure, (*panels, right) = plt.subplots(1, len(splits) + 1, figsize=(8.8, 2.9))
    for ax, (title, (scores, targets)) in zip(panels, splits.items(), strict=True):
        draw_margins(ax, scores, targets, title)
    steps, step = range(len(table)), list(table["penalty"]).index(penalty)  # λ may be 0: no log
    _curve(right, table.assign(step=steps), "step", color=color("lrbp"), label="test")
    right.plot(steps, 100 * table["training"], ":", color="0.4", label="training")
    right.set_xticks(steps, [f"{value:g}" for value in table["penalty"]], rotation=90, fontsize=7)
    accuracy = table["accuracy"].iloc[step]
    _ring(right, step, 100 * accuracy)
    right.set(xlabel="penalty λ", ylabel="accuracy, %", title=f"λ = {penalty:g}: {accuracy:.1%}")
    right.legend(loc="lower left", fontsize=7)
    return figure


def _grid_map(ax: Axes, cells: pd.DataFrame, norm: Normalize, **style: Any) -> None:
    numbers = cells.shape[1] <= 8
    style |= {"norm": norm, "vmin": norm.vmin, "vmax": norm.vmax}  # there may be no cell to look at
    bare = {"xticklabels": False, "yticklabels": False, "annot_kws": {"fontsize": 6.5}}
    sns.heatmap(cells, ax=ax, annot=numbers, cbar=not numbers, **bare, **style)
    for row, place in np.argwhere(cells.isna() & numbers):
        ax.text(place + 0.5, row + 0.5, "exact", ha="center", va="center", fontsize=6, color="0.4")
    for axis, labels in ((ax.xaxis, cells.columns), (ax.yaxis, cells.index)):
        every = -(-len(labels) // 10)
        axis.set_ticks(np.arange(0.5, len(labels), every), labels[::every], fontsize=7)
    ax.set(xlabel="projection m", ylabel="rank r", ylim=(0, len(cells)))


def grid_maps(sources: Sources) -> Figure:
    """Kong's Figs. 5, 6 and 7, in a row for each `spectra.grid`. A column has one colour scale."""
    every = pd.concat(sources.values())
    sizes = LogNorm(every["megabytes"].min() / 1.1, every["megabytes"].max())
    columns: dict[str, tuple[str, dict[str, Any]]] = {
        "accuracy": ("Accuracy, % (Fig. 5)", {"norm": Normalize(0, 100), "fmt": ".0f"}),
        "psnr": ("PSNR, dB (Fig. 6)", {"norm": Normalize(18, 45), "fmt": ".0f"}),
        "megabytes": ("Size, MB (Fig. 7)", {"norm": sizes, "fmt": ".2g"}),
    }
    figure, axes = plt.subplots(len(sources), 3, figsize=(9, 2.4 * len(sources)), squeeze=False)
    for row, (name, table) in zip(axes, sources.items(), strict=True):
        lossy = table["psnr"].where(table["psnr"] < EXACT)
        table = table.assign(accuracy=100 * table["accuracy"], psnr=lossy)
        table = table.astype({"rank": int, "projection": int}).set_index(["rank", "projection"])
        for ax, (column, (title, style)) in zip(row, columns.items(), strict=True):
            _grid_map(ax, table[column].unstack(), cmap="viridis", **style)
            ax.set_title(f"{name}\n{title}")
    return figure


def projection_curves(sources: Sources, rank: int) -> Figure:
    """One row of Kong's Fig. 5, from tables of `rank`, `projection` and `accuracy`."""
    figure, ax = plt.subplots(figsize=(7, 3.6))
    rows = {title: table[table["rank"] == rank] for title, table in sources.items()}
    for table, style in _styled(rows, "bilinear"):
        _curve(ax, table, "projection", **style)
    _log_axis(ax, pd.concat(table["projection"] for table in rows.values()), "projection m")
    ax.set_ylabel(ACCURACY)
    return _legend(figure, f"The SVM cut to rank {rank} and projected (a row of Kong's Fig. 5)")


def grid_frame(
    matrix: Tensor, table: pd.DataFrame, full_megabytes: float, rank: int, projection: int
) -> Figure:
    """One cell of a `spectra.grid`: a corner of a rebuilt W, the accuracy, and the size."""
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(7.8, 2.8), width_ratios=[2, 3, 1])
    rows = table[table["rank"] == rank]
    row = rows[rows["projection"] == projection].iloc[0]
    fidelity = f"PSNR {row['psnr']:.0f} dB" if row["psnr"] < EXACT else "factors exact"
    draw_matrix(
        left, matrix, title=f"W rebuilt: {fidelity}", xlabel="channel q", ylabel="channel p"
    )
    for _, other in table.groupby("rank"):
        middle.plot(other["projection"], 100 * other["accuracy"], color=MUTED, linewidth=0.8)
    _curve(middle, rows, "projection", color=color("bilinear"))
    middle.set(ylabel=ACCURACY, ylim=(100 * table["low"].min() - 2, 100 * table["high"].max() + 2))
    _log_axis(middle, rows["projection"], "projection m")
    _ring(middle, projection, 100 * row["accuracy"])
    middle.set_title(f"r = {rank}, m = {projection}: accuracy {row['accuracy']:.1%}")
    _size(right, full_megabytes, row["megabytes"], table["megabytes"].min())
    return figure
