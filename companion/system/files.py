"""Files that appear whole, and names for their content."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block ends well.

    An earlier file passes on its mode, and a symbolic link is written through. Unless it is
    `durable`, which waits for the disk, a power cut can leave the new file full of zeros.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch, replaces = path.with_name(f".{uuid.uuid4().hex}.partial"), path.exists()
    try:
        scratch.touch(0o600 if replaces else 0o666)
        yield scratch
        if durable:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        if replaces:
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def stamp(path: Path) -> tuple[int, ...]:
    """What changes whenever a file does, for remembering its content within one process."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def fingerprint(*facts: object) -> str:
    """A short name for some values, by their `repr`, and for the bytes of any memory views."""
    hasher = hashlib.sha256()
    for fact in facts:
        hasher.update(fact if isinstance(fact, memoryview) else repr(fact).encode())
    return hasher.hexdigest()[:32]


def legible(text: str) -> str:
    r"""Text from file names as valid Unicode: a byte that is not UTF-8 is spelled out, as \xe9."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
