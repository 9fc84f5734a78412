"""Recipes: the stages through which a model is trained. Ours, and each paper's."""

import math
from copy import replace
from dataclasses import dataclass

from companion.datasets import Dataset
from companion.methods.spec import Spec
from companion.model import Model

EPOCHS, STEPS = 6, 120  # the least that a joint stage gets on a frozen backbone
TUNING_EPOCHS = 20
BACKBONE_RATE = 3e-5  # what `backbone_rate=None` stands for, in format 1's checkpoints too
POOLING_RATE = 1e-3  # for a layer whose row names none
SVM_LIMIT = 12_000  # training images; the kernel of this many takes 1.2 GB


@dataclass(frozen=True)
class Stage:
    """One run of a solver over the training images."""

    name: str
    solver: str  # "adam", "sgd" or "svm"
    rates: dict[str, float]  # what trains: "backbone", "attention", "pooling", "classifier"
    epochs: int = 1
    loss: str = "softmax"  # "smoothed", "hinge", or "attention" for Nakka's Eq 4 alone
    batch: int = 32
    weight_decay: float = 0.0
    epsilon: float = 1e-8
    steps: tuple[float, int] | None = None  # (factor, every so many epochs); None is a cosine
    calibrate: bool = False  # fit the temperature, on images held out from this stage

    def decay(self, epoch: float) -> float:
        """What multiplies the rates after `epoch` epochs."""
        if self.steps:
            return self.steps[0] ** (epoch // self.steps[1])
        return (1 + math.cos(math.pi * epoch / self.epochs)) / 2


def _epochs(spec: Spec, images: int) -> int:
    """The length of the joint stage. A small set gets more epochs, to get enough steps."""
    if spec.epochs or spec.tune != "head":
        return spec.epochs or TUNING_EPOCHS
    return max(EPOCHS, math.ceil(STEPS / math.ceil(images / Stage.batch)))


def _classifier_rate(spec: Spec, width: int) -> dict[str, float]:
    # Adam moves every weight by about its rate, so a score moves with the root of the width.
    return {"classifier": 3e-2 if spec.row.classifies else 2 / math.sqrt(width)}


def _classifier_alone(spec: Spec, width: int, images: int) -> Stage:
    """Fit the classifier to vectors pooled once: by an SVM, where the method and the size allow."""
    if not spec.row.classifies and images <= SVM_LIMIT:
        return Stage("svm", "svm", {"classifier": 1.0}, calibrate=True)
    epochs, loss = 3 * _epochs(spec, images), spec.options.get("loss", "softmax")
    rates = {"classifier": 0.1} if spec.row.classifies else _classifier_rate(spec, width)
    return Stage("classifier", "adam", rates, epochs, loss, calibrate=True)


def _default(spec: Spec, width: int, images: int, pooling_learns: bool) -> list[Stage]:
    epochs, tuned = _epochs(spec, images), spec.tune != "head"
    backbone = {"backbone": BACKBONE_RATE} if tuned else {}
    # Attention's pre-training is cheap on a frozen backbone. On a tuned one it comes out of the
    # epochs that the plain pooling gets, so that the two can be compared.
    early = epochs // 4 if tuned and spec.attends else 0
    found = []
    if spec.attends:
        rates = {"attention": 5e-3} | (backbone if early else {})
        found.append(Stage("attention", "adam", rates, early or 2 * epochs, "attention"))
    if spec.method == "attention":
        rates = {"attention": 2e-3} | backbone | (_classifier_rate(spec, width) if width else {})
        rest = Stage("joint", "adam", rates, epochs - early, "softmax" if width else "attention")
        return [replace(found[0], calibrate=True), rest]

    alone = _classifier_alone(spec, width, images)
    if tuned or spec.row.classifies:  # a random classifier's gradients would undo a good start
        found.append(alone)
    below = backbone | ({"attention": 2e-3} if spec.attends else {})
    # Under the matrix root, a projection that learns scores lower on held-out images than PCA's.
    fixed = spec.row.rate == 0 or spec.options.get("normalize") == "matrix"
    if not fixed and (pooling_learns or spec.row.classifies):
        below["pooling"] = spec.row.rate or POOLING_RATE
    if below or spec.row.classifies:
        rates, loss = _classifier_rate(spec, width) | below, spec.options.get("loss", "softmax")
        found.append(Stage("joint", "adam", rates, epochs - early, loss))
    # A tuned backbone has seen every image by then, so the earlier temperature stands.
    return found if spec.row.classifies else [*found, replace(alone, calibrate=not tuned)]


def _nakka(spec: Spec, width: int, scenes: bool) -> list[Stage]:
    """Nakka & Salzmann, Sec. 4.2."""

    def stage(name: str, epochs: int, rates: dict[str, float], every: int | None = None) -> Stage:
        steps = (0.1, every) if every else (1.0, 1)
        loss = "attention" if name == "attention" or not (width or spec.row.layer) else "softmax"
        return Stage(name, "adam", rates, epochs, loss, 16, 5e-4, 1e-4, steps)

    def below(rate: float) -> dict[str, float]:
        return dict.fromkeys(("backbone", "attention", "pooling"), rate)

    if spec.attends:
        first = stage("attention", 20, {"backbone": 1e-4, "attention": 1e-4})
    else:  # the paper doesn't say; a baseline with fewer epochs would not be a fair one
        first = stage("warm-up", 20, below(1e-4) | {"classifier": 1e-2})
    if not scenes:
        return [first, stage("joint", 50, below(1e-4) | {"classifier": 1e-2}, every=15)]
    classifier = stage("classifier", 5, {"classifier": 1e-2})
    return [first, classifier, stage("joint", 25, below(1e-5) | {"classifier": 1e-5})]


def _kong(spec: Spec, width: int, images: int) -> list[Stage]:
    """Kong & Fowlkes, Sec. 5.1. The second stage's length and period are our choice."""
    alone = _classifier_alone(spec, width, images)
    rates = dict.fromkeys(("backbone", "attention", "pooling", "classifier"), 1e-3)
    loss = spec.options.get("loss", "softmax")
    stages = [alone, Stage("joint", "sgd", rates, 30, loss, 12, 5e-4, steps=(0.25, 10))]
    if spec.attends:
        # Neither paper has this pair. The backbone waits, as it does without attention.
        stages.insert(0, replace(_nakka(spec, width, False)[0], rates={"attention": 1e-4}))
    return stages if spec.row.classifies else [*stages, replace(alone, calibrate=False)]


def stages(model: Model, data: Dataset) -> list[Stage]:
    """The stages of a model's recipe in which it has something to train."""
    spec, width, images = model.spec, model.head.width, (data.table["split"] != "test").sum()
    parts = {name for name, parameters in model.parts().items() if parameters}
    if spec.recipe == "default":
        found = _default(spec, width, images, "pooling" in parts)
    else:
        nakka = spec.row.paper == "nakka"
        found = _nakka(spec, width, data.protocol.scenes) if nakka else _kong(spec, width, images)
        if spec.epochs:  # sets the joint stage, and caps the others
            for i, stage in enumerate(found):
                cap = spec.epochs if stage.name == "joint" else stage.epochs
                found[i] = replace(stage, epochs=min(cap, spec.epochs))
    scale, backbone = spec.options.rate, spec.options.backbone_rate
    for i, stage in enumerate(found):
        rates = {k: backbone if backbone and k == "backbone" else v for k, v in stage.rates.items()}
        found[i] = replace(stage, rates={k: scale * v for k, v in rates.items() if k in parts})
    return [stage for stage in found if stage.rates]


def last_calibrated(stages: list[Stage]) -> int:
    """The stage whose temperature holds for the finished model, or −1 if there is none.

    A margin or smoothed labels fix the scale of the scores, so an earlier temperature outlasts a
    last stage that has either. Under a plain softmax they keep growing.
    """
    last = stages[-1]
    if last.calibrate or last.solver == "svm" or last.loss in ("hinge", "smoothed"):
        return max((i for i, stage in enumerate(stages) if stage.calibrate), default=-1)
    return -1
