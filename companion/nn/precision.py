"""Which precision each step runs in.

A large product that tolerates it follows bfloat16 autocast; everything else runs in at least
float32. Nothing runs in float16, whose range ends at 65,504: an activation of 256, squared.
"""

import torch
from torch import Tensor


def widen(x: Tensor) -> Tensor:
    """`x` in float32, unless it is float64."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def narrow(x: Tensor) -> Tensor:
    """`x` in the precision of a large product: bfloat16 under its autocast, never float16."""
    device = x.device.type
    if torch.is_autocast_enabled(device) and x.dtype != torch.float64:
        fast = torch.get_autocast_dtype(device) == torch.bfloat16
    else:
        fast = x.dtype == torch.bfloat16
    return x.bfloat16() if fast else widen(x)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` in the precision of `a`, whatever autocast would choose."""
    with torch.autocast(a.device.type, enabled=False):
        return a @ b.to(a.dtype)


def as_output(result: Tensor, x: Tensor) -> Tensor:
    """`result` as a layer returns it: float32 under autocast, otherwise in the dtype of `x`."""
    return widen(result) if torch.is_autocast_enabled(x.device.type) else result.to(x.dtype)
