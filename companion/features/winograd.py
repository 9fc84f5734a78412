"""3 × 3 convolutions in a quarter of the multiplications, for a CPU without half precision.

This is Winograd's F(4 × 4, 3 × 3) (Lavin & Gray 2016). A product of polynomials is a product of
their values, so with rows of A, G and B for six points, a 6 × 6 tile d and a filter g give 4 × 4
outputs Aᵀ(Gg ⊙ Bd). The sum over channels makes each of the 36 products a matrix product.
"""

import math
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from companion.nn.backward import transformed

# With infinity, these points round about as well as a direct convolution: 1 part in a million.
POINTS = (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)
STRIP = 2**21  # numbers transformed at a time, so that they stay in the processor's cache


def _values(terms: int) -> np.ndarray:
    """A polynomial's coefficients to its values at the points, along both axes: [36, terms²]."""
    line = np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])
    return np.kron(line, line)


A, G, B = _values(4), _values(3), np.linalg.inv(_values(6)).T


def _empty(like: Tensor, *shape: int) -> Tensor:
    """Room from NumPy, which asks for huge pages. Touching small ones took a fifth of the time."""
    size = math.prod(shape) * like.element_size()
    raw = np.empty(size + 64, np.uint8)
    aligned = raw[-raw.ctypes.data % 64 :][:size]  # or rounding would depend on the address
    return torch.from_numpy(aligned).view(like.dtype).view(shape)


def _times(a: Tensor, b: Tensor) -> Tensor:
    return torch.bmm(a, b, out=_empty(b, *a.shape[:2], b.shape[2]))


def _mix(matrix: np.ndarray, tiles: Tensor) -> Tensor:
    """[P, Q] times each of [T, Q, C]."""
    return _times(tiles.new_tensor(matrix).contiguous().expand(len(tiles), -1, -1), tiles)


def _strips(images: int, down: int, across: int, channels: int) -> Iterator[tuple[slice, slice]]:
    """Images and rows of tiles to take together: enough, at least, to repay reading the filters."""
    rows = math.ceil(max(STRIP / (36 * channels), channels) / across)
    together = max(1, rows // down)
    for first in range(0, images, together):
        for top in range(0, down, rows):
            yield slice(first, first + together), slice(top, min(top + rows, down))


def _tiles(x: Tensor, rows: slice, margin: int) -> Tensor:
    """Some rows of a map [B, C, H, W] as 4 × 4 tiles with a margin around each: [T, side², C]."""
    _, channels, height, width = x.shape
    above, below = margin - 4 * rows.start, 4 * rows.stop + margin - height  # negative pads crop
    strip = F.pad(x.movedim(1, -1), (0, 0, margin, -width % 4 + margin, above, below))
    side = 4 + 2 * margin
    return strip.unfold(1, side, 4).unfold(2, side, 4).movedim(3, -1).reshape(-1, side**2, channels)


def _filters(matrix: np.ndarray, weight: Tensor) -> Tensor:
    """Filters [K, C, 3, 3] as the 36 matrices [K, C] of their values."""
    return _mix(matrix, weight.movedim(1, -1).flatten(1, 2)).transpose(0, 1)


def _sweep(
    x: Tensor, filters: Tensor | None, bias: Tensor | float, partner: Tensor | None = None
) -> tuple[Tensor | None, Tensor | None]:
    """The convolution y by `filters` [36, C, K], and the gradient by them of Σ y·`partner`."""
    images, channels, height, width = x.shape
    outputs = filters.shape[2] if filters is not None else partner.shape[1]  # type: ignore[union-attr]
    down, across = math.ceil(height / 4), math.ceil(width / 4)
    y, sums = _empty(x, images, down, 4, across, 4, outputs), None
    for some, rows in _strips(images, down, across, max(channels, outputs)):
        tiles, place = _mix(B, _tiles(x[some], rows, 1)).transpose(0, 1), y[some, rows]
        if filters is not None:
            found = _mix(A.T, _times(tiles, filters).transpose(0, 1))
            found = found.view(*place.shape[:2], across, 4, 4, -1)
            torch.add(found.transpose(2, 3), bias, out=place)
        if partner is not None:
            others = _mix(A, _tiles(partner[some], rows, 0)).transpose(0, 1)
            sums = _times(tiles.mT, others) if sums is None else sums.baddbmm_(tiles.mT, others)
    if filters is None:
        return None, sums
    return y.flatten(3, 4).flatten(1, 2)[:, :height, :width].contiguous().movedim(-1, 1), sums


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        y, _ = _sweep(x, _filters(G, weight).mT, 0.0 if bias is None else bias)
        assert y is not None
        return y.detach()  # or, as a view, it would refuse a ReLU that works in place

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        """The way back convolves by the reversed filters, and its tiles serve both gradients."""
        (x, weight), (x_learns, weight_learns, bias_learns) = (
            ctx.saved_tensors,
            ctx.needs_input_grad,
        )
        reverse, d_x, d_weight = G[:, ::-1].copy(), None, None
        if x_learns or weight_learns:
            filters = _filters(reverse, weight) if x_learns else None
            d_x, d_weight = _sweep(d_y, filters, 0.0, x if weight_learns else None)
        if d_weight is not None:
            d_weight = _mix(reverse.T, d_weight.transpose(0, 1)).unflatten(1, (3, 3)).movedim(-1, 1)
        return d_x, d_weight, d_y.sum((0, 2, 3)) if bias_learns else None


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.conv2d(x, weight, bias, padding=1)` for 3 × 3 filters. The result is channels-last."""
    return _Convolve.apply(x, weight, bias)


def pays(x: Tensor, weight: Tensor) -> bool:
    """Whether `convolve` is the faster. It is with AVX2; with AVX-512 it loses at every size."""
    if torch.compiler.is_compiling() or transformed():  # a graph keeps the plain operator
        return False
    single = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    wide = min(weight.shape[:2]) >= 64  # or the transforms cost more than they save
    large = min(x.shape[2:]) >= 7 and x.numel() // x.shape[1] >= 512
    return single and wide and large and torch.backends.cpu.get_cpu_capability() == "AVX2"


class _Conv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.bias) if pays(x, self.weight) else super().forward(x)


def adopt(net: nn.Module) -> None:
    """Let a network's plain 3 × 3 layers use `convolve` where it pays. Its state is unchanged."""
    plain = (3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros"
    settings = attrgetter("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")
    for layer in net.modules():
        if type(layer) is nn.Conv2d and settings(layer) == plain:
            layer.__class__ = _Conv2d
