"""The parameters that all chapters share: a given value, else the environment, else the profile."""

import ast
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

from companion.system.errors import InputError, unknown


@dataclass(frozen=True)
class Settings:
    """What a chapter runs on. The defaults are the `laptop` profile.

    `None` means every class or image for `num_classes` and `per_class`, the recipe's own choice
    for `image_size`, `tune` and `epochs`, the best one at hand for `device`, and that nothing is
    written for `output`.
    """

    profile: str = "laptop"
    dataset: str = "specimens"
    root: Path | None = None
    num_classes: int | None = None
    per_class: int | None = None
    boxes: bool = False
    backbone: str = "vgg16"
    image_size: int | None = 224
    tune: str | None = "head"
    epochs: int | None = None
    device: str | None = None
    seed: int = 0
    output: Path | None = None


NAMES = tuple(field.name for field in fields(Settings))

PROFILES: dict[str, dict[str, Any]] = {
    "tiny": {"num_classes": 4, "per_class": 6, "image_size": 64, "epochs": 2},
    "laptop": {},
    "paper": {"dataset": "cub", "image_size": None, "tune": None},
}


def resolve(**values: Any) -> Settings:
    """Fill each setting from its given value, else `COMPANION_<NAME>`, else the profile.

    Values may be text, as they are in a shell: `resolve(boxes="false", image_size="448")`.
    """
    refuse_unknown(values, NAMES)
    chosen = {}
    for name in NAMES:
        variable = f"COMPANION_{name.upper()}"
        if values.get(name) is not None:
            chosen[name] = _parse(name, str(values[name]), origin=name)
        elif os.environ.get(variable):
            chosen[name] = _parse(name, os.environ[variable], origin=variable)
    return Settings(**PROFILES[chosen.get("profile", Settings.profile)] | chosen)


def read_parameters(namespace: Mapping[str, Any]) -> Settings:
    """Resolve the shared parameters among a chapter's variables: `read_parameters(globals())`.

    It also refuses a parameter that the chapter lacks, of which papermill only warns.
    """
    # `In` is IPython's list of the cells that have run. papermill adds its own, under this
    # heading, straight after the chapter's parameters cell.
    for before, cell in pairwise(namespace.get("In", ())):
        if cell.startswith("# Parameters\n"):
            refuse_unknown(assigned_names(cell), assigned_names(before))
    return resolve(**{name: namespace.get(name) for name in NAMES})


def refuse_unknown(names: Iterable[str], known: Collection[str]) -> None:
    """Stop at the first parameter that is not known, and suggest the nearest."""
    for name in names:
        if name not in known:
            raise unknown("parameter", name, known)


def assigned_names(source: str) -> list[str]:
    """The variables that a parameters cell sets, in order."""
    nodes = (node for statement in ast.parse(source).body for node in ast.walk(statement))
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def _parse(name: str, text: str, origin: str) -> Any:
    if name in _CHOICES and text not in _CHOICES[name]:
        raise unknown(origin, text, _CHOICES[name])
    if name in ("num_classes", "per_class") and text == "all":
        return None
    try:
        return _PARSERS.get(name, str)(text)
    except click.BadParameter as error:
        raise InputError(f"Bad value for {origin}: {error.message}") from None


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _at_least(least: int) -> click.IntRange:
    parser = click.IntRange(min=least)
    parser.name = "whole number"
    return parser


_CHOICES = {"profile": tuple(PROFILES), "tune": ("head", "last-block", "all")}
_PARSERS: dict[str, Callable[[str], Any]] = {
    "root": _path,
    "num_classes": _at_least(2),
    "per_class": _at_least(1),
    "boxes": click.BOOL,
    "image_size": _at_least(32),
    "epochs": _at_least(0),
    "seed": _at_least(0),
    "output": _path,
}
