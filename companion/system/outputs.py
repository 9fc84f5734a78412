"""Outputs replace only our own earlier ones, and are refused before the work starts."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from companion.system.cache import cache_dir
from companion.system.errors import InputError
from companion.system.files import atomic, fingerprint


def _receipt(path: Path) -> Path:
    return cache_dir() / "receipts" / fingerprint(str(path.resolve()))


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`atomic`, for a file that people edit. A receipt in the cache tells `claim` if they did."""
    with atomic(path) as scratch:
        yield scratch
    with suppress(OSError), atomic(_receipt(path)) as scratch:  # the cache may be read-only
        scratch.write_bytes(_digest(path))


def untouched(path: Path) -> bool:
    """Whether a file is known to be as `writing` left it."""
    return _receipt(path).exists() and _receipt(path).read_bytes() == _digest(path)


def claim(outputs: Mapping[Path, bytes], force: bool = False) -> None:
    """Refuse an output that can't be written, or would replace a file that we did not make.

    Each comes with a pattern that the beginning of our own earlier output matches.
    """
    require_writable(*{(path.resolve() if path.is_symlink() else path).parent for path in outputs})
    for path, ours in outputs.items():
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file. Choose another output.")
        if force or not path.exists() or not path.stat().st_size:
            continue
        with path.open("rb") as file:
            content, receipt = file.read(2**24), _receipt(path)
        if not re.search(ours, content, re.DOTALL):
            cause = "is not an earlier output of this command"
        elif receipt.exists() and receipt.read_bytes() != _digest(path):
            cause = "has been edited since it was written"
        else:
            continue
        raise InputError(
            f"{path} {cause}, and stays as it is. Choose another output, or replace it with "
            "--force (force=True in Python)."
        )


def spare(inputs: Iterable[str | Path], outputs: Iterable[Path]) -> None:
    """Refuse to write over an input, by whatever name or link it is reached."""

    def identity(path: str | Path) -> tuple[int, int]:
        status = Path(path).stat()
        return status.st_dev, status.st_ino

    if existing := [path for path in outputs if path.exists()]:
        read = {identity(path) for path in inputs if Path(path).exists()}
        for path in existing:
            if identity(path) in read:
                raise InputError(
                    f"{path} is one of this command's inputs, and stays as it is. "
                    "Choose another output."
                )


def require_writable(*folders: Path) -> None:
    """Find out now, and not after hours of training, that a folder can't be made or written in."""
    for folder in sorted(folders):
        nearest = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
        try:  # not with tempfile, which on Windows answers a refusal by trying two billion names
            (probe := nearest / f".{uuid.uuid4().hex}.partial").touch(exist_ok=False)
            probe.unlink()
        except OSError as error:
            raise InputError(
                f"Nothing can be written in {nearest} ({error.strerror}). Choose another output."
            ) from None
