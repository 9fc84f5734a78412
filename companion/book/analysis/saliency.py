"""Kong & Fowlkes's pictures of what a model sees (Sec. 5.5): back-projection and superpixels."""

import math
from dataclasses import dataclass

import numpy as np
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
            with model.running():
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
