"""The one place that chooses device and precision, and knows of other processes."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import psutil
import torch
import torch.distributed as dist
from numpy.typing import ArrayLike
from torch import Tensor

from companion.errors import InputError, unknown

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    """A device, and the type in which it multiplies. Parameters always stay in float32."""

    device: torch.device
    dtype: torch.dtype

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def hardware(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return f"{platform.machine()} {self.device.type}, {torch.get_num_threads()} threads"

    @property
    def memory(self) -> int:
        """The device's memory, in bytes."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory
        return psutil.virtual_memory().total

    def can_hold(self, nbytes: int) -> bool:
        """Whether to keep this much data on the device: on a GPU, up to a third of what is free."""
        if self.device.type != "cuda":
            return False
        spare = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return 3 * nbytes < torch.cuda.mem_get_info(self.device)[0] + spare

    def send(self, values: ArrayLike) -> Tensor:
        """A few numbers on the device, without waiting for the work that is queued there."""
        return torch.tensor(values).to(self.device, non_blocking=self.device.type == "cuda")

    def autocast(self) -> torch.autocast:
        half = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if half else None, enabled=half)


def choose(device: str | None = None, precision: str | None = None) -> Runtime:
    """The best device at hand (CUDA, MPS, CPU), in half precision only where that is fast."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    name = str(
        device or os.environ.get("COMPANION_DEVICE") or max(present, key=present.__getitem__)
    )
    kind = name.partition(":")[0]
    if kind not in present:
        raise unknown("device", name, present)
    if not present[kind]:
        raise InputError(
            f"This machine has no {name!r} device. Leave device unset to use its best."
        )
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', torch.cuda.current_device())}"

    if kind == "cuda":
        fastest = "bfloat16" if torch.cuda.get_device_capability(name)[0] >= 8 else "float16"
    elif kind == "cpu" and torch.cpu._is_avx512_bf16_supported():
        fastest = "bfloat16"
    else:
        fastest = "float32"
    precision = precision or os.environ.get("COMPANION_PRECISION") or fastest
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    return Runtime(torch.device(name), PRECISIONS[precision])


def join(runtime: Runtime) -> None:
    """Meet the other processes, if `torchrun` or `accelerate launch` started any."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        if runtime.device.type == "cuda":
            torch.cuda.set_device(runtime.device)
        dist.init_process_group(timeout=timedelta(hours=6))  # one may be filling a cache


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
