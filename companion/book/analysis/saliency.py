"""Kong & Fowlkes's pictures of what a model sees (Sec. 5.5): back-projection and superpixels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from skimage.segmentation import slic

from companion.model.explain import Map, as_pixels, class_index
from companion.model.model import Model
from companion.nn import LowRankBilinear
from companion.system.errors import InputError
from companion.system.progress import progress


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
    with model.running():
        x, token = model.backbone(pixels)
    pooled = head.trace(x.float(), token)[0][0, : len(against) ** 2]
    (slope,) = torch.autograd.grad(pooled @ (against @ against.T).flatten() / 2, pixels)
    return slope[0].abs().amax(0).cpu().numpy()


@dataclass(frozen=True, eq=False)
class Removal:
    """A view's superpixels, from the one that the class needs least to the one it needs most."""

    image: Image.Image
    turns: NDArray[np.intp]  # [S, S]: how many superpixels go before this pixel's own
    fill: NDArray[np.uint8]  # the colour left behind

    def __len__(self) -> int:
        return int(self.turns.max()) + 1

    def after(self, removed: int) -> Image.Image:
        """The view without its first `removed` superpixels."""
        return _greyed(self.image, self.turns < removed, self.fill)


def _greyed(image: Image.Image, gone: NDArray[np.bool_], fill: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(np.where(gone[..., None], fill, np.asarray(image)))


def superpixels(image: Image.Image, count: int) -> NDArray[np.intp]:
    """Number the pixels by SLIC segment, from 0. There are about `count` segments."""
    return slic(np.asarray(image), n_segments=count, compactness=20, start_label=0)


@torch.no_grad()
def _scores(model: Model, views: Iterable[Image.Image], label: str) -> NDArray[np.float32]:
    """The class's logit for each view."""
    target, found = class_index(model, label), []
    room = 2**18 if model.runtime.device.type == "cpu" else 2**23  # pixels in a batch
    for some in batched(views, max(1, room // model.backbone.size**2), strict=False):
        with model.running():
            found.append(model(torch.cat([as_pixels(model, view) for view in some]))[:, target])
    return torch.cat(found).float().cpu().numpy()


def remove_superpixels(
    model: Model, image: Image.Image, label: str, count: int = 30, share: float = 0.5
) -> Removal:
    """Grey out superpixels in turn, each time those whose loss lowers the class's score least.

    A round tries every superpixel that is left and removes the best `share` of them, or at least
    one. So `share=0` is the paper's greedy search, at about count² / 2 passes through the network;
    otherwise it takes about count / share.
    """
    if count < 1 or not 0 <= share <= 1:
        raise InputError(f"count={count} must be at least 1, and share={share} from 0 to 1.")
    segments = superpixels(image, count)
    fill = model.backbone.body.get_buffer("mean").round().flatten().byte().cpu().numpy()
    order: list[int] = []
    left = list(range(segments.max() + 1))
    for done in progress(range(len(left) - 1), "Superpixels"):
        if done == len(order):
            trials = (_greyed(image, np.isin(segments, [*order, one]), fill) for one in left)
            best = np.argsort(-_scores(model, trials, label), kind="stable")
            order += [left[i] for i in best[: max(1, math.ceil(share * len(left)))]]
            left = [one for one in left if one not in order]
    return Removal(image, np.argsort(order + left)[segments], fill)


def replay(model: Model, removal: Removal, label: str, stops: list[int]) -> pd.Series:
    """The class's logit after each of these numbers of removals."""
    return pd.Series(_scores(model, map(removal.after, stops), label), stops)
