"""`fit`: run a recipe's stages, each from exactly where the last one ended."""

import math
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from companion import files, recipes, runtime, svm
from companion.backbones import fetch_weights
from companion.datasets.table import Dataset, hold_out
from companion.descent import Descent
from companion.errors import InputError
from companion.features import fingerprint
from companion.methods import specify
from companion.model import Model
from companion.nn import frobenius_hinge
from companion.progress import progress
from companion.recipes import Stage

SAVE_EVERY = 20.0  # seconds. On a GPU an epoch can be shorter than writing its checkpoint.


def fit(
    data: Dataset,
    method: str = "auto",
    *,
    device: str | None = None,
    precision: str | None = None,
    weights: str | Path | None = None,
    checkpoints: str | Path | None = None,
    **settings: Any,
) -> Model:
    """Train a model on `data.train`.

    Args:
        data: What `load_dataset` gave.
        method: A pooling such as `netvlad` or `lrbp`, its `att-` form, a baseline, or `auto`.
        device: `cuda`, `mps` or `cpu`. By default the best one here.
        precision: `float32`, `bfloat16` or `float16`. By default the fastest one there.
        weights: A file to take the backbone's weights from, in place of timm's.
        checkpoints: A folder where progress is saved. The same call resumes from it.
        settings: `backbone`, `image_size`, `resize`, `tune`, `recipe`, `epochs`, `seed`, and the
            method's own options, such as `rank`, `penalty` or `attention_weight`.
    """
    spec, chosen = specify(data, method, **settings), runtime.choose(device, precision)
    if absent := sorted(set(data.classes) - set(data.train["label"])):
        raise InputError(f"{data.name} has no training image of {absent}. Add some, or drop them.")
    if weights and not Path(weights).expanduser().is_file():
        raise InputError(f"There is no file of weights at {weights}.")
    runtime.join(chosen)
    model = Model(spec, chosen, Path(weights or fetch_weights(spec.backbone)).expanduser())
    with torch.random.fork_rng(devices=[]):
        Run(model, data, checkpoints).finish()
    return model


def fit_temperature(scores: Tensor, targets: NDArray) -> float:
    """The divisor under which the softmax of held-out scores is most likely.

    As in Platt's scaling, the targets allow for one mistake more than was seen, or a sample
    without any would make the model certain.
    """
    from scipy.optimize import minimize_scalar

    truth, doubt = torch.from_numpy(targets), 2 / (len(targets) + 2)

    def surprise(log: float) -> float:
        return F.cross_entropy(scores.double() / math.exp(log), truth, label_smoothing=doubt).item()

    return math.exp(minimize_scalar(surprise, bounds=(-8, 8)).x)


