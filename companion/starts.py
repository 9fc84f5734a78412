"""Where a layer starts: k-means, a Gaussian mixture or PCA on a sample of descriptors [S, D]."""

import warnings

import torch
from torch import Tensor
from torch.nn import functional as F

from companion.nn import FisherVector, LowRankBilinear, NetBoW, NetVLAD, signed_sqrt


def _at_least(sample: Tensor, count: int) -> Tensor:
    """Pad a small sample with jittered copies, so that it can fill any number of clusters."""
    if len(sample) >= count:
        return sample
    copies = sample[torch.randint(len(sample), (count - len(sample),))]
    return torch.cat([sample, copies + 0.1 * sample.std() * torch.randn_like(copies)])


def kmeans(layer: NetVLAD | NetBoW, sample: Tensor, options: dict) -> None:
    from sklearn.cluster import KMeans  # a second to import, and prediction never needs it

    words = options["words"]
    points = F.normalize(_at_least(sample, words), dim=-1)
    # Seeding thousands of words one by one costs more than the iterations that follow.
    effort = {"max_iter": 25} if words <= 256 else {"init": "random", "max_iter": 5}
    with warnings.catch_warnings(action="ignore"):  # about repeated points, which do no harm
        found = KMeans(words, n_init=1, random_state=options["seed"], **effort).fit(points.numpy())
    layer.start(torch.from_numpy(found.cluster_centers_))


def mixture(layer: FisherVector, sample: Tensor, options: dict) -> None:
    from sklearn.mixture import GaussianMixture

    gmm = GaussianMixture(
        options["words"],
        covariance_type="diag",
        reg_covar=1e-2,  # a hundredth of a descriptor's mean square: some channels never fire
        max_iter=15,
        random_state=options["seed"],
    )
    with warnings.catch_warnings(action="ignore"):  # about stopping before convergence
        gmm.fit(_at_least(sample, max(2, options["words"])).numpy())
    layer.start(*(torch.tensor(a).float() for a in (gmm.weights_, gmm.means_, gmm.covariances_)))


def principal_axes(sample: Tensor, count: int) -> Tensor:
    """The leading axes [D, count] of uncentred PCA: those that keep most of a Gram matrix.

    They are scaled together, so that a projected descriptor has the mean square 1.
    """
    values, vectors = torch.linalg.eigh((sample.T @ sample).double() / len(sample))
    return (vectors[:, -count:].flip(1) / values[-count:].mean().clamp_min(1e-12).sqrt()).float()


def pca(layer: LowRankBilinear, sample: Tensor, options: dict) -> None:
    if options["projection"] is not None:
        seen = signed_sqrt(sample) if options["normalize"] == "descriptors" else sample
        layer.start(principal_axes(seen, options["projection"]))
