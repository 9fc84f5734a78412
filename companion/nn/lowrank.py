"""Low-rank bilinear pooling and its loss (Kong & Fowlkes 2017, Secs. 2.1 to 5.1)."""

import torch
from torch import Tensor, nn

from companion.nn.descriptors import as_descriptors, as_weights, require_positive, require_shape
from companion.nn.normalize import root_normalize, signed_sqrt, unit
from companion.nn.precision import as_output, matmul, narrow, widen
from companion.nn.second_order import gram, matrix_sqrt

PROJECTION = 100
PER_PLACE = ("descriptors", "none")  # these leave the pooled matrix as it is
ROOTED = ("descriptors", "matrix")  # these take the signed root of x
NORMALIZATIONS = ("pooled", "descriptors", "none", "matrix")


class LowRankBilinear(nn.Module):
    """Class scores Σᵢ wᵢ (‖V₊ᵀPᵀxᵢ‖² − ‖V₋ᵀPᵀxᵢ‖²) + b (Eqs. 8, 11): [B, N, D] -> [B, C].

    The parameters are `projection` P [D, m], `factors` [V₊, V₋] [C, m, r] and `bias` [C].
    `projection=None` leaves P out, and the paper's m = 100 shrinks to a smaller `dim`.

    `normalize` picks from Sec. 5.1: "pooled" takes the signed root and L2 of the pooled m × m
    matrix, which only form II has; "descriptors" takes the signed root of x; "none" does neither.
    "matrix" is ours: the signed root of x, then the matrix root and L2 of the pooled matrix.
    The paper sums over locations; the weighted mean here keeps scores alike at any image size.
    """

    def __init__(
        self,
        dim: int,
        num_classes: int,
        rank: int = 8,
        projection: int | None = PROJECTION,
        normalize: str = "pooled",
    ) -> None:
        super().__init__()
        width = dim if projection is None or projection == PROJECTION > dim else projection
        require_positive(dim=dim, num_classes=num_classes, projection=width)
        if width > dim:
            raise ValueError(f"projection={width} exceeds the descriptors' length: use 1 to {dim}")
        if rank % 2 or not 0 < rank <= width:
            raise ValueError(
                f"rank={rank} must be even (half positive factors, half negative), at least 2, "
                f"and at most the projected descriptors' length, {width}"
            )
        if normalize not in NORMALIZATIONS:
            raise ValueError(f"normalize={normalize!r} is unknown: use one of {NORMALIZATIONS}")
        self.dim, self.rank, self.normalize, self.out_features = dim, rank, normalize, num_classes
        self.projection = (
            None if projection is None else nn.Parameter(torch.randn(dim, width) / dim**0.5)
        )
        self.factors = nn.Parameter(torch.randn(num_classes, width, rank) / (width * rank) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(num_classes))

    @torch.no_grad()
    def start(self, projection: Tensor) -> None:
        """Set P [D, m], as a rule to the descriptors' principal directions (Sec. 3)."""
        if self.projection is None:
            raise ValueError("this layer was built with projection=None, so it has no P to start")
        require_shape("projection", projection, self.projection.shape)
        self.projection.copy_(projection)

    def forward(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        x = as_descriptors(x, self.dim)
        # Sec. 4's rule: form I costs N·m a factor, and form II m².
        if self.normalize in PER_PLACE and x.shape[1] < self.factors.shape[1]:
            return self.form_one(x, weights)
        return self.form_two(x, weights)

    def form_one(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """LRBP-I: square each factor's response at each location, and never pool xxᵀ: [B, C]."""
        if self.normalize not in PER_PLACE:
            raise ValueError(
                "form I has no pooled matrix to normalise: call form_two, or build the layer "
                'with normalize="descriptors"'
            )
        y = self._project(x)
        responses = widen(matmul(y, self.factors.transpose(0, 1).flatten(1)))
        energy = matmul(as_weights(weights, y).mT, responses.square())
        plus, minus = energy[:, 0].unflatten(1, (-1, 2, self.rank // 2)).sum(-1).unbind(-1)
        return as_output(plus - minus + self.bias, x)

    def form_two(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """LRBP-II: pool the projected descriptors, then classify the m × m matrix: [B, C]."""
        return as_output(self.classify(self.pool(x, weights)), x)

    def pool(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """Z = Σᵢ wᵢ Pᵀxᵢ xᵢᵀP, normalised as the layer is: [B, m * m], in at least float32."""
        pooled = gram(self._project(x), weights)
        if self.normalize == "matrix":
            return unit(matrix_sqrt(pooled).flatten(1))
        pooled = pooled.flatten(1)
        return root_normalize(pooled) if self.normalize == "pooled" else pooled

    def classify(self, pooled: Tensor) -> Tensor:
        """⟨V₊V₊ᵀ − V₋V₋ᵀ, Z⟩ + b, with the difference formed once a batch: [B, m * m] -> [B, C]."""
        factors = widen(self.factors)
        plus, minus = factors.chunk(2, dim=-1)
        folded = matmul(torch.cat([plus, -minus], dim=-1), factors.mT).flatten(1)
        return as_output(matmul(widen(pooled), folded.T) + self.bias, pooled)

    def penalty(self) -> Tensor:
        """Eq. 9's ‖V₊V₊ᵀ‖² + ‖V₋V₋ᵀ‖² + ‖V₊ᵀV₋‖², summed over classes, without its λ / 2."""
        # ‖VVᵀ‖ = ‖VᵀV‖, so r × r products suffice. They hold the cross term twice.
        factors, half = widen(self.factors), self.rank // 2
        squares = matmul(factors.mT, factors).square()
        return squares.sum() - squares[:, :half, half:].sum()

    def _project(self, x: Tensor) -> Tensor:
        x = as_descriptors(x, self.dim)
        x = narrow(signed_sqrt(x) if self.normalize in ROOTED else x)
        return x if self.projection is None else matmul(x, self.projection)


def frobenius_hinge(scores: Tensor, targets: Tensor) -> Tensor:
    """Eq. 8's max(0, 1 − y · score), one class against all: [B, C] and labels [B] -> a scalar.

    It is summed over classes and averaged over the batch. The bias is inside the score, where
    Eq. 10's gradient has it, although Eq. 8 prints it outside y.
    """
    require_shape("targets", targets, scores.shape[:1])
    y = 2 * nn.functional.one_hot(targets, scores.shape[1]) - 1
    return (1 - y * widen(scores)).relu().sum(1).mean()
