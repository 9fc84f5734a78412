"""Where the chapters are, and how to read one."""

from collections.abc import Sequence
from pathlib import Path

import jupytext
from nbformat import NotebookNode

from companion.book.settings import assigned_names
from companion.errors import unknown

_PACKAGE = Path(__file__).resolve().parents[1]
_BUNDLE = _PACKAGE / "_book"  # where the wheel keeps what a checkout has beside the package


def installed() -> bool:
    """Whether the package came from a wheel, and so is not a checkout."""
    return _BUNDLE.is_dir()


def resources() -> Path:
    """The folder that holds `notebooks/`, `data/` and `docs/`, in a checkout and in a wheel."""
    return _BUNDLE if installed() else _PACKAGE.parent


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


def parameter_names(notebook: NotebookNode) -> list[str]:
    """What a chapter's `parameters` cell declares."""
    cells = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    return [name for cell in cells for name in assigned_names(cell.source)]
