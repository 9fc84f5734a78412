"""The one table of methods."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal

from torch import Tensor
from torch.nn import Module

from companion import nn
from companion.methods import options
from companion.methods.initialize import initialize
from companion.methods.options import Options
from companion.system.errors import InputError, unknown

ENTRY_POINTS = "companion.methods"


@dataclass(frozen=True)
class Method:
    """A pooling and how it is trained. Its `att-` form shares all of this.

    Args:
        layer: Makes the pooling. It gets those of `dim`, `num_classes`, `seed` and the options
            that it names.
        paper: Whose schedule `recipe="paper"` follows.
        options: The method's own options with their defaults, whose types they keep.
        start: Called as `start(layer, sample, options)` with descriptors [S, D] before training.
        rate: The learning rate of the layer's parameters, by default 10⁻³. With 0 they stay put.
        classifies: The layer is LRBP, its own classifier, so no SVM can take that place.
        places: For a costly pooling, the share of the places that teach its attention in the
            default recipe on a frozen backbone: those that the attention weighs most.
    """

    layer: Callable[..., Module] | None
    paper: Literal["nakka", "kong"]
    options: Mapping[str, Any] = field(default_factory=dict)
    start: Callable[..., None] | None = None
    rate: float | None = None
    classifies: bool = False
    places: float = 1.0


def _from_sample(layer: Module, sample: Tensor, given: Mapping[str, Any]) -> None:
    initialize(layer, sample, given["seed"])


METHODS = {
    "fc": Method(nn.AveragePool, "kong"),
    "fc-conv": Method(nn.AveragePool, "nakka"),
    "probe": Method(nn.AveragePool, "nakka"),
    "attention": Method(None, "nakka", options.Attention()),
    "gap": Method(nn.AveragePool, "nakka"),
    "netbow": Method(
        nn.NetBoW, "nakka", options.Codebook(words=4096), _from_sample, rate=0, places=1 / 8
    ),
    "netvlad": Method(nn.NetVLAD, "nakka", options.Codebook(), _from_sample, rate=1e-4),
    "fisher": Method(nn.FisherVector, "kong", options.Mixture(), _from_sample, rate=0),
    "bilinear": Method(nn.BilinearPool, "kong", options.Bilinear()),
    "maclaurin": Method(nn.RandomMaclaurin, "kong", options.Compact(), places=1 / 8),
    "sketch": Method(nn.TensorSketch, "kong", options.Compact()),
    "lrbp": Method(nn.LowRankBilinear, "kong", options.LowRank(), _from_sample, 3e-3, True),
}
BASELINES = ("fc", "fc-conv", "probe", "attention")  # these pool nothing that attention could weigh


@cache
def _add_installed() -> None:
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            METHODS.setdefault(entry.name, entry.load())
        except Exception as error:  # another package's code can fail in any way
            raise InputError(
                f"The installed method {entry.name!r} ({entry.value}) does not load: {error!r}. "
                "Repair or uninstall its package."
            ) from error


def method_names() -> list[str]:
    """Every method but `auto`, which stands for one of them. Installed packages may add some."""
    _add_installed()
    return [*METHODS, *(f"att-{name}" for name in METHODS if name not in BASELINES)]


def default_options(method: str) -> Options:
    """Every option that a method takes, at the default that its row gives."""
    pooling = str(method).removeprefix("att-")
    if (pooling not in METHODS or pooling in BASELINES) and method not in method_names():
        raise unknown("method", method, ["auto", *method_names()])
    own = METHODS[pooling].options
    own = own if isinstance(own, Options) else options.extended(Options, own)
    return own if method == pooling else options.attending(type(own))(**own)
