"""The base of the steps whose backward pass is written by hand, for speed."""

from types import SimpleNamespace
from typing import Any

import torch


def transformed() -> bool:
    """Whether a transform of `torch.func`, such as `vmap` or `grad`, is running."""
    return torch._C._are_functorch_transforms_active()


class HandWritten(torch.autograd.Function):
    """Such a pass works in place, so `torch.func` differentiates the forward pass instead."""

    @classmethod
    def run(cls, *inputs: Any) -> Any:
        if transformed():
            return cls.forward(SimpleNamespace(save_for_backward=lambda *_: None), *inputs)
        return cls.apply(*inputs)
