"""Images a second in the papers' joint stages on a GPU, and the share of the card's peak.

The peak is measured, by a large bfloat16 product. Each stage is timed as the package runs it, then
without each thing that keeps the card fed, and with `torch.compile`.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import companion
from companion import descent, recipes
from companion.datasets import Dataset
from companion.model import Model
from companion.runtime import Runtime


def median_seconds(job: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats + 1):  # the first warms up
        start = time.perf_counter()
        job()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def peak() -> float:
    """Floating-point operations a second."""
    a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    return 20 * 2 * 8192**3 / median_seconds(lambda: [(a @ a).shape for _ in range(20)])


def joint_stage(model: Model, data: Dataset) -> tuple[descent.Descent, np.ndarray]:
    """The paper's joint stage with its rates at zero, and the positions that fill its batches."""
    parts = {name for name, parameters in model.parts().items() if parameters}
    stages = recipes.stages(model.spec, parts, model.head.width, len(data.train), scenes=False)
    (stage,) = (s for s in stages if s.name == "joint")
    stage = replace(stage, rates=dict.fromkeys(stage.rates, 0.0))
    rows, targets = np.arange(len(data.train)), data.train["target"].to_numpy()
    loop = descent.Descent(model, stage, model.cached(data.train), rows, targets)
    return loop, rows[: len(rows) - len(rows) % stage.batch]


def operations(model: Model, data: Dataset) -> float:
    """Those of one image's products and convolutions, forward and backward."""
    loop, positions = joint_stage(model, data)
    batch = positions[: loop.stage.batch]
    with FlopCounterMode(display=False) as counter:
        loop.objective(*loop.objective.inputs(batch, np.zeros((len(batch), 4))))[0].backward()
    return counter.get_total_flops() / len(batch)


def images_a_second(model: Model, data: Dataset) -> float:
    loop, positions = joint_stage(model, data)
    return len(positions) / median_seconds(
        lambda: loop.epoch(0, positions, np.random.default_rng(0))
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="specimens")
    parser.add_argument("--root")
    parser.add_argument("--num-classes", type=int)
    parser.add_argument("--per-class", type=int)
    args = parser.parse_args(argv)
    data = companion.load_dataset(
        args.dataset, args.root, args.num_classes, per_class=args.per_class
    )
    most = peak()
    print(f"{torch.cuda.get_device_name()}: {most / 1e12:.0f} TFLOP/s; {data}")
    for method in ("att-netvlad", "lrbp"):
        model = companion.fit(data, method, recipe="paper", epochs=1, device="cuda")
        each, tail = operations(model, data), model.backbone.tail
        variants = {
            "as it is": nullcontext(),
            "read from disk": mock.patch.object(Runtime, "can_hold", return_value=False),
            "not replayed": mock.patch.object(descent, "Replayed", lambda work, _: work),
            "backbone compiled": mock.patch.object(model.backbone, "tail", torch.compile(tail)),
        }
        for name, change in variants.items():
            start = time.perf_counter()
            with change:
                rate = images_a_second(model, data)
            print(
                f"{method:<12} {name:<18} {rate:7.0f} images/s {rate * each / most:4.0%} of peak"
                f"  ({time.perf_counter() - start:.0f} s with set-up)",
                flush=True,
            )


if __name__ == "__main__":
    main()
