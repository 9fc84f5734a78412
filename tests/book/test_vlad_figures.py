import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.patches import FancyArrowPatch
from PIL import Image

from companion import results
from companion.book.evidence import comparisons, records
from companion.book.figures import plots, theme
from companion.book.figures import vlad as figures
from companion.book.figures.diagrams import Block, pipeline
from companion.datasets import Dataset
from companion.datasets.table import Protocol

IMAGES = [Image.new("RGB", (32, 32), shade) for shade in ("teal", "tan")]


@pytest.fixture(autouse=True)
def _seeded_and_closed():
    torch.manual_seed(0)
    yield
    plt.close("all")


def dataset(name, boxes=False):
    protocol = Protocol(benchmark=name if name in records.BENCHMARKS else None)
    return Dataset(name, pd.DataFrame(), ["a", "b"], boxes, protocol=protocol)


def test_pipeline_joins_neighbours_and_links_but_not_across_gaps():
    figure = pipeline(
        [Block("a", kind="data"), Block("b"), None, Block("c")],
        [None, None, Block("d", "x\ny", "learned")],
        links=[("b", "d")],
    )
    assert sum(isinstance(patch, FancyArrowPatch) for patch in figure.axes[0].patches) == 2
    key = [text.get_text() for text in figure.legends[0].texts]
    assert key == ["data", "learned", "nothing to learn"]


def test_examples_visit_every_class_before_repeating_one():
    table = pd.DataFrame({"target": [0] * 20 + [1, 2]})
    chosen = figures.examples(table, 4, seed=0)
    assert sorted(chosen["target"]) == [0, 0, 1, 2]
    assert chosen.equals(table.loc[chosen.index])


@pytest.mark.parametrize(
    ("data", "title", "accuracy"),
    [
        (dataset("cars", boxes=True), "Published: Stanford Cars, with boxes", 0.935),
        (dataset("indoor"), "Published: MIT Indoor", 0.812),
        (dataset("specimens", boxes=True), "Published: CUB-200", 0.843),
    ],
)
def test_panels_take_the_papers_nearest_column(data, title, accuracy):
    live = pd.DataFrame({"method": ["att-netvlad"], "accuracy": [0.5]})
    found = comparisons.panels(data, live, records.published("nakka", "Table 1"))
    assert found[title].set_index("method")["accuracy"]["att-netvlad"] == accuracy


def test_gains_are_paired_where_the_answers_are_known():
    answers = [np.arange(10) < 8, np.arange(10) < 5]
    plain = pd.DataFrame({"method": ["att-gap", "gap"], "accuracy": [0.8, 0.5]})
    live = plain.assign(seed=0, correct=[results.pack(right) for right in answers])
    table = comparisons.leads({"live": live, "paper": plain}, [("att-gap", "gap"), ("fc", "gap")])
    assert table["difference"].tolist() == pytest.approx([0.3, 0.3])
    assert table["low"].isna().tolist() == [False, True]
    dots = figures.gain_plot(table).axes[0].lines[:2]
    assert [line.get_xdata()[0] for line in dots] == pytest.approx([30, 30])


def test_feature_map_marks_the_cell_of_its_descriptor():
    left = figures.feature_map(IMAGES[0], torch.rand(16, 5), place=6).axes[0]
    assert left.patches[0].get_xy() == (0.5, 0.25)


def test_voronoi_counts_and_points_to_each_cells_mean():
    codebook, points = torch.tensor([[-1.0, 0], [1, 0]]), torch.tensor([[1.0, 1], [0.5, 0]])
    arrow, count = figures.voronoi({"set": points}, codebook).axes[0].texts
    assert (arrow.xy, count.get_text()) == ((0.75, 0.5), "2")


def test_word_patches_are_cut_where_the_word_is():
    pixels = np.zeros((32, 32, 3), np.uint8)
    pixels[:16, 16:] = 255
    distances = torch.ones(1, 16, 1)
    distances[0, 3] = 0  # the top right corner
    figure = figures.word_patches([Image.fromarray(pixels)], distances, torch.ones(1))
    assert figure.axes[0].images[0].get_array().min() == 255


