"""Whole jobs on VGG-16, against the plain float32 PyTorch scripts that a good engineer writes."""

import copy
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.svm import LinearSVC
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import transforms

import companion
from benchmarks import inputs
from benchmarks.timing import Comparison, close, compare
from companion import results
from companion.book.analysis import spectra
from companion.datasets import Dataset
from companion.features.backbones import fetch_weights
from companion.model import Model
from companion.system import runtime
from companion.training.loop import Descent
from companion.training.recipes import Stage

BATCH = 8
CONV5 = 24  # where conv5_1 stands in VGG-16's list of layers
RANKS, PROJECTIONS = (2, 4, 8, 12, 20), (10, 30, 50, 100, 300)


def _collate(prepare: Callable[[Image.Image], Tensor], pairs: list) -> tuple[Tensor, Tensor]:
    images = [prepare(Image.open(path).convert("RGB")) for path, _ in pairs]
    return torch.stack(images), torch.tensor([target for _, target in pairs])


@dataclass(frozen=True)
class Plain:
    """The baselines' shared parts: torchvision's transforms, a DataLoader and timm's VGG."""

    size: int
    device: torch.device
    repeats: int

    def network(self) -> nn.Sequential:
        return timm.create_model("vgg16.tv_in1k", pretrained=True).features[:-1].to(self.device)

    def loader(self, rows: pd.DataFrame, train: bool = False, crop: bool = False) -> DataLoader:
        steps = [transforms.Resize(self.size, Image.BICUBIC), transforms.CenterCrop(self.size)]
        steps += [transforms.RandomResizedCrop(self.size, (0.64, 1), (1, 1))] * crop
        steps += [transforms.RandomHorizontalFlip()] * train + [transforms.ToTensor()]
        steps += [transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
        gpu = self.device.type == "cuda"  # which needs workers to feed it; a CPU has none to spare
        return DataLoader(
            list(zip(rows["path"], rows["target"], strict=True)),
            BATCH,
            shuffle=train,
            collate_fn=partial(_collate, transforms.Compose(steps)),
            num_workers=8 * gpu,
            pin_memory=gpu,
            persistent_workers=gpu and train,
        )

    def batches(self, loader: DataLoader) -> Iterator[list[Tensor]]:
        return ([part.to(self.device, non_blocking=True) for part in batch] for batch in loader)

    def compare(self, *sides: Any, **options: Any) -> Comparison:
        return compare(*sides, **options, repeats=self.repeats, device=str(self.device))

    @torch.no_grad()
    def bilinear(self, network: nn.Module, rows: pd.DataFrame) -> Tensor:
        """Full bilinear vectors, averaged over the flip as ours are."""

        def pool(images: Tensor) -> Tensor:
            x = network(images).flatten(2)
            return F.normalize((x @ x.mT).flatten(1).sqrt())

        batches = self.batches(self.loader(rows))
        return torch.cat([(pool(x) + pool(x.flip(-1))) / 2 for x, _ in batches])


def _fit(data: Dataset, plain: Plain, method: str, precision: str | None, **more: object) -> Model:
    options = {"image_size": plain.size, "device": str(plain.device), "precision": precision}
    return companion.fit(data, method, **options, **more)


def cold_fit(data: Dataset, plain: Plain, precision: str | None) -> Comparison:
    """Files to a trained bilinear head and its test accuracy, with nothing cached."""

    def ours() -> float:
        with (
            tempfile.TemporaryDirectory() as cold,
            mock.patch.dict(os.environ, COMPANION_CACHE=cold),
        ):
            return _fit(data, plain, "bilinear", precision).score(data)

    def baseline() -> float:
        network = plain.network()
        svm = LinearSVC(C=10).fit(plain.bilinear(network, data.train).cpu(), data.train["target"])
        return svm.score(plain.bilinear(network, data.test).cpu(), data.test["target"])

    def reaches(found: float, expected: float) -> bool:
        print(f"  accuracy {found:.1%} against {expected:.1%}")
        return found >= expected - 2 / len(data.test) - 0.01

    goal = 3 if runtime.choose(precision=precision).dtype == torch.float32 else 5
    return plain.compare("Images to a bilinear head", ours, baseline, agree=reaches, target=goal)


def epoch(data: Dataset, plain: Plain, precision: str | None, tune: str) -> Comparison:
    """One epoch of Adam from the same start. The two agree if their mean losses do.

    Each side draws its own order, flips and crops, so with few images they may differ by more.
    """
    start = _fit(data, plain, "gap", precision)
    model = Model(replace(start.spec, tune=tune), start.runtime, fetch_weights("vgg16"))
    model.head.load_state_dict(start.head.state_dict())
    rows, targets = np.arange(len(data.train)), data.train["target"].to_numpy()
    stage = Stage(
        "joint", "adam", {"backbone": 1e-5, "classifier": 1e-3}, batch=BATCH, steps=(1, 1)
    )
    descent = Descent(model, stage, model.features(data.train).fill(), rows, targets)

    torch.manual_seed(0)  # the baseline's order, flips and crops
    network, classifier = plain.network(), copy.deepcopy(start.head.classifier).requires_grad_()
    network[: CONV5 if tune == "last-block" else 0].requires_grad_(False)
    tuned = [p for p in network.parameters() if p.requires_grad]
    groups = [{"params": tuned, "lr": 1e-5}, {"params": classifier.parameters(), "lr": 1e-3}]
    optimizer = torch.optim.Adam(groups)
    loader = plain.loader(data.train, train=True, crop=tune == "all")

    def baseline() -> float:
        total = torch.zeros((), device=plain.device)
        for images, truth in plain.batches(loader):
            loss = F.cross_entropy(classifier(F.normalize(network(images).mean((2, 3)))), truth)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.detach() * len(truth)
        return total.item() / len(rows)

    def ours() -> float:
        return descent.epoch(0, rows, np.random.default_rng(0))[0]

    target = 2 if tune == "all" else 4 if model.runtime.dtype == torch.float32 else 10
    agree = partial(close, tolerance=max(0.1, 1.5 / len(rows) ** 0.5))
    return plain.compare(f"An epoch, tune={tune}", ours, baseline, agree=agree, target=target)


def predict(data: Dataset, plain: Plain, precision: str | None) -> Comparison:
    """The probability of the top class for images that are not in the cache."""
    model, network = _fit(data, plain, "bilinear", precision), plain.network()
    weight, bias = spectra.matrices(model).flatten(1).to(plain.device), model.head.classifier.bias

    def ours() -> np.ndarray:
        with (
            tempfile.TemporaryDirectory() as cold,
            mock.patch.dict(os.environ, COMPANION_CACHE=cold),
        ):
            return model.predict(data.test["path"])["probability"].to_numpy(copy=True)

    def baseline() -> Tensor:
        scores = plain.bilinear(network, data.test) @ weight.T + bias
        return (scores / model.head.temperature).softmax(1).amax(1).cpu()

    name, agree = f"predict, {len(data.test)} images", partial(close, tolerance=0.05)
    return plain.compare(name, ours, baseline, agree=agree, target=2)


def grid(data: Dataset, plain: Plain, precision: str | None) -> Comparison:
    """Kong's Fig 5. The baseline decomposes each matrix once, then rebuilds and rescores a cell."""
    model, cut = (_fit(data, plain, "bilinear", precision) for _ in range(2))
    model.score(data)

    def ours() -> np.ndarray:
        cells = spectra.grid(model, data, RANKS, PROJECTIONS)["correct"]
        return np.stack([results.unpack(cell) for cell in cells])

    def baseline() -> np.ndarray:
        spectrum, cells = spectra.spectrum(spectra.matrices(model)), []
        for rank, projection in product(RANKS, PROJECTIONS):
            factors, signs = spectra.truncate(*spectrum, rank)
            axes, small = spectra.codecompose(factors, projection)
            matrices = spectra.rebuild(axes @ small, signs).to(plain.device)
            cut.head.classifier.weight.copy_(cut.head.pooling.fold(matrices))
            cells.append(cut.correct(data))
        return np.stack(cells)

    name = f"The r × m grid, {len(RANKS) * len(PROJECTIONS)} cells"
    return plain.compare(name, ours, baseline, agree=lambda a, b: (a == b).mean() > 0.98, target=10)


JOBS = {
    "fit": cold_fit,
    "last-block": partial(epoch, tune="last-block"),
    "all": partial(epoch, tune="all"),
    "predict": predict,
    "grid": grid,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = inputs.parser(__doc__, num_classes=10, per_class=20)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--precision", help="ours; float32 shows how much half precision gives")
    parser.add_argument("--only", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--repeats", type=int, default=0, help="0 times the first run alone")
    args = parser.parse_args(argv)
    data = inputs.load(args)
    plain = Plain(args.image_size, runtime.choose().device, args.repeats)
    print(data)
    for name in args.only:
        print(JOBS[name](data, plain, args.precision), flush=True)


if __name__ == "__main__":
    main()
