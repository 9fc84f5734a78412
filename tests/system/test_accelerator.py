"""Everything on a second device: a GPU, or else the pretend one that `test_device.py` brings."""

import runpy
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch.testing import assert_close

import companion
from companion.cli import main
from companion.methods.table import default_options, method_names
from companion.system.runtime import Runtime, choose
from companion.training import checkpoint
from companion.training.loop import Descent

pytestmark = pytest.mark.skipif(choose().device.type == "cpu", reason="needs a second device")
SMALL = {"backbone": "resnet18", "image_size": 32, "epochs": 2, "reduce": 32}
SIZES = {"words": 8, "out_features": 256, "projection": 16}
CASES = [(name, {}) for name in method_names() if not name.startswith("fc")]
CASES += [(name, {"tune": "last-block"}) for name in ("attention", "att-netvlad", "bilinear")]
CASES += [(name, {"recipe": "paper"}) for name in ("att-netvlad", "lrbp")]
CASES += [("fc", {"backbone": "vgg16", "image_size": 64, "reduce": None})]
CASES += [("auto", {"backbone": "dinov2", "image_size": 56, "svm_c": None})]


@pytest.fixture
def few(weaves):
    return weaves.subset(per_class=5)


def fit(data, method, **more):
    options = default_options("bilinear" if method == "auto" else method)
    sizes = {name: size for name, size in SIZES.items() if name in options}
    unreduced = {"reduce": None} if method == "attention" else {}
    return companion.fit(data, method, **SMALL | sizes | unreduced | more)


@pytest.mark.parametrize(("method", "options"), CASES, ids=str)
def test_a_model_trained_there_answers_the_same_on_the_cpu(few, tmp_path, method, options):
    model, paths = fit(few, method, **options), few.test["path"][::4]
    assert {t.device.type for t in model.state_dict().values()} == {choose().device.type}
    model.save(file := tmp_path / "model.safetensors")
    models = [companion.load(file, device, "float32") for device in (None, "cpu")]
    here, there = (one.predict(paths)["probability"].tolist() for one in models)
    assert here == pytest.approx(there, abs=0.02)
    here, there = (one.explain(paths[0]).maps["magnitude"] for one in models)
    assert here == pytest.approx(there, rel=0.02)
    assert (model.embed(paths) * models[1].embed(paths)).sum(1).min() > 0.9


def test_an_interrupted_run_resumes_there(few, tmp_path, monkeypatch):
    monkeypatch.setattr(Runtime, "can_hold", lambda *_: True)
    monkeypatch.setattr(checkpoint, "SAVE_EVERY", 0)
    options, epoch, begun = {"tune": "last-block", "precision": "float32"}, Descent.epoch, []
    whole = fit(few, "gap", **options)

    def interrupted(self, number, *rest):
        begun.append(number)
        if begun == [0, 1]:
            raise KeyboardInterrupt
        return epoch(self, number, *rest)

    monkeypatch.setattr(Descent, "epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(few, "gap", checkpoints=tmp_path, **options)
    resumed = fit(few, "gap", checkpoints=tmp_path, **options)
    assert begun == [0, 1, 1]
    assert_close(resumed.test_scores(few), whole.test_scores(few), atol=0.02, rtol=0)


def test_each_command_runs_there_and_says_so(weaves_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, small = str(weaves_folder), ["--backbone", "resnet18", "--image-size", "32"]
    image = str(next(weaves_folder.rglob("*.png")))
    for command in (
        ["fit", data, "bilinear", "--output", "m.safetensors", "--reduce", "32", *small],
        ["compress", "m.safetensors", data, "--projection", "16", "--output", "s.safetensors"],
        ["predict", "s.safetensors", image, "--overlays", "maps"],
        ["evaluate", "s.safetensors", data, "--output", "report"],
        ["embed", "m.safetensors", image, "--output", "vectors.npz"],
        ["sweep", "--dataset", data, "--method", "gap", *small],
    ):
        done = CliRunner().invoke(main, command, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        assert done.stderr.count(f"Running on {choose().hardware}, in ") == 1
    assert np.isfinite(np.load("vectors.npz")["vectors"]).all()


@pytest.mark.parametrize("chapter", ["02", "03", "04", "05", "07"])
def test_a_chapters_own_model_trains_there(chapter, monkeypatch):
    monkeypatch.setenv("COMPANION_PROFILE", "tiny")
    (path,) = (Path(__file__).parents[2] / "notebooks").glob(f"{chapter}_*.py")
    with mpl.rc_context():
        names = runpy.run_path(str(path))
    trained = names[
        {"03": "trained", "04": "trained", "05": "W", "07": "two"}.get(chapter, "model")
    ]
    tensors = trained.parameters() if isinstance(trained, torch.nn.Module) else [trained]
    assert {tensor.device.type for tensor in tensors} == {choose().device.type}


def test_the_device_refuses_a_tensor_that_was_left_behind():
    with pytest.raises(RuntimeError, match="device"):
        torch.ones(2, device=choose().device) + torch.ones(2)
