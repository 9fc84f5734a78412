"""The weighted Gram matrix, which every second-order pooling reads, and its square root."""

from typing import Any

import torch
from torch import Tensor
from torch.linalg import matrix_norm

from companion.nn.backward import HandWritten
from companion.nn.descriptors import as_descriptors, as_weights, require_positive
from companion.nn.normalize import inverse_length
from companion.nn.precision import as_output, matmul, narrow, widen

# Rows of the Gram matrix computed at once. Thinner strips skip more of the lower triangle, but
# make less efficient products.
STRIP = 128
SAFE_STEPS = 5  # of the square root, which are too few to diverge


class _Gram(HandWritten):
    """Symmetry saves up to half of the forward product, and one of the two backward products."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(x, weights)
        batch, _, dim = x.shape
        out = (weights + x[..., :1]).new_empty(batch, dim, dim)  # mapped if either is
        for start in range(0, dim, STRIP):
            stop = start + STRIP
            rows = (x[..., start:stop] * weights).to(x.dtype)
            strip = matmul(rows.mT, x[..., start:])
            out[:, start:stop, start:] = strip
            out[:, stop:, start:stop] = strip[..., STRIP:].mT
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weights = ctx.saved_tensors
        pulled = matmul(x, grad + grad.mT)
        for_x, for_weights = ctx.needs_input_grad
        if not for_weights:
            return pulled.mul_(weights), None
        d_weights = (widen(pulled) * x).sum(-1, keepdim=True) / 2
        return pulled * weights if for_x else None, d_weights


def gram(x: Tensor, weights: Tensor | None = None) -> Tensor:
    """Σᵢ wᵢ xᵢ xᵢᵀ: [B, N, D] -> [B, D, D], in at least float32, so that it cannot overflow."""
    x = as_descriptors(x)
    return _Gram.run(narrow(x), as_weights(weights, x))


def matrix_sqrt(a: Tensor, steps: int = 5) -> Tensor:
    """Approximate A^½ of positive semi-definite matrices: [..., D, D] -> [..., D, D].

    The Newton-Schulz iteration starts from Y = A / ‖A‖ and Z = I, and repeats
    T = (3I − ZY) / 2, Y ← YT, Z ← TZ. The largest eigenvalues converge first. Rounding makes it
    diverge in the end, soonest at low rank, so a matrix stops once a step brings Y² no nearer.
    """
    require_positive(steps=steps)
    scale = inverse_length(widen(a).flatten(-2)).unsqueeze(-1)
    y = a * scale
    diagonal = 1.5 * torch.eye(a.shape[-1], dtype=y.dtype, device=a.device)
    z = t = diagonal - y / 2
    for step in range(1, steps):
        y = matmul(y, t)
        z = matmul(t, z) if step > 1 else z
        t = diagonal - matmul(z, y) / 2
        if step >= SAFE_STEPS:
            with torch.no_grad():
                before, after = (matrix_norm(matmul(r, r) - a * scale) for r in (y, matmul(y, t)))
            t = torch.where((after < before)[..., None, None], t, diagonal / 1.5)
    return as_output(matmul(y, t) * torch.where(scale > 0, scale, 1.0).rsqrt(), a)
