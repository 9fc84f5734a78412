"""What every layer is given: a set of descriptors, their weights, and the checks on both."""

import torch
from torch import Tensor

from companion.nn.precision import widen


def as_descriptors(x: Tensor, dim: int | None = None) -> Tensor:
    """View a map as a set, row by row: [B, D, H, W] -> [B, H * W, D]. [B, N, D] passes through.

    With `dim`, descriptors of any other length are refused.
    """
    if x.ndim not in (3, 4) or not x.is_floating_point():
        raise ValueError(
            "x must hold floating-point descriptors [B, N, D] or a map [B, D, H, W], "
            f"not {x.dtype} of shape {list(x.shape)}"
        )
    found = x if x.ndim == 3 else x.flatten(2).mT
    if found.shape[1] == 0:
        raise ValueError(f"x of shape {list(x.shape)} holds no descriptor to pool")
    if dim is not None and found.shape[2] != dim:
        raise ValueError(
            f"x of shape {list(x.shape)} has descriptors of length {found.shape[2]}, but the "
            f"layer was built with dim={dim}: pass [B, N, {dim}] or [B, {dim}, H, W]"
        )
    return found


def as_weights(weights: Tensor | None, x: Tensor) -> Tensor:
    """The weights of descriptors [B, N, D] as a column [B, N, 1]; `None` gives 1 / N each."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    if weights is None:
        return x.new_full((x.shape[0], x.shape[1], 1), 1 / x.shape[1], dtype=dtype)
    require_shape("weights", weights, x.shape[:2])
    return weights.to(dtype).unsqueeze(-1)


def sum_to_one(weights: Tensor) -> Tensor:
    """Rescale non-negative weights [B, N, ...] along N; a row of zeros becomes uniform."""
    weights = widen(weights)
    weights = torch.where(weights.sum(1, keepdim=True) == 0, 1.0, weights)
    return weights / weights.sum(1, keepdim=True)


def require_shape(name: str, value: Tensor, shape: tuple[int, ...]) -> None:
    """Refuse a tensor that would otherwise be broadcast in silence."""
    if value.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(value.shape)}")


def require_positive(**sizes: float) -> None:
    """Refuse a setting that is zero, negative or NaN, by name."""
    for name, size in sizes.items():
        if not size > 0:
            raise ValueError(f"{name} must be positive, not {size}")
