"""The gradient loop: one stage, an epoch at a time, wherever its batches come from."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from companion.features import Features, Rows, chunks
from companion.model import Model
from companion.nn import LowRankBilinear, frobenius_hinge
from companion.recipes import Stage
from companion.runtime import progress, share, sum_across

# Takes the images' positions and four uniform draws for each; gives scores and attention's scores.
Forward = Callable[[Rows, NDArray], tuple[Tensor, Tensor | None]]
PLAIN = (0.0, 1.0, 0.0, 0.0)  # the draws that leave an image as it is


def augment(pixels: Tensor, draws: NDArray) -> Tensor:
    """Enlarge a random square of each image, 80 to 100% of its side. `draws` is [B, 3] in 0..1."""
    side, x, y = torch.from_numpy(draws).to(pixels.device, torch.float32).T
    side, zero = 0.8 + 0.2 * side, torch.zeros_like(side)
    affine = torch.stack(
        [side, zero, (1 - side) * (2 * x - 1), zero, side, (1 - side) * (2 * y - 1)]
    )
    with torch.autocast(pixels.device.type, enabled=False):  # half precision can't address a pixel
        grid = F.affine_grid(affine.T.reshape(-1, 2, 3), list(pixels.shape), align_corners=False)
        moved = F.grid_sample(pixels.float(), grid, padding_mode="reflection", align_corners=False)
    return moved.contiguous(memory_format=torch.channels_last)


def forward_pass(model: Model, stage: Stage, features: Features, rows: Rows) -> Forward:
    """The cheapest way to the scores that leaves this stage's parameters in the graph."""
    head = model.head
    if set(stage.rates) == {"classifier"}:
        vectors = model.embeddings(features, rows)
        return lambda batch, _: (head.classify(vectors.centred(batch) + vectors.centre), None)

    def forward(batch: Rows, draws: NDArray) -> tuple[Tensor, Tensor | None]:
        hidden = features.read(rows[batch], draws[:, 0].round().astype(int))
        if model.spec.tune == "all":
            hidden = augment(hidden, draws[:, 1:])
        x, token = model.backbone.tail(hidden)
        if stage.loss == "attention":
            return head.attention_scores(x), None
        logits, weights = head.attend(x)
        return head.classify(head.embed(x, token, weights)), logits

    return forward


class Descent:
    """A stage's optimiser, and the step that it repeats."""

    def __init__(
        self, model: Model, stage: Stage, features: Features, rows: Rows, targets: NDArray
    ) -> None:
        self.model, self.stage = model, stage
        self.forward = forward_pass(model, stage, features, rows)
        self.targets = targets
        # A whole backbone's activations are large, so a batch goes through it in pieces.
        self.piece = features.batch if model.spec.tune == "all" else stage.batch
        parts = model.parts()
        self.parameters = [p.requires_grad_() for name in stage.rates for p in parts[name]]
        groups = [{"params": parts[name], "lr": rate} for name, rate in stage.rates.items()]
        shared: dict = {"weight_decay": stage.weight_decay, "fused": True}
        self.optimizer = (
            torch.optim.Adam(groups, eps=stage.epsilon, **shared)
            if stage.solver == "adam"
            else torch.optim.SGD(groups, momentum=0.9, **shared)
        )
        runtime = model.runtime
        self.scaler = torch.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)

    def loss(self, batch: Rows, draws: NDArray) -> tuple[Tensor, Tensor]:
        """The mean objective of some images (Nakka Eq 7, Kong Eq 9), and how many were right."""
        model, options = self.model, self.model.spec.options
        targets = torch.from_numpy(self.targets[batch]).to(model.runtime.device, non_blocking=True)
        with model.runtime.autocast():
            scores, logits = self.forward(batch, draws)
        criterion = frobenius_hinge if self.stage.loss == "hinge" else F.cross_entropy
        loss = criterion(scores, targets)
        if logits is not None:
            loss = loss + options["attention_weight"] * F.cross_entropy(logits, targets)
        if isinstance(model.head.pooling, LowRankBilinear) and self.stage.loss != "attention":
            loss = loss + options["penalty"] / 2 * model.head.pooling.penalty()
        return loss, (scores.argmax(1) == targets).sum()

    def epoch(self, number: int, positions: Rows, random: np.random.Generator) -> list[float]:
        """One pass over `positions`; gives the mean loss and the accuracy along the way.

        Order, flips and crops all come from `random`, and every process draws all of them, so
        neither a restart nor the number of processes changes what is learned.
        """
        draws = random.random((len(self.targets), 4))
        batches = chunks(random.permutation(positions), self.stage.batch)
        totals = torch.zeros(2, device=self.model.runtime.device)  # read once: no wait each step
        for step, batch in enumerate(progress(batches, f"Epoch {number + 1}")):
            decay = self.stage.decay(number + step / len(batches))
            for group, rate in zip(
                self.optimizer.param_groups, self.stage.rates.values(), strict=True
            ):
                group["lr"] = rate * decay
            for piece in chunks(batch[share()], self.piece):
                loss, right = self.loss(piece, draws[piece])
                self.scaler.scale(loss * len(piece) / len(batch)).backward()
                totals += torch.stack([loss.detach() * len(piece), right])
            for parameter in self.parameters:  # a last, short batch may leave a process idle
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
            sum_across([p.grad for p in self.parameters if p.grad is not None])
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
        sum_across([totals])
        return (totals / len(positions)).tolist()

    @torch.no_grad()
    def scores(self, positions: Rows) -> Tensor:
        """The scores of some images, neither mirrored nor cropped, on the CPU."""
        with self.model.runtime.autocast():
            batches = chunks(positions, self.piece)
            return torch.cat(
                [self.forward(b, np.tile(PLAIN, (len(b), 1)))[0] for b in batches]
            ).cpu()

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
