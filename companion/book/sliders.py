"""Sliders over results computed beforehand.

Every position is drawn once, so a move only swaps a picture. One output serves three readers: a
live widget for a running notebook, plain HTML for the site, and a still picture for GitHub.
"""

import base64
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import ipywidgets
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
    start = _frame_index(sliders, [axis.position for axis in sliders])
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
    live = _widget(sliders, frames, start, width)
    display(live._repr_mimebundle_() | data, metadata=metadata, raw=True)


def _frame_index(axes: list[Axis], positions: list[int]) -> int:
    return int(np.ravel_multi_index(positions, [len(axis.values) for axis in axes]))


def _compress(pictures: list[Image.Image]) -> list[bytes]:
    for quality in (80, 55, 30):
        frames = [theme.encode(picture, "WEBP", quality=quality) for picture in pictures]
        if sum(map(len, frames)) <= FRAME_BYTES:
            break
    return frames


def _widget(axes: list[Axis], frames: list[bytes], start: int, width: int) -> ipywidgets.VBox:
    image = ipywidgets.Image(value=frames[start], format="webp", width=width)
    controls = [
        ipywidgets.SelectionSlider(
            options=[(caption, index) for index, caption in enumerate(axis.captions)],
            value=axis.position,
            description=axis.label,
            style={"description_width": "initial"},
            layout={"width": "30em", "max_width": "95%"},
        )
        for axis in axes
    ]

    def swap(_change: object) -> None:
        image.value = frames[_frame_index(axes, [control.value for control in controls])]

    for control in controls:
        control.observe(swap, "value")  # unlike `interact`, this lets an error through
    return ipywidgets.VBox([*controls, image])
