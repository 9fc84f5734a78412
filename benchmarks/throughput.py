"""Images a second in each paper's joint stage, and the share of the device's peak.

The peak is the measured rate of a large matrix product. Operations are counted for direct
convolutions, so Winograd's, which need fewer, can pass 100%.
"""

import copy
import time
from collections.abc import Sequence
from copy import replace
from functools import partial
from unittest import mock

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import companion
from benchmarks import inputs
from benchmarks.timing import close, compare
from companion.datasets import Dataset
from companion.features import winograd
from companion.model import Model
from companion.system import runtime
from companion.training.loop import Descent
from companion.training.run import Run


def peak(where: runtime.Runtime) -> float:
    """Floating-point operations a second, at the best of five tries."""
    side = 16384 if where.device.type == "cuda" else 2048
    a, times = torch.randn(side, side, device=where.device, dtype=where.dtype), []
    for _ in range(5):
        start = time.perf_counter()
        (a @ a)[0, 0].item()  # reading a number waits for the device
        times.append(time.perf_counter() - start)
    return 2 * side**3 / min(times)


def joint_stage(model: Model, data: Dataset) -> Descent:
    """With its rates at zero, so that every epoch does the same work and has the same loss."""
    run = Run(model, data, None)
    (stage,) = (one for one in run.stages if one.name == "joint")
    stage = replace(stage, rates=dict.fromkeys(stage.rates, 0.0))
    return Descent(model, stage, run.features.fill(run.rows), run.rows, run.targets)


def loss(descent: Descent, images: int) -> float:
    return descent.epoch(0, np.arange(images), np.random.default_rng(0))[0]


def operations(descent: Descent) -> int:
    """Those of one image's products and convolutions, forward and backward."""
    direct = mock.patch.object(winograd, "pays", return_value=False)
    with direct, FlopCounterMode(display=False) as counter:
        loss(descent, 1)
    return counter.get_total_flops()


def main(argv: Sequence[str] | None = None) -> None:
    parser = inputs.parser(__doc__, num_classes=4, per_class=4)
    parser.add_argument("--image-size", type=int, default=448)
    parser.add_argument("--no-compile", action="store_true", help="time ours against itself")
    args, where = parser.parse_args(argv), runtime.choose()
    data, most = inputs.load(args), peak(where)
    print(f"{data}\n{where.hardware}: {most / 1e9:,.0f} GFLOP/s in {where.precision}")
    other = "for a second copy" if args.no_compile else "with the backbone under torch.compile"
    sized = {"image_size": args.image_size, "calibrate": False}
    for method in ("att-netvlad", "lrbp"):
        model = companion.fit(data, method, recipe="paper", epochs=1, **sized)
        twin, images = copy.deepcopy(model), len(data.train)
        twin.backbone.tail = torch.compile(twin.backbone.tail, disable=args.no_compile)
        ours, compiled = joint_stage(model, data), joint_stage(twin, data)
        sides = partial(loss, ours, images), partial(loss, compiled, images)
        agree = partial(close, tolerance=0.05)
        found = compare(method, *sides, agree=agree, repeats=3, device=str(where.device))
        rate = images / found.ours_seconds
        print(
            f"{method:<12} {rate:8.2f} images/s, {rate * operations(ours) / most:4.0%} of the peak;"
            f" {images / found.baseline_seconds:.2f} {other}",
            flush=True,
        )


if __name__ == "__main__":
    main()
