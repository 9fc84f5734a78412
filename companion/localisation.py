"""Kong & Fowlkes's pictures of what a model sees (Sec. 5.5), and measures of any such map."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import stats
from skimage.segmentation import slic

from companion import results
from companion.datasets import Dataset
from companion.datasets.images import read_image, to_view
from companion.errors import InputError
from companion.explain import Map, as_map, as_pixels, class_index, magnitude
from companion.model import Model
from companion.nn import LowRankBilinear
from companion.progress import progress


@torch.enable_grad()
def back_projection(model: Model, image: Image.Image, label: str) -> Map:
    """Each pixel's pull on the responses that speak against `label`, for a square view: [S, S].

    Those are the class's own negative factors and every other class's positive ones. Their energy
    is read from the pooled matrix as the classifier sees it, after any normalisation.
    """
    head, layer, target = model.head, model.head.pooling, class_index(model, label)
    if not isinstance(layer, LowRankBilinear):
        raise InputError(f"Back-projection needs the factors of 'lrbp', and {model} has none.")
    plus, minus = layer.factors.chunk(2, dim=-1)
    against = torch.cat([*plus[:target], minus[target], *plus[target + 1 :]], dim=1)
    pixels = as_pixels(model, image).requires_grad_()
    with model.runtime.autocast():
        x = model.backbone.tail(model.backbone.trunk(pixels))[0].float()
    pooled = layer.pool(head.descriptors(x), head.attend(x)[1])[0]
    (slope,) = torch.autograd.grad(pooled @ (against @ against.T).flatten() / 2, pixels)
    return slope[0].abs().amax(0).cpu().numpy()


@dataclass(frozen=True, eq=False)
class Removal:
    """A view's superpixels, from the one that the class needs least to the one it needs most."""

    image: Image.Image
    turns: NDArray[np.intp]  # [S, S]: how many superpixels go before this pixel's own
    fill: NDArray[np.uint8]  # the colour left behind
    scores: NDArray[np.float32]  # the class's logit after 0, 1, 2, ... removals

    def after(self, removed: int) -> Image.Image:
        """The view without its first `removed` superpixels."""
        gone = (self.turns < removed)[..., None]
        return Image.fromarray(np.where(gone, self.fill, np.asarray(self.image)))


def superpixels(image: Image.Image, count: int) -> NDArray[np.intp]:
    """Number the pixels by SLIC segment, from 0. There are about `count` segments."""
    return slic(np.asarray(image), n_segments=count, compactness=20, start_label=0)


@torch.no_grad()
def remove_superpixels(
    model: Model, image: Image.Image, label: str, count: int = 30, share: float = 1 / 3
) -> Removal:
    """Grey out superpixels in turn, each time those whose loss lowers the class's score least.

    A round tries every superpixel that is left and removes the best `share` of them, or at least
    one. So `share=0` is the paper's greedy search, at about count² / 2 passes through the network;
    otherwise it takes about count / share, and count more for the scores.
    """
    if count < 1 or not 0 <= share <= 1:
        raise InputError(f"count={count} must be at least 1, and share={share} from 0 to 1.")
    target, segments = class_index(model, label), superpixels(image, count)
    pixels, fill = as_pixels(model, image), model.backbone.body.get_buffer("mean").round()
    index = torch.from_numpy(segments).to(pixels.device)
    batch = max(1, (2**18 if pixels.is_cpu else 2**23) // image.width**2)

    def score(removals: list[list[int]]) -> NDArray[np.float32]:
        found = []
        for start in range(0, len(removals), batch):
            gone = [torch.isin(index, index.new_tensor(r)) for r in removals[start : start + batch]]
            with model.runtime.autocast():
                logits = model(torch.where(torch.stack(gone)[:, None], fill, pixels))
            found.append(logits[:, target].float())
        return torch.cat(found).cpu().numpy()

    order: list[int] = []
    left = list(range(segments.max() + 1))
    for done in progress(range(len(left)), "Superpixels"):
        if done == len(order):
            best = np.argsort(-score([[*order, one] for one in left]), kind="stable")
            order += [left[i] for i in best[: max(1, math.ceil(share * len(left)))]]
            left = [one for one in left if one not in order]
    scores = score([order[:removed] for removed in range(len(order) + 1)])
    return Removal(image, np.argsort(order)[segments], fill.flatten().byte().cpu().numpy(), scores)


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
    for (hidden,) in model.cached(data.test).stream([0]):
        with model.runtime.autocast():
            x, token = model.backbone.tail(hidden)
            images = torch.arange(len(x))[:, None]
            for (name, share), found in guesses.items():
                kept = orders[name][
                    first : first + len(x), min(round(share * places), places - 1) :
                ]
                found += model.head(x[images, kept], token).argmax(1).tolist()
        first += len(x)
    return pd.DataFrame(
        {"order": name, "removed": share}
        | results.accuracy(truth == found, data.test_weights)
        | {"correct": results.pack(truth == found)}
        for (name, share), found in guesses.items()
    )
