"""A model's way through a recipe's stages, each from exactly where the last one ended."""

import math
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from companion.datasets import Dataset
from companion.features.cache import weight_bytes
from companion.features.pooled import Embeddings
from companion.methods.code import code_facts
from companion.methods.initialize import sample_size
from companion.model import Model
from companion.model.calibration import fit_temperature, set_aside
from companion.nn import frobenius_hinge
from companion.system.errors import InputError
from companion.system.files import fingerprint
from companion.system.processes import from_first
from companion.system.progress import progress
from companion.training import left_out, svm
from companion.training.checkpoint import Checkpoint, Place
from companion.training.loop import Descent
from companion.training.recipes import Stage, last_calibrated, stages


class Run:
    """Trains `model` in place, and keeps a checkpoint in `folder` if there is one."""

    def __init__(self, model: Model, data: Dataset, folder: str | Path | None) -> None:
        self.model, self.features = model, model.features(data.table).check(room=True)
        self.stages, spec = stages(model, data), model.spec
        self.rows = np.flatnonzero(data.table["split"] != "test")
        table = data.table.iloc[self.rows].reset_index(drop=True)
        self.targets = table["target"].to_numpy(np.int64, copy=True)
        self.val = (table["split"] == "val").to_numpy()
        contents = pd.Series([self.features.contents[row] for row in self.rows], dtype=object)
        self.groups = table.get("group", contents).astype(object).fillna(contents)
        grouped = table.assign(group=self.groups)
        self.aside = self.val if self.val.any() else set_aside(grouped, spec.seed)
        path = None
        if folder is not None:  # named after all that shapes the run, so no other can resume it
            images = [self.features.names[row] for row in self.rows]
            seen = self.features.source, images, self.targets.tolist(), self.val.tolist()
            code = *weight_bytes(model.backbone.halves()[1]), *code_facts(spec.row)
            name = fingerprint(spec.facts(), self.stages, seen, *code)
            path = Path(folder).expanduser() / f"{spec.method}-{name}.safetensors"
        self.checkpoint = Checkpoint(model, path)

    def finish(self) -> None:
        place = self.checkpoint.resume()
        if place.stage < len(self.stages):
            self.features.fill_together(self.rows)
        pools = [stage.loss != "attention" for stage in self.stages]
        for index, stage in list(enumerate(self.stages))[place.stage :]:
            self.clock = time.perf_counter()
            # Nothing learns from the images that set the temperature, until they have done so.
            held = self.aside if index <= last_calibrated(self.stages) else self.val
            if place.epoch == 0:
                # Attention's pre-training may move the descriptors, so k-means or PCA waits for it.
                self._start(scale=index == 0, pooling=pools[index] and not any(pools[:index]))
            if stage.solver == "svm":
                self._solve_svm(stage, held)
            else:
                self._descend(place, held)
            self.checkpoint.save(place := Place(index + 1))

    @torch.no_grad()
    def _start(self, scale: bool, pooling: bool) -> None:
        """Set the head from a sample of descriptors."""
        model, spec = self.model, self.model.spec
        pooling = pooling and (spec.row.start is not None or model.head.axes is not None)
        if not (scale or pooling):
            return
        torch.default_generator.manual_seed(spec.seed)
        wanted = sample_size(spec.options.get("words", 0))
        rows = np.random.default_rng(spec.seed).permutation(self.rows[~self.val])
        each = min(model.backbone.locations, max(64, wanted // len(rows)))
        sample = []
        for views in self.features.stream([0], rows[: wanted // each if pooling else 32]):
            ((batch, _),) = model.describe(views)
            sample += [x[torch.randperm(len(x))[:each]].float().cpu() for x in batch]
        if scale:
            model.head.start_scale(torch.cat(sample))
        if pooling:
            model.head.start_pooling(torch.cat(sample))
        self._agree()

    def _agree(self) -> None:
        """Give every process the first one's head: their threads may have rounded differently."""
        state = {name: tensor.cpu() for name, tensor in self.model.head.state_dict().items()}
        self.model.head.load_state_dict(from_first(state))

    def _calibrate(self, scores: Tensor, held: NDArray[np.bool_]) -> float:
        """Fit the temperature to the scores of the held-out images, and give their accuracy."""
        scenes = self.groups[held].nunique()
        self.model.head.temperature.fill_(fit_temperature(scores, self.targets[held], scenes))
        return float(np.mean(scores.argmax(1).numpy() == self.targets[held]))

    def _solve_svm(self, stage: Stage, held: NDArray[np.bool_]) -> None:
        model, train = self.model, ~self.val
        vectors = model.embeddings(self.features, self.rows)
        squares = model.spec.options.svm_loss == "squares"
        # A linear system magnifies the rounding of a kernel of low rank, where a hinge does not.
        products, solve = svm.kernel(vectors, squares), svm.solve_squares if squares else svm.solve
        self._require_finite(float(products.trace()), stage)
        c, mix = model.spec.options.svm_c, 1.0
        tail = model.backbone.dim * model.head.token
        if c is None:
            c, mix = self._choose(vectors, products, tail)
        problem = products, self.targets, len(model.classes), c
        duals, biases = solve(*problem, seen=~held)
        checked = None
        if held.any():
            checked = self._calibrate(torch.from_numpy(products[held] @ duals.T + biases), held)
        if (held & train).any():  # the final SVM learns from these too
            duals, biases = solve(*problem, seen=train)
        assert model.head.classifier is not None
        weight = svm.primal(vectors, duals)
        weight[:, : weight.shape[1] - tail] *= mix
        bias = torch.from_numpy(biases).to(weight) - weight @ vectors.centre  # they were centred
        model.head.classifier.load_state_dict({"weight": weight, "bias": bias})
        self._agree()
        scores = torch.from_numpy(products @ duals.T + biases)[train]
        truth = torch.from_numpy(self.targets[train])
        accuracy = (scores.argmax(1) == truth).double().mean().item()
        misses = 2 * F.one_hot(truth, len(model.classes)) - 1 - scores
        loss = misses.square().sum(1).mean() if squares else frobenius_hinge(scores, truth)
        self._log(stage, 0, loss.item(), accuracy, checked)

    def _choose(self, vectors: Embeddings, products: NDArray, tail: int) -> tuple[float, float]:
        """Choose C, and the pooling's weight beside the token's, which `products` then have."""
        token = None
        if tail:
            ends = torch.cat([block[:, -tail:].cpu() for _, block in vectors.blocks()]).double()
            products -= (token := (ends @ ends.T).numpy())
        # Of a large set, some whole classes: a few images of each would be another problem.
        rows = np.flatnonzero(~self.val)
        order = np.random.default_rng(0).permutation(len(self.model.classes))[self.targets[rows]]
        turn = pd.Series(order).groupby(order).cumcount().to_numpy() // (left_out.MOST // 10)
        rows = rows[np.lexsort((order, turn))[: left_out.MOST]]
        kernels = (k if k is None else k[np.ix_(rows, rows)] for k in (products, token))
        labels = (
            pd.factorize(values[rows])[0] for values in (self.targets, self.groups.to_numpy())
        )
        c, mix = left_out.choose(*kernels, *labels)  # type: ignore[arg-type]
        if token is not None:
            products *= mix
            products += token
        return c, mix

    def _descend(self, place: Place, held: NDArray[np.bool_]) -> None:
        model, index, stage = self.model, place.stage, self.stages[place.stage]
        descent = Descent(model, stage, self.features, self.rows, self.targets)
        if place.epoch:
            descent.restore(place.optimizer, place.scaler)
        for epoch in progress(range(place.epoch, stage.epochs), stage.name.capitalize()):
            random = np.random.default_rng([model.spec.seed, index, epoch])
            loss, accuracy = descent.epoch(epoch, np.flatnonzero(~held), random)
            total = sum(parameter.detach().sum().item() for parameter in descent.parameters)
            self._require_finite(loss + total, stage)
            checked = None
            if held.any():
                checked = self._calibrate(descent.scores(np.flatnonzero(held)), held)
            self._log(stage, epoch, loss, accuracy, checked)
            if epoch + 1 < stage.epochs and self.checkpoint.due:
                self.checkpoint.save(Place(index, epoch + 1, *descent.state()))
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
