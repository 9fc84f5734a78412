"""All that stands above the backbone: attend, pool and classify, with a few lines for each kind."""

import inspect
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from companion.features.backbones import Backbone
from companion.methods.initialize import initialize, principal_axes
from companion.methods.spec import Spec
from companion.nn import AttentionMaps, AveragePool, token_attention
from companion.nn.descriptors import sum_to_one
from companion.system.errors import InputError


class Head(nn.Module):
    """Descriptors [B, N, D] and perhaps a class token [B, D] to class scores [B, C].

    This kind is a pooling under a linear classifier. It works in two halves, `trace` and
    `classify`. The second is affine, so averaging the vectors of an image and its mirror averages
    their scores.
    """

    scale: Tensor
    temperature: Tensor
    axes: Tensor | None
    pooling: Any
    unused: tuple[str, ...] = ()  # the options that this kind has no use for

    def __init__(self, spec: Spec, backbone: Backbone) -> None:
        super().__init__()
        self.spec, options, classes = spec, spec.options, len(spec.classes)
        self.relu = options.relu and backbone.before_relu
        self.attention_relu = options.get("attention_relu") and backbone.before_relu
        self.token = options.class_token and backbone.has_token and "class_token" not in self.unused
        dim = min(options.reduce or backbone.dim, backbone.dim)
        self.register_buffer("scale", torch.tensor(1.0))
        self.register_buffer("temperature", torch.tensor(1.0))
        self.register_buffer("axes", torch.eye(backbone.dim, dim) if dim < backbone.dim else None)
        self.attention = AttentionMaps(backbone.dim, classes) if spec.attends else None
        self.pooling = _pooling(spec, dim)
        self.width = self._linear_width(backbone.dim, dim) + (backbone.dim if self.token else 0)
        self.classifier = nn.Linear(self.width, classes) if self.width else None
        self.trainable = [name for name, p in self.named_parameters() if p.requires_grad]

    def _linear_width(self, full: int, reduced: int) -> int:
        """How many of the pooled numbers go to the linear classifier."""
        return getattr(self.pooling, "out_features", reduced)

    def _pool(self, x: Tensor, token: Tensor | None, weights: Tensor | None) -> Tensor:
        return self.pooling(self.descriptors(x), weights)

    def _own_scores(self, pooled: Tensor) -> Tensor:
        """The scores from those pooled numbers that the linear classifier does not get."""
        return pooled

    def _part(self, name: str) -> str:
        return name.partition(".")[0]

    @property
    def megabytes(self) -> float:
        """The size of everything above the backbone, as saved."""
        return sum(tensor.nbytes for tensor in self.state_dict().values()) / 1e6

    def parts(self) -> dict[str, list[nn.Parameter]]:
        """The parameters under the names by which a stage asks for them."""
        parts: dict[str, list[nn.Parameter]] = {"attention": [], "pooling": [], "classifier": []}
        for name in self.trainable:
            parts[self._part(name)].append(self.get_parameter(name))
        return parts

    def start_scale(self, sample: Tensor) -> None:
        """Give descriptors a mean square of 1, so that one set of rates suits every backbone.

        The attention starts from the same sample [S, D].
        """
        self.scale.fill_(sample.square().mean().clamp_min(1e-12).rsqrt())
        if self.attention is not None:
            initialize(self.attention, self.attended(sample.to(self.scale.device)))

    def start_pooling(self, sample: Tensor) -> None:
        """Run PCA, k-means or the mixture on a sample [S, D] of the backbone's descriptors."""
        x = sample.to(self.scale.device)
        if self.axes is not None:
            seen = (x.relu() if self.relu else x) * self.scale
            self.axes.copy_(principal_axes(seen.cpu(), self.axes.shape[1]))
        if self.spec.row.start:
            options = {**self.spec.options, "seed": self.spec.seed}
            self.spec.row.start(self.pooling, self.descriptors(x).cpu(), options)

    def descriptors(self, x: Tensor) -> Tensor:
        """The backbone's descriptors as the pooling sees them."""
        x = (x * self.scale).relu_() if self.relu else x * self.scale
        return x if self.axes is None else x @ self.axes

    def attended(self, x: Tensor) -> Tensor:
        """The backbone's descriptors as the attention sees them."""
        return (x * self.scale).relu_() if self.attention_relu else x * self.scale

    def attend(self, x: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """The attention's own class scores (Nakka Eq 4) and its weights (Eq 5), if there is any."""
        return (None, None) if self.attention is None else self.attention(self.attended(x))

    def attention_scores(self, x: Tensor) -> Tensor:
        """The first result of `attend`, without the cost of the maps."""
        assert self.attention is not None
        return self.attention.scores(self.attended(x))

    def embed(self, x: Tensor, token: Tensor | None, weights: Tensor | None) -> Tensor:
        """Pool the descriptors, with the weights that `attend` gave, into one vector [B, F]."""
        if token is not None and (sharpness := self.spec.options.token_attention):
            near = token_attention(x, token, sharpness)
            weights = near if weights is None else sum_to_one(weights * near)
        pooled = self._pool(x, token, weights)
        if self.token and token is not None:
            pooled = torch.cat([pooled, F.normalize(token.float(), dim=-1)], dim=1)
        return pooled

    def trace(
        self, x: Tensor, token: Tensor | None = None, gates: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Attend and pool: the vector [B, F], and the scores of an attention that only weighs.

        `gates` [B, N] multiply the places' weights, which keep summing to one.
        """
        scores, weights = self.attend(x)
        if gates is not None:
            weights = sum_to_one(gates if weights is None else gates * weights)
        return self.embed(x, token, weights), scores

    def classify(self, vector: Tensor) -> Tensor:
        """[B, F] -> scores [B, C], before the temperature."""
        own, rest = vector.split([vector.shape[1] - self.width, self.width], dim=1)
        if self.classifier is None:
            return self._own_scores(own)
        with torch.autocast(vector.device.type, enabled=False):  # see `features.pooled.COLUMNS`
            scores = self.classifier(rest.to(self.scale.dtype))
        return scores + self._own_scores(own) if own.shape[1] else scores

    def forward(self, x: Tensor, token: Tensor | None = None) -> Tensor:
        return self.classify(self.trace(x, token)[0])


class AverageHead(Head):
    """The mean descriptor, at the unit length that the other poolings give themselves."""

    @override
    def _pool(self, x: Tensor, token: Tensor | None, weights: Tensor | None) -> Tensor:
        return F.normalize(super()._pool(x, token, weights), dim=-1)


class LowRankHead(Head):
    """LRBP, whose factors are the classifier."""

    @override
    def _linear_width(self, full: int, reduced: int) -> int:
        return 0

    @override
    def _pool(self, x: Tensor, token: Tensor | None, weights: Tensor | None) -> Tensor:
        return self.pooling.pool(self.descriptors(x), weights)

    @override
    def _own_scores(self, pooled: Tensor) -> Tensor:
        return self.pooling.classify(pooled)

    @override
    def _part(self, name: str) -> str:
        return "classifier" if name in ("pooling.factors", "pooling.bias") else super()._part(name)


class AttentionHead(Head):
    """Attention alone: a class's score is the mean of its map."""

    unused = ("relu", "reduce", "token_attention")

    @override
    def _linear_width(self, full: int, reduced: int) -> int:
        return 0

    @override
    def _pool(self, x: Tensor, token: Tensor | None, weights: Tensor | None) -> Tensor:
        return self.attention_scores(x)

    @override
    def trace(
        self, x: Tensor, token: Tensor | None = None, gates: Tensor | None = None
    ) -> tuple[Tensor, None]:
        return self.embed(x, token, None), None


class TokenHead(Head):
    """A linear probe on a transformer's class token."""

    unused = ("class_token", "reduce", "token_attention")

    @override
    def _linear_width(self, full: int, reduced: int) -> int:
        return full

    @override
    def _pool(self, x: Tensor, token: Tensor | None, weights: Tensor | None) -> Tensor:
        assert token is not None
        return F.normalize(token.float(), dim=-1)


def _pooling(spec: Spec, dim: int) -> nn.Module | None:
    if (layer := spec.row.layer) is None:
        return None
    offered = {**spec.options, "dim": dim, "num_classes": len(spec.classes), "seed": spec.seed}
    try:
        return layer(**{k: offered[k] for k in inspect.signature(layer).parameters if k in offered})
    except ValueError as error:
        raise InputError(f"{spec.method}: {error}") from error


def build_head(spec: Spec, backbone: Backbone) -> Head:
    """An untrained head of the kind that the method calls for."""
    if spec.method == "probe" and backbone.has_token:
        return TokenHead(spec, backbone)
    kinds: dict[Any, type[Head]] = {None: AttentionHead, AveragePool: AverageHead}
    return (LowRankHead if spec.row.classifies else kinds.get(spec.row.layer, Head))(spec, backbone)


def require_memory(spec: Spec, backbone: Backbone, memory: int) -> None:
    """Refuse a head that could not be trained, from its shapes alone."""
    with torch.device("meta"):
        head = build_head(spec, backbone)
    # Each parameter has a gradient and Adam's two moments beside it.
    needed = head.megabytes * 1e6 + 3 * sum(parameter.nbytes for parameter in head.parameters())
    if needed > memory:
        raise InputError(
            f"The head of {spec.method} for {len(spec.classes)} classes would need "
            f"{needed / 1e9:,.0f} GB to train, and this device has {memory / 1e9:.0f} GB. Make it "
            "smaller with reduce=256 or the method's own options, or use 'lrbp'."
        )
