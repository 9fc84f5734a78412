"""The one place that chooses the device and the precision."""

import os
import platform
import re
import shutil
from dataclasses import dataclass

import psutil
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from companion.system.errors import InputError, unknown
from companion.system.progress import note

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

    @property
    def pixels(self) -> int:
        """How many to send through a backbone at once.

        A CPU is fastest while their activations fit in its caches. A GPU wants more, up to half
        its memory: in training, VGG-16 keeps under 1,024 numbers a pixel.
        """
        if self.device.type == "cpu":
            return 2**18
        return min(2**23, self.memory // (2048 * self.dtype.itemsize))

    @property
    def layout(self) -> torch.memory_format:
        """Of maps. Channels-last is the faster, but fails in MPS's batch normalisation."""
        known = self.device.type in ("cpu", "cuda")
        return torch.channels_last if known else torch.contiguous_format

    def announce(self) -> None:
        """Say where the work will run, and what to do about a card that is there and unusable."""
        fault = _card_fault() if self.device.type == "cpu" else None
        note(f"Running on {self.hardware}, in {self.precision}." + (f" {fault}" if fault else ""))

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


def _card_fault() -> str | None:
    """Why PyTorch can't use an NVIDIA card that this machine has."""
    remedy = "Install a build for it from https://pytorch.org/get-started/locally/."
    if torch.cuda.is_available():
        major, minor = torch.cuda.get_device_capability()
        built = [int(number) for number in re.findall(r"sm_(\d+)", str(torch.cuda.get_arch_list()))]
        if 10 * major + minor < min(built, default=0):
            return f"The {torch.cuda.get_device_name()} is too old for this PyTorch. {remedy}"
    elif shutil.which("nvidia-smi") and "CUDA_VISIBLE_DEVICES" not in os.environ:
        cause = "does not suit its driver" if torch.version.cuda else "is built for CPUs alone"
        return f"There is an NVIDIA card, but this PyTorch {cause}. {remedy}"
    return None


def choose(device: str | None = None, precision: str | None = None) -> Runtime:
    """The accelerator if there is one, else the CPU, in half precision only where that is fast."""
    found, fault = torch.accelerator.current_accelerator(check_available=True), _card_fault()
    best = found.type if found and not (fault and found.type == "cuda") else "cpu"
    name = str(device or os.environ.get("COMPANION_DEVICE") or best)
    kind = name.partition(":")[0]
    if kind not in (best, "cpu"):
        if kind not in ("cuda", "mps"):
            raise unknown("device", name, ["cuda", "mps", "cpu"])
        absent = f"This machine has no {name!r} device. Leave device unset to use its best."
        raise InputError(fault if fault and kind == "cuda" else absent)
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
