"""A low-rank model that starts from a bilinear one's co-decomposition, and learns to imitate it."""

import math
from copy import deepcopy, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from companion.datasets import Dataset
from companion.features.cache import Features, Rows, chunks
from companion.methods.cuts import codecompose, spectrum, truncate
from companion.methods.initialize import initialize
from companion.methods.spec import Spec
from companion.methods.table import default_options
from companion.model.calibration import fit_temperature, set_aside
from companion.model.network import Network
from companion.system.errors import InputError
from companion.system.progress import progress

EPOCHS, STEPS, BATCH = 20, 300, 64  # whichever is longer
RATE = 2e-2
SHARPNESS = 5.0  # multiplies an SVM's scores, which lie near ±1, to make them logits
PENALTY, SMOOTHING = 2e-5, 0.1  # Kong's λ, and the share of each answer spread over all classes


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
def distil(small: Network, features: Features, rows: Rows, wanted: Tensor) -> None:
    """Fit the factors to some images' `wanted` scores. The projection stays: it would overfit."""
    layer, classify = small.head.pooling, small.head.classify
    vectors, random = small.embeddings(features, rows), np.random.default_rng(small.spec.seed)
    epochs = max(EPOCHS, math.ceil(STEPS / len(chunks(rows, BATCH))))
    batches = [some for _ in range(epochs) for some in chunks(random.permutation(len(rows)), BATCH)]
    optimizer = torch.optim.Adam([layer.factors, layer.bias], RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    # The vectors train less their centre, or every step would also move each class's bias.
    layer.bias.zero_()
    goals = (SHARPNESS * wanted).softmax(1).to(layer.bias)
    layer.requires_grad_()
    for batch in progress(batches, "Compressing"):
        scores, goal = classify(vectors.centred(batch)), goals[small.runtime.send(batch)]
        loss = F.cross_entropy(SHARPNESS * scores, goal, label_smoothing=SMOOTHING)
        (loss + PENALTY / 2 * layer.penalty()).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    layer.requires_grad_(False)
    layer.bias += (classify(-vectors.centre[None]) - classify(0 * vectors.centre[None]))[0]


def imitate(small: Network, full: Network, data: Dataset) -> None:
    """Make `small`, as built from `low_rank`, answer as `full` does."""
    features, untrained = full.cached(data.train), deepcopy(small.head.pooling.state_dict())
    wanted, rows = full.raw_scores(features), np.arange(len(features))
    start(small, full)
    if (held := set_aside(data.train, full.spec.seed)).any():
        # The co-decomposition has seen every image. So the temperature is that of a twin which
        # starts from PCA, on images that it has not learned.
        twin = deepcopy(small)
        twin.head.pooling.load_state_dict(untrained)
        sample = torch.cat([*full.descriptors(data.train.sample(64, replace=True, random_state=0))])
        initialize(twin.head.pooling, twin.head.descriptors(sample))
        distil(twin, features, rows[~held], wanted[torch.from_numpy(~held)])
        scores, answers = twin.raw_scores(features, rows[held]), wanted.argmax(1).numpy()[held]
        small.head.temperature.fill_(fit_temperature(scores, answers))
    distil(small, features, rows, wanted)
