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

import nbformat
import papermill
from ipykernel.kernelspec import write_kernel_spec
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from traitlets.config import Config

from companion.book.home import installed, resources
from companion.book.publish.chapters import (
    before_save,
    copy_to,
    find,
    parameter_names,
    read,
    stand_alone,
    write,
)
from companion.book.settings import NAMES, refuse_unknown, resolve
from companion.system.errors import InputError
from companion.system.outputs import claim

KERNEL = "python3"
RAN_BY = "companion run"
# papermill notes where a notebook came from: a path if the user ran it, and in format 1 a notebook.
EXECUTED = rb'"papermill": \{.*"input_path": (\{|"' + RAN_BY.encode() + b'")'


class ChapterError(RuntimeError):
    """A chapter stopped. The message says where, and which notebook holds the traceback."""


def run(
    chapters: Sequence[str | int] = (),
    parameters: Mapping[str, str] | None = None,
    output: Path | None = None,
    force: bool = False,
) -> list[Path]:
    """Execute these chapters, or all, into `output` (`runs`), and return the executed notebooks.

    A parameter goes to the chapters that declare it. All are checked before anything runs, and
    unless by `force` only an earlier run's notebooks are replaced.
    """
    given = dict(parameters or {})
    notebooks = {path: read(path) for path in find(chapters)}
    declared = {path: parameter_names(notebook) for path, notebook in notebooks.items()}
    refuse_unknown(given, dict.fromkeys(name for names in declared.values() for name in names))
    settings = resolve(**{name: given[name] for name in given if name in NAMES})
    folder = (output or settings.output or Path("runs")).expanduser()
    if any(folder.resolve() == path.parent.resolve() for path in notebooks):
        raise InputError(
            f"A run into {folder} would overwrite its chapters. Choose another folder."
        )
    claim({folder / f"{path.stem}.ipynb": EXECUTED for path in notebooks}, force)
    values = {name: text if name in NAMES else _literal(text) for name, text in given.items()}
    values["output"] = str(folder)

    executed = []
    for path, notebook in notebooks.items():
        stand_alone(notebook)
        target, began = folder / f"{path.stem}.ipynb", time.monotonic()
        execute(notebook, target, {name: values[name] for name in declared[path] if name in values})
        print(f"{target} ({time.monotonic() - began:.0f} s)", flush=True)
        executed.append(target)
    return executed


def execute(notebook: NotebookNode, target: Path, parameters: Mapping[str, Any]) -> NotebookNode:
    """Run one notebook into `target`, in the current folder so that relative paths hold."""
    with tempfile.TemporaryDirectory() as folder, _own_kernel():
        scratch = Path(folder, "running.ipynb")
        try:
            executed = papermill.execute_notebook(
                notebook,
                scratch,
                dict(parameters),
                kernel_name=KERNEL,
                progress_bar={"desc": target.stem, "leave": False, "disable": None},
                config=Config(KernelManager={"transport_encryption": "auto"}),
            )
        except papermill.PapermillExecutionError as error:
            if error.ename == InputError.__name__:
                raise InputError(f"{target.stem}: {error.evalue}") from None
            raise ChapterError(
                f"{target.stem} stopped in cell {error.exec_count} with {error.ename}: "
                f"{error.evalue}\nThe traceback is in {target}."
            ) from None
        except DeadKernelError:
            raise ChapterError(
                f"The kernel of {target.stem} died, as a rule for want of memory. {target} shows "
                "how far it got. Try a smaller image_size or num_classes."
            ) from None
        finally:
            if scratch.exists():
                reached = nbformat.read(scratch, 4)
                reached.metadata.papermill.update(input_path=RAN_BY, output_path=target.name)
                write(reached, target)
    return executed


def lab(folder: Path | None = None, arguments: Sequence[str] = ()) -> None:
    """Open the tour in JupyterLab, which gets `arguments`.

    The reader works on a copy of the chapters in `folder`, so the book's own files never change.
    By default that is `pooling-book`, in the checkout or else in the current folder.
    """
    from jupyterlab.labapp import LabApp  # slow to import, and `run` has no use for it

    if folder is None:
        folder = (Path() if installed() else resources()) / "pooling-book"
    folder = folder.expanduser().resolve()
    copy_to(folder)
    # A kernel starts in its notebook's folder, where a relative path would mean something else.
    variables = (f"COMPANION_{name}" for name in ("CACHE", "ROOT", "OUTPUT"))
    paths = {name: os.environ[name] for name in variables if os.environ.get(name)}
    absolute = {name: str(Path(path).expanduser().resolve()) for name, path in paths.items()}
    sources = find()
    hidden = ["__pycache__", "conftest.py", *(path.name for path in sources)]
    options = [
        f"--notebook-dir={folder}",
        f"--LabApp.default_url=/lab/tree/notebooks/{sources[0].stem}.ipynb",
        f"--ContentsManager.pre_save_hook={before_save.__module__}.{before_save.__name__}",
        *(f"--ContentsManager.hide_globs={name}" for name in hidden),
    ]
    with _own_kernel(), mock.patch.dict(os.environ, absolute):
        LabApp.launch_instance([*options, *arguments])


@contextmanager
def _own_kernel() -> Iterator[None]:
    """Make the chapters' kernel this interpreter, whatever kernels the user has registered."""
    with tempfile.TemporaryDirectory() as folder:
        write_kernel_spec(Path(folder, "kernels", KERNEL))
        search = os.pathsep.join(filter(None, [folder, os.environ.get("JUPYTER_PATH")]))
        with mock.patch.dict(os.environ, JUPYTER_PATH=search):
            os.environ.pop("JPY_SESSION_NAME", None)  # the notebook that we were started from
            yield


def _literal(text: str) -> Any:
    """A chapter's own parameter as the number, list or truth value that it spells, else as text."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text.lower(), text))
    except ValueError, SyntaxError:
        return text
