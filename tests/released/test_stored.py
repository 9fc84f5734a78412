"""What each released format stored opens, and answers as it did. `write.py` made the archives."""

import tarfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file
from torch.testing import assert_close

import companion
from companion import results
from companion.cli import main
from companion.training.loop import Descent
from tests.released import write


@pytest.fixture(scope="module", params=["format-1"])
def unpacked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def answers(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)
    monkeypatch.setenv("COMPANION_CACHE", str(unpacked / "cache"))
    with np.load("answers.npz") as stored:
        return dict(stored)


def assert_alike(found, stored, share=2e-3):
    np.testing.assert_allclose(found, stored, atol=share * np.abs(stored).max() + 1e-9, rtol=0)


@pytest.mark.parametrize("name", write.MODELS)
def test_a_model_answers_as_it_did(answers, name, tmp_path):
    path, (method, options) = f"models/{name}.safetensors", write.MODELS[name]
    model = companion.load(path, "cpu", "float32")
    assert_close(model.state_dict(), load_file(path), atol=0, rtol=0)
    assert model.classes == ["007", "=café", "moth"]
    assert method in (model.spec.method, "auto") and len(model.history)
    settings = asdict(model.spec)
    assert ({"resize": "crop"} | options).items() <= (settings | settings["options"]).items()
    assert_alike(model(write.pixels(model.backbone.size)), answers[f"{name}/logits"])

    found = model.predict("images/test", top=3)
    stored = pd.read_json(f"models/{name}.json", dtype=False)
    assert stored["probability"].nunique() > 1  # or any image would pass
    assert found["unfamiliar"].isna().all()
    assert found["label"].tolist() == stored["label"].tolist()
    assert_alike(found.filter(like="probability"), stored.filter(like="probability").to_numpy())

    maps = model.explain("images/test/007/0.png").maps
    for kind in ("attention", "evidence", "magnitude"):
        assert (kind in maps) == (f"{name}/{kind}" in answers)
        if kind in maps:
            assert_alike(maps[kind], answers[f"{name}/{kind}"], share=0.02)

    model.save(tmp_path / "again.safetensors")
    assert companion.load(tmp_path / "again.safetensors").spec == model.spec


def test_a_checkpoint_resumes_and_ends_where_its_release_did(answers, monkeypatch):
    epoch, ran = Descent.epoch, []
    monkeypatch.setattr(Descent, "epoch", lambda *given: ran.append(given[1]) or epoch(*given))
    data = companion.load_dataset("images")
    model = companion.fit(data, "lrbp", checkpoints="checkpoints", loss="hinge", **write.RESUMED)
    assert ran == [1, 2]
    assert len(model.history) == write.STOP + 2
    with torch.no_grad():
        assert_alike(model(write.pixels(64)), answers["resumed/logits"], share=0.02)


def test_a_sweep_finds_its_rows_and_keeps_them_whole(answers):
    before = results.read_results(Path("sweep/results.csv"))
    for row in before.to_dict("records"):
        assert results.unpack(row["correct"]).mean() == row["accuracy"]
    done = CliRunner().invoke(main, [*write.SWEEP.split(), "--method", "sketch", "--loss", "hinge"])
    assert done.exit_code == 0, done.output
    after = results.read_results(Path("sweep/results.csv"))
    assert after["method"].tolist() == ["gap", "lrbp", "sketch"]
    pd.testing.assert_frame_equal(after[before.columns][:2], before, check_dtype=False)


def test_its_outputs_are_known_as_ours_and_replaced(answers):
    page = Path("made/m-report/index.html")
    for command in (
        "fit images sketch --backbone test_resnet --image-size 64 --output made/m.safetensors",
        "predict made/m.safetensors images/test/moth --output made/m.csv --overlays made/maps",
    ):
        done = CliRunner().invoke(main, command.split())
        assert done.exit_code == 0, done.output
    assert "sketch on images" in page.read_text("utf-8")
