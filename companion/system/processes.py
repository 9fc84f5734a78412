"""Working with the other processes that `torchrun` or `accelerate launch` started, if any."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from companion.system.runtime import Runtime


def join(runtime: Runtime) -> None:
    """Meet the other processes."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        if runtime.device.type == "cuda":
            torch.cuda.set_device(runtime.device)
        # Left to itself, PyTorch takes NCCL wherever there is a card, even for work on the CPU.
        backend = "nccl" if runtime.device.type == "cuda" and dist.is_nccl_available() else "gloo"
        dist.init_process_group(backend, timeout=timedelta(hours=6))  # one may be filling a cache


@contextmanager
def together(runtime: Runtime) -> Iterator[None]:
    """Say where a command runs, `join`, and part from the others afterwards."""
    runtime.announce()
    join(runtime)
    try:
        yield
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


def is_first() -> bool:
    """Whether this is the process that writes files."""
    return not dist.is_initialized() or dist.get_rank() == 0


def share() -> slice:
    """This process's part of any list of work."""
    if not dist.is_initialized():
        return slice(None)
    return slice(dist.get_rank(), None, dist.get_world_size())


def wait_for_all() -> None:
    if dist.is_initialized():
        dist.barrier()


def from_first[T](value: T) -> T:
    """The first process's `value`, in every process."""
    box = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(box)
    return box[0]


def sum_across(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its sum over the processes."""
    if dist.is_initialized():
        for work in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
            work.wait()
