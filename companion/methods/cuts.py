"""From a bilinear classifier's matrices to low-rank factors (Kong & Fowlkes, Eq 4 and 11)."""

import torch
from torch import Tensor

from companion.system.errors import InputError


def spectrum(w: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues [C, D], largest magnitude first, and their eigenvectors [C, D, D] as columns."""
    # Channels that never fire give many equal eigenvalues, on which float32 may not converge.
    values, vectors = (part.to(w.dtype) for part in torch.linalg.eigh(w.double()))
    order = values.abs().argsort(-1, descending=True)
    return values.gather(-1, order), vectors.gather(-1, order[..., None, :].expand_as(vectors))


def truncate(values: Tensor, vectors: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The best rank-r form W ≈ U diag(signs) Uᵀ of a `spectrum`: U [C, D, r] and signs [C, r]."""
    if not 1 <= rank <= values.shape[-1]:
        raise InputError(f"rank={rank} must be from 1 to {values.shape[-1]}, the matrices' side.")
    kept = values[..., :rank]
    return vectors[..., :rank] * kept.abs().sqrt()[..., None, :], kept.sign()


def rebuild(factors: Tensor, signs: Tensor) -> Tensor:
    """U₊U₊ᵀ − U₋U₋ᵀ: [C, D, r] and [C, r] -> [C, D, D]."""
    return (factors * signs[..., None, :]) @ factors.mT


def codecompose(factors: Tensor, projection: int) -> tuple[Tensor, Tensor]:
    """The P [D, m] and V [C, m, r] that bring every PV closest to its U (Eq 11, Theorem 2).

    P's columns are in order of importance, so those for a smaller m are the first of these.
    """
    dim = factors.shape[1]
    if not 1 <= projection <= dim:
        raise InputError(f"projection={projection} must be from 1 to {dim}, the factors' length.")
    stacked = factors.transpose(0, 1).flatten(1).double()
    axes = torch.linalg.eigh(stacked @ stacked.T).eigenvectors.flip(1)[:, :projection].to(factors)
    return axes, axes.T @ factors
