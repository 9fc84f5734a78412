"""Full bilinear pooling (Kong & Fowlkes 2017, Sec. 2), kept as one triangle."""

import torch
from torch import Tensor, nn

from companion.nn.descriptors import as_descriptors, require_positive, require_shape
from companion.nn.normalize import root_normalize, unit
from companion.nn.precision import as_output
from companion.nn.second_order import gram, matrix_sqrt


class BilinearPool(nn.Module):
    """Z = Σᵢ wᵢ xᵢ xᵢᵀ after the signed root and L2: [B, N, D] -> [B, D(D + 1) / 2].

    The paper keeps all D² entries. This keeps the upper triangle, row by row, with √2 on the
    entries that stand for two: every inner product is the same, at half the size.
    With `matrix_sqrt`, Z^½ takes the place of Z before the signed root, and
    `signed_root=False` leaves that root out.
    """

    upper: Tensor
    copies: Tensor

    def __init__(self, dim: int, matrix_sqrt: bool = False, signed_root: bool = True) -> None:
        super().__init__()
        require_positive(dim=dim)
        self.dim, self.matrix_sqrt, self.signed_root = dim, matrix_sqrt, signed_root
        self.out_features = dim * (dim + 1) // 2
        row, column = torch.triu_indices(dim, dim)
        self.register_buffer("upper", row * dim + column, persistent=False)
        self.register_buffer("copies", 1 + (row != column).to(torch.int8), persistent=False)

    def forward(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        pooled = gram(as_descriptors(x, self.dim), weights)
        if self.matrix_sqrt:
            pooled = matrix_sqrt(pooled)
        triangle = pooled.flatten(1).gather(1, self.upper.expand(x.shape[0], -1))
        if not self.signed_root:
            return as_output(unit(triangle * self.copies.to(triangle.dtype).sqrt()), x)
        return as_output(root_normalize(triangle * self.copies), x)

    def unfold(self, v: Tensor) -> Tensor:
        """The symmetric matrix that a triangle stands for: [..., F] -> [..., D, D].

        Inner products are kept, so a linear classifier w becomes the W with ⟨w, z⟩ = ⟨W, Z⟩.
        """
        require_shape("v", v, (*v.shape[:-1], self.out_features))
        half = v.new_zeros(*v.shape[:-1], self.dim**2)
        half[..., self.upper] = v * self.copies.to(v.dtype).sqrt() / 2
        half = half.unflatten(-1, (self.dim, self.dim))
        return half + half.mT

    def fold(self, matrix: Tensor) -> Tensor:
        """The inverse of `unfold`, for a symmetric matrix: [..., D, D] -> [..., F]."""
        triangle = matrix.flatten(-2).index_select(-1, self.upper)
        return triangle * self.copies.to(matrix.dtype).sqrt()
