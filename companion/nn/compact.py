"""Compact bilinear pooling, the two random baselines of Kong & Fowlkes 2017 (Table 1).

Both are defined location by location. Both are linear in xxᵀ, so they can read the Gram matrix
once instead, which gives the same numbers and is the faster way unless N is far below D.
"""

import torch
from torch import Tensor, nn

from companion.nn.descriptors import as_descriptors, as_weights, require_positive
from companion.nn.normalize import root_normalize
from companion.nn.precision import as_output, matmul, narrow, widen
from companion.nn.second_order import gram

# How much is computed at once, so that the temporaries stay in the processor's cache.
FEATURES = 512
LOCATIONS = 16


class _CompactPool(nn.Module):
    signs: Tensor

    def __init__(self, dim: int, out_features: int) -> None:
        super().__init__()
        require_positive(dim=dim, out_features=out_features)
        self.dim, self.out_features = dim, out_features

    def _draw_signs(self, generator: torch.Generator, *shape: int) -> None:
        bits = torch.randint(2, shape, generator=generator, dtype=torch.int8)
        self.register_buffer("signs", 2 * bits - 1)

    def project(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        return as_output(root_normalize(self.project(x, weights)), x)


class RandomMaclaurin(_CompactPool):
    """Σᵢ wᵢ (W₁ᵀxᵢ) ∘ (W₂ᵀxᵢ) / √d, then the signed root and L2: [B, N, D] -> [B, d].

    `signs` [2, D, d] holds W₁ and W₂, whose entries are ±1, drawn from `seed`.
    """

    def __init__(self, dim: int, out_features: int = 8192, seed: int = 0) -> None:
        super().__init__(dim, out_features)
        self._draw_signs(torch.Generator().manual_seed(seed), 2, dim, out_features)

    def project(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """The features before the root and L2, diag(W₁ᵀ G W₂) / √d for Gram matrix G: [B, d]."""
        x = narrow(as_descriptors(x, self.dim))
        chunks = self.signs.split(FEATURES, dim=-1)
        if 2 * x.shape[1] < self.dim:
            x, w = x.contiguous(), as_weights(weights, x).mT
            parts = [matmul(w, widen(matmul(x, one)) * matmul(x, two))[:, 0] for one, two in chunks]
        else:
            pooled = gram(x, weights).to(x.dtype)
            parts = [widen(matmul(pooled, two) * one.to(x.dtype)).sum(1) for one, two in chunks]
        return torch.cat(parts, dim=1) / self.out_features**0.5


class TensorSketch(_CompactPool):
    """Σᵢ wᵢ C₁(xᵢ) ∗ C₂(xᵢ), then the signed root and L2: [B, N, D] -> [B, d].

    The count sketch Cₜ adds `signs[t, a] * x[a]` into bin `hashes[t, a]`, and ∗ is circular
    convolution. `signs` and `hashes` [2, D] are drawn from `seed`.
    """

    hashes: Tensor

    def __init__(self, dim: int, out_features: int = 8192, seed: int = 0) -> None:
        super().__init__(dim, out_features)
        generator = torch.Generator().manual_seed(seed)
        self._draw_signs(generator, 2, dim)
        hashes = torch.randint(out_features, (2, dim), generator=generator, dtype=torch.int32)
        self.register_buffer("hashes", hashes)

    def project(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """The features before the root and L2: [B, d].

        Entry (a, b) of the Gram matrix lands in bin h₁(a) + h₂(b) mod d, with sign s₁(a) s₂(b).
        """
        x = as_descriptors(x, self.dim)
        hashes, size = self.hashes.long(), self.out_features
        if x.shape[1] * size < self.dim**2:
            return self._by_location(widen(x), as_weights(weights, x))
        signed = (gram(x, weights) * self.signs[0].outer(self.signs[1])).flatten(1)
        bins = _scatter(signed, (hashes[0, :, None] + hashes[1]).flatten(), 2 * size)
        return bins[:, :size] + bins[:, size:]

    def _by_location(self, x: Tensor, weights: Tensor) -> Tensor:
        """Convolve by FFT. The inverse transform is linear, so one serves for all locations."""
        hashes, size = self.hashes.long(), self.out_features
        spectra = []
        for part, w in zip(x.split(LOCATIONS, 1), weights.split(LOCATIONS, 1), strict=True):
            one = torch.fft.rfft(_scatter(part * w * self.signs[0], hashes[0], size))
            two = torch.fft.rfft(_scatter(part * self.signs[1], hashes[1], size))
            spectra.append((one * two).sum(1))
        return torch.fft.irfft(torch.stack(spectra).sum(0), size)


def _scatter(values: Tensor, bins: Tensor, size: int) -> Tensor:
    """Add `values[..., a]` into bin `bins[a]`: [..., A] -> [..., size]."""
    empty = values.new_zeros(*values.shape[:-1], size)
    return empty.scatter_add_(-1, bins.expand_as(values), values)
