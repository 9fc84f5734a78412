"""All that stands above the backbone: attention, pooling and classifier."""

import inspect

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from companion.backbones import Backbone
from companion.errors import InputError
from companion.methods import Spec
from companion.nn import AttentionMaps, AveragePool, LowRankBilinear, token_attention
from companion.nn.descriptors import sum_to_one
from companion.starts import principal_axes


def _pooling(spec: Spec, dim: int) -> nn.Module | None:
    layer = spec.row.layer
    if layer is None:
        return None
    offered = spec.options | {"dim": dim, "num_classes": len(spec.classes), "seed": spec.seed}
    try:
        return layer(**{k: offered[k] for k in inspect.signature(layer).parameters if k in offered})
    except ValueError as error:
        raise InputError(f"{spec.method}: {error}") from error


class Head(nn.Module):
    """Descriptors [B, N, D] and perhaps a class token [B, D] to class scores [B, C].

    It works in two halves, `classify(embed(...))`. The second is affine, so averaging the
    embeddings of an image and its mirror averages their scores.
    """

    scale: Tensor
    temperature: Tensor
    axes: Tensor | None

    def __init__(self, spec: Spec, backbone: Backbone) -> None:
        super().__init__()
        self.spec, classes = spec, len(spec.classes)
        self.relu = spec.options["relu"] and backbone.before_relu
        self.attention_relu = spec.options.get("attention_relu") and backbone.before_relu
        self.token_alone = spec.method == "probe" and backbone.has_token
        self.token = spec.options["class_token"] and backbone.has_token and not self.token_alone
        dim = min(spec.options["reduce"] or backbone.dim, backbone.dim)
        self.register_buffer("scale", torch.tensor(1.0))
        self.register_buffer("temperature", torch.tensor(1.0))
        self.register_buffer("axes", torch.eye(backbone.dim, dim) if dim < backbone.dim else None)
        self.attention = AttentionMaps(backbone.dim, classes) if spec.attends else None
        self.pooling = _pooling(spec, dim)

        # Attention alone and LRBP bring their own classifier: only a class token needs another.
        has_own = self.pooling is None or isinstance(self.pooling, LowRankBilinear)
        pooled = backbone.dim if self.token_alone else getattr(self.pooling, "out_features", dim)
        self.width = (0 if has_own else pooled) + (backbone.dim if self.token else 0)
        self.classifier = nn.Linear(self.width, classes) if self.width else None

    @property
    def megabytes(self) -> float:
        """The size of everything above the backbone, as saved."""
        return sum(tensor.nbytes for tensor in self.state_dict().values()) / 1e6

    def parts(self) -> dict[str, list[nn.Parameter]]:
        """The parameters under the names by which a stage asks for them."""
        parts: dict[str, list[nn.Parameter]] = {"attention": [], "pooling": [], "classifier": []}
        low_rank = isinstance(self.pooling, LowRankBilinear)
        for name, parameter in self.named_parameters():
            scores = low_rank and name in ("pooling.factors", "pooling.bias")
            parts["classifier" if scores else name.partition(".")[0]].append(parameter)
        return parts

    def start_scale(self, sample: Tensor) -> None:
        """Give descriptors a mean square of 1, so that one set of rates suits every backbone.

        The attention starts from the same sample [S, D].
        """
        self.scale.fill_(sample.square().mean().clamp_min(1e-12).rsqrt())
        if self.attention is not None:
            # A random class-agnostic map has patches of both signs, and training may never undo
            # them. This one averages 1, so the scores start as those of average pooling.
            mean = self.attended(sample.to(self.scale.device)).mean(0)
            self.attention.agnostic.weight.copy_(mean / mean.square().sum().clamp_min(1))

    def start_pooling(self, sample: Tensor) -> None:
        """Run PCA, k-means or the mixture on a sample [S, D] of the backbone's descriptors."""
        x = sample.to(self.scale.device) * self.scale
        if self.axes is not None:
            seen = (x.relu() if self.relu else x).cpu()
            self.axes.copy_(principal_axes(seen, self.axes.shape[1]))
        if self.spec.row.start:
            options = self.spec.options | {"seed": self.spec.seed}
            self.spec.row.start(self.pooling, self._prepare(x).cpu(), options)

    def _prepare(self, x: Tensor) -> Tensor:
        x = x.relu() if self.relu else x
        return x if self.axes is None else x @ self.axes

    def descriptors(self, x: Tensor) -> Tensor:
        """The backbone's descriptors as the pooling sees them."""
        return self._prepare(x * self.scale)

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
        if token is not None and (sharpness := self.spec.options.get("token_attention")):
            near = token_attention(x, token, sharpness)
            weights = near if weights is None else sum_to_one(weights * near)
        if self.pooling is None:
            pooled = self.attention_scores(x)
        elif isinstance(self.pooling, LowRankBilinear):
            pooled = self.pooling.pool(self.descriptors(x), weights)
        elif self.token_alone and token is not None:
            pooled = F.normalize(token.float(), dim=-1)
        else:
            pooled = self.pooling(self.descriptors(x), weights)
            if isinstance(self.pooling, AveragePool):  # the others come out at unit length
                pooled = F.normalize(pooled, dim=-1)
        if self.token and token is not None:
            pooled = torch.cat([pooled, F.normalize(token.float(), dim=-1)], dim=1)
        return pooled

    def pool(self, x: Tensor, token: Tensor | None = None) -> Tensor:
        """`embed` with this head's own attention."""
        return self.embed(x, token, None if self.pooling is None else self.attend(x)[1])

    def classify(self, vector: Tensor) -> Tensor:
        """[B, F] -> scores [B, C], before the temperature."""
        own, rest = vector.split([vector.shape[1] - self.width, self.width], dim=1)
        if isinstance(self.pooling, LowRankBilinear):
            own = self.pooling.classify(own)
        if self.classifier is None:
            return own
        scores = self.classifier(rest).float()
        return scores + own if own.shape[1] else scores

    def forward(self, x: Tensor, token: Tensor | None = None) -> Tensor:
        return self.classify(self.pool(x, token))


def require_memory(spec: Spec, backbone: Backbone, memory: int) -> None:
    """Refuse a head that could not be trained, from its shapes alone."""
    with torch.device("meta"):
        head = Head(spec, backbone)
    # Each parameter has a gradient and Adam's two moments beside it.
    needed = head.megabytes * 1e6 + 3 * sum(parameter.nbytes for parameter in head.parameters())
    if needed > memory:
        raise InputError(
            f"The head of {spec.method} for {len(spec.classes)} classes would need "
            f"{needed / 1e9:,.0f} GB to train, and this device has {memory / 1e9:.0f} GB. Make it "
            "smaller with reduce=256 or the method's own options, or use 'lrbp'."
        )
