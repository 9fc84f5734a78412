"""Attentional NetVLAD and low-rank bilinear pooling: the package behind the book."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from companion.datasets import load_dataset
    from companion.model import load
    from companion.training import fit

__all__ = ["fit", "load", "load_dataset"]

_HOMES = {"fit": "training", "load": "model", "load_dataset": "datasets"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `companion --help` and `companion.nn` pay only for themselves.
    if name in _HOMES:
        return getattr(import_module(f"companion.{_HOMES[name]}"), name)
    if name == "nn":
        return import_module("companion.nn")
    raise AttributeError(f"module 'companion' has no attribute {name!r}")
