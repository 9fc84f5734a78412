"""Where the package keeps its files, and how it writes them."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from companion.errors import InputError


def cache_dir() -> Path:
    """The folder of everything that can be computed again: `COMPANION_CACHE`, if it is set."""
    return Path(os.environ.get("COMPANION_CACHE") or "~/.cache/pooling-companion").expanduser()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def stamp(path: Path) -> tuple[int, ...]:
    """What changes whenever a file does, for remembering its content within one process."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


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
