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

EPOCHS, STEPS, BATCH = 20, 300, 64  # whichever is longer
RATE = 2e-2
SHARPNESS = 5.0  # multiplies an SVM's scores, which lie near ±1, to make them logits
PENALTY = 1e-4  # Kong's λ


def low_rank(spec: Spec, rank: int, projection: int) -> Spec:
    """The settings of the `lrbp` model that stands for a `bilinear` one."""
    if spec.pooling != "bilinear":
        raise InputError(f"Only 'bilinear' and 'auto' models compress, and this is {spec.method}.")
    options = default_options(method := spec.method.replace("bilinear", "lrbp"))
    shared = {name: value for name, value in spec.options.items() if name in options}
    own: dict = {"rank": rank, "projection": projection, "penalty": PENALTY}
    return replace(spec, method=method, options=replace(options, **shared | own))


@torch.no_grad()
def start(small: Network, full: Network) -> None:
    """Take over all that the two share, and co-decompose the classes' matrices (Eq 11)."""
    layer, state = small.head.pooling, full.state_dict()
    sizes = [full.head.width - small.head.width, small.head.width]
    triangles, token = state["head.classifier.weight"].split(sizes, 1)
    matrices = full.head.pooling.unfold(triangles).cpu()
    axes, _ = codecompose(truncate(*spectrum(matrices), layer.rank)[0], layer.projection.shape[1])
    # The layer has as many positive factors as negative ones: the two ends of the spectrum.
    values, vectors = torch.linalg.eigh((axes.T @ matrices @ axes).double())
    ends = torch.arange(layer.rank) - layer.rank // 2
    factors = (vectors[..., ends] * values[:, None, ends].abs().sqrt()).float()
    state |= {"head.pooling.projection": axes, "head.pooling.factors": factors}
    state |= {"head.pooling.bias": layer.bias, "head.classifier.weight": token}
    small.load_state_dict({name: state[name] for name in small.state_dict()})


@torch.enable_grad()
def distil(small: Network, full: Network, data: Dataset) -> None:
    """Fit the factors to the full model's probabilities. The projection stays: it would overfit."""
    features, layer, classify = full.cached(data.train), small.head.pooling, small.head.classify
    rows, random = np.arange(len(features)), np.random.default_rng(full.spec.seed)
    wanted = full.raw_scores(features).to(layer.bias)
    # The vectors train less their centre, or every step would also move each class's bias.
    vectors = small.embeddings(features, rows)
    layer.bias += wanted.mean(0) - classify(small.mean_vector(features)[None] - vectors.centre)[0]
    wanted = (SHARPNESS * wanted).softmax(1)

    epochs = max(EPOCHS, math.ceil(STEPS / len(chunks(rows, BATCH))))
    batches = [some for _ in range(epochs) for some in chunks(random.permutation(rows), BATCH)]
    learning = [layer.factors.requires_grad_(), layer.bias.requires_grad_()]
    optimizer = torch.optim.Adam(learning, RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for batch in progress(batches, "Compressing"):
        scores = SHARPNESS * classify(vectors.centred(batch))
        loss = F.cross_entropy(scores, wanted[full.runtime.send(batch)])
        (loss + PENALTY / 2 * layer.penalty()).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    layer.requires_grad_(False)
    layer.bias += (classify(-vectors.centre[None]) - classify(0 * vectors.centre[None]))[0]
