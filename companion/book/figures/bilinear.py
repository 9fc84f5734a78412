"""The figures of chapters 5 to 8, which follow Kong & Fowlkes from the full model to the small.

A `panels` argument maps a title to a table, as `records.sources` makes it. Tensors are on the CPU.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator
from PIL import Image
from torch import Tensor

from companion.book.figures import plots
from companion.book.figures.theme import color

Panels = Mapping[str, pd.DataFrame]

PLUS, MINUS, MUTED = "#B2182B", "#2166AC", "0.8"  # the two signs are the ends of SIGNED
SIGNED = "RdBu_r"
ENDS = 15  # eigenvalues drawn at each end of a spectrum
EXACT = 100  # dB; beyond this, all that a PSNR measures is float32's rounding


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


def _accuracy(ax: Axes, table: pd.DataFrame, x: str, method: str, **style: Any) -> None:
    table = table.sort_values(x)
    if "low" in table:
        plots.band(ax, table, x, color=color(method), **style)
    else:
        ax.plot(table[x], 100 * table["accuracy"], "o-", ms=3, color=color(method), **style)
        ax.set_ylabel("accuracy, %")
    ax.set_ylim(0, 103)


def _ring(ax: Axes, x: float, y: float) -> None:
    ax.plot(x, y, "o", ms=10, markerfacecolor="none", markeredgecolor="black", markeredgewidth=1.2)


def _matrix(ax: Axes, matrix: Tensor, **labels: str) -> None:
    """Red for positive and blue for negative, with the largest hundredth saturated."""
    limit = float(np.quantile(matrix.abs().numpy(), 0.99)) or 1.0
    ax.imshow(matrix.numpy(), cmap=SIGNED, vmin=-limit, vmax=limit, interpolation="nearest")
    ax.set(xticks=[], yticks=[], **labels)
    ax.spines[:].set(visible=True, color=MUTED)


def _size(ax: Axes, full: float, cut: float, smallest: float) -> None:
    bars = ax.bar(["full", "cut"], [full, cut], color=[MUTED, color("bilinear")])
    ax.bar_label(bars, fmt="{:.3g}")
    ax.set(yscale="log", ylim=(smallest / 2, 4 * max(full, cut)), ylabel="size, MB", title="Size")
    ax.minorticks_off()


def image_and_matrices(image: Image.Image, label: str, matrices: Mapping[str, Tensor]) -> Figure:
    """A picture, and beside it titled matrices over pairs of channels."""
    figure, axes = plt.subplots(1, 1 + len(matrices), figsize=(2.2 * (1 + len(matrices)), 2.6))
    plots.picture(axes[0], image, title=label)
    for ax, (title, matrix) in zip(axes[1:], matrices.items(), strict=True):
        _matrix(ax, matrix, title=title, xlabel="channel q", ylabel="channel p")
    return figure


def _ends(ax: Axes, positions: Any, dim: int) -> tuple[Any, Any]:
    """Lay out a spectrum without its middle: which positions show, and where they go."""
    positions, ends = np.asarray(positions), min(ENDS, dim // 2)
    shown = (positions <= ends) | (positions > dim - ends)
    ax.axhline(0, color=MUTED, linewidth=0.8)
    ax.set_xticks([1, ends // 2, ends + 1.5, 2 * ends + 2], ["1", f"{ends // 2}", "…", f"{dim}"])
    ax.set(xlabel="position, most positive first", ylabel="eigenvalue σ", xlim=(0, 2 * ends + 3))
    return shown, np.where(positions <= ends, positions, positions - dim + 2 * ends + 2)[shown]


def spectra(panels: Panels) -> Figure:
    """Kong's Fig. 2, from tables of `position`, `mean` and perhaps `std`."""
    figure, pairs = plots.side_by_side(
        panels, title="Eigenvalues of W, over the classes (Kong's Fig. 2)"
    )
    for ax, table in pairs:
        shown, x = _ends(ax, table["position"], int(table["position"].max()))
        table = table[shown]
        shades = [PLUS if value > 0 else MINUS for value in table["mean"]]
        ax.bar(x, table["mean"], yerr=table.get("std"), color=shades, error_kw={"linewidth": 0.7})
        ax.set_ylabel("mean ± standard deviation" if "std" in table else "mean")
    return figure


def rank_curves(panels: Panels) -> Figure:
    """Kong's Fig. 3, from tables of `rank` and `accuracy`. The largest rank is the full model."""
    figure, pairs = plots.side_by_side(
        panels, title="Accuracy of the SVM cut to rank r (Kong's Fig. 3)"
    )
    for ax, table in pairs:
        _accuracy(ax, table, "rank", "bilinear")
        full = 100 * table.sort_values("rank")["accuracy"].iloc[-1]
        ax.axhline(full, color="0.4", linestyle=":", linewidth=1, label="full rank")
        _log_axis(ax, table["rank"], "rank r")
        ax.legend(loc="lower right")
    return figure


