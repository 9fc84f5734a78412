"""Sliders over results computed beforehand.

Every position is drawn once, so a move only swaps a picture. One output serves three readers: a
live widget for a running notebook, plain HTML for the site, and a still picture for GitHub.
"""

import base64
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from numbers import Real
from pathlib import Path
from typing import Any

import ipywidgets
import numpy as np
from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from companion.book import theme
from companion.errors import InputError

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
    data["text/html"] = _html(sliders, frames, descriptions, start, width)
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


# Handlers on the elements themselves need no ids, so no slider can reach another's state.
_ON_INPUT = """
let frame = 0;
for (const input of this.querySelectorAll('input')) {
  const captions = JSON.parse(input.dataset.captions);
  input.nextElementSibling.textContent = input.ariaValueText = captions[input.value];
  frame = frame * captions.length + input.valueAsNumber;
}
const image = this.querySelector('img');
[image.src, image.alt] = JSON.parse(this.dataset.frames)[frame];
"""


def _html(
    axes: list[Axis], frames: list[bytes], descriptions: list[str], start: int, width: int
) -> str:
    sources = [f"data:image/webp;base64,{base64.b64encode(frame).decode()}" for frame in frames]
    controls = "".join(
        '<label style="display: flex; flex-wrap: wrap; align-items: center; gap: 0 0.8em">'
        f'{escape(axis.label)} <input type="range" min="0" max="{len(axis.values) - 1}" '
        f'value="{axis.position}" autocomplete="off" '
        'style="flex: 1 1 4em; min-width: 0; max-width: 18em" '
        f'aria-valuetext="{escape(axis.captions[axis.position])}" '
        f'data-captions="{escape(json.dumps(axis.captions))}">'
        f'<output style="min-width: 3em">{escape(axis.captions[axis.position])}</output></label>'
        for axis in axes
    )
    table = json.dumps(list(zip(sources, descriptions, strict=True)))
    # The controls stay hidden where scripts are stripped, as on GitHub: there they couldn't work.
    return (
        f'<div class="companion-slider" oninput="{escape(_ON_INPUT)}" '
        f'data-frames="{escape(table)}"><div hidden>{controls}</div>'
        f'<img src="{sources[start]}" alt="{escape(descriptions[start])}" width="{width}" '
        'style="max-width: 100%" onload="this.previousElementSibling.hidden = false"></div>'
    )
