"""Sending a GPU the same small kernels again without going through Python each time."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP = 2  # calls before the recording, in which the libraries choose and load their kernels


class Replayed:
    """`work`, recorded as a CUDA graph for the shapes of its first call and then replayed.

    A step on a head, or on one block, is a few hundred kernels that each take less time to run
    than to launch. `work` must act on its tensors alone, leave its results in tensors that
    outlive it, and never wait for the GPU. Inputs of other shapes simply go to `work`.
    """

    def __init__(self, work: Callable[..., None], device: torch.device) -> None:
        self.work, self.device, self.calls = work, device, 0
        self.stream, self.graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        self.slots: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> None:
        self.slots = self.slots or [torch.empty_like(x) for x in inputs]
        if [x.shape for x in inputs] != [slot.shape for slot in self.slots]:
            self.work(*inputs)
            return
        for slot, x in zip(self.slots, inputs, strict=True):
            slot.copy_(x)
        self.calls += 1
        with torch.cuda.device(self.device):
            if self.calls <= WARM_UP:
                self.stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self.stream):
                    self.work(*self.slots)
                torch.cuda.current_stream().wait_stream(self.stream)
                return
            if self.calls == WARM_UP + 1:
                with torch.cuda.graph(self.graph, None, self.stream, "thread_local"):
                    self.work(*self.slots)
            self.graph.replay()
