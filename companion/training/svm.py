"""One-against-all linear SVMs, solved in the dual (Kong & Fowlkes, Eq 1 and 3).

With far more features than images, the images × images kernel is the small object: it is built
once for all the classes, and a weight vector is a sum of training vectors.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from companion.features.pooled import Embeddings, inner
from companion.system.progress import progress


def kernel(vectors: Embeddings, exact: bool = False) -> NDArray[np.float64]:
    """All inner products of the centred vectors. A shift changes only an SVM's bias.

    They are rounded to the vectors' own precision, unless they must be `exact` to float32.
    """
    products = np.empty((vectors.count, vectors.count))
    for rows, block in progress(vectors.blocks(), "Kernel"):
        block = block.float() if exact else block
        products[rows, rows] = inner(block, block).cpu().numpy()
        for columns, other in vectors.blocks(stop=rows.start):
            products[rows, columns] = inner(block, other.to(block)).cpu().numpy()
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


def solve_squares(
    products: NDArray, targets: NDArray, classes: int, c: float, seen: NDArray
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """`solve` with (1 − y · score)² in place of the hinge: one linear system for all classes."""
    from scipy import linalg

    rows, duals = np.flatnonzero(seen), np.zeros((classes, len(targets)))
    system = products[np.ix_(rows, rows)]
    system[np.diag_indices(len(rows))] += 1 / (2 * c)
    sides = np.column_stack([2 * np.eye(classes)[targets[rows]] - 1, np.ones(len(rows))])
    solved = linalg.lu_solve(linalg.lu_factor(system.T, overwrite_a=True), sides)
    biases = solved[:, :-1].sum(0) / solved[:, -1].sum()  # which makes each class's duals sum to 0
    duals[:, rows] = solved[:, :-1].T - np.outer(biases, solved[:, -1])
    return duals, biases


def primal(vectors: Embeddings, duals: NDArray) -> Tensor:
    """The weights [C, F] that the duals stand for."""
    alphas = torch.from_numpy(duals).to(vectors.centre)
    weights = alphas.new_zeros(len(duals), len(vectors.centre))
    for rows, block in vectors.blocks():
        weights.addmm_(alphas[:, rows], block.float())
    return weights
