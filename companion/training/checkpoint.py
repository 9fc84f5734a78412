"""A run's place, kept in a file that only the same run can resume from."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from companion.model import Model, file
from companion.system.processes import from_first, is_first
from companion.system.progress import note

SAVE_EVERY = 20.0  # seconds. On a GPU an epoch can be shorter than writing its checkpoint.


@dataclass(frozen=True)
class Place:
    """The next stage and epoch, with the optimiser's tensors and the loss scale."""

    stage: int = 0
    epoch: int = 0
    optimizer: dict[str, Tensor] = field(default_factory=dict)
    scaler: dict = field(default_factory=dict)


class Checkpoint:
    """Saves what `model` has learned at `path`, or nowhere."""

    def __init__(self, model: Model, path: Path | None) -> None:
        self.model, self.path, self.saved = model, path, time.perf_counter()

    @property
    def due(self) -> bool:
        return time.perf_counter() - self.saved >= SAVE_EVERY

    def _learned(self) -> dict[str, Tensor]:
        trained = {id(parameter) for parameter in self.model.parts()["backbone"]}
        state = self.model.state_dict(keep_vars=True).items()
        return {name: t for name, t in state if name.startswith("head.") or id(t) in trained}

    def save(self, place: Place) -> None:
        if self.path and is_first():
            tensors = self._learned() | {f"optimizer.{k}": t for k, t in place.optimizer.items()}
            record = {"stage": place.stage, "epoch": place.epoch, "scaler": place.scaler}
            file.write(self.path, "checkpoint", tensors, record | {"curves": self.model.curves})
        self.saved = time.perf_counter()

    def _read(self, path: Path) -> tuple[dict[str, Tensor], list, Place] | None:
        try:
            tensors, record = file.read(path, "checkpoint")
            names = [name for name in tensors if name.startswith("optimizer.")]
            optimizer = {name.removeprefix("optimizer."): tensors.pop(name) for name in names}
            if not file.fits(tensors, self._learned()):
                raise file.DamagedError(path)
        except file.DamagedError:
            note(f"The checkpoint {path} is damaged, so this run starts again.")
            return None
        return tensors, record.pop("curves"), Place(**record, optimizer=optimizer)

    def resume(self) -> Place:
        """Load the checkpoint into the model, if there is one, and say where to go on."""
        here = self.path and is_first() and self.path.exists()
        if (found := from_first(self._read(self.path) if self.path and here else None)) is None:
            return Place()
        tensors, self.model.curves, place = found
        self.model.load_state_dict(tensors, strict=False)
        return place


def remove_checkpoints(folder: Path) -> None:
    """Remove the checkpoints in a folder, and the folder if it held nothing else."""
    for pattern in (f"*-{'[0-9a-f]' * 32}.safetensors", ".*.partial"):
        for path in list(folder.glob(pattern)):
            path.unlink(missing_ok=True)
    if folder.is_dir() and not folder.is_symlink() and not any(folder.iterdir()):
        folder.rmdir()
