"""Where a model looks in one image: its attention, its evidence and its activations."""

import math
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from companion.datasets.decoding import Source
from companion.datasets.finding import gather
from companion.datasets.images import Box, read_view
from companion.features.backbones import evaluating
from companion.features.second_look import put_back, region
from companion.methods.heads import AttentionHead, Head, TokenHead
from companion.model.network import Network
from companion.nn import NetVLAD
from companion.nn.normalize import inverse_length
from companion.system.errors import unknown

type Map = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Explanation:
    """The square view that a model saw, a class with its probability, and maps over that view.

    No map is negative. `attention` holds the pooling weights, where the model has any; `evidence`
    the places that raise the class's score; and `magnitude` the mean activation at each place.
    `region` is where a model with a second look took it: left, top, right and bottom, in 0..1.
    """

    image: Image.Image
    label: str
    probability: float
    maps: dict[str, Map]
    region: Box | None = None

    @property
    def heat(self) -> Map:
        """The one map to show: the attention, if there is any, else the evidence."""
        return self.maps.get("attention", self.maps["evidence"])


def as_map(values: Tensor) -> Map:
    """Values for the N places, row by row, as a square: [..., N] -> [..., √N, √N]."""
    side = math.isqrt(values.shape[-1])
    return values.detach().float().unflatten(-1, (side, side)).cpu().numpy()


def as_pixels(model: Network, image: Image.Image) -> Tensor:
    """A view as the batch [1, 3, S, S] that `model` takes."""
    return torch.from_numpy(np.array(image, np.float32)).movedim(-1, 0)[None].to(model.head.scale)


def class_index(model: Network, label: str) -> int:
    if label not in model.classes:
        raise unknown("label", label, model.classes)
    return model.classes.index(label)


def lead(scores: Tensor, target: int) -> Tensor:
    """How far a class's score lies above the mean of all: [..., C] -> [...]."""
    return scores[..., target] - scores.mean(-1)


def magnitude(model: Network, x: Tensor) -> Tensor:
    """The mean absolute activation of descriptors, after VGG's ReLU: [B, N, D] -> [B, N]."""
    return (x.relu() if model.backbone.before_relu else x).abs().mean(-1)


@torch.enable_grad()
def evidence(head: Head, x: Tensor, token: Tensor | None, target: int) -> Tensor:
    """How fast the class's `lead` grows with the logarithm of each place's weight: [B, N].

    The weights keep summing to one, so a place counts by what it adds over the image's average.
    """
    if isinstance(head, AttentionHead):  # the score is the mean of the class's own map
        assert head.attention is not None
        shares = lead(head.attention.maps(head.attended(x)), target) / x.shape[1]
        return shares - shares.mean(1, keepdim=True)
    gates = x.new_ones(x.shape[:2], requires_grad=True)
    with evaluating(head), ExitStack() as hooks:
        if isinstance(head.pooling, NetVLAD):
            hooks.enter_context(head.pooling.normalize.register_forward_hook(_hold_scales))
        scores = head.classify(head.trace(x, token, gates)[0])
        if not scores.requires_grad:  # a custom pooling that ignores weights: scale its input
            scores = head(x * gates.unsqueeze(-1), token)
    return torch.autograd.grad(lead(scores, target).sum(), gates)[0]


def _hold_scales(_layer: object, inputs: tuple[Tensor], _output: Tensor) -> Tensor:
    """NetVLAD's vector, with its blocks' scales held fixed.

    A part that fills a codeword's block alone would otherwise get no credit, since the block is
    scaled back to unit length.
    """
    held = (inputs[0] * inverse_length(inputs[0].detach())).flatten(1)
    return held * inverse_length(held.detach())


@torch.enable_grad()
def _inside(model: Network, image: Image.Image, target: int) -> tuple[Tensor, Tensor]:
    """Evidence [V, N] and activations [V, N, D] of the one or two views, from within the backbone.

    Fully connected layers and a class token have mixed the places before the head sees them. The
    evidence is then gradient times activation, at the last layer that keeps the places apart.
    """
    backbone, seen = model.backbone, []

    def keep(_layer: object, _inputs: object, output: Tensor) -> Tensor:
        seen.append(output.detach().requires_grad_())
        return seen[-1]

    norms = [layer for name, layer in backbone.named_modules() if name.endswith(".norm1")]
    pixels = as_pixels(model, image)
    layer = norms[-1] if norms else backbone.block
    with layer.register_forward_hook(keep), model.running():
        scores = model(pixels if backbone.second_look else torch.cat([pixels, pixels.flip(-1)]))
    pair = torch.cat(seen), torch.cat(torch.autograd.grad(lead(scores, target).sum(), seen))
    x, slope = (t[:, backbone.prefix :] if t.ndim == 3 else t.flatten(2).mT for t in pair)
    return (x.float() * slope).sum(-1), x.float() if norms else x.float().relu()


@torch.no_grad()
def explain(
    model: Network, path: Source, crop: Box | None = None, label: str | None = None
) -> Explanation:
    """See `Model.explain`."""
    head, table = model.head, gather(pd.DataFrame({"path": np.fromiter([path], object)}))
    target = None if label is None else class_index(model, label)
    image = read_view(table["path"][0], crop, model.backbone.size, model.spec.resize)
    (views,) = model.features(table.assign(crop=[crop])).stream(model.sides())
    described = model.describe(views)
    probabilities = model.probabilities(head.classify(model.pool(described))[0])
    target = int(probabilities.argmax()) if target is None else target

    if isinstance(head, TokenHead) or model.backbone.dense:
        raised, x = _inside(model, image, target)
    else:
        raised = torch.cat([evidence(head, x.float(), token, target) for x, token in described])
        x = described[0][0].float()
    weights = head.attend(x)[1]
    maps = {} if weights is None else {"attention": as_map(weights[0])}
    plain, *mirrored = as_map(raised)
    maps["evidence"] = np.maximum(np.mean([plain, *(one[:, ::-1] for one in mirrored)], 0), 0)
    maps["magnitude"], edges = as_map(magnitude(model, x)[0]), None
    if model.backbone.second_look:
        with model.running():
            box = region(model.backbone.glance(as_pixels(model, image))).cpu()
        maps = {k: put_back(torch.from_numpy(v)[None], box)[0].numpy() for k, v in maps.items()}
        centre, half = box[0]
        edges = tuple(((torch.cat([centre - half, centre + half]) + 1) / 2).tolist())
    return Explanation(image, model.classes[target], probabilities[target].item(), maps, edges)
