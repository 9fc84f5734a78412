"""Notes, and progress bars: text in a terminal, and a widget in a notebook."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from operator import length_hint

from tqdm.auto import tqdm

from companion.system.files import legible

PATIENCE = 2.0  # seconds


def progress[T](items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    """Iterate, with a bar in the first process once the work has taken long.

    tqdm's own `delay` won't do. In a notebook it builds widgets for every loop, however short, and
    shows a red bar for one that is left early.
    """
    total = total or length_hint(items) or None
    began, rest = time.monotonic(), iter(items)
    for done, item in enumerate(rest, 1):
        yield item
        if time.monotonic() - began > PATIENCE and os.environ.get("RANK", "0") == "0":
            yield from tqdm(rest, what, total, leave=False, initial=done, mininterval=1)


def note(text: str) -> None:
    """Tell the user, once for all processes, of something that was put right on the way."""
    if os.environ.get("RANK", "0") == "0":
        print(legible(text), file=sys.stderr)
