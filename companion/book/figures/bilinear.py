"""Pictures of what a bilinear model holds: its matrices, its votes and its scores.

Tensors are on the CPU.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from PIL import Image
from torch import Tensor

from companion.book.figures import plots
from companion.book.figures.theme import color

PLUS, MINUS, MUTED = "#B2182B", "#2166AC", "0.8"  # the two signs are the ends of SIGNED
SIGNED = "RdBu_r"
REACH = 4  # of an axis of scores


def draw_matrix(ax: Axes, matrix: Tensor, **labels: str) -> None:
    """Red for positive and blue for negative, with the largest hundredth saturated."""
    limit = float(np.quantile(matrix.abs().numpy(), 0.99)) or 1.0
    ax.imshow(matrix.numpy(), cmap=SIGNED, vmin=-limit, vmax=limit, interpolation="nearest")
    ax.set(xticks=[], yticks=[], **labels)
    ax.spines[:].set(visible=True, color=MUTED)


def image_and_matrices(image: Image.Image, label: str, matrices: Mapping[str, Tensor]) -> Figure:
    """A picture, and beside it titled matrices over pairs of channels."""
    figure, axes = plt.subplots(1, 1 + len(matrices), figsize=(2.2 * (1 + len(matrices)), 2.6))
    plots.picture(axes[0], image, title=label)
    for ax, (title, matrix) in zip(axes[1:], matrices.items(), strict=True):
        draw_matrix(ax, matrix, title=title, xlabel="channel q", ylabel="channel p")
    return figure


def sketching(signed: Tensor, bins: Tensor, sketch: Tensor) -> Figure:
    """A small Gram matrix with its random signs, each entry's bin, and the sums in the bins."""
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(8, 2.8))
    axes = {"xlabel": "channel q", "ylabel": "channel p"}
    draw_matrix(left, signed.abs(), title="A Gram matrix", **axes)
    draw_matrix(middle, signed, title="Each entry gets a sign and a bin", **axes)
    for (p, q), number in np.ndenumerate(bins.numpy()):
        shade = "white" if signed[p, q].abs() > 0.6 * signed.abs().max() else "black"
        middle.text(q, p, f"{number}", ha="center", va="center", color=shade)
    right.bar(range(len(sketch)), sketch.numpy(), color=np.where(sketch > 0, PLUS, MINUS))
    right.set(title="The sketch", xlabel="bin", ylabel="sum", xticks=range(len(sketch)))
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


def draw_margins(ax: Axes, scores: Tensor, targets: Any, title: str) -> None:
    """Where scores [images, C] fall, against the margin. Those beyond the axis go to its ends."""
    own = np.asarray(targets)[:, None] == np.arange(scores.shape[1])
    edges = np.linspace(-REACH, REACH, 41)
    for chosen, shade, name in ((own, PLUS, "own class"), (~own, MINUS, "other classes")):
        counts = np.histogram(scores.numpy()[chosen].clip(-REACH, REACH), edges)[0]
        ax.stairs(100 * counts / chosen.sum(), edges, fill=True, alpha=0.6, color=shade, label=name)
    ax.axvspan(-1, 1, color="0.93", zorder=0)
    ax.set_yscale("function", functions=(lambda y: np.sqrt(np.abs(y)), np.square))
    ax.set(xlabel="score", xlim=(-REACH, REACH), title=title)
    ax.set(ylabel="share of the scores, %", ylim=(0, 100), yticks=[0, 1, 5, 20, 50, 100])
    ax.legend(loc="upper right", fontsize=7)


def training(histories: Mapping[str, pd.DataFrame]) -> Figure:
    """Named tables with a row for each epoch, of its `loss` and its training `accuracy`."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(7.5, 2.7))
    for (name, history), style in zip(histories.items(), ("o-", "s--"), strict=False):
        epochs = range(1, len(history) + 1)
        left.plot(epochs, history["loss"], style, ms=3)
        right.plot(epochs, 100 * history["accuracy"], style, ms=3, label=name)
    left.set(xlabel="epoch", ylabel="loss (Eq. 9)", yscale="log")
    right.set(xlabel="epoch", ylabel="training accuracy, %")
    right.legend()
    for ax in (left, right):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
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


def curves(x: Sequence[float] | Tensor, lines: Mapping[str, Tensor], **labels: Any) -> Figure:
    """A few named lines over one axis, told apart by their dashes as well as their colours."""
    figure, ax = plt.subplots(figsize=(5.5, 3))
    for (name, y), dashes in zip(lines.items(), ("-", "--", ":", "-."), strict=False):
        ax.plot(x, y, dashes, label=name)
    ax.set(**labels)
    ax.legend()
    return figure
