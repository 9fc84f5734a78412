"""The one way from an image to its scores: trunk, `describe`, `pool` and `classify`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from companion.features.backbones import Backbone, evaluating, timm_name
from companion.features.cache import Features, Rows
from companion.features.pooled import Embeddings
from companion.methods.heads import build_head, require_memory
from companion.methods.spec import Spec
from companion.nn import signed_sqrt
from companion.system.runtime import Runtime

type Described = list[tuple[Tensor, Tensor | None]]


class Network(nn.Module):
    """A backbone and a head. Without `weights`, the former holds nothing until it is loaded."""

    def __init__(self, spec: Spec, runtime: Runtime, weights: Path | None) -> None:
        super().__init__()
        self.spec, self.runtime, self.classes = spec, runtime, spec.classes
        dense = spec.method if spec.method in ("fc", "fc-conv") else None
        with torch.random.fork_rng(devices=[]):
            name = timm_name(spec.backbone)
            self.backbone = Backbone(
                name, spec.image_size, spec.tune, dense, weights, spec.options.second_look
            )
            if weights:  # a saved model is only read, which takes a quarter of the room
                require_memory(spec, self.backbone, runtime.memory)
            torch.default_generator.manual_seed(spec.seed)
            self.head = build_head(spec, self.backbone)
        self.backbone.to(memory_format=runtime.layout)  # type: ignore[call-overload]
        self.requires_grad_(False).eval().to(runtime.device)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(*self.backbone(pixels)) / self.head.temperature

    def sides(self, flip: bool = True) -> tuple[int, ...]:
        """The views that an answer averages."""
        return self.backbone.flips if flip else (0,)

    @contextmanager
    def running(self) -> Iterator[None]:
        """The mode in which the package runs a model: its own precision, and no dropout."""
        with evaluating(self), self.runtime.autocast():
            yield

    def parts(self) -> dict[str, list[nn.Parameter]]:
        """What a stage can train: `backbone`, `attention`, `pooling` and `classifier`."""
        tail = self.backbone.halves()[1].parameters() if self.spec.tune != "head" else []
        return {"backbone": list(tail)} | self.head.parts()

    def features(self, table: pd.DataFrame) -> Features:
        """What the frozen trunk makes of a table's images, from the cache where it has them."""
        return Features(self.backbone, self.runtime, self.spec.resize, table)

    def cached(self, table: pd.DataFrame) -> Features:
        """`features`, with every image checked and in the cache."""
        return self.features(table).check(room=True).fill()

    def describe(self, views: list[Tensor]) -> Described:
        """The descriptors and class token of each view, from what the trunk gave."""
        with self.running():
            return [self.backbone.tail(hidden) for hidden in views]

    def descriptors(self, table: pd.DataFrame) -> Iterator[Tensor]:
        """The backbone's descriptors [B, N, D] for rows of a dataset's table, batch by batch."""
        for views in self.cached(table).stream([0]):
            yield self.describe(views)[0][0].float()

    def pool(self, described: Described) -> Tensor:
        """The mean pooled vector [B, F] of the one or two views that `describe` gave."""
        with self.running():
            first, *others = (self.head.trace(x, token)[0] for x, token in described)
            return first.lerp(others[0], 0.5) if others else first

    def summarize(self, described: Described) -> Tensor:
        """What an image shows, whatever the classes: the class token, or the mean descriptor."""
        found = (
            signed_sqrt((x.relu() if self.backbone.before_relu else x).float().mean(1))
            if token is None
            else token
            for x, token in described
        )
        return F.normalize(torch.stack([F.normalize(one.float()) for one in found]).sum(0))

    @torch.no_grad()
    def summaries(self, features: Features, rows: Rows | None = None) -> Iterator[Tensor]:
        """`summarize`, batch by batch: [B, D], at unit length."""
        for views in features.stream(self.sides(), rows):
            yield self.summarize(self.describe(views))

    @torch.no_grad()
    def vectors(
        self, features: Features, rows: Rows | None = None, flip: bool = True
    ) -> Iterator[Tensor]:
        """Pooled vectors [B, F], batch by batch: the mean of each image's and its mirror's."""
        for views in features.stream(self.sides(flip), rows):
            yield self.pool(self.describe(views))

    def mean_vector(self, features: Features) -> Tensor:
        """The mean of all that `vectors` gives: [F]."""
        return reduce(torch.add, (batch.sum(0) for batch in self.vectors(features))) / len(features)

    def embeddings(self, features: Features, rows: Rows) -> Embeddings:
        """All that `vectors` gives, to be read again."""
        spread = rows[:: max(1, len(rows) // 16)][:16]
        centre = torch.cat(list(self.vectors(features, spread, flip=False))).mean(0)
        return Embeddings(self.vectors(features, rows), len(rows), centre, self.runtime)

    @torch.no_grad()
    def raw_scores(self, features: Features, rows: Rows | None = None, flip: bool = True) -> Tensor:
        """The classifier's scores [images, C], before the temperature, on the CPU."""
        return torch.cat([self.head.classify(v) for v in self.vectors(features, rows, flip)]).cpu()

    def probabilities(self, scores: Tensor) -> Tensor:
        """Scores [..., C] through the temperature and the softmax."""
        return (scores / self.head.temperature.to(scores.device)).softmax(-1)