def rank_frame(values: Tensor, table: pd.DataFrame, rank: int) -> Figure:
    """What a rank keeps of one class's eigenvalues [D], and its row of a `lowrank.grid`."""
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(8.4, 2.9), width_ratios=[3, 3, 1.2])
    values = values.sort(descending=True).values
    kept = values.abs().argsort(descending=True).argsort() < rank
    shown, x = _ends(left, np.arange(1, len(values) + 1), len(values))
    shades = np.where(kept, np.where(values > 0, PLUS, MINUS), MUTED)
    left.bar(x, values.numpy()[shown], color=shades[shown])
    share = values[kept].square().sum() / values.square().sum()
    left.set_title(f"r = {rank} keeps {share:.0%} of ‖W‖²")
    row = table[table["rank"] == rank].iloc[0]
    _accuracy(middle, table, "rank", "bilinear")
    _log_axis(middle, table["rank"], "rank r")
    _ring(middle, rank, 100 * row["accuracy"])
    middle.set_title(f"Accuracy {row['accuracy']:.1%}")
    _size(right, table["megabytes"].max(), row["megabytes"], table["megabytes"].min())
    return figure


def sketching(signed: Tensor, bins: Tensor, sketch: Tensor) -> Figure:
    """A small Gram matrix with its random signs, each entry's bin, and the sums in the bins."""
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(8, 2.8))
    axes = {"xlabel": "channel q", "ylabel": "channel p"}
    _matrix(left, signed.abs(), title="A Gram matrix", **axes)
    _matrix(middle, signed, title="Each entry gets a sign and a bin", **axes)
    for (p, q), number in np.ndenumerate(bins.numpy()):
        shade = "white" if signed[p, q].abs() > 0.6 * signed.abs().max() else "black"
        middle.text(q, p, f"{number}", ha="center", va="center", color=shade)
    right.bar(range(len(sketch)), sketch.numpy(), color=np.where(sketch > 0, PLUS, MINUS))
    right.set(title="The sketch", xlabel="bin", ylabel="sum", xticks=range(len(sketch)))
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


def _compact_curves(ax: Axes, table: pd.DataFrame) -> None:
    for method, rows in table.groupby("method"):
        if method == "bilinear":
            full = 100 * rows["accuracy"].mean()
            ax.axhline(full, color=color("bilinear"), linestyle=":", label="full bilinear")
        else:
            _accuracy(ax, rows, "out_features", str(method), label=method)
    _log_axis(ax, table["out_features"].dropna(), "compact dimension d")
    ax.legend(loc="lower right")


def compact_curves(panels: Panels) -> Figure:
    """Accuracy against `out_features` for each `method`, with `bilinear` as a level."""
    figure, pairs = plots.side_by_side(panels, title="Accuracy of compact bilinear pooling")
    for ax, table in pairs:
        _compact_curves(ax, table)
    return figure


