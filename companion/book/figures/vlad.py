"""The figures of chapters 1 to 4: descriptors, codebooks, attention maps and their comparisons."""

import math
from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from companion.book.figures import plots
from companion.book.figures.theme import color
from companion.datasets.images import read_view
from companion.model.explain import as_map

PAIR = "#0077BB", "#EE7733"  # two images, or two kinds of pair


def examples(table: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """Random rows, with no class twice until each has had its turn. They keep their index."""
    shuffled = table.sample(frac=1, random_state=seed)
    turns = shuffled.groupby("target").cumcount().sort_values(kind="stable")
    return shuffled.loc[turns.index[:count]]


def views(rows: pd.DataFrame, resize: str = "crop") -> list[Image.Image]:
    """What a model is shown of these rows, at a size that suits the page."""
    pairs = zip(rows["path"], rows["crop"], strict=True)
    return [read_view(path, crop, 224, resize) for path, crop in pairs]


def gain_plot(table: pd.DataFrame) -> Figure:
    """What `comparisons.leads` gave, in points of accuracy."""
    order, sources = list(table["pair"].unique()), table.groupby("source", sort=False)
    figure, ax = plt.subplots(figsize=(7.5, 1.2 + 0.16 * len(table)))
    for number, (source, rows) in enumerate(sources):
        y = rows["pair"].map(order.index) + 0.6 * ((number + 0.5) / len(sources) - 0.5)
        style = "o" if rows["low"].notna().any() else "x"
        ax.hlines(y, 100 * rows["low"], 100 * rows["high"], color=f"C{number}")
        ax.plot(100 * rows["difference"], y, style, color=f"C{number}", mew=1.5, label=source)
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.set_yticks(range(len(order)), order)
    ax.set(ylim=(len(order) - 0.5, -0.5), xlabel="lead, points of accuracy (paired 95% interval)")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def feature_map(image: Image.Image, x: Tensor, place: int) -> Figure:
    """An image with one cell marked, that cell's descriptor, and all of them [N, D] as a matrix."""
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(9, 2.9), width_ratios=[1, 1.2, 1.2])
    side, values = math.isqrt(len(x)), x.cpu().numpy()
    plots.picture(left, image, title=f"{side} × {side} locations")
    lines = np.linspace(0, 1, side + 1)
    for rule in (left.hlines, left.vlines):
        rule(lines, 0, 1, color="white", linewidth=0.4, alpha=0.6)
    row, column = divmod(place, side)
    left.add_patch(
        Rectangle((column / side, row / side), 1 / side, 1 / side, fc="none", ec=PAIR[1], lw=2)
    )
    middle.vlines(np.arange(x.shape[1]), 0, values[place], color=PAIR[1], linewidth=0.7)
    middle.set(xlabel="channel", ylabel="activation", title="The marked descriptor")
    darkest = np.quantile(values, 0.995)
    right.imshow(values.T, aspect="auto", cmap="Greys", interpolation="nearest", vmax=darkest)
    right.plot(place, 0, "v", color=PAIR[1], clip_on=False)
    right.set(xlabel="location i", ylabel="channel", title="X: a column for each location")
    return figure


def _cells(ax: Axes, codebook: Tensor, alpha: float) -> None:
    """The plane, tinted with each codeword's colour in the measure of its assignment."""
    line = torch.linspace(-1.7, 1.7, 160, dtype=codebook.dtype)
    shares = (-alpha * torch.cdist(torch.cartesian_prod(line, line), codebook) ** 2).softmax(-1)
    tints = shares.numpy() @ np.array(sns.color_palette("pastel", len(codebook)))
    tints = tints.reshape(160, 160, 3).swapaxes(0, 1).clip(0, 1)
    ax.imshow(tints, origin="lower", extent=(-1.7, 1.7, -1.7, 1.7), alpha=0.7)
    ax.plot(*codebook.T.numpy(), "*", color="black", markersize=9)
    ax.set(xticks=[], yticks=[])
    sns.despine(ax=ax, left=True, bottom=True)


