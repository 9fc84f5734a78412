"""Soft assignment to a codebook: NetVLAD and NetBoW (Nakka & Salzmann 2018, Secs. 3.1, 3.3).

NetVLAD's forward pass runs in at least float32, even under autocast: a residual is a small
difference of large sums, and bfloat16 moves the result by 5% or more on VGG's descriptors. Its
backward products follow autocast, as NetBoW does, whose result moves by 0.3%.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from companion.nn.backward import HandWritten
from companion.nn.descriptors import (
    as_descriptors,
    as_weights,
    require_positive,
    require_shape,
    sum_to_one,
)
from companion.nn.normalize import inverse_length, root_normalize, unit
from companion.nn.precision import as_output, matmul, narrow, widen

SHARES = 2**22  # how many a CPU computes at once, so that they stay in its cache


def sharp_softmax(logits: Tensor) -> Tensor:
    """Softmax on the last axis, with shares under 1e-19 (1e-154 in float64) set to zero.

    Their products would be subnormal numbers, on which a CPU is many times slower.
    """
    floor = torch.finfo(logits.dtype).tiny ** 0.5
    return nn.functional.threshold(logits.softmax(-1), floor, 0.0)


class _Codewords(nn.Module):
    """Eq. 8's decoupled assignment: `slopes` s [K, D] and `offsets` h [K]."""

    codebook: Tensor

    def __init__(self, dim: int, words: int, alpha: float) -> None:
        super().__init__()
        require_positive(dim=dim, words=words, alpha=alpha)
        self.dim, self.words, self.alpha = dim, words, alpha
        self.slopes = nn.Parameter(torch.empty(words, dim))
        self.offsets = nn.Parameter(torch.empty(words))

    @torch.no_grad()
    def start(self, centres: Tensor) -> None:
        """Start from centres b [K, D]: s = 2αb and h = −α‖b‖², and NetVLAD's codebook b (Eq. 3).

        The layer scales descriptors to unit length. Centres that are longer must be those of
        unscaled ones, and are scaled too. `companion.initialize` finds centres by k-means.
        """
        require_shape("centres", centres, self.slopes.shape)
        centres = centres.to(self.slopes)
        centres = torch.where(centres.norm(dim=-1).max() > 1.01, unit(centres), centres)
        self.slopes.copy_(2 * self.alpha * centres)
        self.offsets.copy_(-self.alpha * centres.square().sum(-1))
        if hasattr(self, "codebook"):
            self.codebook.copy_(centres)

    def assign(self, x: Tensor) -> Tensor:
        """aₖ(x̂ᵢ) = softmaxₖ(sₖᵀx̂ᵢ + hₖ) for x̂ = x / ‖x‖ (Eq. 8): [B, N, K], in at least float32."""
        x, slopes = narrow(as_descriptors(x, self.dim)), widen(self.slopes)
        # With α = 100 the logits reach the hundreds, where bfloat16 is spaced a whole unit apart.
        # A softmax ignores what they all share, so the mean slope is taken out first.
        along = matmul(x, (slopes - slopes.mean(0)).T)
        return sharp_softmax(torch.addcmul(widen(self.offsets), along, inverse_length(widen(x))))


class NetBoW(_Codewords):
    """The histogram Σᵢ wᵢ aₖ(x̂ᵢ), then the root and L2: [B, N, D] -> [B, K]."""

    def __init__(self, dim: int, words: int = 4096, alpha: float = 100.0) -> None:
        super().__init__(dim, words, alpha)
        self.out_features = words
        self.start(unit(torch.randn(words, dim)))

    def forward(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        points = as_descriptors(x, self.dim)
        pairs = [(points, column := as_weights(weights, points))]
        if x.is_cpu and not torch.compiler.is_compiling():
            size = max(1, SHARES // (points.shape[1] * self.words))
            pairs = list(zip(points.split(size), column.split(size), strict=True))
        histogram = torch.cat([matmul(w.mT, self.assign(some)) for some, w in pairs]).squeeze(1)
        return as_output(root_normalize(histogram), x)


class _Normalize(nn.Module):
    """Each block to unit length, then the whole. It is a module so that a hook can reach it."""

    def forward(self, blocks: Tensor) -> Tensor:
        return unit(unit(blocks).flatten(1))


class NetVLAD(_Codewords):
    """vₖ = Σᵢ wᵢ aₖ(x̂ᵢ)(x̂ᵢ − bₖ) (Eq. 6), with x̂ = x / ‖x‖: [B, N, D] -> [B, K * D].

    Each vₖ is scaled to unit length, so that no repeated texture dominates, and then the whole.
    """

    def __init__(self, dim: int, words: int = 64, alpha: float = 100.0) -> None:
        super().__init__(dim, words, alpha)
        self.out_features = words * dim
        self.codebook = nn.Parameter(torch.empty(words, dim))
        self.normalize = _Normalize()
        self.start(unit(torch.randn(words, dim)))

    def residuals(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """The blocks vₖ before either normalisation: [B, K, D], in at least float32."""
        x = as_descriptors(x, self.dim)
        weights = as_weights(weights, x)
        sums, mass = _AssignedSums.run(
            x, weights, self.slopes.to(weights), self.offsets.to(weights)
        )
        return sums - mass.unsqueeze(-1) * self.codebook

    def forward(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        # An almost empty block meets the floor of `unit`, where the weights' scale would show.
        blocks = self.residuals(x, None if weights is None else sum_to_one(weights))
        return as_output(self.normalize(blocks), x)


class _AssignedSums(HandWritten):
    """Σᵢ wᵢ aₖ(x̂ᵢ) x̂ᵢ [B, K, D] and Σᵢ wᵢ aₖ(x̂ᵢ) [B, K], without ever forming x̂.

    1 / ‖x‖ scales the [N, K] matrices instead of the [N, D] one, and the three paths back to x
    (sums, logits, length) share one buffer.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weights: Tensor, slopes: Tensor, offsets: Tensor
    ) -> tuple[Tensor, Tensor]:
        kept, x = narrow(x), widen(x)
        scale = inverse_length(x)
        along = matmul(x, slopes.T).mul_(scale)
        shares = sharp_softmax(along + offsets)
        ctx.save_for_backward(kept, weights, slopes, scale, along, shares)
        return matmul((shares * (weights * scale)).mT, x), matmul(weights.mT, shares).squeeze(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_sums: Tensor, d_mass: Tensor) -> tuple[Tensor | None, ...]:
        x, weights, slopes, scale, along, shares = ctx.saved_tensors
        pull = widen(matmul(x, d_sums.mT)).mul_(scale)
        d_weighted = pull + d_mass.unsqueeze(1)
        d_weights = (shares * d_weighted).sum(-1, keepdim=True)
        weighted = shares * weights
        d_logits = (d_weighted - d_weights).mul_(weighted)
        d_x = d_slopes = None
        if ctx.needs_input_grad[0]:
            # Scaling x changes nothing, so the gradient's part along x is taken away.
            radial = (weighted * pull).addcmul_(d_logits, along).sum(-1, keepdim=True)
            left = torch.cat([weighted, d_logits], dim=-1).mul_(scale)
            right = torch.cat([d_sums, slopes.expand_as(d_sums)], dim=1)
            d_x = matmul(left.to(x), right).addcmul_(x, (-radial * scale * scale).to(x))
        if ctx.needs_input_grad[2]:
            d_slopes = widen(matmul((d_logits * scale).to(x).mT, x)).sum(0)
        return d_x, d_weights, d_slopes, d_logits.sum((0, 1))
