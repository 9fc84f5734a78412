"""The figures of a report and of `predict`, whose text is the user's own class names."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from companion.book.figures import plots
from companion.model import Explanation

NAMED = 40  # the most classes whose names fit beside a confusion matrix
COUNTED = 24  # the most whose cells can hold a number
NAME_WIDTH = 26  # characters


def _legible(name: str, width: int = NAME_WIDTH) -> str:
    """A name cut to fit in a figure, or nothing if the font would draw it as empty boxes."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    if not all(font.get_char_index(ord(letter)) for letter in name):
        return ""
    # From the middle, since names that share a beginning differ at the end.
    return name if len(name) <= width else f"{name[: width // 2]}…{name[1 - width // 2 :]}"


def caption(classes: Sequence[str], label: str, width: int = NAME_WIDTH) -> str:
    """A class's name as a figure can show it, or else its number."""
    return _legible(label, width) or f"class {classes.index(label) + 1}"


def pair(seen: Explanation) -> Figure:
    """An image, with the region of any second look, beside its map."""
    figure = plots.gallery([seen.image] * 2, heats=[None, seen.heat])
    if seen.region:
        plots.outline(figure.axes[0], seen.region)
    return figure


def confusion(counts: NDArray, classes: Sequence[str]) -> Figure:
    """A confusion matrix. Mistakes have their own colour, so that a lone one shows."""
    size = len(counts)
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    depth = 0.3 + 0.7 * shares
    colours = colormaps["Oranges"](depth)
    np.einsum("iik->ik", colours)[:] = colormaps["Blues"](depth.diagonal())
    colours[counts == 0] = 1

    side = min(7.0 if size <= NAMED else 9.0, 2.2 + 0.24 * size)
    figure, ax = plt.subplots(figsize=(min(9, side + 2), side), layout="compressed")
    ax.imshow(colours, extent=(0.5, size + 0.5, size + 0.5, 0.5), interpolation="nearest")
    if size <= NAMED:
        numbers = range(1, size + 1)
        names = [f"{_legible(name)} [{n}]" for n, name in enumerate(classes, 1)]
        ax.set_xticks(numbers, map(str, numbers))
        ax.set_yticks(numbers, names)
        ax.tick_params(labelsize=8 if size <= COUNTED else 6.5)
    else:
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(20, steps=[1, 2, 5, 10], integer=True))
        ax.grid(color="0.5", alpha=0.2, linewidth=0.5)
    for i, j in np.argwhere(counts).tolist() if size <= COUNTED else []:
        ink = "white" if shares[i, j] > 0.5 else "black"
        ax.text(j + 1, i + 1, counts[i, j], ha="center", va="center", color=ink, fontsize=8)
    ax.spines[:].set_visible(True)
    ax.set(xlabel="predicted class", ylabel="true class")
    figure.suptitle("Test images: right in blue, wrong in orange")
    return figure
