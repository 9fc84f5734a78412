"""Block diagrams, so that every model in the book is drawn in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Patch

Kind = Literal["data", "backbone", "learned", "fixed", "loss"]

# For each kind of block: its words in the legend, its fill and its outline.
_LOOKS: dict[Kind, tuple[str, str, str]] = {
    "data": ("data", "#FFFFFF", "#777777"),
    "backbone": ("pretrained", "#DCEEF8", "#3B7EA1"),
    "learned": ("learned", "#FBEBC8", "#B5862B"),
    "fixed": ("nothing to learn", "#ECECEC", "#777777"),
    "loss": ("loss", "#F6DDE1", "#B04A5C"),
}
_HALF_WIDTH, _HALF_HEIGHT = 0.41, 0.35  # of a block, in a grid of unit cells


@dataclass(frozen=True)
class Block:
    """A step of a model. Break lines yourself, at about 14 characters in a row of six blocks."""

    title: str
    detail: str = ""
    kind: Kind = "fixed"


def pipeline(
    *rows: Sequence[Block | None], links: Sequence[tuple[str, str]] = (), title: str = ""
) -> Figure:
    """Rows of up to seven blocks, with an arrow from each block to its right-hand neighbour.

    `None` leaves a cell empty. `links` adds arrows between rows, as (from, to) pairs of titles;
    one that also changes column leaves its block vertically and enters the other from the side.

        pipeline([Block("Image", kind="data"), Block("VGG-16", "N × D", "backbone"), Block("Mean")])
    """
    cells = {(x, y): block for y, row in enumerate(rows) for x, block in enumerate(row) if block}
    columns = max(map(len, rows))
    size = min(9, 1.5 * columns), 1.05 * len(rows) + (0.65 if title else 0.4)
    figure, ax = plt.subplots(figsize=size)
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(len(rows) - 0.55, -0.45), title=title)
    ax.set_axis_off()
    for (x, y), block in cells.items():
        _block(ax, x, y, block)
        if (x + 1, y) in cells:
            _arrow(ax, (x, y), (x + 1, y))
    places = {block.title: place for place, block in cells.items()}
    for source, target in links:
        _arrow(ax, places[source], places[target])
    kinds = {block.kind for block in cells.values()}
    key = [Patch(label=k[0], fc=k[1], ec=k[2]) for kind, k in _LOOKS.items() if kind in kinds]
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), fontsize=7.5)
    return figure


def _block(ax: Axes, x: int, y: int, block: Block) -> None:
    _, fill, outline = _LOOKS[block.kind]
    corner, size = (x - _HALF_WIDTH, y - _HALF_HEIGHT), (2 * _HALF_WIDTH, 2 * _HALF_HEIGHT)
    ax.add_patch(
        FancyBboxPatch(corner, *size, "round,pad=0,rounding_size=0.06", fc=fill, ec=outline)
    )
    # The title and the detail meet at a height that centres the two together.
    above, below = len(block.title.splitlines()), len(block.detail.splitlines())
    seam = y + 0.065 * (above - below)
    ax.text(x, seam - 0.01, block.title, ha="center", va="bottom", fontsize=8.5, weight="bold")
    ax.text(x, seam + 0.02, block.detail, ha="center", va="top", fontsize=7.5, color="0.25")


def _arrow(ax: Axes, source: tuple[int, int], target: tuple[int, int]) -> None:
    (x0, y0), (x1, y1) = source, target
    across, down = (x1 > x0) - (x1 < x0), (y1 > y0) - (y1 < y0)
    start = (x0, y0 + down * _HALF_HEIGHT) if down else (x0 + across * _HALF_WIDTH, y0)
    end = (x1 - across * _HALF_WIDTH, y1) if across else (x1, y1 - down * _HALF_HEIGHT)
    route = "angle,angleA=90,angleB=0,rad=8" if across and down else "arc3"
    arrow = FancyArrowPatch(start, end, arrowstyle="-|>", connectionstyle=route, mutation_scale=10)
    arrow.set(color="0.3", linewidth=1)
    arrow.shrinkA = arrow.shrinkB = 0
    ax.add_patch(arrow)
