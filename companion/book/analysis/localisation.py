"""How well a map lies on the object and its parts, and how much the model needs those places."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import stats

from companion import results
from companion.datasets import Dataset
from companion.datasets.images import read_image, to_view
from companion.model.explain import Map, as_map, magnitude
from companion.model.model import Model


@torch.no_grad()
def cheap_maps(model: Model, table: pd.DataFrame) -> dict[str, Map]:
    """The `magnitude` and any `attention` of a table's images, from the cache: [images, H, W]."""
    found: dict[str, list[Map]] = {}
    for x in model.descriptors(table):
        for name, values in (
            ("attention", model.head.attend(x)[1]),
            ("magnitude", magnitude(model, x)),
        ):
            if values is not None:
                found.setdefault(name, []).append(as_map(values))
    return {name: np.concatenate(batches) for name, batches in found.items()}


def _top(heat: NDArray, cells: float) -> NDArray[np.float64]:
    """Weights that sum to one over the highest `cells` cells. Tied cells share what is left."""
    level = np.sort(heat, axis=None)[-math.ceil(cells)]
    above, tied = heat > level, heat == level
    return (above + tied * (cells - above.sum()) / tied.sum()) / cells


def in_box(heat: NDArray, corners: NDArray) -> dict[str, float]:
    """How a square map sits in a box, whose `corners` [[x, y], [x, y]] are in 0..1 of the view.

    `area` is the box's share of the view, and so what a map that knows nothing gets for the rest:
    the `share` of the map's sum, of its `top_tenth` of cells, and of its `peak` inside the box.
    A cell on the box's edge counts by its overlap.
    """
    edges = np.linspace(0, 1, len(heat) + 1)
    across, down = (np.diff(edges.clip(low, high)) * len(heat) for low, high in corners.T)
    inside = np.outer(down, across)
    return {
        "area": float(inside.mean()),
        "share": float(np.average(inside, weights=heat if heat.any() else None)),
        "top_tenth": float((inside * _top(heat, heat.size / 10)).sum()),
        "peak": float((inside * _top(heat, 1)).sum()),
    }


def _summary(table: pd.DataFrame, by: str, value: str) -> pd.DataFrame:
    """Each group's means and number of `images`, with Student's 95% interval for `value`."""
    groups = table.groupby(by, sort=False)
    means, images = groups.mean(), groups.size()
    reach = groups[value].sem() * stats.t.ppf(0.975, images - 1)
    low, high = means[value] - reach, means[value] + reach
    return means.assign(low=low, high=high, images=images).reset_index()


def box_table(
    maps: Mapping[str, Sequence | NDArray], table: pd.DataFrame, resize: str
) -> pd.DataFrame:
    """The mean of `in_box` for each named stack of maps, over the rows of `table` with a box."""
    rows = []
    for i, row in enumerate(table.to_dict("records")):
        if row["box"] is not None:
            size = read_image(row["path"]).size
            corners = to_view(np.reshape(row["box"], (2, 2)), size, row["crop"], resize)
            rows += [{"map": name} | in_box(stack[i], corners) for name, stack in maps.items()]
    return _summary(pd.DataFrame(rows), "map", "share") if rows else pd.DataFrame()


def part_table(maps: Mapping[str, NDArray], data: Dataset, resize: str) -> pd.DataFrame:
    """Each part's `lift` in stacks of maps of the test images: its value over the map's mean."""
    if data.parts is None:
        return pd.DataFrame()
    rows, parts = [], dict(list(data.parts.groupby("path")))
    for i, row in enumerate(data.test.to_dict("records")):
        if (here := parts.get(row["path"])) is not None:
            points = to_view(here[["x", "y"]], read_image(row["path"]).size, row["crop"], resize)
            seen = ((points >= 0) & (points < 1)).all(1)
            for name, stack in maps.items():
                x, y = (points[seen] * len(stack[i])).astype(int).T
                lifts = stack[i][y, x] / stack[i].mean()
                rows += [(name, *pair) for pair in zip(here["part"][seen], lifts, strict=True)]
    found = pd.DataFrame(rows, columns=["map", "part", "lift"]).groupby("map", sort=False)
    tables = [_summary(t[["part", "lift"]], "part", "lift").assign(map=name) for name, t in found]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


@torch.no_grad()
def deletion(
    model: Model, data: Dataset, guides: Mapping[str, NDArray], shares: Sequence[float]
) -> pd.DataFrame:
    """Test accuracy, without the mirror, once a share of each image's descriptors is removed.

    A guide holds a map for each test image, and its highest places go first; one place always
    stays. A row has `order` (the guide's name), `removed`, `accuracy`, `low`, `high` and `correct`.
    """
    places, truth = model.backbone.locations, model.test_targets(data)
    orders = {
        name: torch.from_numpy(np.argsort(-guide.reshape(len(truth), places), kind="stable"))
        for name, guide in guides.items()
    }
    guesses: dict[tuple[str, float], list[int]] = {(name, s): [] for name in guides for s in shares}
    first = 0
    for views in model.cached(data.test).stream([0]):
        ((x, token),) = model.describe(views)
        with model.running():
            images = torch.arange(len(x))[:, None]
            for (name, share), found in guesses.items():
                kept = orders[name][
                    first : first + len(x), min(round(share * places), places - 1) :
                ]
                found += model.head(x[images, kept], token).argmax(1).tolist()
        first += len(x)
    return pd.DataFrame(
        {"order": name, "removed": share}
        | results.accuracy(truth == found, data.test_weights, data.groups("test"))
        | {"correct": results.pack(truth == found)}
        for (name, share), found in guesses.items()
    )
