"""What ridge regression would say of each image if it had not seen it, for the price of one fit."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch.nn import functional as F

from companion.datasets import Dataset
from companion.features.pooled import Embeddings
from companion.model import Model
from companion.model.calibration import fit_temperature
from companion.training import svm

MOST = 2000  # images in one system
COSTS = (1.0, 4.0, 16.0, 64.0)  # the candidates for the SVM's C
MIXES = (1.0, 0.3, 3.0, 0.1, 0.0)  # and for the pooling's weight beside the class token's


def left_out(products: NDArray, targets: NDArray, c: float, groups: NDArray) -> NDArray[np.float64]:
    """Scores [images, C], each from the `svm.solve_squares` that lacks the image's whole group.

    With H the inverse of the system and α its duals, a group's residuals are H_gg⁻¹ α_g.
    """
    system = torch.from_numpy(products + np.eye(len(targets)) / (2 * c))
    inverse = torch.linalg.inv(system).numpy()
    inverse -= np.outer(inverse.sum(1), inverse.sum(0)) / inverse.sum()  # the free bias
    labels = 2 * np.eye(targets.max() + 1)[targets] - 1
    duals = inverse @ labels
    residuals = duals / inverse.diagonal()[:, None]
    for group in np.flatnonzero(np.bincount(groups) > 1):
        rows = np.flatnonzero(groups == group)
        residuals[rows] = np.linalg.lstsq(inverse[np.ix_(rows, rows)], duals[rows])[0]
    return labels - residuals


def choose(
    pooled: NDArray, token: NDArray | None, targets: NDArray, groups: NDArray
) -> tuple[float, float]:
    """The C, and the weight of the `pooled` kernel, under which left-out labels are most likely."""

    def surprise(c: float, mix: float) -> float:
        products = pooled if token is None else mix * pooled + token
        scores = torch.from_numpy(left_out(products, targets, c, groups))
        temperature, doubt = fit_temperature(scores, targets), 2 / (len(targets) + 2)
        truth = torch.from_numpy(targets)
        return F.cross_entropy(scores / temperature, truth, label_smoothing=doubt).item()

    mix = 1.0 if token is None else min(MIXES, key=lambda mix: surprise(16.0, mix))
    return min(COSTS, key=lambda c: surprise(c, mix)), mix


def doubtful_labels(model: Model, data: Dataset) -> pd.DataFrame:
    """The training images for which the other ones speak against the label, surest first.

    A row has `path`, `label`, the `suggested` class, and the `probability` of that.
    """
    train, groups, found = data.train, data.groups("train"), []
    features, parts = model.cached(train), -(-len(train) // (2 * MOST))
    for part in range(parts):
        rows = np.flatnonzero(groups % parts == part)
        vectors: Embeddings = model.embeddings(features, rows)
        targets = train["target"].to_numpy(np.int64)[rows]
        scores = left_out(svm.kernel(vectors, exact=True), targets, 16.0, groups[rows])
        chances = softmax(scores / fit_temperature(torch.from_numpy(scores), targets), axis=1)
        # A class of one scene has nothing to be recognised by.
        others = pd.Series(groups[rows]).groupby(targets).transform("nunique").to_numpy() > 1
        doubted = others & (chances.max(1) > 0.5) & (chances[range(len(rows)), targets] < 0.05)
        guesses = {"suggested": np.array(data.classes)[chances.argmax(1)]}
        table = train.iloc[rows][["path", "label"]].assign(**guesses, probability=chances.max(1))
        found.append(table[doubted])
    return pd.concat(found).sort_values("probability", ascending=False)