def test_cell_geometry_reports_the_cosines_of_the_papers_sketch():
    residuals = torch.tensor([[[1.0, 0, 0], [0, 2, 0]], [[1, 0, 0], [0, -2, 0]]]) / 2
    shares = {"plain": torch.ones(2, 2), "attended": torch.tensor([[1.0, 0], [1, 0]])}
    titles = [ax.get_title() for ax in figures.cell_geometry(residuals, shares).axes]
    assert titles == ["plain: cosine -0.60", "attended: cosine 1.00"]


def test_map_rows_put_each_map_over_its_own_image():
    maps = {"control": torch.rand(2, 4), "trained": torch.rand(2, 4)}
    axes = figures.map_rows(IMAGES, ["a", "b"], maps).axes
    assert [ax.texts[0].get_text() for ax in axes[2::2]] == list(maps)
    assert axes[-1].images[-1].get_array().flatten().tolist() == maps["trained"][1].tolist()


def test_an_overlay_leaves_the_picture_clear_where_its_map_is_zero():
    heat = np.zeros((8, 8))
    heat[:2, :2] = 1
    picture = theme.render(plots.gallery([Image.new("RGB", (32, 32), "white")], heats=[heat]))
    assert picture.getpixel((picture.width // 2, picture.height // 2)) == (255, 255, 255)
    assert np.asarray(picture)[..., 2].min() < 160


def test_panels_of_accuracies_share_an_axis_that_spans_their_marks():
    panels = {str(a): pd.DataFrame({"method": ["gap"], "accuracy": [a]}) for a in (0.6, 0.8)}
    first, second = (ax.get_xlim() for ax in plots.accuracies(panels).axes)
    assert first == second and 55 < first[0] < 60 and 80 < first[1] < 85


def test_losses_stand_against_that_of_guessing():
    curve, guess = figures.losses({"class loss": [2.0, 1.0]}, classes=4).axes[0].lines
    assert curve.get_xydata().tolist() == [[1, 2], [2, 1]]
    assert guess.get_ydata()[0] == pytest.approx(np.log(4))


def test_maps_keep_their_sign_or_lose_it_as_promised():
    values = -torch.rand(2, 9)
    signed = figures.signed_maps(IMAGES, ["a", "b"], {"H": values}).axes[1].images[-1]
    assert signed.get_clim() == (values[0].min().item(), -values[0].min().item())
    figure = figures.overlays(IMAGES, ["a", "b"], values)
    theme.render(figure)
    assert not figure.axes[-1].images[-1].get_array().any()


def test_the_alpha_slider_moves_the_cells_and_the_marker():
    likeness = pd.Series({1: 0.3, 100: 0.9})
    soft, hard = (figures.sharpness(a, torch.eye(2), torch.rand(9), likeness) for a in (1, 100))
    assert soft.axes[0].images[0].get_array().std() < hard.axes[0].images[0].get_array().std()
    assert hard.axes[2].lines[-1].get_xydata().tolist() == [[100, 0.9]]


def test_the_lambda_slider_moves_the_maps_and_the_accuracy():
    maps = {0: torch.full((2, 4), 0.25), 0.4: torch.eye(4)[:2]}
    sweep = pd.DataFrame({"attention_weight": [0, 0.4], "accuracy": [0.5, 0.75], "branch": 0.4})
    sweep = sweep.assign(low=0.3, high=0.9)
    for weight, title in zip(maps, ["VLAD 50%", "VLAD 75%"], strict=True):
        first, _, curve = figures.lambda_frame(weight, IMAGES, maps, sweep).axes
        assert first.images[-1].get_array().flatten().tolist() == maps[weight][0].tolist()
        assert curve.get_title() == f"{title}, attention 40%"
    assert figures.lambda_sweeps({"live": sweep}).axes[0].lines[0].get_ydata().tolist() == [50, 75]
