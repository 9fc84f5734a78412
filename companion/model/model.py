"""A whole model, from image files to class names."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from companion.datasets import Box, Dataset
from companion.datasets.decoding import Source
from companion.datasets.finding import Images, gather
from companion.datasets.images import attempt, check_image, each
from companion.datasets.table import PATHS
from companion.methods.options import Count, checked
from companion.methods.spec import Spec
from companion.model import compress, file
from companion.model.explain import Explanation, explain
from companion.model.export import export
from companion.model.memory import Memory
from companion.model.network import Network
from companion.system.errors import InputError
from companion.system.files import legible
from companion.system.progress import note
from companion.system.runtime import Runtime, choose


class Model(Network):
    """Backbone, then attention, pooling and classifier. `fit` and `load` make one.

    Called as a module it takes square RGB images [B, 3, S, S] with values in 0..255, where S is
    `backbone.size`, and gives logits [B, C] in the order of `classes`.
    """

    def __init__(self, spec: Spec, runtime: Runtime, weights: Path | None) -> None:
        super().__init__(spec, runtime, weights)
        self.curves: list[dict[str, Any]] = []
        self.name = spec.method  # or `auto`, if that is what was asked for
        self.memory: Memory | None = None

    def __repr__(self) -> str:
        spec = self.spec
        return (
            f"<{self.name} on {spec.backbone} at {self.backbone.look} px: "
            f"{len(self.classes)} classes, a head of {self.head.megabytes:.3g} MB>"
        )

    @property
    def history(self) -> pd.DataFrame:
        """The learning curves: `stage`, `epoch`, `loss`, `accuracy`, `held_out` and `seconds`."""
        return pd.DataFrame(self.curves)

    def test_targets(self, data: Dataset) -> NDArray[np.intp]:
        """Each test image's class as this model numbers them."""
        if data.test.empty:
            raise InputError(f"{data.name} has no test images to score.")
        if strangers := sorted(set(data.test["label"]) - set(self.classes)):
            raise InputError(f"{data.name} has classes that this model never learned: {strangers}.")
        return pd.Index(self.classes).get_indexer(data.test["label"])

    def test_scores(self, data: Dataset, flip: bool = True) -> Tensor:
        """`raw_scores` for the test split, whose features are kept in the cache."""
        features = self.cached(data.test)
        memory = None if data.protocol.benchmark else self.memory  # an official split stands
        if memory and (seen := memory.holds(features.contents).sum()):
            note(f"The model was trained on {seen:,} of these {len(features):,} test images.")
        return self.raw_scores(features, flip=flip)

    def trained_on(self, table: pd.DataFrame) -> NDArray[np.bool_]:
        """Which of a table's images are training files or close copies. Format 1 can't tell."""
        if self.memory is None:
            return np.zeros(len(table), bool)
        features = self.cached(table)
        distances = torch.cat([*map(self.memory.distances, self.summaries(features))])
        return self.memory.holds(features.contents) | (distances < self.memory.limits[0]).numpy()

    def correct(self, data: Dataset, flip: bool = True) -> NDArray[np.bool_]:
        """For each test image, whether the top class is the true one."""
        return self.test_targets(data) == self.test_scores(data, flip).argmax(1).numpy()

    def score(self, data: Dataset, flip: bool = True) -> float:
        """Top-1 accuracy on the test split, 0..1, by the dataset's protocol.

        The scores of an image and its mirror are averaged, unless `flip` is false.
        """
        return float(np.average(self.correct(data, flip), weights=data.test_weights))

    @torch.no_grad()
    def predict(self, paths: Images, top: int = 1, skip_unreadable: bool = False) -> pd.DataFrame:
        """A row for each image, in order: `path`, `label`, `probability` and `unfamiliar`.

        An `unfamiliar` image lies further from the training images than 19 in 20 new ones of the
        model's classes do. Nothing is written to the cache.

        Args:
            paths: Files, folders, PIL images, or a DataFrame with `path`, whose index is kept.
            top: Above 1, the runners-up follow as `label_2`, `probability_2` and so on.
            skip_unreadable: A file that can't be read gets its cause in a column `error`, and no
                label. Otherwise one error lists all such files, and none is labelled.
        """
        top = min(checked("top", top, Count), len(self.classes))
        rows = gather(paths, must_exist=not skip_unreadable)
        faults = (attempt if skip_unreadable else each)(
            check_image, [*rows["path"]], "Checking images"
        )
        sound = np.flatnonzero([fault is None for fault in faults])
        ranked, chances = np.full((len(rows), top), -1), np.full((len(rows), top), np.nan)
        unfamiliar, done = pd.array([None] * len(rows), "boolean"), 0
        for views in self.features(rows.iloc[sound]).stream(self.sides()):
            described, some = self.describe(views), sound[done : done + len(views[0])]
            best = self.probabilities(self.head.classify(self.pool(described))).topk(top)
            ranked[some], chances[some], done = (
                best.indices.cpu(),
                best.values.cpu(),
                done + len(some),
            )
            if self.memory:
                unfamiliar[some] = self.memory.unfamiliar(self.summarize(described)).numpy()

        names = [
            p if isinstance(p, str) else getattr(p, "filename", "") or None for p in rows["path"]
        ]
        table = pd.DataFrame({"path": names}, rows.index, dtype=PATHS)
        for place in range(top):
            suffix = f"_{place + 1}" if place else ""
            table[f"label{suffix}"] = np.array([*self.classes, None])[ranked[:, place]].tolist()
            table[f"probability{suffix}"] = chances[:, place]
        table["unfamiliar"] = unfamiliar
        if skip_unreadable:
            table["error"] = pd.array([fault and legible(str(fault)) for fault in faults], "str")
        return table

    def embed(self, images: Images) -> NDArray[np.float32]:
        """The pooled vector of each image that `predict` would label, at unit length: [n, F].

        The inner product of two is their likeness, for search and for finding duplicates.
        """
        features = self.features(gather(images)).check()
        # Attention alone pools nothing but its class scores.
        batches = self.summaries(features) if self.head.pooling is None else self.vectors(features)
        found, done = np.empty((0, 0), np.float32), 0
        for batch in batches:
            found = found if done else np.empty((len(features), batch.shape[1]), np.float32)
            found[done : done + len(batch)], done = F.normalize(batch).cpu(), done + len(batch)
        return found

    def explain(
        self, path: Source, *, crop: Box | None = None, label: str | None = None
    ) -> Explanation:
        """Maps of where the model looks in an image, for the class that it predicts or `label`.

        The probability and the evidence both average the image and its mirror. Nothing is written
        to the cache.

        Args:
            path: An image's file, or a PIL image.
            crop: The part of it to show the model, as in a dataset's table: left, top, right and
                bottom, in pixels. By default all of it.
            label: The class whose evidence and probability to give.
        """
        return explain(self, path, crop, label)

    def compress(self, data: Dataset, rank: int = 8, projection: int = 100) -> Model:
        """A model that answers nearly as this `bilinear` one does, with a far smaller head.

        It learns from this model's answers on the training images of `data`.

        Args:
            data: The images that this model was trained on, or more of the same kind.
            rank: Kong's r, the factors of each class: an even number.
            projection: Kong's m, the length to which descriptors are projected.
        """
        small = Model(compress.low_rank(self.spec, rank, projection), self.runtime, None)
        small.name, small.curves, small.memory = f"compressed {self.name}", self.curves, self.memory
        compress.imitate(small, self, data)
        return small

    def export(self, path: str | Path) -> None:
        """Write the module's forward pass as one ONNX file, from `pixels` to `logits`.

        Its metadata hold, as JSON, the `classes`, the input's `size`, how to `resize` an image, and
        whether `predict` also averages the logits with those of the `mirror` image.
        """
        export(self, Path(path).expanduser())

    def save(self, path: str | Path) -> None:
        """Write one safetensors file that needs nothing else: backbone, head, classes and all."""
        record = {"name": self.name, "spec": asdict(self.spec), "curves": self.curves}
        memory = {f"memory.{k}": t for k, t in self.memory._asdict().items()} if self.memory else {}
        file.write(Path(path).expanduser(), "model", self.state_dict() | memory, record)


def load(path: str | Path, device: str | None = None, precision: str | None = None) -> Model:
    """Open a saved model, on this machine's best device unless another is named."""
    tensors, record = file.read(Path(path).expanduser(), "model")
    model = Model(Spec.stored(record["spec"]), choose(device, precision), weights=None)
    model.name, model.curves = record.get("name", model.name), record["curves"]
    if all(f"memory.{name}" in tensors for name in Memory._fields):
        model.memory = Memory(*(tensors.pop(f"memory.{name}") for name in Memory._fields))
    if not file.fits(tensors, model.state_dict()):
        raise InputError(
            f"The tensors in {path} are not those of {model}. The file is damaged, or the code of "
            "its pooling has changed."
        )
    model.load_state_dict(tensors)
    return model
