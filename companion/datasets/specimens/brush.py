"""Painting with points that are complex numbers x + iy, which a product turns and scales.

As in an image, y points down.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

ALONG = np.linspace(0, 1, 12) ** 0.7


@dataclass(frozen=True)
class Brush:
    """Paints on a transparent canvas, at the pixels that `place` gives for each point."""

    canvas: Image.Image
    place: Callable[[Any], Any]

    def fill(self, outlines: Any, colours: Any) -> None:
        """Fill polygons [..., corners] with colours [..., 3], one after the other."""
        pixels = np.atleast_2d(self.place(np.asarray(outlines, dtype=complex)))
        inks = np.broadcast_to(np.clip(colours, 0, 255).astype(int), (len(pixels), 3))
        draw = ImageDraw.Draw(self.canvas)
        for corners, ink in zip(pixels.view(float).tolist(), inks.tolist(), strict=True):
            draw.polygon(corners, fill=tuple(ink))

    def disc(self, centre: complex, radius: float, colour: Any) -> None:
        self.fill(centre + radius * np.exp(2j * np.pi * np.arange(20) / 20), colour)

    def stroke(self, path: Any, widths: Any, colour: Any) -> None:
        """A band along the points of `path`, reaching `widths` to each side."""
        heading = np.gradient(np.asarray(path))
        side = 1j * heading / abs(heading) * widths
        self.fill(np.concatenate([path + side, (path - side)[::-1]]), colour)

    def feather(self, root: complex, tip: complex, width: float, colour: Any, edge: Any) -> None:
        """A blunt vane with a fringe of another colour, and one half in shade."""
        spine = root + (tip - root) * (ALONG + 0.12j * ALONG * (1 - ALONG))
        side = (
            1j * (tip - root) / abs(tip - root) * width * np.sin(np.pi * ALONG**1.5).clip(0) ** 0.5
        )
        inner = spine + (root - spine) * 0.03
        vanes = [(spine + side, spine - side), (inner + side * 0.8, inner - side * 0.8)]
        vanes.append((inner, inner - side * 0.8))
        outlines = [np.concatenate([left, right[::-1]]) for left, right in vanes]
        self.fill(outlines, [edge, colour, colour * 0.86])


def mix(first: Any, second: Any, share: Any) -> Any:
    """Colours [..., 3] that lie `share` [...] of the way from the first to the second."""
    return first + (second - first) * np.clip(share, 0, 1)[..., None]
