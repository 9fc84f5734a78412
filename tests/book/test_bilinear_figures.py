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
from companion.book.figures import theme, tradeoffs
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


def drawn(ax):
    return {line.get_label(): list(line.get_ydata()) for line in ax.lines}


GRID = scored(
    rank=[2, 2, 8, 8],
    projection=[10, 100, 10, 100],
    accuracy=[0.1, 0.2, 0.5, 0.75],
    psnr=[25.0, np.inf, 21.0, 34.0],
    megabytes=[0.02, 0.2, 0.03, 0.4],
)


def test_curves_say_where_their_numbers_come_from():
    paper, live = records.kong("Fig 3", "accuracy"), GRID[GRID["projection"] == 100]
    cub = Dataset("cub", pd.DataFrame(), ["a", "b"])
    specimens = Dataset("specimens", pd.DataFrame(), [], protocol=Protocol(synthetic=True))
    sources = records.sources(specimens, live, {"CUB-50": live, "empty": GRID[:0]}, paper)
    assert list(records.sources(cub, GRID, {})) == ["Live: cub (2 classes)"]
    figure = tradeoffs.rank_curves(sources)
    titles = [text.get_text() for text in figure.legends[0].texts]
    assert titles == ["Live: specimens (synthetic)", "Recorded: CUB-50", "Published: CUB-200"]
    assert len({line.get_color() for line in figure.axes[0].lines}) == 3
    whole, close = (drawn(ax)["Published: CUB-200"] for ax in figure.axes)
    assert whole[:2] == pytest.approx([21.2, 9.0])
    assert close == pytest.approx([-3.1, -1.4, -1.1, 0])


def test_spectra_of_any_size_and_scale_meet_at_their_largest_eigenvalue():
    ours = pd.DataFrame({"position": range(1, 5), "mean": [8, 4, -1, -2], "std": 1})
    theirs = pd.DataFrame({"position": [1, 511, 512], "mean": [0.5, -0.125, -0.25]})
    left, right = tradeoffs.spectra({"Live": ours, "Published": theirs}).axes
    assert drawn(left) == {"Live": [100, 50], "Published": [100]}
    assert drawn(right) == {"Live": [25, 12.5], "Published": [50, 25]}
    assert left.get_ylim() == right.get_ylim()


def test_the_rank_slider_keeps_eigenvalues_by_magnitude():
    table = scored(rank=[1, 2, 4], accuracy=[0.25, 0.5, 0.75], megabytes=[1.0, 2.0, 4.0])
    left, middle, right = tradeoffs.rank_frame(torch.tensor([1.0, 2, -4, -1]), table, 2).axes
    shades = [to_hex(shade) for shade in (figures.PLUS, figures.MUTED, figures.MINUS)]
    assert [shades.index(to_hex(bar.get_facecolor())) for bar in left.patches] == [2, 0, 1, 1]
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
    left, right = tradeoffs.compact_frame(exact, {"sketch": found}, table, 64).axes
    assert left.collections[0].get_offsets().tolist() == [[1, 1.5], [2, 2.5], [1, 0.5], [2, 1]]
    assert ringed(right) == [[64, 50]]
    assert (right.get_title(), drawn(right)["full bilinear"][0]) == ("sketch 0.8 MB", 75)
    changes = table[:2].assign(difference=[-0.5, -0.25])
    maclaurin, sketch = tradeoffs.compact_curves({"Live": changes}).axes
    assert (drawn(maclaurin)["Live"], drawn(sketch)["Live"]) == ([], [-50, -25])
    errors = tradeoffs.sketch_errors(table[:2].assign(error=[0.5, 0.25])).axes[0]
    assert drawn(errors)["sketch"] == [50, 25]


def test_gaps_put_each_method_in_its_own_row_whatever_a_source_lacks():
    live = pd.DataFrame({"method": ["fc", "lrbp"], "difference": [-0.25, 0.5]})
    ax = tradeoffs.gaps({"Live": live.assign(low=-1, high=1), "Published": live[1:]}, "").axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["fc", "lrbp"]
    dots = [line.get_xydata().round().tolist() for line in ax.lines[:2]]
    assert (dots, len(ax.collections)) == ([[[-25, 0], [50, 1]], [[50, 1]]], 1)


def test_the_penalty_slider_parts_own_scores_from_others_and_loses_none():
    table = scored(penalty=[0.0, 0.1], accuracy=[0.5, 0.25], training=[1.0, 0.75])
    scores = torch.tensor([[-9.0, 9.0], [1.5, -1.5]])
    left, right = tradeoffs.penalty_frame({"Test": (scores, [1, 0])}, table, 0.1).axes
    own, others = (stairs.get_data().values for stairs in left.patches[:2])
    assert own[20:].sum() == others[:20].sum() == 100
    assert (ringed(right), drawn(right)["training"]) == ([[1, 25]], [100, 75])


def test_learning_curves_keep_each_form_apart():
    history = pd.DataFrame({"loss": [4.0, 1.0], "accuracy": [0.5, 1.0]})
    loss, accuracy = figures.training({"I": history, "II": history / 2}).axes
    assert [list(line.get_ydata()) for line in loss.lines] == [[4, 1], [2, 0.5]]
    assert drawn(accuracy) == {"I": [50, 100], "II": [25, 50]}


def test_the_grid_marks_exact_cells_and_its_slider_rings_one():
    accuracy, psnr, _ = tradeoffs.grid_maps({"live": GRID}).axes
    assert [text.get_text() for text in accuracy.texts] == ["10", "20", "50", "75"]
    assert {text.get_text(): text.get_position() for text in psnr.texts}["exact"] == (1.5, 0.5)
    left, middle, right = tradeoffs.grid_frame(torch.eye(3), GRID, 50.0, 8, 100).axes
    assert "34 dB" in left.get_title()
    assert (ringed(middle), heights(right)) == ([[100, 75]], [50, 0.4])
    assert drawn(tradeoffs.projection_curves({"Live": GRID}, 2).axes[0]) == {"Live": [10, 20]}


def test_a_grid_of_one_exact_cell_is_drawn():
    figure = tradeoffs.grid_maps({"live": GRID[1:2]})
    theme.render(figure)
    assert [ax.texts[0].get_text() for ax in figure.axes] == ["20", "exact", "0.2"]
    assert ringed(tradeoffs.grid_frame(torch.eye(3), GRID[1:2], 50.0, 2, 100).axes[1]) == [
        [100, 20]
    ]


def test_the_papers_fine_grid_has_colour_bars_in_place_of_numbers():
    fine = pd.MultiIndex.from_product([range(2, 21, 2), range(10, 301, 10)]).to_frame(
        index=False, name=["rank", "projection"]
    )
    figure = tradeoffs.grid_maps({"live": fine.assign(accuracy=0.5, psnr=30.0, megabytes=1.0)})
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
