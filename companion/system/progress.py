"""Notes, and progress bars: a line of text, in a terminal and in a notebook."""

import io
import os
import sys
import time
from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import Any

from tqdm import tqdm

from companion.system.files import legible

PATIENCE = 2.0  # seconds


def progress[T](items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    """Iterate, with a bar in the first process once the work has taken long.

    tqdm's own `delay` won't do: it would give a notebook an output for every loop, however short.
    """
    total = total or length_hint(items) or None
    began, rest = time.monotonic(), iter(items)
    for done, item in enumerate(rest, 1):
        yield item
        if time.monotonic() - began > PATIENCE and os.environ.get("RANK", "0") == "0":
            bar = _NotebookBar if _in_notebook() else tqdm
            yield from bar(rest, what, total, leave=False, initial=done, mininterval=1)


def note(text: str) -> None:
    """Tell the user, once for all processes, of something that was put right on the way."""
    if os.environ.get("RANK", "0") == "0":
        print(legible(text), file=sys.stderr)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _NotebookBar(tqdm):
    """An output that rewrites itself, and ends empty. A widget would be saved, and reopen dead."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        from IPython.display import display

        self.output = display({"text/plain": ""}, raw=True, display_id=True)
        super().__init__(*arguments, file=io.StringIO(), ncols=80, ascii=False, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        self.output.update({} if msg == "" else {"text/plain": str(self)}, raw=True)
        return True
