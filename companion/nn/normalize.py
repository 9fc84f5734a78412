"""The signed square root and unit length, with gradients that stay finite at zero."""

from typing import Any

import torch
from torch import Tensor

from companion.nn.backward import HandWritten
from companion.nn.precision import as_output, widen


class _SignedSqrt(HandWritten):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        # The vectorised root is several times slower at zeros, which a ReLU leaves everywhere.
        root = x.sign().mul_(x.abs().clamp_min_(torch.finfo(x.dtype).tiny).sqrt_())
        ctx.save_for_backward(root)
        return root

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (root,) = ctx.saved_tensors
        floor = torch.finfo(root.dtype).eps ** 2
        return grad * root.abs() / (2 * root.square().clamp_min(floor))


def signed_sqrt(x: Tensor) -> Tensor:
    """sign(x) √|x|, elementwise.

    The values are exact: no epsilon is added. So is the slope 1 / (2√|x|), down to the square of
    the machine epsilon (1e-14 in float32); below that it falls to 0, its value at x = 0.
    """
    return as_output(_SignedSqrt.run(widen(x)), x)


def inverse_length(x: Tensor) -> Tensor:
    """1 / max(‖x‖, 1e-12) along the last axis, and 0 for a zero vector: [..., D] -> [..., 1]."""
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return (length > 0) / length.clamp_min(1e-12)


def unit(x: Tensor) -> Tensor:
    """The values of `F.normalize` on the last axis; at zero its gradient is 0 rather than 1e12."""
    return x * inverse_length(x)


def root_normalize(x: Tensor) -> Tensor:
    """The signed root, then unit length: [B, F] -> [B, F]."""
    return unit(signed_sqrt(widen(x)))
