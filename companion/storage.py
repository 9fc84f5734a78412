"""Where the package keeps its files, and how it writes them."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from companion.errors import InputError

# The files that the package makes in each part of the cache. The folder may be shared with other
# programs, so nothing else in it is counted or removed.
_HASH = "[0-9a-f]{32}"
_PARTIAL = rf"\.{_HASH}\.partial"
CACHED = {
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


def spare(inputs: Iterable[str | Path], outputs: Iterable[Path]) -> None:
    """Refuse to write over an input, by whatever name or link it is reached."""

    def identity(path: str | Path) -> tuple[int, int]:
        status = Path(path).stat()
        return status.st_dev, status.st_ino

    if existing := [path for path in outputs if path.exists()]:
        read = {identity(path) for path in inputs if Path(path).exists()}
        for path in existing:
            if identity(path) in read or not path.is_file():
                cause = "one of this command's inputs" if path.is_file() else "not a plain file"
                raise InputError(f"{path} is {cause}, and stays as it is. Choose another output.")


def require_writable(*folders: Path) -> None:
    """Find out now, and not after hours of training, that a folder can't be made or written in."""
    for folder in folders:
        nearest = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise InputError(
                f"Nothing can be written in {nearest} ({error.strerror}). Choose another output."
            ) from None
