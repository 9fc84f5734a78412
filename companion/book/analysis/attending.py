"""What a trained model's attention does: its maps beside their controls, and its effect on VLAD."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from companion.book.analysis.feeds import grade
from companion.book.evidence.ledger import TABLE_4_EPOCHS
from companion.book.study import Study
from companion.methods.initialize import initialize
from companion.model.model import Model
from companion.nn import AttentionMaps


@torch.no_grad()
def controls(model: Model, table: pd.DataFrame) -> dict[str, Tensor]:
    """A model's weights [images, N], after two maps that no label has shaped.

    The untrained attention starts as the model's own did, from the first of these images.
    """
    trained = model.head.get_submodule("attention")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(model.spec.seed)
        fresh = AttentionMaps(model.backbone.dim, len(model.classes)).to(model.runtime.device)
    found: list[Tensor] = []
    for x in model.descriptors(table):
        seen = model.head.attended(x)
        if not found:
            initialize(fresh, seen)
        length = (x.relu() if model.backbone.before_relu else x).norm(dim=-1)
        found.append(torch.stack([length, fresh(seen)[1], trained(seen)[1]]).cpu())
    names = "descriptor length", "untrained attention", "trained attention"
    return dict(zip(names, torch.cat(found, dim=1), strict=True))


def most_reweighed(assigned: Tensor, weights: Tensor) -> int:
    """The cell of `assigned` [B, N, K] that `weights` [B, N] change the most, in all images."""
    weighted = weights[..., None] * assigned
    moved = (F.normalize(weighted, p=1, dim=1) - F.normalize(assigned, p=1, dim=1)).abs().sum(1)
    return int((moved * weighted.sum(1)).amin(0).argmax())


@torch.no_grad()
def geometry(model: Model, table: pd.DataFrame) -> pd.DataFrame:
    """The mean cosine of two images' pooled vectors, with and without the model's attention.

    `separation` is the chance that a pair from one class is closer than a pair from two.
    """
    head, found = model.head, []
    for x in model.descriptors(table):
        pooled = [head.pooling(head.descriptors(x), w) for w in (None, head.attend(x)[1])]
        found.append(torch.stack(pooled).cpu())
    vectors, targets = torch.cat(found, dim=1), torch.tensor(table["target"].tolist())
    i, j = torch.triu_indices(len(table), len(table), offset=1)
    same, cosines = targets[i] == targets[j], (vectors @ vectors.mT)[:, i, j]
    return pd.DataFrame(
        {
            "weights": name,
            "same class": cosine[same].mean().item(),
            "different classes": cosine[~same].mean().item(),
            "separation": (cosine[same, None] > cosine[~same]).float().mean().item(),
        }
        for name, cosine in zip(("Uniform weights", "Attention"), cosines, strict=True)
    )


def table_4(study: Study, weights: Iterable[float]) -> pd.DataFrame:
    """Nakka's Table 4: accuracy without the mirror at each λ, and the attention `branch`'s own."""
    short = study.settings.epochs or TABLE_4_EPOCHS
    schedule: dict[str, Any] = {"epochs": short} if study.settings.profile == "paper" else {}
    rows = []
    for weight in sorted(set(weights)):
        row = study.run("att-netvlad", flip=False, attention_weight=weight, **schedule)
        model = study.fit("att-netvlad", attention_weight=weight, **schedule)
        scores = [model.head.attention_scores(x) for x in model.descriptors(study.data.test)]
        branch = grade(torch.cat(scores), study.data)["accuracy"]
        rows.append({**row[["attention_weight", "accuracy", "low", "high"]], "branch": branch})
    return pd.DataFrame(rows)
