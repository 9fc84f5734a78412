"""Cached descriptors of the frozen backbone, in batches for a chapter's own training loop."""

import copy
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from companion import results
from companion.book.study import Study
from companion.datasets import Dataset
from companion.features.backbones import fetch_weights
from companion.features.cache import chunks
from companion.methods.spec import specify
from companion.model.model import Model
from companion.system.runtime import choose

BATCH = 32


class Feed:
    """A table's images as descriptors [B, N, D] in float32, and their classes [B], on the device.

    The descriptors are VGG's before its ReLU, times `scale`. Only a batch is in memory at a time.
    """

    def __init__(self, model: Model, table: pd.DataFrame, scale: float = 1.0) -> None:
        self.model, self.table, self.scale = model, table, scale
        self.features, self.targets = model.cached(table), table["target"].to_numpy(np.int64)
        self.device, self.resize = model.runtime.device, model.spec.resize

    def __len__(self) -> int:
        return len(self.table)

    def _batch(self, rows: np.ndarray, flips: np.ndarray) -> tuple[Tensor, Tensor]:
        ((x, _),) = self.model.describe([self.features.read(rows, flips)])
        return x.float() * self.scale, self.model.runtime.send(self.targets[rows])

    def take(self, rows: pd.DataFrame) -> tuple[Tensor, Tensor]:
        """Some rows of the table, as one batch."""
        positions = self.table.index.get_indexer(rows.index)
        return self._batch(positions, np.zeros_like(positions))

    def shuffled(self) -> Iterator[tuple[Tensor, Tensor]]:
        """One epoch. PyTorch's generator draws the order, and which images are mirrored."""
        for rows in chunks(torch.randperm(len(self)).numpy(), BATCH):
            yield self._batch(rows, torch.randint(2, (len(rows),)).numpy())

    def mislabelled(self) -> Feed:
        """The same images with their classes dealt out at random, as a control."""
        twin = copy.copy(self)
        twin.targets = self.targets[torch.randperm(len(self)).numpy()]
        return twin

    def sample(self, count: int) -> Tensor:
        """About `count` random descriptors [S, D], as many from each image."""
        each = -(-count // len(self))
        drawn = (x[:, torch.randperm(x.shape[1])[:each].tolist()] for x, _ in self.shuffled())
        return torch.cat(list(drawn)).flatten(0, 1)

    @torch.no_grad()
    def map(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """What `function` makes of the descriptors, for every image in order, on the CPU."""
        batches = chunks(np.arange(len(self)), BATCH)
        return torch.cat([function(self._batch(rows, 0 * rows)[0]).cpu() for rows in batches])


def feeds(study: Study) -> tuple[Feed, Feed]:
    """The training and the test images, scaled alike to a mean square of about one."""
    data, s = study.data, study.settings
    spec = specify(data, "gap", backbone=s.backbone, image_size=s.image_size)
    model = Model(spec, choose(s.device, None), fetch_weights(spec.backbone))
    train = Feed(model, data.train)
    spread = train.take(data.train.iloc[:: max(1, len(train) // BATCH)])[0]
    train.scale = spread.square().mean().clamp_min(1e-12).rsqrt().item()
    return train, Feed(model, data.test, train.scale)


def grade(scores: Tensor, data: Dataset) -> dict[str, float]:
    """The `accuracy`, `low` and `high` of class scores [images, C] for the test images."""
    right = scores.argmax(1).cpu().numpy() == data.test["target"].to_numpy()
    return results.accuracy(right, data.test_weights, data.groups("test"))
