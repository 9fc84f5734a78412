from copy import replace

import numpy as np
import pandas as pd
import pytest
import torch

import companion
from companion import results
from companion.book.analysis import localisation, saliency
from companion.book.figures import seeing, theme
from companion.model.explain import as_pixels
from companion.system.errors import InputError

QUICK = {"backbone": "resnet18", "image_size": 64, "epochs": 1, "device": "cpu"}
LABEL = "weave 1"


@pytest.fixture(scope="module")
def model(weaves):
    return companion.fit(
        weaves, "att-lrbp", projection=16, normalize="none", precision="float32", **QUICK
    )


@pytest.fixture(scope="module")
def seen(model, weaves):
    return model.explain(weaves.test["path"][5], label=LABEL)


@pytest.fixture(scope="module")
def annotated(weaves):
    """A box on the top left quarter of each view, one part in the view, and one cropped away."""
    table = weaves.table.assign(box=[(4, 0, 36, 32)] * len(weaves.table))
    marks = [(p, *mark) for p in table["path"] for mark in [("eye", 60, 10), ("tail", 1, 10)]]
    return replace(
        weaves, table=table, parts=pd.DataFrame(marks, columns=["path", "part", "x", "y"])
    )


def test_back_projection_sends_back_the_difference_from_the_papers_target(model, seen):
    pixels, layer = as_pixels(model, seen.image).requires_grad_(), model.head.pooling
    x = model.backbone.tail(model.backbone.trunk(pixels))[0]
    weighted = model.head.descriptors(x)[0] @ layer.projection
    responses, weights = weighted @ layer.factors, model.head.attend(x)[1][0]  # [C, N, r]
    target = responses.detach().clone()
    target[1, :, 4:], target[[0, 2], :, :4] = 0, 0
    (weights[:, None] * (responses - target).square() / 2).sum().backward()
    naive = pixels.grad[0].abs().amax(0).numpy()
    found = saliency.back_projection(model, seen.image, LABEL)
    np.testing.assert_allclose(found, naive, atol=1e-3 * naive.max())


def test_back_projection_names_the_method_that_it_needs(weaves, seen):
    with pytest.raises(InputError, match="needs the factors of 'lrbp'"):
        saliency.back_projection(companion.fit(weaves, "gap", **QUICK), seen.image, LABEL)


@pytest.mark.parametrize(("share", "rounds"), [(0, [1, 1, 1, 1]), (0.5, [2, 1, 1]), (1, [4])])
def test_removal_is_the_greedy_search(model, seen, monkeypatch, share, rounds):
    segments = np.arange(4).reshape(2, 2).repeat(32, 0).repeat(32, 1)
    monkeypatch.setattr(saliency, "superpixels", lambda *_: segments)

    def without(gone):
        pixels = np.array(seen.image)
        pixels[np.isin(segments, gone)] = (124, 116, 104)  # ImageNet's mean colour
        return pixels

    def score(gone):
        return model(as_pixels(model, without(gone)))[0, 1].item()

    order = []
    for size in rounds:
        order += sorted(set(range(4)) - set(order), key=lambda s: -score([*order, s]))[:size]
    found = saliency.remove_superpixels(model, seen.image, LABEL, 4, share)
    scores = saliency.replay(model, found, LABEL, [*range(5)])
    for removed in range(5):
        assert np.array_equal(found.after(removed), without(order[:removed]))
        assert scores[removed] == pytest.approx(score(order[:removed]), rel=1e-3, abs=1e-4)


def test_removal_refuses_a_share_that_is_none(model, seen):
    with pytest.raises(InputError, match="share=2"):
        saliency.remove_superpixels(model, seen.image, LABEL, share=2)


def test_box_measures_agree_with_counting_pixels():
    heat = np.random.default_rng(0).random((10, 10))
    fine, inside = heat.repeat(10, 0).repeat(10, 1), np.zeros((100, 100), bool)
    inside[:45, 13:78] = True
    found = localisation.in_box(heat, np.array([[0.13, -0.2], [0.78, 0.45]]))
    assert found == pytest.approx(
        {
            "area": inside.mean(),
            "share": fine[inside].sum() / fine.sum(),
            "top_tenth": inside[fine > np.quantile(heat, 0.9)].mean(),
            "peak": inside[fine == fine.max()].mean(),
        }
    )


@pytest.mark.parametrize("level", [0, 1])
def test_a_flat_map_scores_the_boxs_area(level):
    found = localisation.in_box(np.full((3, 3), level), np.array([[0, 0], [0.5, 0.4]]))
    assert list(found.values()) == pytest.approx([0.2] * 4)


def test_boxes_and_parts_are_read_in_the_view(weaves, annotated):
    maps = {"attention": np.tile([[1.0, 5], [1, 1]], (12, 1, 1))}
    (row,) = localisation.box_table(maps, annotated.test, "crop").to_dict("records")
    assert (row["area"], row["share"], row["peak"], row["images"]) == (0.25, 0.125, 0, 12)
    lifts = localisation.part_table(maps, annotated, "crop")
    assert lifts[["part", "lift"]].to_numpy().tolist() == [["eye", 2.5]]
    assert localisation.box_table(maps, weaves.test, "crop").empty
    assert localisation.part_table(maps, weaves, "crop").empty


def test_deletion_drops_the_highest_places(model, weaves):
    guide = np.random.default_rng(0).random((12, 2, 2))
    table = localisation.deletion(model, weaves, {"random": guide}, [0, 0.5, 1])
    x = torch.cat(list(model.descriptors(weaves.test)))
    for cell, left in zip(table["correct"], (4, 2, 1), strict=True):
        kept = [one[g.flatten().argsort()[:left]] for one, g in zip(x, guide, strict=True)]
        right = model.head(torch.stack(kept)).argmax(1).numpy() == weaves.test["target"]
        assert np.array_equal(results.unpack(cell), right)


def test_the_figures_draw_what_was_measured(model, seen, annotated):
    maps = localisation.cheap_maps(model, annotated.test)
    for name, stack in maps.items():
        np.testing.assert_allclose(stack[5], seen.maps[name], rtol=0.02, atol=1e-3)
    removal = saliency.remove_superpixels(model, seen.image, LABEL, 4)
    scores = saliency.replay(model, removal, LABEL, [0, 1, len(removal)])
    boxes = localisation.box_table(maps, annotated.test, "crop")
    lifts = localisation.part_table(maps, annotated, "crop")
    deleted = localisation.deletion(model, annotated, maps, [0, 0.5])
    figures = [
        seeing.removing(removal, scores, 1, LABEL),
        seeing.boxes({"live": boxes, "recorded": boxes}),
        seeing.parts({"live": lifts}),
        seeing.deletion({"live": deleted}),
        seeing.three_ways([seen], [np.ones((64, 64))], [removal]),
    ]
    assert figures[0].axes[1].lines[1].get_xydata().tolist() == [[1, scores[1]]]
    assert list(figures[1].axes[1].lines[0].get_xdata()) == list(100 * boxes["share"])
    assert list(figures[2].axes[0].lines[0].get_xdata()) == [lifts["lift"][0]]
    assert list(figures[3].axes[0].lines[0].get_ydata()) == list(100 * deleted["accuracy"][:2])
    assert all(theme.render(figure).width <= 9 * theme.DPI for figure in figures)
