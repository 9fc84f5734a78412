"""The figures of chapters 5 to 8 draw the numbers that they are given."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.colors import to_hex
from PIL import Image

from companion.book.evidence import records
from companion.book.figures import bilinear as figures
from companion.book.figures import theme
from companion.datasets import Dataset
from companion.datasets.table import Protocol


@pytest.fixture(autouse=True)
def themed():
    with plt.rc_context():
        theme.use_theme()
        yield
    plt.close("all")


def scored(**columns):
    table = pd.DataFrame(columns)
    return table.assign(low=table["accuracy"] - 0.05, high=table["accuracy"] + 0.05)


def ringed(ax):
    return [line.get_xydata()[0].tolist() for line in ax.lines if line.get_markersize() == 10]


def heights(ax):
    return [bar.get_height() for bar in ax.patches]


GRID = scored(
    rank=[2, 2, 8, 8],
    projection=[10, 100, 10, 100],
    accuracy=[0.1, 0.2, 0.5, 0.75],
    psnr=[25.0, np.inf, 21.0, 34.0],
    megabytes=[0.02, 0.2, 0.03, 0.4],
)


def test_panels_say_where_their_numbers_come_from():
    paper = records.kong("Fig 3", "accuracy")
    cub = Dataset("cub", pd.DataFrame(), ["a", "b"])
    specimens = Dataset("specimens", pd.DataFrame(), [], protocol=Protocol(synthetic=True))
    panels = records.sources(specimens, GRID, {"CUB-50": GRID, "empty": GRID[:0]}, paper)
    assert list(panels) == ["Live: specimens (synthetic)", "Recorded: CUB-50", "Published: CUB-200"]
    assert list(records.sources(cub, GRID, {})) == ["Live: cub (2 classes)"]
    curve, level = figures.rank_curves({"paper": paper}).axes[0].lines
    assert curve.get_xydata()[1].tolist() == pytest.approx([2, 9.0])
    assert level.get_ydata()[0] == pytest.approx(80.7)


@pytest.mark.parametrize(("dim", "bars"), [(512, 30), (6, 6)])
def test_a_spectrum_shows_both_ends_in_order(dim, bars):
    table = pd.DataFrame({"position": range(1, dim + 1), "mean": np.linspace(2, -1, dim), "std": 1})
    ax = figures.spectra({"live": table}).axes[0]
    assert len(ax.patches) == bars
    assert (heights(ax)[0], heights(ax)[-1]) == (2, -1)
    assert (np.diff([bar.get_x() for bar in ax.patches]) > 0).all()


def test_the_rank_slider_keeps_eigenvalues_by_magnitude():
    table = scored(rank=[1, 2, 4], accuracy=[0.25, 0.5, 0.75], megabytes=[1.0, 2.0, 4.0])
    left, middle, right = figures.rank_frame(torch.tensor([-4.0, 2, 1, -1]), table, 2).axes
    shades = [to_hex(shade) for shade in (figures.PLUS, figures.MUTED, figures.MINUS)]
    assert [shades.index(to_hex(bar.get_facecolor())) for bar in left.patches] == [0, 1, 1, 2]
    assert "91%" in left.get_title()  # 20 of 22
    assert ringed(middle) == [[2, 50]]
    assert heights(right) == [4, 2]


def test_the_compact_slider_rings_its_own_size():
    table = scored(
        method=["sketch", "sketch", "bilinear"],
        out_features=[8, 64, np.nan],
        accuracy=[0.25, 0.5, 0.75],
        head_megabytes=[0.1, 0.8, 9.0],
    )
    exact, found = torch.tensor([1.0, 2.0]), torch.tensor([[1.5, 2.5], [0.5, 1.0]])
    left, right = figures.compact_frame(exact, {"sketch": found}, table, 64).axes
    assert left.collections[0].get_offsets().tolist() == [[1, 1.5], [2, 2.5], [1, 0.5], [2, 1]]
    assert ringed(right) == [[64, 50]]
    assert right.get_title() == "sketch 0.8 MB"
    level, curve = figures.compact_curves({"live": table}).axes[0].lines
    assert (level.get_ydata()[0], list(curve.get_ydata())) == (75, [25, 50])
    errors = figures.sketch_errors(table[:2].assign(error=[0.5, 0.25])).axes[0]
    assert list(errors.lines[0].get_ydata()) == [50, 25]


def test_the_penalty_slider_parts_own_scores_from_others_and_loses_none():
    table = scored(penalty=[0.0, 0.1], accuracy=[0.5, 0.25], overlap=[0.5, 0.0])
    scores, factors = torch.tensor([[-9.0, 9.0], [1.5, -1.5]]), torch.eye(4).expand(2, 4, 4)
    left, middle, right, _ = figures.penalty_frame(scores, [1, 0], factors, table, 0.1).axes
    own, others = (stairs.get_data().values for stairs in left.patches[:2])
    assert own[20:].sum() == others[:20].sum() == 100
    assert np.array_equal(middle.images[0].get_array(), np.eye(4))
    assert ringed(right) == [[1, 25]]
    assert figures.margins({"test": (scores, [1, 0])}).axes[0].get_xlim() == (-9, 9)
    assert list(figures.penalty_curves({"live": table}).axes[1].lines[0].get_ydata()) == [50, 0]


def test_the_grid_marks_exact_cells_and_its_slider_rings_one():
    accuracy, psnr, _ = figures.grid_maps({"live": GRID}).axes
    assert [text.get_text() for text in accuracy.texts] == ["10", "20", "50", "75"]
    assert {text.get_text(): text.get_position() for text in psnr.texts}["∞"] == (1.5, 0.5)
    left, middle, right = figures.grid_frame(torch.eye(3), GRID, 50.0, 8, 100).axes
    assert "34 dB" in left.get_title()
    assert (ringed(middle), heights(right)) == ([[100, 75]], [50, 0.4])
    assert list(figures.projection_curves({"": GRID}, 2).axes[0].lines[0].get_ydata()) == [10, 20]


def test_the_papers_fine_grid_has_colour_bars_in_place_of_numbers():
    fine = pd.MultiIndex.from_product([range(2, 21, 2), range(10, 301, 10)]).to_frame(
        index=False, name=["rank", "projection"]
    )
    figure = figures.grid_maps({"live": fine.assign(accuracy=0.5, psnr=30.0, megabytes=1.0)})
    assert len(figure.axes) == 6
    assert not any(ax.texts for ax in figure.axes)


def test_the_opening_pictures_are_to_scale():
    large, small = figures.areas({"a": 400, "b": 4}, "").axes[0].patches
    assert large.get_width() == pytest.approx(10 * small.get_width())
    matrix = torch.tensor([[1.0, -2.0], [-2.0, 0.0]])
    shown = figures.image_and_matrices(Image.new("RGB", (8, 8)), "$5", {"W": matrix}).axes[1]
    assert shown.images[0].norm(0) == 0.5  # white is zero
    _, bins, sums = figures.sketching(matrix, torch.tensor([[0, 1], [1, 0]]), matrix.sum(0)).axes
    assert ([text.get_text() for text in bins.texts], heights(sums)) == (list("0110"), [-1, -2])