def _arrow(ax: Axes, start: Any, step: Any, shade: str) -> None:
    style = {"arrowstyle": "-|>", "color": shade, "lw": 1.8, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", tuple(start + step), tuple(start), arrowprops=style)


def voronoi(sets: Mapping[str, Tensor], codebook: Tensor) -> Figure:
    """Sets of points [N, 2] in a codebook's cells, with each cell's count and mean residual."""
    figure, axes = plt.subplots(1, len(sets), figsize=(3.3 * len(sets), 3.5), squeeze=False)
    for ax, (title, points) in zip(axes[0], sets.items(), strict=True):
        _cells(ax, codebook, alpha=1e3)
        ax.plot(*points.T.numpy(), ".", color="0.35", markersize=4)
        nearest = torch.cdist(points, codebook).argmin(1)
        for k in nearest.unique():
            word, members = codebook[k].numpy(), points[nearest == k].numpy()
            _arrow(ax, word, members.mean(0) - word, "#BB2233")
            ax.text(1.45 * word[0], 1.45 * word[1], f"{len(members)}", ha="center", va="center")
        ax.set_title(title)
    return figure


def sharpness(alpha: float, codebook: Tensor, largest: Tensor, likeness: pd.Series) -> Figure:
    """One α: soft cells in the plane, real largest assignments, and the cosine to hard VLAD."""
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(9, 2.9))
    _cells(left, codebook, alpha)
    left.set_title(f"The plane at α = {alpha:g}")
    shares = largest.flatten().numpy().clip(0, 1)
    each = np.full(len(shares), 100 / len(shares))
    middle.hist(shares, bins=20, range=(0, 1), weights=each, color=color("netvlad"))
    middle.set(xlabel="largest assignment", ylabel="descriptors, %", ylim=(0, 100))
    middle.set_title("Descriptors of images")
    right.plot(likeness, "o-", color=color("netvlad"), markersize=3)
    right.plot(alpha, likeness[alpha], "o", color=PAIR[1], markersize=9)
    right.set(xscale="log", xlabel="α", ylabel="cosine with hard VLAD", ylim=(0, 1.05))
    right.set_title("Their VLAD vectors")
    return figure


def word_patches(images: Sequence[Image.Image], distances: Tensor, merit: Tensor) -> Figure:
    """The patches nearest to five well-used words, by `distances` [B, N, K]; one from an image.

    The words run from the highest `merit` [K] to the lowest.
    """
    usage = pd.Series(distances.argmin(-1).flatten()).value_counts()
    ranked = pd.Series(merit)[usage.index[usage >= usage.quantile(0.25)]].sort_values()[::-1]
    # Most words are background, so the choice leans towards the useful ones.
    words = ranked.index[(np.linspace(0, 1, 5) ** 2 * (len(ranked) - 1)).astype(int)].unique()
    side, count = math.isqrt(distances.shape[1]), min(8, len(images))
    reach, patches = min(0.25, 2 / side), []
    for word in words:
        nearest, places = distances[..., word].min(1)
        for index in nearest.argsort()[:count].tolist():
            centre = (np.array(divmod(int(places[index]), side)) + 0.5) / side
            y, x = images[index].width * (centre.clip(reach, 1 - reach) - reach)
            size = 2 * reach * images[index].width
            patches.append(images[index].crop((x, y, x + size, y + size)))
    figure = plots.gallery(patches, columns=count)
    figure.suptitle("A codeword in each row, and the patches nearest to it")
    return figure


def _signed(ax: Axes, image: Image.Image, values: NDArray, limit: float, title: str) -> None:
    """A map over an image: red above zero, blue below, and saturated at `limit`."""
    plots.picture(ax, image.convert("L").convert("RGB"), title=title)
    style: dict[str, Any] = {"cmap": "RdBu_r", "alpha": 0.6, "interpolation": "bicubic"}
    limit = limit or 1.0  # a map of zeros must come out white
    ax.imshow(values, vmin=-limit, vmax=limit, extent=(0, 1, 1, 0), **style)


def signed_maps(
    images: Sequence[Image.Image], labels: Sequence[str], maps: Mapping[str, Tensor]
) -> Figure:
    """A row for each image, and a column for each named map [B, N], each on its own scale."""
    shape = len(images), 1 + len(maps)
    figure, axes = plt.subplots(*shape, figsize=(1.7 * shape[1], 1.95 * shape[0]), squeeze=False)
    for i, (first, *rest) in enumerate(axes):
        plots.picture(first, images[i], title=labels[i])
        for ax, (title, values) in zip(rest, maps.items(), strict=True):
            _signed(ax, images[i], as_map(values[i]), values[i].abs().max().item(), title)
    return figure


def overlays(images: Sequence[Image.Image], titles: Sequence[str], weights: Tensor) -> Figure:
    """Images in a row, and below each the positive part of its weights [B, N]."""
    titles = ["\n".join(fill(line, 20) for line in title.splitlines()) for title in titles]
    height = 2.9 + 0.15 * max(len(title.splitlines()) for title in titles)
    figure, axes = plt.subplots(2, len(images), figsize=(1.45 * len(images), height), squeeze=False)
    for i, heat in enumerate(as_map(weights.clamp_min(0))):
        plots.picture(axes[0, i], images[i], title=titles[i])
        plots.picture(axes[1, i], images[i], heat)
    return figure


