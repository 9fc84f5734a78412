"""Pooled vectors of many images, kept out of main memory: CUB's bilinear ones alone take 3 GB."""

import tempfile
from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from companion.features.cache import Rows, chunks
from companion.system.cache import cache_dir, require_disk
from companion.system.runtime import Runtime

BLOCK_ROWS = 2048
COLUMNS = 2**15  # with more, and one thread, a bfloat16 product on Intel's AMX kills the process


def inner(a: Tensor, b: Tensor) -> Tensor:
    """All inner products of the rows of two matrices, `a @ b.T`, in float32."""
    if not (a.is_cpu and a.dtype == torch.bfloat16):
        return (a @ b.T).float()
    pairs = zip(a.split(COLUMNS, 1), b.split(COLUMNS, 1), strict=True)
    return reduce(torch.add, ((left @ right.T).float() for left, right in pairs))


class Embeddings:
    """`count` vectors, on the GPU if they fit, else in a scratch file that goes with this object.

    They are stored less `centre`, a typical one. All pooled vectors are much alike, and half
    precision would otherwise spend its few digits on what they share.
    """

    def __init__(
        self, batches: Iterable[Tensor], count: int, centre: Tensor, runtime: Runtime
    ) -> None:
        self.count, self.centre, self.runtime = count, centre, runtime
        self.nbytes = len(centre) * runtime.dtype.itemsize
        centred = ((batch - centre).to(runtime.dtype) for batch in batches)
        self.held = torch.cat(list(centred)) if runtime.can_hold(count * self.nbytes) else None
        if self.held is None:
            require_disk(cache_dir(), count * self.nbytes, "the pooled vectors")
            self.file = tempfile.TemporaryFile(dir=cache_dir())  # noqa: SIM115
            for batch in centred:
                self.file.write(batch.cpu().view(torch.uint8).numpy().data)
            self.file.flush()

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()

    def centred(self, rows: Rows) -> Tensor:
        """Some vectors less the centre, in the runtime's precision."""
        if self.held is not None:
            return self.held.index_select(0, self.runtime.send(rows))
        # Mapped anew each time, so that the pages read don't pile up in this process.
        stored = np.memmap(self.file, mode="r", shape=(self.count, self.nbytes))
        return torch.from_numpy(stored[rows]).to(self.runtime.device).view(self.runtime.dtype)

    def blocks(self, stop: int | None = None) -> Iterator[tuple[slice, Tensor]]:
        """The centred vectors before row `stop`, a quarter of a gigabyte at a time."""
        everything = np.arange(self.count if stop is None else stop)
        for rows in chunks(everything, min(BLOCK_ROWS, max(1, 2**28 // self.nbytes))):
            yield slice(rows[0], rows[-1] + 1), self.centred(rows)