def compact_frame(
    exact: Tensor, estimates: Mapping[str, Tensor], table: pd.DataFrame, size: int
) -> Figure:
    """Each method's estimates [draws, pairs] of the `exact` distances, and its accuracy."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(7.5, 3.1))
    reach = 1.5 * float(exact.max())
    left.plot([0, reach], [0, reach], color="0.4", linewidth=0.8)
    for method, found in estimates.items():
        left.scatter(exact.expand_as(found), found, s=6, color=color(method), label=method)
    left.set(xlim=(0, reach), ylim=(0, reach), title=f"d = {size:,}")
    left.set(xlabel="true squared distance", ylabel="from the compact vectors")
    left.legend(loc="upper left")
    _compact_curves(right, table)
    rows = table[table["out_features"] == size]
    for accuracy in rows["accuracy"]:
        _ring(right, size, 100 * accuracy)
    sizes = (f"{m} {mb:.2g} MB" for m, mb in rows[["method", "head_megabytes"]].to_numpy())
    right.set_title(", ".join(sizes))
    return figure


def energy_landscape(clouds: Mapping[str, Tensor], plus: Tensor, minus: Tensor) -> Figure:
    """Titled sets of descriptors [N, 2], over the vote (u₊ᵀx)² − (u₋ᵀx)² of each point."""
    figure, axes = plt.subplots(1, len(clouds), figsize=(3.3 * len(clouds), 3.3), squeeze=False)
    steps = torch.linspace(-3, 3, 61, dtype=plus.dtype)
    plane = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)
    votes = (plane @ plus) ** 2 - (plane @ minus) ** 2
    limit, arrow = 1.4 * float(votes.abs().max()), {"arrowstyle": "<-", "color": "black"}
    for ax, (title, x) in zip(axes[0], clouds.items(), strict=True):
        ax.contourf(steps, steps, votes, levels=np.linspace(-limit, limit, 22), cmap=SIGNED)
        ax.scatter(*x.T, s=6, color="0.3")
        for name, u in {"u₊": plus, "u₋": minus}.items():
            ax.annotate(name, (0, 0), (2.6 * u).tolist(), arrowprops=arrow, size=11)
        ax.set(title=title, xlabel="channel 1", ylabel="channel 2", aspect="equal")
        ax.set(xlim=(-3, 3), ylim=(-3, 3))
    return figure


def _margins(ax: Axes, scores: Tensor, targets: Any, reach: float) -> None:
    own = np.asarray(targets)[:, None] == np.arange(scores.shape[1])
    edges = np.linspace(-reach, reach, 41)
    for chosen, shade, name in ((own, PLUS, "own class"), (~own, MINUS, "other classes")):
        counts = np.histogram(scores.numpy()[chosen].clip(-reach, reach), edges)[0]
        ax.stairs(100 * counts / chosen.sum(), edges, fill=True, alpha=0.6, color=shade, label=name)
    ax.axvspan(-1, 1, color="0.93", zorder=0)
    ax.set(xlabel="score", ylabel="share of the scores, %", xlim=(-reach, reach))
    ax.legend(loc="upper right", fontsize=7)


def margins(splits: Mapping[str, tuple[Tensor, Any]]) -> Figure:
    """For each titled pair of scores [images, C] and targets, where the scores fall."""
    figure, axes = plt.subplots(1, len(splits), figsize=(7.5, 2.8), sharey=True, squeeze=False)
    reach = max(2.0, *(float(scores.abs().max()) for scores, _ in splits.values()))
    for ax, (title, (scores, targets)) in zip(axes[0], splits.items(), strict=True):
        _margins(ax, scores, targets, reach)
        ax.set_title(title)
    return figure


def _penalty_curve(ax: Axes, table: pd.DataFrame) -> None:
    """The values are set at equal steps, since one of them may be zero."""
    _accuracy(ax, table.assign(step=range(len(table))), "step", "lrbp")
    ax.set_xticks(range(len(table)), [f"{value:g}" for value in table["penalty"]])
    ax.set_xlabel("penalty λ")


def penalty_curves(panels: Panels) -> Figure:
    """`accuracy` and `overlap` against `penalty`, both in per cent."""
    figure, pairs = plots.side_by_side(panels, title="What the penalty of Eq. 9 changes")
    for ax, table in pairs:
        _penalty_curve(ax, table)
        ax.yaxis.label.set_color(color("lrbp"))
        twin, overlap = ax.twinx(), 100 * table["overlap"].to_numpy()
        twin.plot(overlap, "s--", ms=3, color="0.3")
        twin.set(ylabel="overlap, % (dashed)", ylim=(0, max(1, 2 * overlap.max())))
        twin.spines["right"].set_visible(True)
    return figure


def penalty_frame(
    scores: Tensor, targets: Any, factors: Tensor, table: pd.DataFrame, penalty: float
) -> Figure:
    """One λ: its test scores, the angles between its factors [C, m, r], and its accuracy."""
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(8.6, 2.9))
    _margins(left, scores, targets, reach=4)
    left.set(ylim=(0, 100), title=f"Test scores at λ = {penalty:g}")
    left.set_yscale("function", functions=(lambda y: np.sqrt(np.abs(y)), np.square))
    left.set_yticks([0, 1, 5, 20, 50, 100])
    units, half = torch.nn.functional.normalize(factors, dim=1), factors.shape[2] / 2
    cosines = middle.imshow((units.mT @ units).abs().mean(0).numpy(), vmin=0, vmax=0.5)
    figure.colorbar(cosines, label="mean |cosine|", shrink=0.8, extend="max")
    for line, axis in ((middle.axhline, middle.yaxis), (middle.axvline, middle.xaxis)):
        line(half - 0.5, color="white")
        axis.set_ticks([half / 2 - 0.5, 3 * half / 2 - 0.5], ["V₊", "V₋"])
    step = list(table["penalty"]).index(penalty)
    middle.set_title(f"Overlap {table['overlap'].iloc[step]:.2%}")
    _penalty_curve(right, table)
    _ring(right, step, 100 * table["accuracy"].iloc[step])
    right.set_title(f"Accuracy {table['accuracy'].iloc[step]:.1%}")
    return figure


def areas(counts: Mapping[str, int], title: str) -> Figure:
    """A square for each named count, with its area to scale."""
    figure, ax = plt.subplots(figsize=(7, 3))
    for place, (name, count) in enumerate(counts.items()):
        side = (count / max(counts.values())) ** 0.5
        ax.add_patch(Rectangle((1.05 * place - side / 2, 0), side, side, color=color("bilinear")))
        ax.text(1.05 * place, -0.05, f"{name}\n{count:,} numbers", ha="center", va="top")
    ax.set(xlim=(-0.55, 1.05 * len(counts) - 0.5), ylim=(-0.3, 1.02), aspect="equal", title=title)
    ax.set_axis_off()
    return figure


def _grid_map(ax: Axes, table: pd.DataFrame, column: str) -> None:
    cells = table.pivot_table(column, "rank", "projection").rename(index=int, columns=int)
    style: dict[str, Any] = {"norm": LogNorm(), "fmt": ".2g", "cmap": "viridis_r"}
    if column == "accuracy":
        cells, style = 100 * cells, {"vmin": 0, "vmax": 100, "fmt": ".0f", "cmap": "viridis"}
    elif column == "psnr":
        cells = cells.where(cells < EXACT)
        style = {"vmin": 15, "vmax": 60, "fmt": ".0f", "cmap": "viridis"}
        for row, place in np.argwhere(cells.isna()):
            ax.text(place + 0.5, row + 0.5, "∞", ha="center", va="center", fontsize=7)
    numbers = cells.shape[1] <= 8
    small = {"fontsize": 6 if column == "megabytes" else 7}
    bare = {"xticklabels": False, "yticklabels": False}
    sns.heatmap(cells, ax=ax, annot=numbers, annot_kws=small, cbar=not numbers, **bare, **style)
    for axis, labels in ((ax.xaxis, cells.columns), (ax.yaxis, cells.index)):
        every = -(-len(labels) // 10)
        axis.set_ticks(np.arange(0.5, len(labels), every), labels[::every], fontsize=7)
    ax.set(xlabel="projection m", ylabel="rank r", ylim=(0, len(cells)))


def grid_maps(panels: Panels) -> Figure:
    """Kong's Figs. 5, 6 and 7, in a row for each table that `lowrank.grid` made."""
    titles = {
        "accuracy": "Accuracy, % (Fig. 5)",
        "psnr": "PSNR, dB (Fig. 6)",
        "megabytes": "Size, MB (Fig. 7)",
    }
    figure, axes = plt.subplots(len(panels), 3, figsize=(9, 2.7 * len(panels)), squeeze=False)
    for row, (name, table) in zip(axes, panels.items(), strict=True):
        for ax, (column, title) in zip(row, titles.items(), strict=True):
            _grid_map(ax, table, column)
            ax.set_title(f"{name}\n{title}")
    return figure


