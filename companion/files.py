"""The format of saved models and checkpoints: safetensors, with a record in JSON."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from companion.errors import InputError
from companion.storage import atomic

FORMAT_VERSION = 1


def _checksum(tensors: dict[str, Tensor], record: str) -> str:
    hasher = hashlib.sha256(record.encode())
    for name in sorted(tensors):
        hasher.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def write(path: Path, kind: str, tensors: dict[str, Tensor], record: dict[str, Any]) -> None:
    """Write a whole file or, whatever happens, leave the one that was there."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(record)
    metadata = {"format": f"pooling-companion {kind}", "format_version": str(FORMAT_VERSION)}
    metadata |= {"record": text, "sha256": _checksum(tensors, text)}
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.write(save(tensors, metadata))
        file.flush()
        os.fsync(file.fileno())


def read(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the record that `write` was given."""
    if not path.is_file():
        raise InputError(f"There is no {kind} file at {path}.")
    damaged = f"{path} is damaged, or is no safetensors file. Copy it again, or train again."
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(damaged) from error
    if metadata.get("format") != f"pooling-companion {kind}":
        raise InputError(f"{path} holds tensors, but not a {kind} that this package saved.")
    if (version := metadata.get("format_version")) != str(FORMAT_VERSION):
        raise InputError(
            f"{path} has format version {version}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade pooling-companion to open a newer file."
        )
    if metadata.get("sha256") != _checksum(tensors, metadata.get("record", "")):
        raise InputError(damaged)
    return tensors, json.loads(metadata["record"])
