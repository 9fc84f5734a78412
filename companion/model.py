"""A whole model, from image files to class names."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from companion import files
from companion.backbones import Backbone, timm_name
from companion.datasets import Dataset, find_images
from companion.embeddings import Embeddings
from companion.errors import InputError
from companion.features import Features, Rows
from companion.head import Head, require_memory
from companion.methods import Spec
from companion.runtime import Runtime, choose

if TYPE_CHECKING:
    from companion.explain import Explanation

type Paths = str | Path | Iterable[str | Path]
type Described = list[tuple[Tensor, Tensor | None]]


class Model(nn.Module):
    """Backbone, then attention, pooling and classifier. `fit` and `load` make one.

    Called as a module it takes square RGB images [B, 3, S, S] with values in 0..255, where S is
    `backbone.size`, and gives logits [B, C] in the order of `classes`.
    """

    def __init__(self, spec: Spec, runtime: Runtime, weights: Path | None) -> None:
        super().__init__()
        self.spec, self.runtime, self.classes = spec, runtime, spec.classes
        self.curves: list[dict[str, Any]] = []
        dense = spec.method if spec.method in ("fc", "fc-conv") else None
        with torch.random.fork_rng(devices=[]):
            name = timm_name(spec.backbone)
            self.backbone = Backbone(name, spec.image_size, spec.tune, dense, weights)
            if weights:  # a saved model is only read, which takes a quarter of the room
                require_memory(spec, self.backbone, runtime.memory)
            torch.default_generator.manual_seed(spec.seed)
            self.head = Head(spec, self.backbone)
        self.requires_grad_(False).eval().to(runtime.device)

    def __repr__(self) -> str:
        spec = self.spec
        return (
            f"<{spec.method} on {spec.backbone} at {self.backbone.size} px: "
            f"{len(self.classes)} classes, a head of {self.head.megabytes:.3g} MB>"
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(*self.backbone.tail(self.backbone.trunk(pixels))) / self.head.temperature

    @property
    def history(self) -> pd.DataFrame:
        """The learning curves: `stage`, `epoch`, `loss`, `accuracy`, `held_out` and `seconds`."""
        return pd.DataFrame(self.curves)

    def parts(self) -> dict[str, list[nn.Parameter]]:
        """What a stage can train: `backbone`, `attention`, `pooling` and `classifier`."""
        tail = self.backbone.halves()[1].parameters() if self.spec.tune != "head" else []
        return {"backbone": list(tail)} | self.head.parts()

    def features(self, table: pd.DataFrame) -> Features:
        return Features(self.backbone, self.runtime, self.spec.resize, table)

    def cached(self, table: pd.DataFrame) -> Features:
        """`features`, with every image checked and in the cache."""
        return self.features(table).check(room=True).fill()

    def descriptors(self, table: pd.DataFrame) -> Iterator[Tensor]:
        """The backbone's descriptors [B, N, D] for rows of a dataset's table, batch by batch."""
        for (hidden,) in self.cached(table).stream([0]):
            with self.runtime.autocast():
                x = self.backbone.tail(hidden)[0]
            yield x.float()

    @torch.no_grad()
    def embed(
        self, features: Features, rows: Rows | None = None, flip: bool = True
    ) -> Iterator[Tensor]:
        """Pooled vectors [B, F], batch by batch: the mean of each image's and its mirror's."""
        for views in features.stream([0, 1] if flip else [0], rows):
            yield self.pool(self.describe(views))

    def describe(self, views: list[Tensor]) -> Described:
        """The descriptors and class token of each view, from what the trunk gave."""
        with self.runtime.autocast():
            return [self.backbone.tail(hidden) for hidden in views]

    def pool(self, described: Described) -> Tensor:
        """The mean pooled vector [B, F] of the one or two views that `describe` gave."""
        with self.runtime.autocast():
            pooled = [self.head.pool(x, token) for x, token in described]
        return pooled[0].lerp_(pooled[-1], 0.5)

    def embeddings(self, features: Features, rows: Rows) -> Embeddings:
        """All that `embed` gives, to be read again."""
        spread = rows[:: max(1, len(rows) // 16)][:16]
        centre = torch.cat(list(self.embed(features, spread, flip=False))).mean(0)
        return Embeddings(self.embed(features, rows), len(rows), centre, self.runtime)

    @torch.no_grad()
    def raw_scores(self, features: Features, rows: Rows | None = None, flip: bool = True) -> Tensor:
        """The classifier's scores [images, C], before the temperature, on the CPU."""
        return torch.cat([self.head.classify(v) for v in self.embed(features, rows, flip)]).cpu()

    def test_targets(self, data: Dataset) -> NDArray[np.intp]:
        """Each test image's class as this model numbers them."""
        if data.test.empty:
            raise InputError(f"{data.name} has no test images to score.")
        if strangers := sorted(set(data.test["label"]) - set(self.classes)):
            raise InputError(f"{data.name} has classes that this model never learned: {strangers}.")
        return pd.Index(self.classes).get_indexer(data.test["label"])

    def test_scores(self, data: Dataset, flip: bool = True) -> Tensor:
        """`raw_scores` for the test split, whose features are kept in the cache."""
        return self.raw_scores(self.cached(data.test), flip=flip)

    def correct(self, data: Dataset, flip: bool = True) -> NDArray[np.bool_]:
        """For each test image, whether the top class is the true one."""
        return self.test_targets(data) == self.test_scores(data, flip).argmax(1).numpy()

    def score(self, data: Dataset, flip: bool = True) -> float:
        """Top-1 accuracy on the test split, 0..1, by the dataset's protocol.

        The scores of an image and its mirror are averaged, unless `flip` is false.
        """
        return float(np.average(self.correct(data, flip), weights=data.test_weights))

    def predict(self, paths: Paths, top: int = 1) -> pd.DataFrame:
        """A row for each image, in order: `path`, `label` and `probability`.

        `paths` are files or folders. With `top` above 1, the runners-up follow as `label_2`,
        `probability_2` and so on. Nothing is written to the cache.
        """
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}.")
        table = pd.DataFrame({"path": find_images(paths)})
        scores = torch.empty(0, len(self.classes))
        if len(table):
            scores = self.raw_scores(self.features(table.assign(crop=None)).check())
        probabilities = (scores / self.head.temperature.cpu()).softmax(1)
        best = probabilities.topk(min(top, len(self.classes)))
        for place in range(best.indices.shape[1]):
            suffix = f"_{place + 1}" if place else ""
            table[f"label{suffix}"] = [self.classes[i] for i in best.indices[:, place]]
            table[f"probability{suffix}"] = best.values[:, place].double().numpy()
        return table

    def explain(self, path: str | Path, **options: Any) -> Explanation:
        """Maps of where the model looks in one image: see `companion.explain.explain`."""
        from companion.explain import explain

        return explain(self, path, **options)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file that needs nothing else: backbone, head, classes and all."""
        record = {"spec": asdict(self.spec), "curves": self.curves}
        files.write(Path(path).expanduser(), "model", self.state_dict(), record)


def load(path: str | Path, device: str | None = None, precision: str | None = None) -> Model:
    """Open a saved model, on this machine's best device unless another is named."""
    tensors, record = files.read(Path(path).expanduser(), "model")
    model = Model(Spec(**record["spec"]), choose(device, precision), weights=None)
    model.load_state_dict(tensors)
    model.curves = record["curves"]
    return model
