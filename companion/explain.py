"""Where a model looks in one image: its attention, its evidence and its activations."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from companion.datasets.images import Box, read_view
from companion.errors import unknown
from companion.head import Head
from companion.model import Model
from companion.nn import NetVLAD
from companion.nn.normalize import inverse_length

type Map = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Explanation:
    """The square view that a model saw, a class with its probability, and maps over that view.

    No map is negative. `attention` holds the pooling weights, where the model has any; `evidence`
    the places that raise the class's score; and `magnitude` the mean activation at each place.
    """

    image: Image.Image
    label: str
    probability: float
    maps: dict[str, Map]

    @property
    def heat(self) -> Map:
        """The one map to show: the attention, if there is any, else the evidence."""
        return self.maps.get("attention", self.maps["evidence"])


def as_map(values: Tensor) -> Map:
    """Values for the N places, row by row, as a square: [..., N] -> [..., √N, √N]."""
    side = math.isqrt(values.shape[-1])
    return values.detach().float().unflatten(-1, (side, side)).cpu().numpy()


def as_pixels(model: Model, image: Image.Image) -> Tensor:
    """A view as the batch [1, 3, S, S] that `model` takes."""
    return torch.from_numpy(np.array(image, np.float32)).movedim(-1, 0)[None].to(model.head.scale)


def class_index(model: Model, label: str) -> int:
    if label not in model.classes:
        raise unknown("label", label, model.classes)
    return model.classes.index(label)


def lead(scores: Tensor, target: int) -> Tensor:
    """How far a class's score lies above the mean of all: [..., C] -> [...]."""
    return scores[..., target] - scores.mean(-1)


def magnitude(model: Model, x: Tensor) -> Tensor:
    """The mean absolute activation of descriptors, after VGG's ReLU: [B, N, D] -> [B, N]."""
    return (x.relu() if model.backbone.before_relu else x).abs().mean(-1)


@torch.enable_grad()
def evidence(head: Head, x: Tensor, token: Tensor | None, target: int) -> Tensor:
    """How fast the class's `lead` grows with the logarithm of each place's weight: [B, N].

    The weights keep summing to one, so a place counts by what it adds over the image's average.
    """
    if head.pooling is None:  # the score is the mean of the class's own map
        assert head.attention is not None
        shares = lead(head.attention.maps(head.attended(x)), target) / x.shape[1]
        return shares - shares.mean(1, keepdim=True)
    gates = x.new_ones(x.shape[:2], requires_grad=True)
    attention = head.attend(x)[1]
    weights = gates if attention is None else gates * attention
    weights = weights / weights.sum(1, keepdim=True)
    vector = head.embed(x, token, weights)
    if isinstance(head.pooling, NetVLAD):
        # A part that fills a codeword's block alone would get no credit, since the block is scaled
        # back to unit length. So the blocks' scales are held fixed.
        blocks = head.pooling.residuals(head.descriptors(x), weights)
        held = (blocks * inverse_length(blocks.detach())).flatten(1)
        vector = F.pad(held * inverse_length(held.detach()), (0, vector.shape[1] - held.shape[1]))
    return torch.autograd.grad(lead(head.classify(vector), target).sum(), gates)[0]


@torch.enable_grad()
def _inside(model: Model, image: Image.Image, target: int) -> tuple[Tensor, Tensor]:
    """Evidence [2, N] and activations [2, N, D] of a view and its mirror, from within the backbone.

    Fully connected layers and a class token have mixed the places before the head sees them. The
    evidence is then gradient times activation, at the last layer that keeps the places apart.
    """
    backbone, seen = model.backbone, []

    def keep(_layer: object, _inputs: object, output: Tensor) -> Tensor:
        seen.append(output.detach().requires_grad_())
        return seen[0]

    norms = [layer for name, layer in backbone.named_modules() if name.endswith(".norm1")]
    pixels = as_pixels(model, image)
    layer = norms[-1] if norms else backbone.block
    with layer.register_forward_hook(keep), model.runtime.autocast():
        scores = model(torch.cat([pixels, pixels.flip(-1)]))
    pair = seen[0], torch.autograd.grad(lead(scores, target).sum(), seen)[0]
    x, slope = (t[:, backbone.prefix :] if t.ndim == 3 else t.flatten(2).mT for t in pair)
    return (x.float() * slope).sum(-1), x.float() if norms else x.float().relu()


@torch.no_grad()
def explain(
    model: Model, path: str | Path, crop: Box | None = None, label: str | None = None
) -> Explanation:
    """Explain the class that `model` predicts for an image, or the class `label`.

    `crop` is the part of the image to show the model, as in a dataset's table. The probability and
    the evidence both average the image and its mirror. Nothing is written to the cache.
    """
    head, path = model.head, Path(path).expanduser()
    target = None if label is None else class_index(model, label)
    image = read_view(path, crop, model.backbone.size, model.spec.resize)
    (views,) = model.features(pd.DataFrame({"path": [str(path)], "crop": [crop]})).stream([0, 1])
    described = model.describe(views)
    probabilities = (head.classify(model.pool(described))[0] / head.temperature).softmax(0)
    target = int(probabilities.argmax()) if target is None else target

    if head.token_alone or model.spec.method in ("fc", "fc-conv"):
        raised, x = _inside(model, image, target)
    else:
        raised = torch.cat([evidence(head, x.float(), token, target) for x, token in described])
        x = described[0][0].float()
    weights = head.attend(x)[1]
    maps = {} if weights is None else {"attention": as_map(weights[0])}
    plain, mirrored = as_map(raised)
    maps["evidence"] = np.maximum((plain + mirrored[:, ::-1]) / 2, 0)
    maps["magnitude"] = as_map(magnitude(model, x)[0])
    return Explanation(image, model.classes[target], probabilities[target].item(), maps)
