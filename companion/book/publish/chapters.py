"""How the chapters' files are found, read, written and copied."""

import json
import shutil
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import jupytext
from nbformat import NotebookNode
from nbformat.v4.rwbase import split_lines

from companion.book.home import resources
from companion.book.settings import assigned_names
from companion.system.errors import unknown
from companion.system.files import atomic
from companion.system.outputs import writing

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
    """A chapter's notebook, from either file of its pair."""
    return jupytext.read(path)


def write(notebook: NotebookNode, path: Path) -> None:
    """Save an executed notebook without its widgets, which are dead once the kernel is gone.

    Their state would also stop GitHub from rendering it. A slider keeps its HTML and its picture;
    a progress bar, which has neither, goes.
    """
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        for output in list(cell.get("outputs", ())):
            if output.get("data", {}).pop(WIDGET_VIEW, None) and "text/html" not in output.data:
                cell.outputs.remove(output)
    # nbformat would sort the keys of a cell's metadata. jupytext would then find that the pair
    # differs, and refuse to open a notebook that is newer than its script.
    text = json.dumps(split_lines(deepcopy(notebook)), indent=1, ensure_ascii=False)
    with writing(path) as scratch:
        scratch.write_text(f"{text}\n", encoding="utf-8")


def copy_to(folder: Path) -> None:
    """Copy the chapters and the manual into `folder`, leaving alone whatever is already there."""
    pairs = [(path.with_suffix(".ipynb"), path) for path in find()]
    patterns = ("*.md", "data/*.md", "docs/**/*.*")
    pages = [(path,) for pattern in patterns for path in resources().glob(pattern)]
    for sources in [*pairs, *pages]:
        targets = [folder / source.relative_to(resources()) for source in sources]
        # A fresh script beside an edited notebook would replace its cells when jupytext opens it.
        if not any(target.exists() for target in targets):
            for source, target in zip(sources, targets, strict=True):
                with atomic(target) as scratch:
                    shutil.copyfile(source, scratch)


def parameter_names(notebook: NotebookNode) -> list[str]:
    """What a chapter's `parameters` cell declares."""
    cells = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    return [name for cell in cells for name in assigned_names(cell.source)]
