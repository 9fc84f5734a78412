"""Global average pooling, the first-order baseline."""

from torch import Tensor, nn

from companion.nn.descriptors import as_descriptors, as_weights
from companion.nn.precision import as_output, matmul, widen


class AveragePool(nn.Module):
    """The weighted mean Σᵢ wᵢ xᵢ: [B, N, D] -> [B, D]."""

    def forward(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        x = as_descriptors(x)
        return as_output(matmul(as_weights(weights, x).mT, widen(x)).squeeze(1), x)
