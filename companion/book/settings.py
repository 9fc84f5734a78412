"""The parameters that all chapters share: a given value, else the environment, else the profile."""

import ast
import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import pairwise
from numbers import Real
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
    "birds": {"dataset": "cub", "num_classes": 12},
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

    It also refuses a parameter that the chapter lacks, whether it was typed into the cell or given
    to papermill, and a value of another kind than the chapter's own.
    """
    cells = list(namespace.get("In", ()))  # IPython's list of the cells that have run
    for before, cell in pairwise(cells):
        if cell.startswith("# Parameters\n"):  # papermill's, straight after the chapter's own
            _check(cell, before, namespace)
    if original := _original_cell(namespace):
        # The last to run of those that set most of the shared parameters.
        edited = (
            c for c in reversed(cells) if 2 * len({*assigned_names(c)} & {*NAMES}) > len(NAMES)
        )
        _check(next(edited, ""), original, namespace)
    return resolve(**{name: namespace.get(name) for name in NAMES})


def refuse_unknown(names: Iterable[str], known: Collection[str]) -> None:
    """Stop at the first parameter that is not known, and suggest the nearest."""
    for name in names:
        if name not in known:
            raise unknown("parameter", name, known)


def assigned_names(source: str) -> list[str]:
    """The variables that a parameters cell sets, in order."""
    targets = (node for target, _ in _assignments(source) for node in ast.walk(target))
    return [node.id for node in targets if isinstance(node, ast.Name)]


def _assignments(source: str) -> list[tuple[ast.expr, ast.expr | None]]:
    """Each target of a cell's plain assignments, with its value."""
    found: list[tuple[ast.expr, ast.expr | None]] = []
    with suppress(SyntaxError):  # IPython also lists the cells that it could not read
        for line in ast.parse(source).body:
            if isinstance(line, ast.Assign):
                found += [(target, line.value) for target in line.targets]
            elif isinstance(line, ast.AnnAssign):
                found.append((line.target, line.value))
    return found


def _original_cell(namespace: Mapping[str, Any]) -> str | None:
    """The parameters cell as the book has it, which the open notebook keeps in its metadata."""
    path = namespace.get("__vsc_ipynb_file__") or namespace.get("__session__")
    with suppress(OSError, ValueError, KeyError):
        return path and json.loads(Path(path).read_bytes())["metadata"]["companion"]["parameters"]
    return None


def _check(cell: str, original: str, namespace: Mapping[str, Any]) -> None:
    refuse_unknown(assigned_names(cell), assigned_names(original))
    for target, default in _assignments(original):
        name = ast.unparse(target)
        if name in NAMES or default is None or (value := namespace.get(name)) is None:
            continue
        match default:
            case ast.List() if isinstance(value, str) or not isinstance(value, Iterable):
                kind = "a list"
            case ast.Constant(int() | float()) if not isinstance(value, Real):
                kind = "True or False" if isinstance(default.value, bool) else "a number"
            case _:
                continue
        raise InputError(
            f"Bad value for {name}: {value!r} is not {kind}, such as {ast.unparse(default)}."
        )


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


def is_saved_run(settings: Settings) -> bool:
    """Whether these are the settings of the saved notebooks, whose findings the text states."""
    return vars(settings) | {"output": None, "device": None} == vars(Settings())
