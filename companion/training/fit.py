"""`fit`: check the request, build the model and run its recipe."""

from copy import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from companion.datasets import Dataset
from companion.features.backbones import fetch_weights
from companion.methods.spec import departures, specify
from companion.model import Model
from companion.model.calibration import set_aside
from companion.model.memory import remember
from companion.system import processes, runtime
from companion.system.errors import InputError
from companion.training.recipes import last_calibrated, stages
from companion.training.run import Run


def fit(
    data: Dataset,
    method: str = "auto",
    *,
    device: str | None = None,
    precision: str | None = None,
    weights: str | Path | None = None,
    checkpoints: str | Path | None = None,
    calibrate: bool = True,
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
        calibrate: False if only the labels matter. It leaves `unfamiliar` empty, and spares a
            recipe that ends with a softmax loss the second run that finds its temperature.
        settings: `backbone`, `image_size`, `resize`, `tune`, `recipe`, `epochs`, `seed`, and the
            method's own options, such as `rank`, `penalty` or `attention_weight`.
    """
    spec, chosen = specify(data, method, **settings), runtime.choose(device, precision)
    if absent := sorted(set(data.classes) - set(data.train["label"])):
        raise InputError(f"{data.name} has no training image of {absent}. Add some, or drop them.")
    if weights and not Path(weights).expanduser().is_file():
        raise InputError(f"There is no file of weights at {weights}.")
    processes.join(chosen)
    start = Path(weights or fetch_weights(spec.backbone)).expanduser()
    model = Model(spec, chosen, start)
    model.name, idle = method, idle_options(model, data)
    for name in departures(data, method, **settings).keys() & idle.keys():
        raise InputError(f"{name} would do nothing here: {idle[name]}. Leave it out.")

    with torch.random.fork_rng(devices=[]):
        run = Run(model, data, checkpoints)
        run.finish()
        if calibrate and data.val.empty and last_calibrated(run.stages) < 0:
            train, twin = data.train, Model(spec, chosen, start)
            if (held := set_aside(train, spec.seed)).any():
                table = train.assign(split=np.where(held, "val", "train"))
                Run(twin, replace(data, table=table), checkpoints).finish()
                model.head.temperature.copy_(twin.head.temperature)
    if calibrate:
        model.memory = remember(model, data)
    return model


def idle_options(model: Model, data: Dataset) -> dict[str, str]:
    """The options that could not change this model, each with the reason."""
    spec, backbone = model.spec, model.backbone
    solvers = {stage.solver for stage in stages(model, data)}
    causes = {
        ("relu", "attention_relu"): (
            not backbone.before_relu,
            "only VGG's conv5_3 has that choice",
        ),
        ("class_token", "token_attention"): (
            not backbone.has_token,
            f"{spec.backbone} has no class token",
        ),
        ("second_look",): (not backbone.can_look_twice, "it needs a frozen ViT with a class token"),
        ("svm_c", "svm_loss"): ("svm" not in solvers, "no stage of this recipe is an SVM"),
        ("rate",): (solvers == {"svm"}, "an SVM is all that trains, and it has no learning rate"),
        ("backbone_rate",): (
            spec.tune == "head",
            "the backbone is frozen without tune='last-block'",
        ),
    }
    idle = {name: why for names, (holds, why) in causes.items() if holds for name in names}
    return dict.fromkeys(model.head.unused, f"{spec.method} pools no descriptors") | idle
