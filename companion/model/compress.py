"""A low-rank model that starts from a bilinear one's co-decomposition, and learns to imitate it."""

import math
from copy import replace

import numpy as np
import torch
from torch.nn import functional as F

from companion.datasets import Dataset
from companion.features.cache import chunks
from companion.methods.cuts import codecompose, spectrum, truncate
from companion.methods.spec import Spec
from companion.methods.table import default_options
from companion.model.network import Network
from companion.system.errors import InputError
from companion.system.progress import progress

NORMALIZE = "full"
EPOCHS, STEPS, BATCH = 10, 600, 64  # whichever is longer
RATE, PROJECTION_RATE = 1e-2, 1e-3
KEPT = 0.5  # the share of an image's places that both models see in a step
SHARPNESS = 5.0
MIX = 0.0


def low_rank(spec: Spec, rank: int, projection: int) -> Spec:
    """The settings of the `lrbp` model that stands for a `bilinear` one."""
    if spec.pooling != "bilinear":
        raise InputError(f"Only 'bilinear' and 'auto' models compress, and this is {spec.method}.")
    options = default_options(method := spec.method.replace("bilinear", "lrbp"))
    shared = {name: value for name, value in spec.options.items() if name in options}
    own: dict = {"rank": rank, "projection": projection, "normalize": NORMALIZE}
    return replace(spec, method=method, options=replace(options, **shared | own))


@torch.no_grad()
def start(small: Network, full: Network) -> None:
    """Take over all that the two share, and cut each class's matrix to its two ends."""
    assert full.head.classifier is not None
    layer, state = small.head.pooling, full.state_dict()
    matrices, token = state["head.classifier.weight"].split(
        [full.head.width - small.head.width, small.head.width], 1
    )
    state |= {"head.classifier.weight": token, "head.classifier.bias": 0 * layer.bias}
    values, vectors = spectrum(full.head.pooling.unfold(matrices).cpu())
    axes, _ = codecompose(truncate(values, vectors, layer.rank)[0], layer.projection.shape[1])
    seen = axes.T @ vectors
    values, vectors = torch.linalg.eigh(((seen * values[:, None]) @ seen.mT).double())
    ends = torch.arange(layer.rank) - layer.rank // 2  # the largest, then the smallest
    factors = vectors[..., ends] * values[:, None, ends].abs().sqrt()
    state |= {"head.pooling.projection": axes, "head.pooling.factors": factors.float()}
    state |= {"head.pooling.bias": full.head.classifier.bias}
    small.load_state_dict({name: state[name] for name in small.state_dict()})


def distil(small: Network, full: Network, data: Dataset) -> None:
    """Fit the factors and the projection to the full model's answers on parts of the images."""
    features, layer, send = full.cached(data.train), small.head.pooling, full.runtime.send
    rows, random = np.arange(len(features)), np.random.default_rng(full.spec.seed)
    features.hold(rows)
    means = [m.mean_vector(features) for m in (small, full)]
    # The vectors are centred while they train, or every step would also move each class's bias.
    layer.bias.copy_(full.head.classify(means[1][None])[0])
    epochs = max(EPOCHS, math.ceil(STEPS * min(BATCH, len(rows)) / len(rows)))
    batches = [some for _ in range(epochs) for some in chunks(random.permutation(rows), BATCH)]
    groups = [{"params": [layer.factors, layer.bias], "lr": RATE}]
    optimizer = torch.optim.Adam([*groups, {"params": layer.projection, "lr": PROJECTION_RATE}])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    layer.requires_grad_()
    for batch in progress(batches, "Compressing"):
        ((x, token),) = full.describe([features.read(batch, random.integers(2, size=len(batch)))])
        places = send(random.permutation(x.shape[1])[: math.ceil(KEPT * x.shape[1])])
        x = x.index_select(1, places)
        if cut := int(MIX * x.shape[1]):
            x = torch.cat([x[:, cut:], x.roll(1, 0)[:, :cut]], 1)
        ours, theirs = (m.pool([(x, token)]) for m in (small, full))
        ours, theirs = small.head.classify(ours - means[0]), full.head.classify(theirs)
        if SHARPNESS:
            F.cross_entropy(SHARPNESS * ours, (SHARPNESS * theirs).softmax(1)).backward()
        else:
            F.mse_loss(ours, theirs).mul(ours.shape[1]).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    layer.requires_grad_(False).bias.copy_(small.head.classify(-means[0][None])[0])
