"""A whole model, from image files to class names."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from companion.datasets import Box, Dataset, find_images
from companion.datasets.table import PATHS
from companion.methods.spec import Spec
from companion.model import file
from companion.model.explain import Explanation, explain
from companion.model.network import Network
from companion.system.errors import InputError
from companion.system.runtime import Runtime, choose

type Paths = str | Path | Iterable[str | Path]


class Model(Network):
    """Backbone, then attention, pooling and classifier. `fit` and `load` make one.

    Called as a module it takes square RGB images [B, 3, S, S] with values in 0..255, where S is
    `backbone.size`, and gives logits [B, C] in the order of `classes`.
    """

    def __init__(self, spec: Spec, runtime: Runtime, weights: Path | None) -> None:
        super().__init__(spec, runtime, weights)
        self.curves: list[dict[str, Any]] = []

    def __repr__(self) -> str:
        spec = self.spec
        return (
            f"<{spec.method} on {spec.backbone} at {self.backbone.size} px: "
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
        table = pd.DataFrame({"path": find_images(paths)}, dtype=PATHS)
        scores = torch.empty(0, len(self.classes))
        if len(table):
            scores = self.raw_scores(self.features(table.assign(crop=None)).check())
        best = self.probabilities(scores).topk(min(top, len(self.classes)))
        for place in range(best.indices.shape[1]):
            suffix = f"_{place + 1}" if place else ""
            table[f"label{suffix}"] = [self.classes[i] for i in best.indices[:, place]]
            table[f"probability{suffix}"] = best.values[:, place].double().numpy()
        return table

    def explain(
        self, path: str | Path, *, crop: Box | None = None, label: str | None = None
    ) -> Explanation:
        """Maps of where the model looks in an image, for the class that it predicts or `label`.

        `crop` is the part of the image to show the model, as in a dataset's table. The probability
        and the evidence both average the image and its mirror. Nothing is written to the cache.
        """
        return explain(self, path, crop, label)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file that needs nothing else: backbone, head, classes and all."""
        record = {"spec": asdict(self.spec), "curves": self.curves}
        file.write(Path(path).expanduser(), "model", self.state_dict(), record)


def load(path: str | Path, device: str | None = None, precision: str | None = None) -> Model:
    """Open a saved model, on this machine's best device unless another is named."""
    tensors, record = file.read(Path(path).expanduser(), "model")
    model = Model(Spec.stored(record["spec"]), choose(device, precision), weights=None)
    if not file.fits(tensors, model.state_dict()):
        raise InputError(
            f"The tensors in {path} are not those of {model}. The file is damaged, or the code of "
            "its pooling has changed."
        )
    model.load_state_dict(tensors)
    model.curves = record["curves"]
    return model