def projection_curves(panels: Panels, rank: int) -> Figure:
    """One row of Kong's Fig. 5, from tables of `rank`, `projection` and `accuracy`."""
    figure, pairs = plots.side_by_side(
        panels, title=f"Accuracy at rank {rank} (a row of Kong's Fig. 5)"
    )
    for ax, table in pairs:
        rows = table[table["rank"] == rank]
        _accuracy(ax, rows, "projection", "bilinear")
        _log_axis(ax, rows["projection"], "projection m")
    return figure


def grid_frame(
    matrix: Tensor, table: pd.DataFrame, full_megabytes: float, rank: int, projection: int
) -> Figure:
    """One cell of a `lowrank.grid`: a corner of a rebuilt W, the accuracy, and the size."""
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(7.8, 2.8), width_ratios=[2, 3, 1])
    rows = table[table["rank"] == rank]
    row = rows[rows["projection"] == projection].iloc[0]
    fidelity = f"PSNR {row['psnr']:.0f} dB" if row["psnr"] < EXACT else "factors exact"
    _matrix(left, matrix, title=f"W rebuilt: {fidelity}", xlabel="channel q", ylabel="channel p")
    for _, other in table.groupby("rank"):
        middle.plot(other["projection"], 100 * other["accuracy"], color=MUTED, linewidth=0.8)
    _accuracy(middle, rows, "projection", "bilinear")
    _log_axis(middle, rows["projection"], "projection m")
    _ring(middle, projection, 100 * row["accuracy"])
    middle.set_title(f"r = {rank}, m = {projection}: accuracy {row['accuracy']:.1%}")
    _size(right, full_megabytes, row["megabytes"], table["megabytes"].min())
    return figure


def curves(x: Sequence[float] | Tensor, lines: Mapping[str, Tensor], **labels: Any) -> Figure:
    """A few named lines over one axis, told apart by their dashes as well as their colours."""
    figure, ax = plt.subplots(figsize=(5.5, 3))
    for (name, y), dashes in zip(lines.items(), ("-", "--", ":", "-."), strict=False):
        ax.plot(x, y, dashes, label=name)
    ax.set(**labels)
    ax.legend()
    return figure
