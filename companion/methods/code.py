"""What a custom pooling's code does, as facts to name its runs by: an edit then trains anew.

A notebook's cell has no file, so this reads the compiled code, and follows the names that it uses.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from companion.methods.table import Method

PLAIN = bool, int, float, complex, str, bytes, type(None)


def code_facts(row: Method) -> list[object]:
    """Nothing for the package's own layers, which change with its releases alone."""
    roots = [part for part in (row.layer, row.start) if part and _package(part) != "companion"]
    return list(_facts(roots, {_package(part) for part in roots}, {})) if roots else []


def _package(thing: Any) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", "")
    return _package(thing.func) if isinstance(thing, partial) else str(name).partition(".")[0]


def _is_library(thing: Any, own: set[str]) -> bool:
    package = _package(thing)
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = package in sys.stdlib_module_names or "-packages" in file
    return package == "companion" or (installed and package not in own)


def _names(code: CodeType) -> list[str]:
    inner = (const for const in code.co_consts if isinstance(const, CodeType))
    return [*code.co_names, *(name for const in inner for name in _names(const))]


def _facts(thing: Any, own: set[str], seen: dict[int, Any]) -> Iterator[object]:
    if isinstance(thing, PLAIN) or id(thing) in seen:
        yield thing if isinstance(thing, PLAIN) else "again"
        return
    seen[id(thing)] = thing
    parts: list[Any]
    match thing:
        case type() | FunctionType() | ModuleType() if _is_library(thing, own):
            parts = [getattr(thing, "__module__", ""), thing.__name__]
        case ModuleType():
            file = getattr(thing, "__file__", None)
            parts = [Path(file).read_bytes()] if file else []
        case type():
            members = {k: v for k, v in vars(thing).items() if k[:2] != "__" or callable(v)}
            parts = [thing.__bases__, members]
        case FunctionType(__code__=code):
            used = [thing.__globals__.get(name) for name in _names(code)]
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            parts = [code, thing.__defaults__, thing.__kwdefaults__, cells, used]
        case CodeType():
            parts = [thing.co_code, thing.co_names, thing.co_consts]
        case partial():
            parts = [thing.func, thing.args, thing.keywords]
        case property():
            parts = [thing.fget]
        case Tensor() | np.ndarray():
            parts = [repr(thing.tolist())]
        case dict():
            parts = [*thing.items()]
        case list() | tuple():
            parts = [*thing]
        case set() | frozenset():
            parts = sorted(thing, key=repr)
        case _:  # a decorator's wrapper, or an object that holds settings
            state = None if _is_library(type(thing), own) else getattr(thing, "__dict__", None)
            parts = [type(thing), getattr(thing, "__wrapped__", None), state]
    for part in parts:
        yield from _facts(part, own, seen)
