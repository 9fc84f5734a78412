"""The one place that chooses the device and the precision."""

import os
import platform
from dataclasses import dataclass

import psutil
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from companion.system.errors import InputError, unknown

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
