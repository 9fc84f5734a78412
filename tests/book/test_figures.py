"""The theme and the sliders, driven directly: nbval ignores pictures and moves nothing."""

import base64
import io
import json

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from skimage import data

from companion.book import sliders
from companion.book.figures import theme
from companion.book.sliders import Axis, slider
from companion.system.errors import InputError


@pytest.fixture
def shown(monkeypatch):
    """The (data, metadata) of each output, drawn under the theme."""
    outputs = []
    for module in (theme, sliders):
        monkeypatch.setattr(
            module, "display", lambda d, metadata, raw: outputs.append((d, metadata))
        )
    with matplotlib.rc_context():
        theme.use_theme()
        yield outputs


def swatch(red, green=0):
    return plt.figure(figsize=(1, 1), facecolor=(red / 255, green / 255, 0))


def red_and_green(file):
    return pytest.approx(Image.open(io.BytesIO(file)).convert("RGB").getpixel((9, 9))[:2], abs=4)


def test_a_plot_is_shown_once_with_alt_text_and_saved(shown, tmp_path):
    figure, axes = plt.subplots()
    axes.set(title="Low rank", xlabel="rank", ylabel="accuracy")
    theme.show(figure, "05_rank", tmp_path)
    ((_, metadata),) = shown
    assert metadata["image/png"]["alt"] == "Low rank; accuracy against rank"
    assert Image.open(tmp_path / "figures" / "05_rank.png").size == (900, 384)
    assert not plt.fignum_exists(figure.number)


def test_a_photograph_is_compact(shown):
    figure, axes = plt.subplots(2, 4, figsize=(7.5, 4))
    for panel in axes.flat:
        panel.imshow(data.astronaut())
    theme.show(figure, "photographs")
    assert len(json.dumps(shown[0])) < 200_000


def test_dollars_stay_text_and_log_axes_stay_readable(shown):
    figure, axes = plt.subplots()
    axes.loglog([0.01, 1], [20, 70])
    axes.set_title(r"$\notacommand$")  # as TeX, drawing this raises
    theme.render(figure)
    labels = [label.get_text() for label in axes.get_xticklabels() + axes.get_yticklabels(True)]
    assert {"0.01", "0.1", "1", "20", "30"} <= set(labels)
    assert not any("$" in label for label in labels)


def test_every_method_has_its_own_colour():
    methods = [*theme.COLORS, "att-netvlad", "att-lrbp", "att-gap", "att-bilinear"]
    assert len({theme.color(method) for method in methods}) == len(methods)


def test_a_slider_gives_each_reader_the_frame_of_its_values(shown, tmp_path):
    reds, greens = Axis("<red>", [0, 100, 200], 100), Axis("green", [50, 250], 250)
    slider(swatch, "first", tmp_path, red=reds, green=greens)
    bundle = shown[0][0]

    assert red_and_green(base64.b64decode(bundle["image/png"])) == (100, 250)
    assert red_and_green((tmp_path / "figures" / "first.png").read_bytes()) == (100, 250)

    page = BeautifulSoup(bundle["text/html"], "html.parser")
    frames = [source for source, _alt in json.loads(page.div["data-frames"])]
    assert page.img["src"] == frames[3]
    assert red_and_green(base64.b64decode(frames[4].partition(",")[2])) == (200, 50)
    assert "<red> = 100, green = 250." in page.text
    controls = BeautifulSoup(page.img["data-controls"], "html.parser")
    assert controls.label.text.startswith("<red>")
    assert [(one["value"], one["max"]) for one in controls("input")] == [("1", "2"), ("1", "1")]


def test_a_slider_starts_at_the_nearest_number():
    assert Axis("rank", np.array([2, 4, 16]), 8).position == 1
    with pytest.raises(InputError, match="'form'"):
        _ = Axis("form", ["I", "II"], "III").position


def test_in_percent_scales_shares_alone():
    table = pd.DataFrame({"accuracy": [0.82917], "overlap": [0.0119], "norm": [7.48149]})
    assert theme.in_percent(table, "overlap").to_dict("list") == {
        "accuracy, %": [82.9],
        "overlap, %": [1.2],
        "norm": [7.481],
    }


def test_a_title_over_square_axes_is_not_cut_off(shown):
    figure, axes = plt.subplots(1, 2, figsize=(7.5, 3.9), sharex=True, sharey=True)
    for ax in axes:
        ax.set(xlim=(-0.9, 0.45), ylim=(-0.62, 0.62), aspect="equal", title="Title", xlabel="x")
    figure.legend(axes[0].plot([]), ["line"], loc="outside lower center")
    assert np.asarray(theme.render(figure))[[0, -1]].min() == 255
