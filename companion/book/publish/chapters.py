"""How the chapters' files are found, read, written and copied."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jupytext
import nbformat
from nbformat import NotebookNode
from nbformat.sign import NotebookNotary

from companion.book.home import resources
from companion.book.settings import assigned_names
from companion.system.errors import unknown
from companion.system.files import atomic, fingerprint
from companion.system.outputs import untouched, writing
from companion.system.progress import note

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def find(chapters: Sequence[str | int] = ()) -> list[Path]:
    """The files of these chapters, or of all. Each is a number, a name or a notebook's path."""
    sources = {path.stem: path for path in sorted(resources().glob("notebooks/[0-9][0-9]_*.py"))}
    numbered = {name[:2]: path for name, path in sources.items()}
    found = []
    for chapter in map(str, chapters):
        path = Path(chapter)
        if path.suffix in (".py", ".ipynb") and path.is_file():
            found.append(path)
        elif source := numbered.get(chapter.zfill(2)) or sources.get(chapter):
            found.append(source)
        else:
            raise unknown("chapter", chapter, sources)
    return list(dict.fromkeys(found or sources.values()))


def read(path: Path) -> NotebookNode:
    """A chapter's notebook, from its source or from its executed file."""
    return jupytext.read(path)


def write(notebook: NotebookNode, path: Path) -> None:
    """Save an executed notebook. The state of widgets would stop GitHub from rendering it."""
    notebook.metadata.pop("widgets", None)
    _drop_dead_outputs(notebook)
    with writing(path) as scratch:
        nbformat.write(notebook, scratch)


def before_save(model: dict[str, Any], **_: Any) -> None:
    """JupyterLab's hook. A widget that is saved without its state would reopen as an error."""
    if model.get("type") == "notebook" and "widgets" not in model["content"]["metadata"]:
        _drop_dead_outputs(model["content"])


def _drop_dead_outputs(notebook: dict[str, Any]) -> None:
    """Widgets, such as the bar of a library's download, and our own bars, which end empty."""
    for cell in notebook["cells"]:
        for output in list(cell.get("outputs", ())):
            if output.get("data") == {} or WIDGET_VIEW in output.get("data", ()):
                cell["outputs"].remove(output)


def stand_alone(notebook: NotebookNode) -> None:
    """Let a notebook do without its source.

    Paired with that, it would open or not by the files' times, which git resets. It gets the
    source's parameters cell instead, against which `read_parameters` checks an edited one.
    """
    notebook.metadata.pop("jupytext", None)
    notebook.metadata.setdefault("companion", {"parameters": _parameters(notebook)})


def copy_to(folder: Path) -> None:
    """Copy the executed chapters and the manual into `folder`, and spare what has been edited."""
    if folder.resolve() == resources():
        return
    for source in find():
        _copy_chapter(source.with_suffix(".ipynb"), folder / "notebooks" / f"{source.stem}.ipynb")
    for pattern in ("*.md", "data/*.md", "docs/**/*.*"):
        for source in resources().glob(pattern):
            target = folder / source.relative_to(resources())
            if not target.exists() or untouched(target):
                with writing(target) as scratch:
                    shutil.copyfile(source, scratch)


def _copy_chapter(source: Path, target: Path) -> None:
    notebook = nbformat.read(source, 4)
    stand_alone(notebook)
    notebook.metadata.companion["copied"] = edition = _edition(notebook)
    if target.exists():
        try:
            theirs = nbformat.read(target, 4)
        except ValueError, nbformat.ValidationError:
            return
        copied = theirs.metadata.get("companion", {}).get("copied")
        if copied == edition:
            return
        if copied != _edition(theirs):
            note(
                f"{target} is older than the book's and may hold your edits. Delete it to renew it."
            )
            return
    with atomic(target) as scratch:
        nbformat.write(notebook, scratch)
    # As `jupyter trust` does, so that the book's own sliders work before the chapter is run.
    with NotebookNotary() as notary:
        notary.sign(nbformat.read(target, 4))


def _edition(notebook: NotebookNode) -> str:
    """Changes with the text and the code, but not by running them."""
    return fingerprint(*(cell.source for cell in notebook.cells if cell.source))


def parameter_names(notebook: NotebookNode) -> list[str]:
    """What a chapter's `parameters` cell declares."""
    return assigned_names(_parameters(notebook))


def _parameters(notebook: NotebookNode) -> str:
    cells = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    return "\n".join(cell.source for cell in cells)
