"""One look for every figure and table, and one way to put a figure on the page."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zlib import crc32

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from IPython.display import display
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, LogFormatterMathtext
from PIL import Image

from companion.system.files import atomic

DPI = 120
PAGE_DPI = 96  # an inch of a figure in CSS pixels: the extra dots keep it sharp
PNG_BYTES = 50_000

# Paul Tol's "muted" scheme, which stays distinct under colour blindness; baselines are grey.
COLORS = {
    "fc": "#444444",
    "fc-conv": "#777777",
    "probe": "#AAAAAA",
    "gap": "#999933",
    "attention": "#AA4499",
    "netbow": "#DDCC77",
    "netvlad": "#332288",
    "fisher": "#88CCEE",
    "bilinear": "#117733",
    "maclaurin": "#882255",
    "sketch": "#44AA99",
    "lrbp": "#CC6677",
    "auto": "#000000",
}


def use_theme() -> None:
    """Give all later figures the book's look."""
    sns.set_theme(
        context="paper",
        style="ticks",
        palette="colorblind",
        font="DejaVu Sans",  # comes with matplotlib, and has Greek letters and subscripts
        rc={
            "figure.figsize": (7.5, 3.2),
            "figure.constrained_layout.use": True,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "image.cmap": "viridis",
            "legend.frameon": False,
            "lines.linewidth": 1.6,
            # A class may be called "$5 or $10". A label that wants TeX passes parse_math=True.
            "text.parse_math": False,
        },
    )


@contextmanager
def themed() -> Iterator[None]:
    """The book's look, without changing that of the caller's own figures."""
    with plt.rc_context():
        use_theme()
        yield


def color(method: str) -> str:
    """A method's colour in every figure. An `att-` form has a lighter tint of its pooling's.

    A method of your own takes its hue from its name.
    """
    pooling = method.removeprefix("att-")
    shade = COLORS.get(pooling) or sns.husl_palette(64, l=0.55)[crc32(pooling.encode()) % 64]
    white = 0.0 if pooling == method else 0.4
    red, green, blue = (part + white * (1 - part) for part in to_rgb(shade))
    return to_hex((red, green, blue))


def in_percent(table: pd.DataFrame, *more: str) -> pd.DataFrame:
    """A table to read, with its accuracy, its interval and the columns `more` in per cent."""
    shares = [name for name in table if name in ("accuracy", "low", "high", *more)]
    scaled = table.round(3).assign(**{str(name): (100 * table[name]).round(1) for name in shares})
    return scaled.rename(columns={name: f"{name}, %" for name in shares})


def show(figure: Figure, name: str, output: Path | None = None, alt: str | None = None) -> None:
    """Display and close a figure, and save it as `output/figures/<name>.png` if `output` is set.

    Without `alt`, the text for screen readers is made of the figure's titles and axis labels.
    """
    alt = alt or describe(figure, name)
    picture = render(figure)
    save(picture, name, output)
    data, metadata = still(picture, alt)
    display(data, metadata=metadata, raw=True)


def render(figure: Figure) -> Image.Image:
    """Draw a figure into pixels, and close it so that the notebook doesn't show it again."""
    plt.close(figure)
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        # The stock labels of a log axis are TeX, which the theme leaves unparsed.
        if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
            axis.set_major_formatter("{x:g}")
        if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
            axis.set_minor_formatter(_PlainMinorLabels())
    figure.set_dpi(DPI)
    canvas = FigureCanvasAgg(figure)
    for _ in range(3):  # the layout of axes with a fixed aspect can take a few passes to settle
        pixels, size = canvas.print_to_buffer()
        picture = Image.frombytes("RGBA", size, pixels).convert("RGB")
        if np.asarray(picture)[[0, -1]].min() == 255:  # no title or label is cut off
            break
    return picture


def print_pdf(figure: Figure, path: Path) -> None:
    """Save a figure as vectors, with the TrueType fonts that publishers ask for."""
    with plt.rc_context({"pdf.fonttype": 42}):
        figure.savefig(path, format="pdf", dpi=200, metadata={"Creator": "pooling-companion"})


def describe(figure: Figure, name: str) -> str:
    """A figure in words: its titles, and what each plot sets against what."""
    phrases = [figure.get_suptitle()]
    for axes in figure.axes:
        phrases += [axes.get_title(), axes.get_title("left")]
        phrases.append(" against ".join(filter(None, [axes.get_ylabel(), axes.get_xlabel()])))
    distinct = dict.fromkeys(" ".join(phrase.split()) for phrase in phrases if phrase)
    return "; ".join(distinct) or name.replace("_", " ")


def save(picture: Image.Image, name: str, output: Path | None) -> None:
    """Keep a lossless copy among a run's figures."""
    if output is not None:
        with atomic(Path(output) / "figures" / f"{name}.png") as scratch:
            picture.save(scratch, "PNG", dpi=(DPI, DPI))


def still(picture: Image.Image, alt: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A picture as a notebook output's data and metadata, in a format that GitHub shows.

    A plot makes a small, crisp palette PNG. A photograph doesn't, and becomes a JPEG.
    """
    palette = picture.quantize(256, Image.Quantize.MAXCOVERAGE)
    mime, file = "image/png", encode(palette, "PNG", optimize=True)
    if len(file) > PNG_BYTES:
        mime, file = "image/jpeg", encode(picture, "JPEG", quality=80, optimize=True)
    data = {mime: base64.b64encode(file).decode(), "text/plain": f"<Figure: {alt}>"}
    return data, {mime: {"alt": alt, "width": page_width(picture)}}


def encode(picture: Image.Image, kind: str, **options: Any) -> bytes:
    """The bytes of an image file of this kind."""
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def page_width(picture: Image.Image) -> int:
    """How wide a rendered figure is shown, in CSS pixels."""
    return picture.width * PAGE_DPI // DPI


class _PlainMinorLabels(LogFormatter):
    """Labels the minor ticks that matplotlib would, as plain numbers."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""
