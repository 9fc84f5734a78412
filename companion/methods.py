"""The one table of methods, and the checked settings of a fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from torch.nn import Module

from companion import nn, starts
from companion.backbones import TUNES, timm_name
from companion.datasets.table import Dataset
from companion.errors import InputError, unknown


@dataclass(frozen=True)
class Method:
    """A pooling and how it is trained. Its `att-` form shares all of this."""

    layer: Callable[..., Module] | None  # called with those of its options that it names
    paper: str  # whose schedule `recipe="paper"` follows
    options: dict[str, Any] = field(default_factory=dict)
    start: Callable[..., None] | None = None
    rate: float | None = None  # of the pooling's own parameters; None leaves them at their start
    classifies: bool = False  # the layer is its own classifier, so no SVM can take that place


BEFORE_RELU = {"relu": False}
ATTENTION: dict[str, Any] = {"attention_relu": True}
LOW_RANK = {"rank": 8, "projection": 100, "normalize": "pooled"}
MARGIN = {"loss": "hinge", "penalty": 1e-4}
FEW_CLASSES = 50  # up to which that penalty is the default

METHODS = {
    "fc": Method(nn.AveragePool, "kong"),
    "fc-conv": Method(nn.AveragePool, "nakka"),
    "probe": Method(nn.AveragePool, "nakka"),
    "attention": Method(None, "nakka", ATTENTION),
    "gap": Method(nn.AveragePool, "nakka"),
    "netbow": Method(
        nn.NetBoW, "nakka", {"words": 4096, "alpha": 100.0} | BEFORE_RELU, starts.kmeans
    ),
    "netvlad": Method(
        nn.NetVLAD, "nakka", {"words": 64, "alpha": 100.0} | BEFORE_RELU, starts.kmeans, 1e-4
    ),
    "fisher": Method(nn.FisherVector, "kong", {"words": 64} | BEFORE_RELU, starts.mixture),
    "bilinear": Method(nn.BilinearPool, "kong", {"matrix_sqrt": False, "signed_root": True}),
    "maclaurin": Method(nn.RandomMaclaurin, "kong", {"out_features": 8192}),
    "sketch": Method(nn.TensorSketch, "kong", {"out_features": 8192}),
    "lrbp": Method(nn.LowRankBilinear, "kong", LOW_RANK | MARGIN, starts.pca, 3e-3, True),
}
PAPERS = {  # what `recipe="paper"` makes the default
    "nakka": {"tune": "last-block", "resize": "squash"},
    "kong": {"tune": "all", "resize": "crop"},
}
BASELINES = ("fc", "fc-conv", "probe", "attention")  # these pool nothing that attention could weigh

COMMON: dict[str, Any] = {
    "relu": True,
    "class_token": False,
    "token_attention": 0.0,  # how sharply to favour the places that resemble a ViT's class token
    "reduce": None,  # a fixed PCA before the pooling
    "rate": 1.0,  # scales every rate
    "backbone_rate": None,  # in place of the recipe's
    "svm_c": 10.0,
    "svm_loss": "hinge",
}
AUTO = {"method": "bilinear", "backbone": "dinov2", "image_size": 336}
AUTO_OPTIONS = {
    "matrix_sqrt": True,
    "signed_root": False,
    "class_token": True,
    "token_attention": 5.0,
    "svm_loss": "squares",
    "reduce": 256,
}

CHOICES = {
    "tune": TUNES,
    "resize": ("crop", "squash"),
    "recipe": ("default", "paper"),
    "loss": ("hinge", "softmax"),
    "svm_loss": ("hinge", "squares"),
    "normalize": ("pooled", "descriptors", "none"),
}
SWITCHES = ("relu", "attention_relu", "class_token", "matrix_sqrt", "signed_root")
COUNTS = ("image_size", "epochs", "words", "out_features", "rank", "projection", "reduce", "seed")
MAY_BE_ZERO = ("seed", "attention_weight", "penalty", "token_attention")
MAY_BE_NONE = ("epochs", "projection", "reduce", "backbone_rate")


@dataclass(frozen=True)
class Spec:
    """All that says what a model is and how it was trained, with no default left open."""

    method: str
    backbone: str
    image_size: int
    resize: str
    tune: str
    recipe: str
    epochs: int | None  # None: as the recipe has it
    seed: int
    options: dict[str, Any]
    classes: list[str]

    @property
    def pooling(self) -> str:
        return self.method.removeprefix("att-")

    @property
    def attends(self) -> bool:
        return self.method == "attention" or self.method != self.pooling

    @property
    def row(self) -> Method:
        return METHODS[self.pooling]


def _checked(name: str, value: Any) -> Any:
    """The value as a plain Python one, if the setting can take it."""
    if name in CHOICES:
        if value not in CHOICES[name]:
            raise unknown(name, value, CHOICES[name])
        return value
    if name in SWITCHES:
        if value not in (True, False):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return bool(value)
    if value is None and name in MAY_BE_NONE:
        return None
    whole, zero = name in COUNTS, name in MAY_BE_ZERO
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and (value > 0 or (zero and value == 0))):
        kind = "a whole number" if whole else "a number"
        raise InputError(f"{name} must be {kind} {'from' if zero else 'above'} 0, not {value!r}.")
    return int(value) if whole else float(value)


def method_names() -> list[str]:
    """Every method but `auto`, which stands for one of them."""
    return [*METHODS, *(f"att-{name}" for name in METHODS if name not in BASELINES)]


def default_options(method: str, classes: int = FEW_CLASSES) -> dict[str, Any]:
    """Every option that a method takes, at its default for so many classes."""
    attention = ATTENTION | {"attention_weight": 0.4} if method.startswith("att-") else {}
    options = COMMON | METHODS[method.removeprefix("att-")].options | attention
    if "penalty" in options and classes > FEW_CLASSES:
        # A class's own images are 1 / C of the mean loss, while its penalty stays whole: with many
        # classes the penalty wins, and every score sinks to −1. The square is empirical.
        options["penalty"] = float(f"{options['penalty'] * (FEW_CLASSES / classes) ** 2:.2g}")
    return options


def specify(data: Dataset, method: str = "auto", **given: Any) -> Spec:
    """Fill in every setting that `given` leaves out or at None, and check them all."""
    if method not in (known := ["auto", *method_names()]):
        raise unknown("method", method, known)
    settings: dict[str, Any] = {"backbone": "vgg16", "image_size": 448, "resize": "crop"}
    settings |= {"tune": "head", "recipe": "default", "epochs": None, "seed": 0}
    chosen = {name: given.pop(name, None) for name in settings}
    if method == "auto":
        settings |= AUTO
        method, given = settings.pop("method"), AUTO_OPTIONS | given
    row, options = METHODS[method.removeprefix("att-")], default_options(method, len(data.classes))
    if method == "fc":
        settings["image_size"] = 224
    if chosen["recipe"] == "paper":
        settings |= PAPERS[row.paper]
    if chosen["recipe"] == "paper" and row.paper == "nakka":
        settings["image_size"] = 512 if data.name == "indoor" else 448
        options |= {name: False for name in ("relu", "attention_relu") if name in options}
    settings |= {name: value for name, value in chosen.items() if value is not None}

    for name in given.keys() - options.keys():
        raise unknown(f"option of {method}", name, [*options, *settings, "device", "precision"])
    options = {name: _checked(name, value) for name, value in (options | given).items()}
    backbone = timm_name(settings.pop("backbone"))
    settings = {name: _checked(name, value) for name, value in settings.items()}
    if options["backbone_rate"] and settings["tune"] == "head":
        raise InputError("backbone_rate needs a backbone that trains: set tune='last-block' too.")
    return Spec(method, backbone, **settings, options=options, classes=list(data.classes))