def map_rows(
    images: Sequence[Image.Image], titles: Sequence[str], maps: Mapping[str, Tensor]
) -> Figure:
    """Images in a row, and under them a row for each named set of weights [B, N]."""
    shape = 1 + len(maps), len(images)
    size = 1.4 * shape[1] + 0.3, 1.4 * shape[0] + 0.3
    figure, (top, *rows) = plt.subplots(*shape, figsize=size, squeeze=False)
    for ax, image, title in zip(top, images, titles, strict=True):
        plots.picture(ax, image, title=title)
    for row, (name, weights) in zip(rows, maps.items(), strict=True):
        for ax, image, heat in zip(row, images, as_map(weights), strict=True):
            plots.picture(ax, image, heat)
        row[0].text(-0.04, 0.5, name, rotation=90, ha="right", va="center", fontsize=8)
    return figure


def losses(curves: Mapping[str, Sequence[float]], classes: int) -> Figure:
    """Named cross-entropies at each step of training, and that of a model that only guesses."""
    figure, ax = plt.subplots(figsize=(5.5, 2.5))
    for name, values in curves.items():
        shade = color("attention" if "attention" in name else "netvlad")
        ax.plot(range(1, len(values) + 1), values, color=shade, label=name)
    ax.axhline(math.log(classes), color="0.6", linestyle=":", label="guessing")
    ax.set(xlabel="step", ylabel="loss on the batch", ylim=(0, None))
    figure.legend(loc="outside right center")
    return figure


def cell_geometry(residuals: Tensor, shares: Mapping[str, Tensor]) -> Figure:
    """Two images' residuals [2, N, D] in one cell, summed under each named set of shares [2, N].

    The plane is the one nearest to the sums. The cosines are those of the full space.
    """
    sums = {name: F.normalize((s[..., None] * residuals).sum(1)) for name, s in shares.items()}
    plane = torch.linalg.svd(torch.cat(list(sums.values())), full_matrices=False).Vh[:2].T
    figure, axes = plt.subplots(1, len(shares), figsize=(7.5, 3.9), sharex=True, sharey=True)
    for ax, (name, share) in zip(axes, shares.items(), strict=True):
        for i, shade in enumerate(PAIR):
            areas = 90 * share[i] / share[i].max().clamp_min(1e-30)
            points = (residuals[i] @ plane).T.numpy()
            ax.scatter(*points, s=areas.numpy(), color=shade, alpha=0.45, linewidths=0)
            _arrow(ax, np.zeros(2), (sums[name][i] @ plane).numpy(), shade)
            ax.plot([], [], "o", color=shade, label=f"image {i + 1}")
        ax.plot(0, 0, "*", color="black", markersize=11, label="codeword")
        ax.update_datalim((sums[name] @ plane).numpy())  # arrows do not count towards the limits
        ax.set(aspect="equal", xlabel="first direction")
        ax.set_title(f"{name}: cosine {sums[name][0] @ sums[name][1]:.2f}")
    axes[0].set_ylabel("second direction")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _against_lambda(ax: Axes, table: pd.DataFrame) -> None:
    weight = table["attention_weight"]
    if "low" in table:
        plots.band(ax, table, "attention_weight", color=color("netvlad"), label="VLAD branch")
        style: dict[str, Any] = {"color": color("attention"), "markersize": 3}
        ax.plot(weight, 100 * table["branch"], "s--", label="attention branch", **style)
    else:
        ax.plot(weight, 100 * table["accuracy"], "o-", color=color("netvlad"), markersize=3)
        ax.set_ylabel("accuracy, %")
    # Linear below the smallest positive value, so that a sweep may include λ = 0.
    ax.set_xscale("symlog", linthresh=min(weight[weight > 0], default=1))
    ticks = weight.iloc[:: 1 + len(weight) // 7]
    ax.set_xticks(ticks, [f"{value:g}" for value in ticks], fontsize=7)
    ax.minorticks_off()
    ax.set_xlabel("λ")


def lambda_sweeps(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Accuracy against `attention_weight`, in a panel for each titled table."""
    figure, pairs = plots.side_by_side(tables, 2.8, sharey=True)
    for ax, table in pairs:
        _against_lambda(ax, table)
    figure.legend(*pairs[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def lambda_frame(
    weight: float, images: Sequence[Image.Image], maps: Mapping[float, Tensor], sweep: pd.DataFrame
) -> Figure:
    """One λ: its weights [B, N] over some images, and its place in the sweep."""
    ratios = [1] * len(images) + [1.7]
    figure, (*panels, ax) = plt.subplots(1, len(ratios), figsize=(9, 2.6), width_ratios=ratios)
    for panel, image, heat in zip(panels, images, as_map(maps[weight]), strict=True):
        plots.picture(panel, image, heat, f"λ = {weight:g}")
    _against_lambda(ax, sweep)
    here = 100 * sweep.set_index("attention_weight").loc[weight]
    ax.axvline(weight, color=PAIR[1])
    ax.set_title(f"VLAD {here['accuracy']:.0f}%, attention {here['branch']:.0f}%")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower right", ncols=2)
    return figure
