"""What makes a bilinear SVM's spectrum steep, one change at a time, on held-out training images."""

from collections.abc import Callable, Iterator, Sequence
from copy import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.svm import LinearSVC

from companion.book.analysis import spectra
from companion.datasets import Dataset
from companion.model import Model
from companion.training.recipes import Stage
from studies.running import Row, scored, study, unstarted

RANKS = (2, 8)


def describe(model: Model, data: Dataset) -> Iterator[Row]:
    """The mean spectrum's shape, and the accuracy whole and at two ranks, plain and recentred."""
    mean = spectra.spectrum(spectra.matrices(model))[0].sort(descending=True).values.mean(0)
    shape = {"second": mean[1] / mean[0], "last": mean[-1] / mean[0]}
    row = {"method": "bilinear"} | {name: float(value) for name, value in shape.items()}
    for recentre in (False, True):
        cuts = spectra.grid(model, data, RANKS, recentre=recentre)["accuracy"]
        row |= {f"rank_{r}" + "_recentred" * recentre: a for r, a in zip(RANKS, cuts, strict=True)}
    yield row | scored(model.correct(data))


def changed(data: Dataset, settings: Row, softmax: bool = False, **options: Any) -> Iterator[Row]:
    run = unstarted(data, "bilinear", **settings | options)
    if softmax:
        run.model.head.classifier.weight.zero_()  # or its random start would be in the spectrum
        rates = {"classifier": 2 / run.model.head.width**0.5}
        run.stages = [Stage("classifier", "adam", rates, settings["epochs"] or 18)]
    run.finish()
    return describe(run.model, data)


def shuffled(data: Dataset, settings: Row) -> Iterator[Row]:
    order = np.random.default_rng(settings["seed"]).permutation(len(data.table))
    labels = {name: data.table[name].to_numpy()[order] for name in ("label", "target")}
    return changed(replace(data, table=data.table.assign(**labels)), settings)


def unbiased(data: Dataset, settings: Row) -> Iterator[Row]:
    """A free bias centres the vectors. Without one, the weights must cancel their mean."""
    (run := unstarted(data, "bilinear", **settings)).finish()
    vectors = torch.cat(list(run.model.vectors(run.features, run.rows)))
    kernel = (vectors @ vectors.T).cpu().double().numpy()
    root = np.linalg.cholesky(kernel + 1e-5 * np.eye(len(kernel)))  # vectors of the same kernel
    solved = LinearSVC(C=10, loss="hinge", fit_intercept=False).fit(root, run.targets)
    duals = torch.from_numpy(np.linalg.solve(root.T, solved.coef_.T).T).float().to(vectors)
    run.model.head.classifier.weight.copy_(duals @ vectors)
    run.model.head.classifier.bias.zero_()
    return describe(run.model, data)


VARIANTS: dict[str, Callable] = {
    "default": changed,
    "C=0.1": partial(changed, svm_c=0.1),
    "C=1": partial(changed, svm_c=1),
    "C=1000": partial(changed, svm_c=1000),
    "squares": partial(changed, svm_loss="squares"),
    "squares,C=0.01": partial(changed, svm_loss="squares", svm_c=0.01),
    "softmax": partial(changed, softmax=True),
    "no-bias": unbiased,
    "no-root": partial(changed, signed_root=False),
    "matrix-root": partial(changed, matrix_sqrt=True),
    "no-relu": partial(changed, relu=False),
    "tuned": partial(changed, recipe="paper"),
    "shuffled": shuffled,
}


def main(argv: Sequence[str] | None = None) -> None:
    study(__doc__, "05_causes", VARIANTS, argv)


if __name__ == "__main__":
    main()
