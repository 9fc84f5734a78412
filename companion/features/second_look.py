"""A transformer's second look: at where its class token attended in a quick first glance.

A region is [B, 2, 2]: its centre and its half-sides, each as (x, y), in a view from −1 to 1.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

SPREAD = 2.0  # a region reaches so many standard deviations of the attention from its mean
SMALLEST = 0.3  # of the view's side
LARGEST = 0.5  # of its area. A larger subject gains little from a crop, and would lose its edges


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
    half = torch.where(half[:, :1] * half[:, 1:] > LARGEST, 1.0, half)
    return torch.stack([centre.maximum(half - 1).minimum(1 - half), half], 1)


def _sample(images: Tensor, shift: Tensor, scale: Tensor, side: int, padding: str) -> Tensor:
    line = (2 * torch.arange(side, device=images.device) + 1) / side - 1
    grid = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1)
    grid = grid * scale[:, None, None] + shift[:, None, None]
    return F.grid_sample(images.float(), grid, "bilinear", padding, align_corners=False)


def enlarge(pixels: Tensor, box: Tensor, side: int) -> Tensor:
    """A region of pixels [B, 3, S, S] as [B, 3, side, side], for a `side` of about S / 2."""
    return F.avg_pool2d(_sample(pixels, box[:, 0], box[:, 1], 2 * side, "border"), 2)


def shrink(pixels: Tensor, side: int) -> Tensor:
    """All of pixels [B, 3, S, S], for a `side` of about S / 4."""
    whole = torch.tensor([[[0.0, 0.0], [1.0, 1.0]]], device=pixels.device)
    return enlarge(F.avg_pool2d(pixels.float(), 2), whole.expand(pixels.shape[0], -1, -1), side)


def weigh(tokens: Tensor, gaze: Tensor) -> Tensor:
    """Scale the patches among tokens [B, T, D], so that `gaze` [B, N] weighs their Gram matrix."""
    places = gaze.shape[1]
    scales = (places * F.normalize(gaze, 1)).sqrt()
    return tokens * F.pad(scales, (tokens.shape[1] - places, 0), value=1.0).unsqueeze(-1)


def put_back(maps: Tensor, box: Tensor) -> Tensor:
    """Maps [B, H, H] over what `enlarge` gave, as maps [B, 2H, 2H] over the whole view."""
    scale = 1 / box[:, 1]
    return _sample(maps[:, None], -box[:, 0] * scale, scale, 2 * maps.shape[-1], "zeros")[:, 0]
