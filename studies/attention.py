"""Where attention's gain on VLAD goes, one change at a time, on held-out training images."""

from collections.abc import Callable, Iterator, Sequence
from copy import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

import companion
from companion.datasets import Dataset
from companion.model import Model
from companion.nn.descriptors import sum_to_one
from companion.nn.normalize import inverse_length, unit
from companion.training import svm
from studies.running import Row, scored, study, unstarted

BLOCKS = {"unit": 1.0, "root": 0.5, "none": 0.0}  # the power of its length that divides a block
FOLDS = 4


def normalize(blocks: Tensor, power: float) -> Tensor:
    return unit((blocks * inverse_length(blocks).clamp_min(1e-12) ** power).flatten(1))


def frozen(data: Dataset, settings: Row) -> Iterator[Row]:
    """VLAD at its k-means start under an SVM, for each weighting and each scaling of the blocks."""
    start = unstarted(data, "att-netvlad", **settings)
    start.stages = [replace(start.stages[-1], name="start")]
    start.finish()
    head, train = start.model.head, (data.table["split"] == "train").to_numpy()
    x = torch.cat(list(start.model.descriptors(data.table)))
    targets, folds = data.table["target"].to_numpy(), np.arange(len(x)) % FOLDS

    def attention(model: Model) -> Tensor:
        return torch.cat([model.head.attend(some)[1] for some in x.split(64)])

    def taught(rows: np.ndarray) -> Tensor:
        taught_on = replace(data, table=data.table[rows].reset_index(drop=True))
        return attention(companion.fit(taught_on, "attention", calibrate=False, **settings))

    trained, unseen = taught(train), x.new_empty(x.shape[:2])
    for fold in range(FOLDS):  # so that no image's weights come from a teacher who knew its label
        chosen = torch.from_numpy(folds == fold).to(x.device)
        unseen = torch.where(chosen[:, None], taught(train & (folds != fold)), unseen)
    weightings = {
        "uniform": torch.ones_like(trained),
        "untrained attention": attention(start.model),
        "trained attention": trained,
        "attention trained on other images": unseen,
        "descriptor length": x.relu().norm(dim=-1),
    }
    for name, weights in weightings.items():
        pairs = zip(x.split(64), sum_to_one(weights).split(64), strict=True)
        blocks = torch.cat([head.pooling.residuals(head.descriptors(a), w) for a, w in pairs])
        for scaling, power in BLOCKS.items():
            vectors = normalize(blocks, power)
            kernel = (vectors @ vectors.T).cpu().double().numpy()
            duals, biases = svm.solve(kernel, targets, len(data.classes), 10, train)
            correct = ((kernel @ duals.T + biases).argmax(1) == targets)[~train]
            method = "netvlad" if name == "uniform" else "att-netvlad"
            yield {"method": method, "weights": name, "blocks": scaling} | scored(correct)


def tuned(
    data: Dataset, settings: Row, first: str, weights: str, blocks: str = "unit"
) -> Iterator[Row]:
    """Nakka's recipe with another `first` stage, other `weights` or other `blocks`."""
    method = "att-netvlad" if first == "attention" else "netvlad"
    run = unstarted(data, method, recipe="paper", **settings)
    head = run.model.head
    run.stages = run.stages[first == "none" :]
    if weights == "uniform":
        head.attend = lambda _: (None, None)
    if blocks != "unit":
        head.pooling.normalize.forward = partial(normalize, power=BLOCKS[blocks])
    run.finish()
    facts = {"method": method, "first": first, "weights": weights, "blocks": blocks}
    yield facts | scored(run.model.correct(data))


VARIANTS: dict[str, Callable] = {
    "frozen": frozen,
    "attention": partial(tuned, first="attention", weights="trained attention"),
    "warm-up": partial(tuned, first="warm-up", weights="uniform"),
    "no-warm-up": partial(tuned, first="none", weights="uniform"),
    "pre-training": partial(tuned, first="attention", weights="uniform"),
    "attention-raw": partial(tuned, first="attention", weights="trained attention", blocks="none"),
    "warm-up-raw": partial(tuned, first="warm-up", weights="uniform", blocks="none"),
}


def main(argv: Sequence[str] | None = None) -> None:
    study(__doc__, "04_causes", VARIANTS, argv)


if __name__ == "__main__":
    main()
