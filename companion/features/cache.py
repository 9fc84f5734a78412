"""The trunk's output for a table of images, computed once for each image and flip.

Each is one raw file, named after everything that could change it, renamed into place when whole,
and ending in a checksum. So the cache needs no index and no lock, and is never stale or damaged.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from xxhash import xxh3_64_digest as checksum

from companion.datasets.images import check_image, digest, digests, each, read_view
from companion.features.backbones import Backbone, evaluating
from companion.system.cache import cache_dir, require_disk
from companion.system.errors import InputError
from companion.system.files import atomic, fingerprint
from companion.system.processes import from_first, share, wait_for_all
from companion.system.progress import progress
from companion.system.runtime import Runtime

VERSION = 3  # raise it with any change to decoding, resizing or the files' layout
type Rows = NDArray[np.intp]


def weight_bytes(module: nn.Module) -> list[memoryview]:
    """A module's whole state, for `fingerprint`."""
    tensors = (tensor.cpu().reshape(-1) for tensor in module.state_dict().values())
    return [tensor.view(torch.uint8).numpy().data for tensor in tensors]


def chunks(rows: Rows, size: int) -> list[Rows]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


class Features:
    """What `backbone.trunk` makes of each row of `table`, plain (flip 0) and mirrored (flip 1).

    A backbone that takes a second look has no mirror, and `read` gives that look for either flip.
    """

    def __init__(
        self, backbone: Backbone, runtime: Runtime, resize: str, table: pd.DataFrame
    ) -> None:
        self.backbone, self.runtime, self.resize = backbone, runtime, resize
        self.flips = backbone.flips
        self.paths, self.crops = list(table["path"]), list(table["crop"])
        self.contents = digests(self.paths)
        self.names = [
            fingerprint(content, crop and tuple(map(float, crop)))
            for content, crop in zip(self.contents, self.crops, strict=True)
        ]
        self.prefix = f"{backbone.name}-{backbone.size}-"
        self.similar = list(cache_dir().glob(f"features/{self.prefix}*"))
        half = torch.bfloat16 if runtime.dtype == torch.bfloat16 else torch.float16
        self.dtype = half if backbone.cut else torch.uint8  # with no trunk, these are the pixels
        self.nbytes = math.prod(backbone.hidden_shape) * self.dtype.itemsize
        self.batch = max(1, runtime.pixels // backbone.look**2)
        self.held, self.slots = torch.empty(0), np.full(len(self), -1)  # see `hold`

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def source(self) -> str:
        """A name for the trunk's weights and the way it is run. Checkpoints are named after it."""
        backbone, runtime = self.backbone, self.runtime
        facts = 1, backbone.name, backbone.cut, backbone.size, self.resize, runtime.precision
        weights, looks = (
            weight_bytes(backbone.halves()[0]),
            ["glance", backbone.look] * backbone.second_look,
        )
        return self.prefix + fingerprint(*facts, runtime.device.type, *looks, *weights)

    @cached_property
    def folder(self) -> Path:
        """Where the files lie. A hook could do anything, so a trunk that has one shares nothing."""
        trunk = self.backbone.halves()[0]
        hooked = any(layer._forward_hooks or layer._forward_pre_hooks for layer in trunk.modules())
        name = fingerprint(VERSION, self.source, repr(trunk), hooked and uuid4())
        self.similar = [cache_dir() / "features" / f"{self.prefix}{name}"]
        return self.similar[0]

    def _file(self, row: int, flip: int, folder: Path | None = None) -> Path:
        return (folder or self.folder) / self.names[row][:2] / f"{self.names[row]}-{flip}"

    def _has(self, row: int, flips: Sequence[int]) -> bool:
        # Hashing the trunk takes as long as running it, so a new image is ruled out without.
        return self.slots[row] >= 0 or (
            any(self._file(row, flips[0], folder).exists() for folder in self.similar)
            and all(self._file(row, flip).exists() for flip in flips)
        )

    def _decode(self, row: int) -> NDArray[np.uint8]:
        view = read_view(self.paths[row], self.crops[row], self.backbone.size, self.resize)
        if digest(self.paths[row]) != self.contents[row]:  # or its features would bear the old name
            raise InputError(f"{self.paths[row]} changed while it was being read. Run this again.")
        return np.asarray(view)

    def _pixels(self, batches: list[Rows]) -> Iterator[Tensor]:
        """Decode in threads, two batches ahead of the network. Pillow releases the GIL."""
        with ThreadPoolExecutor(max(2, torch.get_num_threads())) as pool:
            queue: deque[list[Future]] = deque()
            for position in range(len(batches)):
                for rows in batches[position + len(queue) : position + 3]:
                    queue.append([pool.submit(self._decode, row) for row in rows])
                pixels = torch.from_numpy(np.stack([job.result() for job in queue.popleft()]))
                yield pixels.to(self.runtime.device).movedim(-1, 1)

    @torch.no_grad()
    def _compute(self, pixels: Tensor, flips: Sequence[int]) -> list[Tensor]:
        with evaluating(self.backbone), self.runtime.autocast():
            views = [hidden.to(self.dtype) for hidden in self.backbone.views(pixels, flips)]
        if not all(hidden.sum(dtype=torch.float32).isfinite() for hidden in views):
            raise InputError(
                f"The activations of {self.backbone.name} do not fit in {self.dtype}. "
                "Check its weights, or pass precision='bfloat16'."
            )
        return views

    def missing(self, rows: Rows | None = None) -> Rows:
        """The rows that are not in the cache yet, with one row for identical images."""
        distinct = {self.names[row]: row for row in (range(len(self)) if rows is None else rows)}
        return np.array(
            [r for r in distinct.values() if not self._has(r, self.flips)], dtype=np.intp
        )

    def check(self, room: bool = False) -> Features:
        """Refuse any image that won't decode and, with `room`, a disk that can't hold them all."""
        missing = self.missing()
        if room and len(missing):
            require_disk(
                self.folder, len(missing) * len(self.flips) * self.nbytes, "the feature cache"
            )
        each(check_image, [self.paths[row] for row in missing], "Checking images")
        return self

    def fill(self, rows: Rows | None = None) -> Features:
        """Compute and keep whatever is missing of `rows`, by default all."""
        self._store(self.missing(rows))
        return self

    def fill_together(self, rows: Rows) -> None:
        """`fill`, split among the processes. Then each adds what its own disk still lacks."""
        self._store(from_first(self.missing(rows))[share()])
        wait_for_all()
        self.fill(rows)

    def _store(self, rows: Rows) -> None:
        batches = chunks(rows, self.batch)
        for batch, pixels in zip(progress(batches, "Features"), self._pixels(batches), strict=True):
            # Another notebook may have got there first.
            todo = [i for i, row in enumerate(batch) if not self._has(row, self.flips)]
            flips = [
                flip for flip in self.flips if not all(self._has(row, [flip]) for row in batch)
            ]
            for flip, hidden in zip(
                flips, self._compute(pixels[todo], flips) if todo else (), strict=False
            ):
                # Channels-last, so that a descriptor's numbers lie together, as a token's do.
                hidden = hidden.movedim(1, -1) if hidden.ndim == 4 else hidden
                for row, one in zip(batch[todo], hidden.contiguous().cpu(), strict=True):
                    raw = one.view(torch.uint8).numpy().data
                    with atomic(self._file(row, flip), durable=False) as scratch:
                        scratch.write_bytes(b"".join([raw, checksum(raw)]))

    def hold(self, rows: Rows) -> None:
        """Keep these cached rows on the GPU, if they fit, to be read from there from now on."""
        views = len(self.flips)
        fits = self.runtime.can_hold(views * len(rows) * self.nbytes)
        if (self.slots[rows] >= 0).all() or not fits:
            return
        shape = views * len(rows), self.nbytes // self.dtype.itemsize
        self.held = torch.empty(shape, dtype=self.dtype, device=self.runtime.device)
        for slots in chunks(np.arange(len(self.held)), max(1, 2**24 // self.nbytes)):
            self.held[slots[0] : slots[-1] + 1] = self._load(rows[slots // views], slots % views)
        self.slots[:] = -1
        self.slots[rows] = views * np.arange(len(rows))

    def _load(self, rows: Rows, flips: Sequence[int] | NDArray) -> Tensor:
        raw = torch.empty(len(rows), self.nbytes, dtype=torch.uint8)
        for target, row, flip in zip(raw.numpy(), rows, flips, strict=True):
            if not self._read_into(target, row, flip):
                self._file(row, flip).unlink(missing_ok=True)
                self._store(np.array([row]))
                if not self._read_into(target, row, flip):
                    raise InputError(f"The disk of {self.folder} does not keep what is written.")
        return raw.view(self.dtype)

    def _read_into(self, target: NDArray, row: int, flip: int) -> bool:
        """False if the entry is damaged, as a crash can leave it, or gone."""
        with suppress(FileNotFoundError), self._file(row, flip).open("rb") as file:
            return file.readinto(target) == self.nbytes and file.read() == checksum(target.data)
        return False

    def read(self, rows: Rows, flips: Sequence[int] | NDArray) -> Tensor:
        """A batch from the cache, with one flip for each row."""
        flips = np.asarray(flips) % len(self.flips)
        if (self.slots[rows] >= 0).all():
            hidden = self.held.index_select(0, self.runtime.send(self.slots[rows] + flips))
        else:
            hidden = self._load(rows, flips).to(self.runtime.device)
        shape = self.backbone.hidden_shape
        if len(shape) == 3:
            hidden = hidden.view(-1, *shape[1:], shape[0]).movedim(-1, 1)
        return self._widen(hidden.view(-1, *shape))

    def _widen(self, hidden: Tensor) -> Tensor:
        return hidden.to(self.runtime.dtype) if hidden.is_floating_point() else hidden

    def stream(self, flips: Sequence[int], rows: Rows | None = None) -> Iterator[list[Tensor]]:
        """Batches in order, a tensor for each flip. What isn't cached is computed and not kept."""
        # A head is cheap, and fc6 costs little more for many images than reading its weights does.
        least = 64 if self.backbone.dense else 16
        size = self.batch if self.backbone.cut < 2 else max(self.batch, least)
        batches = chunks(np.arange(len(self)) if rows is None else rows, size)
        cached = [all(self._has(row, flips) for row in batch) for batch in batches]
        pixels = self._pixels([b for b, here in zip(batches, cached, strict=True) if not here])
        for batch, here in zip(progress(batches, "Images"), cached, strict=True):
            if here:
                yield [self.read(batch, [flip] * len(batch)) for flip in flips]
            else:
                parts = [self._compute(part, flips) for part in next(pixels).split(self.batch)]
                yield [self._widen(torch.cat(views)) for views in zip(*parts, strict=True)]
