"""Class-agnostic times class-specific attention (Nakka & Salzmann 2018, Secs. 3.2, 3.3)."""

from typing import Any

from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from companion.nn.backward import HandWritten
from companion.nn.descriptors import as_descriptors, require_positive, sum_to_one
from companion.nn.normalize import inverse_length, unit
from companion.nn.precision import as_output, matmul, narrow, widen


class AttentionMaps(nn.Module):
    """Maps Hᵢᶜ = (aᵀxᵢ)(s_cᵀxᵢ), read two ways: [B, N, D] -> logits [B, C], weights [B, N].

    The logits are each map's mean (Eq. 4), and the weights are max_c Hᵢᶜ, scaled to sum to one
    (Eq. 5). The paper leaves negative maxima open: here they count as zero, and an image with no
    positive one gets uniform weights. a is `agnostic.weight` and s is `specific.weight`.
    """

    def __init__(self, dim: int, num_classes: int) -> None:
        super().__init__()
        require_positive(dim=dim, num_classes=num_classes)
        self.dim = dim
        self.agnostic = nn.Linear(dim, 1, bias=False)
        self.specific = nn.Linear(dim, num_classes, bias=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        points = narrow(as_descriptors(x, self.dim))
        summary, peaks = _Attend.run(points, self.agnostic.weight, self.specific.weight)
        logits = matmul(summary, self.specific.weight.T)
        return as_output(logits, x), as_output(sum_to_one(peaks.relu()), x)

    def scores(self, x: Tensor) -> Tensor:
        """The logits alone, s_cᵀ Σᵢ (aᵀxᵢ) xᵢ / N, which need no per-class map: [B, C]."""
        _, summary = _summarize(narrow(as_descriptors(x, self.dim)), self.agnostic.weight)
        return as_output(matmul(summary, self.specific.weight.T), x)

    def maps(self, x: Tensor) -> Tensor:
        """Every class's map H: [B, N, C]."""
        points = narrow(as_descriptors(x, self.dim))
        saliency = widen(matmul(points, self.agnostic.weight.T))
        return as_output(saliency * matmul(points, self.specific.weight.T), x)


def token_attention(x: Tensor, token: Tensor, sharpness: float) -> Tensor:
    """Weights with nothing to learn, softmaxᵢ(β cos(xᵢ, u)): [B, N, D] and u [B, D] -> [B, N].

    u is a transformer's class token, and β the `sharpness`. This is in neither paper.
    """
    points = widen(as_descriptors(x, token.shape[-1]))
    cosines = matmul(points, unit(widen(token)).unsqueeze(-1)) * inverse_length(points)
    return as_output((sharpness * cosines.squeeze(-1)).softmax(1), x)


def _summarize(x: Tensor, agnostic: Tensor) -> tuple[Tensor, Tensor]:
    """The saliency aᵀxᵢ [B, N], and the mean of the descriptors scaled by it [B, D]."""
    saliency = matmul(x, agnostic.T).mT
    return widen(saliency).squeeze(1), widen(matmul(saliency, x)).squeeze(1) / x.shape[1]


class _Attend(HandWritten):
    """The summary [B, D] and the maxima [B, N]. Going back, each location meets one class only."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, agnostic: Tensor, specific: Tensor) -> tuple[Tensor, Tensor]:
        saliency, summary = _summarize(x, agnostic)
        sign = saliency.sign()
        best, winners = matmul(x, specific.T).mul_(sign.unsqueeze(-1)).max(-1)
        response = sign * best
        ctx.save_for_backward(x, agnostic, specific, saliency, response, winners)
        return summary, saliency * response

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_summary: Tensor, d_peaks: Tensor) -> tuple[Tensor | None, ...]:
        x, agnostic, specific, saliency, response, winners = ctx.saved_tensors
        x, d_mean = widen(x), d_summary.unsqueeze(1) / x.shape[1]
        d_saliency = matmul(d_mean, x.mT).squeeze(1) + d_peaks * response
        d_response = (d_peaks * saliency).unsqueeze(-1)
        d_x = d_agnostic = d_specific = None
        if ctx.needs_input_grad[2]:
            d_specific = x.new_zeros(specific.shape)
            d_specific.index_add_(0, winners.flatten(), (x * d_response).flatten(0, 1))
        if ctx.needs_input_grad[0]:
            d_x = nn.functional.embedding(winners, specific.to(x.dtype)).mul_(d_response)
            d_x.addcmul_(saliency.unsqueeze(-1), d_mean)
            d_x.addcmul_(d_saliency.unsqueeze(-1), agnostic)
        if ctx.needs_input_grad[1]:
            d_agnostic = matmul(d_saliency.unsqueeze(1), x).sum(0)
        return d_x, d_agnostic, d_specific
