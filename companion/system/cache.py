"""The folder of everything that can be computed again, and what is ours in it."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from companion.system.errors import InputError

# The files that the package makes in each part of the cache. The folder may be shared with other
# programs, so nothing else in it is counted or removed.
_HASH = "[0-9a-f]{32}"
_PARTIAL = rf"\.{_HASH}\.partial"
CACHED = {
    "copies": rf"{_HASH}|{_PARTIAL}",
    "features": rf"[^/]+-\d+-{_HASH}/[0-9a-f]{{2}}/({_HASH}-[01]|{_PARTIAL})",
    "models": rf"{_HASH}/(results\.csv|(curves|checkpoints)/[^/]+|{_PARTIAL})",
    "specimens": rf"v\d+-seed\d+/[^/]+/(\d+\.jpg|{_PARTIAL})",
}


def cache_dir() -> Path:
    """The folder of everything that can be computed again: `COMPANION_CACHE`, if it is set."""
    return Path(os.environ.get("COMPANION_CACHE") or "~/.cache/pooling-companion").expanduser()


def weigh_cache(part: str, remove: bool = False) -> int:
    """The bytes of the package's own files in one part of the cache, which `remove` deletes."""
    top, size = cache_dir() / part, 0
    for path in list(top.rglob("*")):
        if re.fullmatch(CACHED[part], path.relative_to(top).as_posix()):
            with suppress(FileNotFoundError):  # a running job renames its partial files
                size += path.stat().st_size
                if remove:
                    path.unlink()
                    with suppress(OSError):  # up to the first folder that isn't empty
                        for folder in path.relative_to(top).parents[:-1]:
                            (top / folder).rmdir()
    return size


def require_disk(folder: Path, needed: int, purpose: str) -> None:
    """Refuse, before the work starts, to write more bytes into `folder` than its disk has free."""
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"Too little disk for {purpose}: it needs {needed / 1e9:.2f} GB in {folder}, and "
            f"{free / 1e9:.2f} GB are free. Point COMPANION_CACHE at a larger disk, run "
            "`companion cache --clear`, or choose a smaller image_size."
        )