class Run:
    """One model on its way through its stages, with its place kept in a checkpoint."""

    def __init__(self, model: Model, data: Dataset, folder: str | Path | None) -> None:
        self.model, self.features = model, model.features(data.table).check(room=True)
        split = data.table["split"].to_numpy()
        self.rows = np.flatnonzero(split != "test")
        self.targets = data.table["target"].to_numpy(np.int64)[self.rows]
        self.val = split[self.rows] == "val"
        parts = {name for name, parameters in model.parts().items() if parameters}
        self.stages = recipes.stages(
            model.spec, parts, model.head.width, len(self.rows), scenes=data.name == "indoor"
        )
        self.path, self.saved = None, time.perf_counter()
        if folder is not None:  # named after all that shapes the run, so no other can resume it
            images = [self.features.names[row] for row in self.rows]
            seen = self.features.folder.name, images, self.targets.tolist(), self.val.tolist()
            name = fingerprint(asdict(model.spec), self.stages, seen, model.backbone.halves()[1])
            self.path = Path(folder).expanduser() / f"{model.spec.method}-{name}.safetensors"

    def finish(self) -> None:
        first, epoch, optimizer = self._resume()
        if first == len(self.stages):
            return
        self.features.fill_together(self.rows)
        pools = [stage.loss != "attention" for stage in self.stages]
        for index, stage in list(enumerate(self.stages))[first:]:
            self.clock = time.perf_counter()
            if epoch == 0:
                # Attention's pre-training may move the descriptors, so k-means or PCA waits for it.
                self._start(scale=index == 0, pooling=pools[index] and not any(pools[:index]))
            if stage.solver == "svm":
                self._solve_svm(stage)
            else:
                self._descend(index, epoch, optimizer)
            self._save(index + 1, 0, ({}, {}))
            epoch = 0

    @torch.no_grad()
    def _start(self, scale: bool, pooling: bool) -> None:
        """Set the head from a sample of descriptors: about 25,000, or ten for each word."""
        model, spec = self.model, self.model.spec
        pooling = pooling and (spec.row.start is not None or model.head.axes is not None)
        if not (scale or pooling):
            return
        torch.default_generator.manual_seed(spec.seed)
        wanted = max(25_000, 10 * spec.options.get("words", 0))
        rows = np.random.default_rng(spec.seed).permutation(self.rows[~self.val])
        each = min(model.backbone.locations, max(64, wanted // len(rows)))
        rows = rows[: wanted // each if pooling else 32]
        sample = []
        for (hidden,) in self.features.stream([0], rows):
            with model.runtime.autocast():
                batch = model.backbone.tail(hidden)[0]
            sample += [x[torch.randperm(len(x))[:each]].float().cpu() for x in batch]
        if scale:
            model.head.start_scale(torch.cat(sample))
        if pooling:
            model.head.start_pooling(torch.cat(sample))
        self._agree()

    def _agree(self) -> None:
        """Give every process the first one's head: their threads may have rounded differently."""
        state = {name: tensor.cpu() for name, tensor in self.model.head.state_dict().items()}
        self.model.head.load_state_dict(runtime.from_first(state))

    def _held_out(self, stage: Stage) -> NDArray[np.bool_]:
        """The images on which this stage fits the temperature: `val`, or some training images."""
        if self.val.any() or not stage.calibrate:
            return self.val
        return hold_out(self.targets, min(0.2, 1000 / len(self.rows)), self.model.spec.seed)

    def _calibrate(self, scores: Tensor, held: NDArray[np.bool_]) -> float:
        """Fit the temperature to the scores of the held-out images, and give their accuracy."""
        self.model.head.temperature.fill_(fit_temperature(scores, self.targets[held]))
        return float(np.mean(scores.argmax(1).numpy() == self.targets[held]))

    def _solve_svm(self, stage: Stage) -> None:
        model, train, held = self.model, ~self.val, self._held_out(stage)
        vectors = model.embeddings(self.features, self.rows)
        squares = model.spec.options["svm_loss"] == "squares"
        # A linear system magnifies the rounding of a kernel of low rank, where a hinge does not.
        products, solve = svm.kernel(vectors, squares), svm.solve_squares if squares else svm.solve
        self._require_finite(float(products.trace()), stage)
        problem = products, self.targets, len(model.classes), model.spec.options["svm_c"]
        duals, biases = solve(*problem, seen=~held)
        checked = None
        if held.any():
            checked = self._calibrate(torch.from_numpy(products[held] @ duals.T + biases), held)
        if (held & train).any():  # the final SVM learns from these too
            duals, biases = solve(*problem, seen=train)
        assert model.head.classifier is not None
        weight, bias = svm.primal(vectors, duals, biases)
        model.head.classifier.load_state_dict({"weight": weight, "bias": bias})
        self._agree()
        scores = torch.from_numpy(products @ duals.T + biases)[train]
        truth = torch.from_numpy(self.targets[train])
        accuracy = (scores.argmax(1) == truth).double().mean().item()
        misses = 2 * F.one_hot(truth, len(model.classes)) - 1 - scores
        loss = misses.square().sum(1).mean() if squares else frobenius_hinge(scores, truth)
        self._log(stage, 0, loss.item(), accuracy, checked)

    def _descend(self, index: int, first: int, optimizer: tuple[dict, dict]) -> None:
        model, stage = self.model, self.stages[index]
        descent = Descent(model, stage, self.features, self.rows, self.targets)
        if first:
            descent.restore(*optimizer)
        held = self._held_out(stage)
        for epoch in progress(range(first, stage.epochs), stage.name.capitalize()):
            random = np.random.default_rng([model.spec.seed, index, epoch])
            loss, accuracy = descent.epoch(epoch, np.flatnonzero(~held), random)
            total = sum(parameter.detach().sum().item() for parameter in descent.parameters)
            self._require_finite(loss + total, stage)
            checked = None
            if held.any():
                checked = self._calibrate(descent.scores(np.flatnonzero(held)), held)
            self._log(stage, epoch, loss, accuracy, checked)
            if epoch + 1 < stage.epochs and time.perf_counter() - self.saved >= SAVE_EVERY:
                self._save(index, epoch + 1, descent.state())
        model.requires_grad_(False).zero_grad()

    def _require_finite(self, value: float, stage: Stage) -> None:
        if not math.isfinite(value):
            raise InputError(
                f"The loss of {self.model.spec.method} turned NaN or infinite in its {stage.name} "
                "stage. Train more gently (rate=0.1), or with precision='float32'."
            )

    def _log(
        self, stage: Stage, epoch: int, loss: float, accuracy: float, held_out: float | None
    ) -> None:
        seconds, self.clock = time.perf_counter() - self.clock, time.perf_counter()
        row = {"stage": stage.name, "epoch": epoch + 1, "loss": loss, "accuracy": accuracy}
        self.model.curves.append(row | {"held_out": held_out, "seconds": seconds})

    def _save(self, stage: int, epoch: int, optimizer: tuple[dict, dict]) -> None:
        if self.path and runtime.is_first():
            trained = {id(p) for p in self.model.parts()["backbone"]}
            state = self.model.state_dict(keep_vars=True).items()
            tensors = {k: v for k, v in state if k.startswith("head.") or id(v) in trained}
            tensors |= {f"optimizer.{name}": tensor for name, tensor in optimizer[0].items()}
            record = {"stage": stage, "epoch": epoch, "scaler": optimizer[1]}
            files.write(self.path, "checkpoint", tensors, record | {"curves": self.model.curves})
        self.saved = time.perf_counter()

    def _resume(self) -> tuple[int, int, tuple[dict, dict]]:
        """Load the checkpoint, if there is one; gives its stage, epoch and optimiser."""
        found = None
        if self.path and runtime.is_first() and self.path.exists():
            found = files.read(self.path, "checkpoint")
        if (found := runtime.from_first(found)) is None:
            return 0, 0, ({}, {})
        tensors, record = found
        names = [name for name in tensors if name.startswith("optimizer.")]
        optimizer = {name.removeprefix("optimizer."): tensors.pop(name) for name in names}
        self.model.load_state_dict(self.model.state_dict() | tensors)
        self.model.curves = record["curves"]
        return record["stage"], record["epoch"], (optimizer, record["scaler"])
