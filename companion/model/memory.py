"""What a model remembers of its training images, to tell what is new to it and what is not."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from companion.datasets import Dataset
from companion.features.cache import chunks
from companion.model.network import Network

REFERENCES = 4096  # the most training images whose summaries are kept
FLAGGED = 0.05  # the share of new images of the model's own classes that count as unfamiliar


class Memory(NamedTuple):
    """A distance is 1 less the cosine between an image's summary and the nearest reference."""

    references: Tensor  # [R, D]: `Network.summarize` of some training images
    limits: Tensor  # [2]: the distances under which an image is a copy, and over which unfamiliar
    digests: Tensor  # [n]: 60 bits of each training file's digest

    def distances(self, summaries: Tensor) -> Tensor:
        return 1 - (summaries.cpu() @ self.references.float().T).amax(1)

    def unfamiliar(self, summaries: Tensor) -> Tensor:
        return self.distances(summaries) > self.limits[1]

    def holds(self, contents: Iterable[str]) -> NDArray[np.bool_]:
        """Which of these digests are those of training files."""
        return torch.isin(_shorten(contents), self.digests).numpy()


def _shorten(contents: Iterable[str]) -> Tensor:
    return torch.tensor([int(content[:15], 16) for content in contents], dtype=torch.int64)


def remember(model: Network, data: Dataset) -> Memory:
    """Each scene's distance to the other scenes stands for that of a new image to all of them."""
    train = data.train
    features = model.features(train)
    contents = pd.Series(features.contents, dtype=object)
    groups = train.get("group", contents).astype(object).fillna(contents)
    scenes = train[~groups.duplicated()].sample(frac=1, random_state=0)
    turns = scenes.groupby("target").cumcount()  # so that the limit spares the small classes
    rows = np.sort(turns.sort_values(kind="stable").index[:REFERENCES].to_numpy())
    references = torch.cat([*model.summaries(features, rows)]).cpu()
    # The largest cosine is a reference's own.
    cosines = (references[some] @ references.T for some in chunks(np.arange(len(rows)), 512))
    apart = 1 - torch.cat([c.topk(min(2, len(rows))).values[:, -1] for c in cosines])
    apart, rank = apart.sort().values, math.ceil((1 - FLAGGED) * (len(rows) + 1))
    limits = torch.stack([apart.median() / 8, apart[min(rank, len(rows)) - 1]])
    return Memory(references.half(), limits, _shorten(contents))
