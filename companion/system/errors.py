"""The error for input that the user can put right."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """A file or a setting is wrong. The message names it, the cause and the way out."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return [f"InputError: {self}"]


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the nearest right one."""
    known = list(choices)
    nearest = get_close_matches(str(name).lower(), known, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")


def listing(faults: Sequence[str], most: int = 100) -> str:
    """An indented line for each of the first faults, to end an error message."""
    rest = [f"and {len(faults) - most:,} more"] if len(faults) > most else []
    return "".join(f"\n  {line}" for line in [*faults[:most], *rest])
