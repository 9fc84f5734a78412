"""Sliders over results computed beforehand.

Every position is drawn once, so a move only swaps a picture. That is done by plain HTML, which
unlike a widget outlives its kernel, and serves JupyterLab and the site alike. GitHub gets a still.
"""

import base64
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from companion.book import pages
from companion.book.figures import theme
from companion.system.errors import InputError

FRAME_BYTES = 300_000  # for all of a slider's frames, since a notebook must stay under 1 MB


@dataclass(frozen=True)
class Axis:
    """One slider: its label, its values, and where it starts (for numbers, at the nearest)."""

    label: str
    values: Sequence[Any]
    start: Any

    @property
    def captions(self) -> list[str]:
        """The values as the slider shows them."""
        return [f"{value:g}" if isinstance(value, float) else str(value) for value in self.values]

    @property
    def position(self) -> int:
        """The index of the value that the slider starts at."""
        values = list(self.values)
        if self.start in values:
            return values.index(self.start)
        if values and all(isinstance(value, Real) for value in [self.start, *values]):
            return int(np.abs(np.array(values) - self.start).argmin())
        raise InputError(f"The slider {self.label!r} starts at {self.start!r}, not in {values}.")


def slider(draw: Callable[..., Figure], name: str, output: Path | None, /, **axes: Axis) -> None:
    """Show `draw(**values)` under one slider for each keyword, of which there are one or two.

    The figure at the start is saved as `output/figures/<name>.png` if `output` is set.
    """
    if len(axes) not in (1, 2):
        raise InputError(f"The figure {name!r} has {len(axes)} sliders. Give it one or two.")
    sliders = list(axes.values())
    start = int(
        np.ravel_multi_index([a.position for a in sliders], [len(a.values) for a in sliders])
    )
    pictures, descriptions = [], []
    for values in itertools.product(*(axis.values for axis in sliders)):
        figure = draw(**dict(zip(axes, values, strict=True)))
        descriptions.append(theme.describe(figure, name))
        pictures.append(theme.render(figure))
    theme.save(pictures[start], name, output)

    frames, width = _compress(pictures), theme.page_width(pictures[start])
    data, metadata = theme.still(pictures[start], descriptions[start])
    sources = [f"data:image/webp;base64,{base64.b64encode(frame).decode()}" for frame in frames]
    shown = list(zip(sources, descriptions, strict=True))
    data["text/html"] = pages.render(
        "slider.html", axes=sliders, frames=shown, start=start, width=width
    )
    display(data, metadata=metadata, raw=True)


def _compress(pictures: list[Image.Image]) -> list[bytes]:
    for quality in (80, 55, 30):
        frames = [theme.encode(picture, "WEBP", quality=quality) for picture in pictures]
        if sum(map(len, frames)) <= FRAME_BYTES:
            break
    return frames
