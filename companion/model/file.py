"""The format of saved models and checkpoints: safetensors, with a record in JSON."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from companion.system.errors import InputError
from companion.system.files import atomic

FORMAT_VERSION = 2  # 1 lacked `name`, `memory.*` and the option `second_look`
SAVED_MODEL = rb'\A.{8}\{.*"format":"pooling-companion model"'  # tells one, for `outputs.claim`


class DamagedError(InputError):
    """A file is not as it was written."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is damaged, or is no safetensors file. Copy it again, or train again."
        )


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
    with atomic(path) as scratch:
        scratch.write_bytes(save(tensors, metadata))


def read(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the record that `write` was given."""
    if not path.is_file():
        raise InputError(f"There is no {kind} file at {path}.")
    content = path.read_bytes()  # not mapped: Windows can't replace a file that is
    try:
        tensors = load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    except (SafetensorError, KeyError, ValueError) as error:
        raise DamagedError(path) from error
    metadata = header.get("__metadata__") or {}
    version = metadata.get("format_version", "")
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade pooling-companion to open a newer file."
        )
    sound = metadata.get("sha256") == _checksum(tensors, metadata.get("record", ""))
    if metadata.get("format") != f"pooling-companion {kind}" and kind == "model":
        raise InputError(f"{path} holds tensors, but not a {kind} that this package saved.")
    if not sound:
        raise DamagedError(path)
    return tensors, json.loads(metadata["record"])


def fits(tensors: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> bool:
    """Whether the names, shapes and kinds of number agree. The checksum covers none of those."""
    found, expected = (
        {name: (t.shape, t.is_floating_point()) for name, t in state.items()}
        for state in (tensors, wanted)
    )
    return found == expected
