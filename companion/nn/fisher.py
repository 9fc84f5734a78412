"""The improved Fisher vector: VLAD with a Gaussian mixture, and second moments too."""

import torch
from torch import Tensor, nn

from companion.nn.descriptors import as_descriptors, as_weights, require_positive, require_shape
from companion.nn.normalize import root_normalize
from companion.nn.precision import as_output, matmul, widen
from companion.nn.vlad import sharp_softmax


class FisherVector(nn.Module):
    """A diagonal mixture's gradients, then the signed root and L2: [B, N, D] -> [B, 2 * K * D].

    With posteriors γ and u = (x − μₖ) / σₖ, the K mean blocks Σᵢ wᵢ γᵢₖ u / √πₖ come first, then
    the K variance blocks Σᵢ wᵢ γᵢₖ (1 − u²) / √(2πₖ). The order and signs are scikit-image's,
    without its K entries for the priors. Like NetVLAD, it runs in at least float32.
    """

    def __init__(self, dim: int, words: int = 64) -> None:
        super().__init__()
        require_positive(dim=dim, words=words)
        self.dim, self.words, self.out_features = dim, words, 2 * words * dim
        self.log_priors = nn.Parameter(torch.zeros(words))
        self.means = nn.Parameter(torch.randn(words, dim) / dim**0.5)
        self.log_variances = nn.Parameter(torch.zeros(words, dim))

    @torch.no_grad()
    def start(self, priors: Tensor, means: Tensor, variances: Tensor) -> None:
        """Set the mixture: priors π [K], means μ [K, D] and variances σ² [K, D]."""
        require_shape("priors", priors, self.log_priors.shape)
        require_shape("means", means, self.means.shape)
        require_shape("variances", variances, self.means.shape)
        require_positive(priors=priors.min().item(), variances=variances.min().item())
        self.log_priors.copy_(priors.log())
        self.means.copy_(means)
        self.log_variances.copy_(variances.log())

    def forward(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        points = widen(as_descriptors(x, self.dim))
        means, log_variances = widen(self.means), widen(self.log_variances)
        log_priors, precisions = widen(self.log_priors).log_softmax(0), (-log_variances).exp()

        # Expanding (x − μ)² makes the posteriors and the moments one product each.
        powers = torch.cat([points, points.square()], dim=-1)
        slopes = torch.cat([means * precisions, -precisions / 2], dim=-1)
        offsets = log_priors - (means.square() * precisions + log_variances).sum(-1) / 2
        shares = sharp_softmax(matmul(powers, slopes.T) + offsets) * as_weights(weights, points)
        mass = shares.sum(1).unsqueeze(-1)
        first, second = matmul(shares.mT, powers).chunk(2, dim=-1)

        centred = first - mass * means
        spread = second - means * (first + centred)
        blocks = [centred * precisions.sqrt(), (mass - spread * precisions) / 2**0.5]
        scaled = torch.stack(blocks, dim=1) * (-log_priors / 2).exp().unsqueeze(-1)
        return as_output(root_normalize(scaled.flatten(1)), x)
