"""Where a layer starts: k-means, a Gaussian mixture or PCA on a sample of descriptors."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from companion.nn import (
    AttentionMaps,
    FisherVector,
    LowRankBilinear,
    NetBoW,
    NetVLAD,
    as_descriptors,
    signed_sqrt,
)
from companion.nn.lowrank import ROOTED
from companion.system.errors import InputError


def sample_size(words: int) -> int:
    """How many descriptors a start needs."""
    return max(25_000, 10 * words)


@torch.no_grad()
def initialize[Layer: nn.Module](layer: Layer, descriptors: Tensor, seed: int = 0) -> Layer:
    """Start a layer of `companion.nn` from descriptors like those that it will see, and return it.

    `NetVLAD` and `NetBoW` get k-means, `FisherVector` a Gaussian mixture, `LowRankBilinear` PCA,
    and `AttentionMaps` the mean descriptor. The other poolings have nothing to start.

    Args:
        layer: Changed in place, on whatever device it is.
        descriptors: A map [B, D, H, W], sets [B, N, D], or one sample [S, D]. At most 25,000 of
            them are used, or ten for each word.
        seed: Seeds every draw. PyTorch's global generator is left alone.
    """
    sets = descriptors[None] if descriptors.ndim == 2 else descriptors
    sample = as_descriptors(sets, getattr(layer, "dim", None)).flatten(0, 1)
    with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        torch.default_generator.manual_seed(seed)
        if len(sample) > (most := sample_size(getattr(layer, "words", 0))):
            sample = sample[torch.randperm(len(sample))[:most]]
        sample = sample.detach().float().cpu()
        match layer:
            case NetVLAD() | NetBoW():
                layer.start(
                    _centres(F.normalize(_at_least(sample, layer.words)), layer.words, seed)
                )
            case FisherVector():
                layer.start(*_mixture(_at_least(sample, max(2, layer.words)), layer.words, seed))
            case LowRankBilinear(projection=Tensor(shape=(_, width))):
                seen = signed_sqrt(sample) if layer.normalize in ROOTED else sample
                layer.start(principal_axes(seen, width))
            case AttentionMaps():
                # A random class-agnostic map has patches of both signs, and training may never
                # undo them. This one averages 1, so the scores start as those of average pooling.
                mean, floor = sample.mean(0), sample.square().mean().clamp(1e-12, 1)
                layer.agnostic.weight.copy_(mean / mean.square().sum().clamp_min(floor))
            case _ if not type(layer).__module__.startswith("companion.nn."):
                raise InputError(f"{type(layer).__name__} is not a layer of companion.nn.")
    return layer


def _at_least(sample: Tensor, count: int) -> Tensor:
    """Pad a small sample with jittered copies, so that it can fill any number of clusters."""
    if len(sample) >= count:
        return sample
    copies = sample[torch.randint(len(sample), (count - len(sample),))]
    return torch.cat([sample, copies + 0.1 * sample.std() * torch.randn_like(copies)])


def _centres(points: Tensor, words: int, seed: int) -> Tensor:
    from sklearn.cluster import KMeans  # a second to import, and prediction never needs it

    # Seeding thousands of words one by one costs more than the iterations that follow.
    effort = {"max_iter": 25} if words <= 256 else {"init": "random", "max_iter": 2}
    with warnings.catch_warnings(action="ignore"):  # about repeated points, which do no harm
        found = KMeans(words, n_init=1, random_state=seed, **effort).fit(points.numpy())
    return torch.from_numpy(found.cluster_centers_)


def _mixture(points: Tensor, words: int, seed: int) -> list[Tensor]:
    from sklearn.mixture import GaussianMixture

    floor = max(1e-12, 1e-2 * points.square().mean().item())  # some channels never fire
    gmm = GaussianMixture(
        words, covariance_type="diag", reg_covar=floor, max_iter=15, random_state=seed
    )
    with warnings.catch_warnings(action="ignore"):  # about stopping before convergence
        gmm.fit(points.numpy())
    return [torch.tensor(a).float() for a in (gmm.weights_, gmm.means_, gmm.covariances_)]


def principal_axes(sample: Tensor, count: int) -> Tensor:
    """The leading axes [D, count] of uncentred PCA: those that keep most of a Gram matrix.

    They are scaled together, so that a projected descriptor has the mean square 1.
    """
    values, vectors = torch.linalg.eigh((sample.T @ sample).double() / len(sample))
    return (vectors[:, -count:].flip(1) / values[-count:].mean().clamp_min(1e-12).sqrt()).float()
