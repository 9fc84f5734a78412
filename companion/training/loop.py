"""The gradient loop: one stage, an epoch at a time, wherever its batches come from."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from companion.features.cache import Features, Rows, chunks
from companion.model import Model
from companion.nn import LowRankBilinear, frobenius_hinge
from companion.nn.descriptors import sum_to_one
from companion.system.processes import share, sum_across
from companion.system.progress import progress
from companion.training.recipes import Stage

PLAIN = (0.0, 1.0, 0.0, 0.0)  # an image's four draws (flip, side, x, y) that leave it as it is
FROZEN, FEWEST_PLACES = ("default", "head"), 24
LOSSES: dict = {"hinge": frobenius_hinge, "smoothed": partial(F.cross_entropy, label_smoothing=0.1)}


def augment(pixels: Tensor, draws: Tensor) -> Tensor:
    """Enlarge a random square of each image, 80 to 100% of its side. `draws` is [B, 3] in 0..1."""
    side, x, y = draws.T
    side, zero = 0.8 + 0.2 * side, torch.zeros_like(side)
    affine = torch.stack(
        [side, zero, (1 - side) * (2 * x - 1), zero, side, (1 - side) * (2 * y - 1)]
    )
    with torch.autocast(pixels.device.type, enabled=False):  # half precision can't address a pixel
        grid = F.affine_grid(affine.T.reshape(-1, 2, 3), list(pixels.shape), align_corners=False)
        moved = F.grid_sample(pixels.float(), grid, padding_mode="reflection", align_corners=False)
    return moved


class Objective:
    """A stage's loss, by the cheapest way that leaves the stage's parameters in the graph."""

    def __init__(
        self, model: Model, stage: Stage, features: Features, rows: Rows, targets: NDArray
    ) -> None:
        self.model, self.stage, self.features = model, stage, features
        self.rows, self.targets, self.vectors = rows, targets, None
        spec = model.spec
        part = spec.row.places if spec.attends and (spec.recipe, spec.tune) == FROZEN else 1
        self.places = max(FEWEST_PLACES, round(part * model.backbone.locations))
        if set(stage.rates) == {"classifier"}:
            self.vectors = model.embeddings(features, rows)
        else:
            features.hold(rows)

    def inputs(self, batch: Rows, draws: NDArray) -> tuple[Tensor, Tensor]:
        """What the trained part starts from, and the targets, for positions in `rows`."""
        send = self.model.runtime.send
        if self.vectors is not None:
            return self.vectors.centred(batch) + self.vectors.centre, send(self.targets[batch])
        hidden = self.features.read(self.rows[batch], draws[:, 0].round().astype(int))
        if self.model.spec.tune == "all":
            hidden = augment(hidden, send(draws[:, 1:].astype(np.float32)))
        if hidden.ndim == 4:
            hidden = hidden.contiguous(memory_format=self.model.runtime.layout)
        return hidden, send(self.targets[batch])

    def scores(self, start: Tensor) -> tuple[Tensor, Tensor | None]:
        """The class scores, and the attention's own if they are not the same."""
        head = self.model.head
        with self.model.running():
            if self.vectors is not None:
                return head.classify(start), None
            x, token = self.model.backbone.tail(start)
            if self.stage.loss == "attention":
                return head.attention_scores(x), None
            if self.places < x.shape[1]:
                logits, weights = head.attend(x)
                weights, kept = torch.topk(weights, self.places)  # type: ignore[arg-type]
                vector = head.embed(
                    x.take_along_dim(kept[..., None], 1), token, sum_to_one(weights)
                )
            else:
                vector, logits = head.trace(x, token)
            return head.classify(vector), logits

    def __call__(self, start: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The mean objective of some images (Nakka Eq 7, Kong Eq 9), and how many were right."""
        pooling, options = self.model.head.pooling, self.model.spec.options
        scores, logits = self.scores(start)
        loss = LOSSES.get(self.stage.loss, F.cross_entropy)(scores, targets)
        if logits is not None:
            loss = loss + options["attention_weight"] * F.cross_entropy(logits, targets)
        if isinstance(pooling, LowRankBilinear) and self.stage.loss != "attention":
            loss = loss + options["penalty"] / 2 * pooling.penalty()
        return loss, (scores.argmax(1) == targets).sum()


class Descent:
    """A stage's optimiser, and the step that it repeats."""

    def __init__(
        self, model: Model, stage: Stage, features: Features, rows: Rows, targets: NDArray
    ) -> None:
        self.stage, self.runtime = stage, model.runtime
        self.objective = Objective(model, stage, features, rows, targets)
        parts = model.parts()
        self.parameters = [p.requires_grad_() for name in stage.rates for p in parts[name]]
        self.gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            parameter.grad = gradient  # even in a process that a last, short batch leaves idle
        groups = [{"params": parts[name], "lr": rate} for name, rate in stage.rates.items()]
        shared: dict = {"weight_decay": stage.weight_decay, "fused": True}
        self.optimizer = (
            torch.optim.Adam(groups, eps=stage.epsilon, **shared)
            if stage.solver == "adam"
            else torch.optim.SGD(groups, momentum=0.9, **shared)
        )
        for parameter in self.parameters if stage.solver == "sgd" else ():
            # Fused SGD would leave these uninitialised if the loss scaler skipped the first step.
            self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        half = self.runtime.dtype == torch.float16
        self.scaler = torch.GradScaler(self.runtime.device.type, enabled=half)
        # A batch whose activations would not fit goes through in pieces, and their gradients add.
        room = stage.batch if self.runtime.device.type == "cpu" else 4 * features.batch
        self.piece = features.batch if model.spec.tune == "all" else min(stage.batch, room)

    def epoch(self, number: int, positions: Rows, random: np.random.Generator) -> list[float]:
        """One pass over `positions`; gives the mean loss and the accuracy along the way.

        Order, flips and crops all come from `random`, and every process draws all of them, so
        neither a restart nor the number of processes changes what is learned.
        """
        draws = random.random((len(self.objective.rows), 4))
        batches = chunks(random.permutation(positions), self.stage.batch)
        totals = torch.zeros(2, device=self.runtime.device)  # read once: no wait each step
        for step, batch in enumerate(progress(batches, f"Epoch {number + 1}")):
            decay = self.stage.decay(number + step / len(batches))
            for group, rate in zip(
                self.optimizer.param_groups, self.stage.rates.values(), strict=True
            ):
                group["lr"] = rate * decay
            for piece in chunks(batch[share()], self.piece):
                loss, right = self.objective(*self.objective.inputs(piece, draws[piece]))
                self.scaler.scale(loss * (len(piece) / len(batch))).backward()
                totals += torch.stack([loss.detach() * len(piece), right])
            sum_across(self.gradients)
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad(set_to_none=False)
        sum_across([totals])
        return (totals / len(positions)).tolist()

    @torch.no_grad()
    def scores(self, positions: Rows) -> Tensor:
        """The scores of some images, neither mirrored nor cropped, on the CPU."""
        objective, batches = self.objective, chunks(positions, self.piece)
        starts = (objective.inputs(b, np.tile(PLAIN, (len(b), 1)))[0] for b in batches)
        return torch.cat([objective.scores(start)[0] for start in starts]).cpu()

    def state(self) -> tuple[dict[str, Tensor], dict]:
        """The optimiser's tensors and the loss scale, for a checkpoint."""
        state = self.optimizer.state_dict()["state"]
        tensors = {f"{i}.{name}": value for i in state for name, value in state[i].items()}
        return tensors, self.scaler.state_dict()

    def restore(self, tensors: dict[str, Tensor], scaler: dict) -> None:
        for key, value in tensors.items():
            index, name = key.split(".")
            parameter = self.parameters[int(index)]
            # Fused optimisers walk raw memory, so a moment needs its parameter's strides back.
            like = parameter if name != "step" else value.to(parameter.device)
            self.optimizer.state[parameter][name] = torch.empty_like(like).copy_(value)
        self.scaler.load_state_dict(scaler)
