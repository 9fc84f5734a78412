"""One-against-all linear SVMs, solved in the dual (Kong & Fowlkes, Eq 1 and 3).

With far more features than images, the images × images kernel is the small object: it is built
once for all the classes, and a weight vector is a sum of training vectors.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from companion.embeddings import Embeddings
from companion.runtime import progress


def kernel(vectors: Embeddings) -> NDArray[np.float64]:
    """All inner products of the centred vectors. A shift changes only an SVM's bias."""
    products = np.empty((vectors.count, vectors.count))
    for rows, block in progress(vectors.blocks(), "Kernel"):
        products[rows, rows] = (block @ block.T).float().cpu().numpy()
        for columns, other in vectors.blocks(stop=rows.start):
            products[rows, columns] = (block @ other.T).float().cpu().numpy()
            products[columns, rows] = products[rows, columns].T
    return products


def solve(
    products: NDArray, targets: NDArray, classes: int, c: float, seen: NDArray | None = None
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each class's signed duals [C, images] and bias [C], from all images or those `seen`."""
    from sklearn import config_context  # a second to import, and prediction never needs it
    from sklearn.svm import SVC

    duals, biases = np.zeros((classes, len(targets))), np.zeros(classes)

    rows = np.arange(len(targets)) if seen is None else np.flatnonzero(seen)
    products = products if len(rows) == len(targets) else products[np.ix_(rows, rows)]

    def one(target: int) -> None:
        with config_context(assume_finite=True):
            svm = SVC(C=c, kernel="precomputed").fit(products, targets[rows] == target)
        duals[target, rows[svm.support_]], biases[target] = svm.dual_coef_[0], svm.intercept_[0]

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # libsvm releases the GIL
        list(progress(pool.map(one, range(classes)), "SVMs", classes))
    return duals, biases


def primal(vectors: Embeddings, duals: NDArray, biases: NDArray) -> tuple[Tensor, Tensor]:
    """The weights [C, F] and biases [C] that score uncentred vectors."""
    alphas = torch.from_numpy(duals).to(vectors.centre)
    weights = alphas.new_zeros(len(duals), len(vectors.centre))
    for rows, block in vectors.blocks():
        weights.addmm_(alphas[:, rows], block.float())
    return weights, torch.from_numpy(biases).to(weights) - weights @ vectors.centre
