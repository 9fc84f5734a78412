"""Store what a release writes, for `test_stored.py` to open in every later one.

Run it on the release's own code, once for each new format:

    PYTHONPATH=<checkout of the release> python tests/released/write.py format-<number>.tar.xz
"""

import contextlib
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from timm.models import VGG, build_model_with_cfg

import companion
from companion.cli import main

SHARED = {"image_size": 64, "resize": "crop", "device": "cpu", "precision": "float32"}
VIT, VGG_LIKE = {"backbone": "test_vit"}, {"backbone": "small_vgg"}
MODELS = {
    "gap": ("gap", {}),
    "probe": ("probe", {}),
    "token-probe": ("probe", VIT),
    "fc": ("fc", VGG_LIKE | {"image_size": 224}),
    "fc-conv": ("fc-conv", VGG_LIKE | {"image_size": 256}),
    "attention": ("attention", VGG_LIKE),
    "token-attention": ("attention", VIT | {"class_token": True}),
    "netbow": ("netbow", {"words": 16}),
    "att-netvlad": ("att-netvlad", VGG_LIKE | {"words": 4, "tune": "last-block"}),
    "fisher": ("fisher", {"words": 2, "reduce": 8, "resize": "squash"}),
    "bilinear": ("bilinear", {"reduce": 16}),
    "maclaurin": ("maclaurin", {"out_features": 64, "seed": 3}),
    "att-sketch": ("att-sketch", VIT | {"out_features": 65, "token_attention": 2}),
    "lrbp": ("lrbp", {"projection": 12, "rank": 4}),
    "att-lrbp": ("att-lrbp", VIT | {"projection": None, "rank": 2, "class_token": True}),
    "auto": ("auto", VIT | {"reduce": 16}),
    "auto-cnn": ("auto", {"reduce": 16}),
    "idle-options": ("lrbp", {"projection": 8, "class_token": True, "relu": False, "svm_c": 3}),
}
RESUMED = SHARED | {"backbone": "test_resnet", "epochs": 3, "projection": 12, "rank": 4}
STOP = 10  # epochs: the nine of the classifier's stage, and one of the joint stage
SWEEP = "sweep --dataset images --method gap --method lrbp --rank 4 --backbone test_resnet"
SWEEP += " --image-size 64 --resize crop --epochs 2 --device cpu --precision float32 --output sweep"


@timm.models.register_model
def small_vgg(pretrained=False, **options):
    """VGG's layout, whose real fc6 alone would take 400 MB."""
    options["pretrained_cfg"] = timm.get_pretrained_cfg("vgg11")
    layers = [4, "M", 4, "M", 8, "M", 8, "M", 8, "M"]
    return build_model_with_cfg(
        VGG, "small_vgg", pretrained, model_cfg=layers, mlp_ratio=2**-9, **options
    )


def pixels(size):
    return torch.arange(2 * 3 * size * size).view(2, 3, size, size).mul(37).remainder(251).float()


def draw_images():
    random = np.random.default_rng(0)
    for split, count in (("train", 6), ("test", 2)):
        for target, label in enumerate(["007", "=café", "moth"]):
            Path("images", split, label).mkdir(parents=True)
            for number in range(count):
                blocks = random.integers(0, 150, (12, 16, 3)) + 60 * np.eye(3)[target]
                image = Image.fromarray(blocks.astype(np.uint8).repeat(6, 0).repeat(6, 1))
                image.save(Path("images", split, label, f"{number}.png"))


def draw_weights():
    """Random signs at each layer's usual scale, which compress well."""
    Path("cache/weights").mkdir(parents=True)
    for name in ("test_resnet", "test_vit", "small_vgg"):
        torch.manual_seed(0)
        state = timm.create_model(name).state_dict()
        for key, tensor in state.items():
            if tensor.ndim > 1:
                tensor.copy_(torch.randn(tensor.shape).sign() / tensor[0].numel() ** 0.5)
                tensor.mul_(name != "small_vgg" or not key.startswith("head."))
            elif key.endswith(".weight"):
                tensor.fill_(1)
        save_file(state, f"cache/weights/{name}.safetensors")


def write():
    from companion.descent import Descent

    draw_images()
    draw_weights()
    data, answers = companion.load_dataset("images"), {}
    for name, (method, options) in MODELS.items():
        usual = SHARED | {"backbone": "test_resnet", "epochs": 2}
        model = companion.fit(data, method, **usual | options)
        model.save(f"models/{name}.safetensors")
        model.predict("images/test", top=3).to_json(f"models/{name}.json")
        answers[f"{name}/logits"] = model(pixels(model.backbone.size)).numpy()
        for kind, heat in model.explain(data.test["path"][0]).maps.items():
            answers[f"{name}/{kind}"] = heat

    epoch, done = Descent.epoch, []

    def interrupted(*arguments):
        if len(done) == STOP:
            raise KeyboardInterrupt
        done.append(1)
        return epoch(*arguments)

    with (
        mock.patch.object(Descent, "epoch", interrupted),
        mock.patch("companion.training.SAVE_EVERY", 0),
        contextlib.suppress(KeyboardInterrupt),
    ):
        companion.fit(data, "lrbp", checkpoints="checkpoints", **RESUMED)
    answers["resumed/logits"] = companion.fit(data, "lrbp", **RESUMED)(pixels(64)).numpy()
    np.savez("answers.npz", **answers)

    main(SWEEP.split(), standalone_mode=False)
    fit = "fit images gap --backbone test_resnet --image-size 64 --output made/m.safetensors"
    predict = "predict made/m.safetensors images/test/moth --output made/m.csv --overlays made/maps"
    for command in (fit, predict):
        main(command.split(), standalone_mode=False)
    shutil.rmtree("cache/features")
    for unused in ("test_vit", "small_vgg"):  # a saved model holds its own backbone
        Path(f"cache/weights/{unused}.safetensors").unlink()


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(sys.argv[1])
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.dict("os.environ", COMPANION_CACHE=str(Path(folder, "cache"))),
    ):
        write()
        with tarfile.open(archive, "w:xz", preset=9) as packed:
            packed.add(".")
