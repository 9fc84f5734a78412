"""From scores to probabilities: one temperature, fitted on images that nothing was trained on."""

import math

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from companion.datasets.splits import hold_out


def set_aside(train: pd.DataFrame, seed: int) -> NDArray[np.bool_]:
    """The training images that stand in for a `val` split: a fifth, and at most about 1,000."""
    return hold_out(train, min(0.2, 1000 / len(train)), seed)


def fit_temperature(scores: Tensor, targets: NDArray, scenes: int | None = None) -> float:
    """The divisor under which the softmax of held-out scores is most likely.

    As in Platt's scaling, the targets allow for one mistake more than was seen, or a sample
    without any would make the model certain. Copies make the sample no larger than its `scenes`.
    """
    from scipy.optimize import minimize_scalar

    truth, doubt = torch.from_numpy(targets), 2 / ((scenes or len(targets)) + 2)

    def surprise(log: float) -> float:
        return F.cross_entropy(scores.double() / math.exp(log), truth, label_smoothing=doubt).item()

    return math.exp(minimize_scalar(surprise, bounds=(-8, 8)).x)
