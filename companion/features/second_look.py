"""A transformer's second look: where its class token attended, enlarged and mirrored.

A region is [B, 2, 2]: its centre and its half-sides, each as (x, y), in a view from −1 to 1.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

SPREAD = 2.0  # a region reaches so many standard deviations of the attention from its mean
SMALLEST = 0.3  # of the view's side


def token_gaze(block: Any, tokens: Tensor, prefix: int) -> Tensor:
    """The class token's attention to the patches in a ViT's block, over all heads: [B, N]."""
    attention, dim = block.attn, tokens.shape[-1]
    x = block.norm1.forward(tokens)  # past the hook that `explain` puts on it
    query, keys = attention.qkv(x[:, :1])[..., :dim], attention.qkv(x[:, prefix:])[..., dim:-dim]
    query, keys = (part.unflatten(-1, (attention.num_heads, -1)) for part in (query, keys))
    logits = (attention.q_norm(query).float() * attention.k_norm(keys)).sum(-1)
    return (attention.scale * logits).softmax(1).mean(-1)


def region(gaze: Tensor) -> Tensor:
    """The box around what stands above the median of a map [B, N], moved to lie within the view."""
    side = math.isqrt(gaze.shape[1])
    median = gaze.sort(1).values[:, (gaze.shape[1] - 1) // 2, None]
    weights = ((gaze - median).relu() + 1e-12).unflatten(1, (side, side))
    margins = F.normalize(torch.stack([weights.sum(1), weights.sum(2)], 1), 1, -1)
    places = (2 * torch.arange(side, device=gaze.device) + 1) / side - 1
    centre = (margins * places).sum(-1)
    deviation = (margins * (places - centre.unsqueeze(-1)).square()).sum(-1).sqrt()
    half = (SPREAD * deviation).clamp(SMALLEST, 1.0)
    return torch.stack([centre.maximum(half - 1).minimum(1 - half), half], 1)


def _sample(images: Tensor, shift: Tensor, scale: Tensor, side: int, padding: str) -> Tensor:
    line = (2 * torch.arange(side, device=images.device) + 1) / side - 1
    grid = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1)
    grid = grid * scale[:, None, None] + shift[:, None, None]
    return F.grid_sample(images.float(), grid, "bilinear", padding, align_corners=False)


def enlarge(pixels: Tensor, box: Tensor) -> Tensor:
    """The mirror image of a region of pixels [B, 3, S, S], at half that side."""
    scale = box[:, 1] * box.new_tensor([-1, 1])
    return F.avg_pool2d(_sample(pixels, box[:, 0], scale, pixels.shape[-1], "border"), 2)


def put_back(maps: Tensor, box: Tensor) -> Tensor:
    """Maps [B, H, H] over what `enlarge` gave, as maps [B, 2H, 2H] over the whole view."""
    scale = box.new_tensor([-1, 1]) / box[:, 1]
    return _sample(maps[:, None], -box[:, 0] * scale, scale, 2 * maps.shape[-1], "zeros")[:, 0]
