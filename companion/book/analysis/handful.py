"""Few enough images for a chapter to hold as plain tensors, and to train on by hand."""

from collections.abc import Iterator

import torch
from pandas import DataFrame
from torch import Tensor

from companion.datasets import Dataset
from companion.model.model import Model

CLASSES, PER_CLASS = 16, 30


def handful(data: Dataset) -> Dataset:
    """The first classes, with their first images in each split. A small set comes back itself."""
    few = data.subset(min(CLASSES, len(data.classes)), PER_CLASS)
    return data if len(few.table) == len(data.table) else few


def both_views(model: Model, table: DataFrame) -> Iterator[Tensor]:
    """What a model's pooling sees of each image in turn, and of its mirror: [2, N, D]."""
    for views in model.cached(table).stream(model.sides()):
        seen = [model.head.descriptors(x.float()) for x, _ in model.describe(views)]
        yield from torch.stack(seen, 1)
