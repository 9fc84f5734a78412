"""Cutting a full bilinear SVM down to size (Kong & Fowlkes, Eq 4 and 11, Sec. 5.2)."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from companion import results
from companion.datasets import Dataset
from companion.features.pooled import inner
from companion.methods.cuts import codecompose, rebuild, spectrum, truncate
from companion.methods.options import Count, NonNegative, checked
from companion.model.model import Model
from companion.nn import BilinearPool
from companion.system.errors import InputError
from companion.system.progress import progress

COLUMNS = ["rank", "projection", "accuracy", "low", "high", "psnr", "megabytes", "correct"]
SHARED_BYTES = 2**28  # of classifiers that are scored together


def _layers(model: Model) -> tuple[BilinearPool, torch.nn.Linear]:
    pooling, classifier = model.head.pooling, model.head.classifier
    if not isinstance(pooling, BilinearPool) or classifier is None or model.head.token:
        raise InputError(f"Only 'bilinear' without a class token has matrices to cut, not {model}.")
    return pooling, classifier


def matrices(model: Model) -> Tensor:
    """Each class's weights as the symmetric matrix W of Eq 2: [C, D, D], on the CPU."""
    pooling, classifier = _layers(model)
    return pooling.unfold(classifier.weight.detach()).cpu()


def summary(w: Tensor) -> pd.DataFrame:
    """The eigenvalues of matrices [C, D, D] over the classes, from the most positive (Fig. 2)."""
    values = torch.linalg.eigvalsh(w.cpu().double()).flip(1).float()
    over = {"mean": values.mean(0), "std": values.std(0), "magnitude": values.abs().mean(0)}
    return pd.DataFrame({"position": range(1, w.shape[-1] + 1)} | over)


def _stops(name: str, values: Any, kind: Any) -> list:
    several = values if isinstance(values, list | tuple | range) else [values]
    if not several:
        raise InputError(f"{name} is empty. Give it at least one number.")
    return sorted({checked(name, value, kind) for value in several})


def sizes(name: str, values: int | Sequence[int], most: int | None = None) -> list[int]:
    """A chapter's parameter, one size or several, in order and with none above `most`."""
    return sorted({min(value, most or value) for value in _stops(name, values, Count)})


def strengths(name: str, values: float | Sequence[float]) -> list[float]:
    """A chapter's parameter, one penalty or several, in order."""
    return _stops(name, values, NonNegative)


def lossy_projections(columns: int) -> list[int]:
    """Up to six values of m, too small to hold this many factors exactly (Theorem 2)."""
    return sorted({round(m) for m in np.geomspace(2, min(300, max(2, 0.85 * columns)), 6)})


def psnr(factors: Tensor, approximation: Tensor) -> float:
    """Peak signal-to-noise ratio in dB. The peak is the largest |U| entry over all classes."""
    return 10 * (factors.square().max() / (factors - approximation).square().mean()).log10().item()


def _cuts(
    model: Model, ranks: Sequence[int], projections: Sequence[int | None]
) -> Iterator[tuple[dict[str, Any], Tensor]]:
    """Each cell's settings, PSNR and size, with the weights [C, F] of its classifier."""
    pooling, device = _layers(model)[0], model.runtime.device
    values, vectors = spectrum(matrices(model))
    for rank in progress(ranks, "Ranks"):
        factors, signs = truncate(values, vectors, rank)
        axes, small = codecompose(factors, max(m or 1 for m in projections))
        for m in projections:
            kept = axes[:, :m] @ small[:, :m] if m else factors
            numbers = axes[:, :m].numel() + small[:, :m].numel() if m else factors.numel()
            cell = {"rank": rank, "projection": m, "psnr": psnr(factors, kept) if m else None}
            cell["megabytes"] = 4 * (numbers + len(factors)) / 1e6
            yield cell, pooling.fold(rebuild(kept.to(device), signs.to(device)))


def grid(
    model: Model,
    data: Dataset,
    ranks: Sequence[int],
    projections: Sequence[int | None] = (None,),
    recentre: bool = False,
) -> pd.DataFrame:
    """Score a bilinear model cut to each rank r and projection m (None: no co-decomposition).

    A row holds `rank`, `projection`, `accuracy`, `low`, `high`, `psnr`, `megabytes` and `correct`.
    The test images are pooled once and each matrix is decomposed once, for the whole grid.
    The paper keeps the biases. With `recentre` they keep the mean training image's scores instead.
    """
    _, classifier = _layers(model)
    truth, features = model.test_targets(data), model.cached(data.test)
    pooled = model.embeddings(features, np.arange(len(features)))
    # Reading the pooled vectors costs more than multiplying them, so cells share each reading.
    together = max(1, SHARED_BYTES // (len(model.classes) * pooled.nbytes))
    mean = torch.zeros_like(pooled.centre)
    if recentre:
        mean = model.mean_vector(model.cached(data.train))
    bias = classifier.bias + classifier.weight @ mean
    cuts = (
        (cell, weight.to(model.runtime.dtype), bias + weight @ (pooled.centre - mean))
        for cell, weight in _cuts(model, ranks, projections)
    )
    rows = []
    while group := list(islice(cuts, together)):
        cells, weights, biases = zip(*group, strict=True)
        stacked = torch.cat(weights)
        scores = torch.cat([inner(block, stacked) for _, block in pooled.blocks()])
        scores += torch.cat(biases)
        chosen = scores.unflatten(1, (len(cells), -1)).argmax(2).T.cpu().numpy()
        for cell, correct in zip(cells, chosen == truth, strict=True):
            scored = results.accuracy(correct, data.test_weights, data.groups("test"))
            rows.append(cell | scored | {"correct": results.pack(correct)})
    return pd.DataFrame(rows, columns=COLUMNS)


def against_full(table: pd.DataFrame, *by: str) -> pd.DataFrame:
    """Each `method`'s `difference` in accuracy from `bilinear`, for each value of the columns `by`.

    Runs are compared image by image and seed by seed. Published rows get no interval.
    """
    full, rows = table[table["method"] == "bilinear"], []
    others = table.iloc[:0] if full.empty else table[table["method"] != "bilinear"]
    for key, runs in others.groupby(["method", *by], sort=False):
        if "correct" in table:
            found = results.lead(runs, full)
        else:
            found = {"difference": runs["accuracy"].mean() - full["accuracy"].mean()}
        rows.append(dict(zip(["method", *by], key, strict=True)) | found)
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["method", *by, "difference"])
