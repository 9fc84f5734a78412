"""Run the chapters, in a batch or in JupyterLab, always on this interpreter."""

import ast
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import papermill
from ipykernel.kernelspec import write_kernel_spec

from companion.book import chapters as book
from companion.book.settings import NAMES, resolve
from companion.errors import InputError, unknown

KERNEL = "python3"


class ChapterError(RuntimeError):
    """A chapter stopped. The message says where, and which notebook holds the traceback."""


def run(
    chapters: Sequence[str | int] = (),
    parameters: Mapping[str, str] | None = None,
    output: Path | None = None,
) -> list[Path]:
    """Execute these chapters, or all, into `output`, and return the executed notebooks.

    A parameter goes to the chapters that declare it. All are checked before anything runs.
    """
    given = dict(parameters or {})
    notebooks = {path: book.read(path) for path in book.find(chapters)}
    declared = {path: book.parameter_names(notebook) for path, notebook in notebooks.items()}
    known = dict.fromkeys(name for names in declared.values() for name in names)
    for name in given:
        if name not in known:
            raise unknown("parameter", name, known)
    settings = resolve(**{name: given[name] for name in given if name in NAMES})
    folder = output or settings.output or Path("runs")
    values = {name: text if name in NAMES else _literal(text) for name, text in given.items()}
    values["output"] = str(folder)

    executed = [folder / f"{path.stem}.ipynb" for path in notebooks]
    for path, target in zip(notebooks, executed, strict=True):
        if target.resolve() == path.with_suffix(".ipynb").resolve():
            raise InputError(f"The run would overwrite {target}. Choose another output folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for (path, notebook), target in zip(notebooks.items(), executed, strict=True):
        notebook.metadata.pop("jupytext", None)  # the executed copy has no script to pair with
        execute(notebook, target, {name: values[name] for name in declared[path] if name in values})
    return executed


def execute(notebook: Any, target: Path, parameters: Mapping[str, Any]) -> None:
    """Run one notebook into `target`, in the current folder so that relative paths hold."""
    began = time.monotonic()
    try:
        with own_kernel():
            papermill.execute_notebook(
                notebook,
                target,
                dict(parameters),
                kernel_name=KERNEL,
                progress_bar={"desc": target.stem, "leave": False, "disable": None},
            )
    except papermill.PapermillExecutionError as error:
        if error.ename == InputError.__name__:
            raise InputError(f"{target.stem}: {error.evalue}") from None
        raise ChapterError(
            f"{target.stem} stopped in cell {error.exec_count} with {error.ename}: {error.evalue}\n"
            f"The traceback is in {target}."
        ) from None
    print(f"{target} ({time.monotonic() - began:.0f} s)", flush=True)


@contextmanager
def own_kernel() -> Iterator[None]:
    """Make the chapters' kernel this interpreter, whatever kernels the user has registered."""
    with tempfile.TemporaryDirectory() as folder:
        write_kernel_spec(Path(folder, "kernels", KERNEL))
        search = os.pathsep.join(filter(None, [folder, os.environ.get("JUPYTER_PATH")]))
        with mock.patch.dict(os.environ, JUPYTER_PATH=search):
            yield


def _literal(text: str) -> Any:
    """A chapter's own parameter as the number, list or truth value that it spells, else as text."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text.lower(), text))
    except (ValueError, SyntaxError):
        return text
