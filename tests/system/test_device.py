"""What makes a GPU fast must not change what is learned."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import companion
from companion.features.cache import Features
from companion.model import file as files
from companion.system.runtime import Runtime
from companion.training import checkpoint

SMALL = {"backbone": "resnet18", "image_size": 64}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    ("method", "tune"), [("att-netvlad", "head"), ("lrbp", "last-block"), ("gap", "all")]
)
def test_data_held_on_the_device_trains_as_data_on_disk(weaves, monkeypatch, method, tune):
    options, load, loaded = SMALL | {"device": "cpu", "tune": tune, "epochs": 3}, Features._load, []
    monkeypatch.setattr(Features, "_load", lambda *a: loaded.append(len(a[1])) or load(*a))
    from_disk = companion.fit(weaves, method, **options)
    before = sum(loaded)
    monkeypatch.setattr(Runtime, "can_hold", lambda *_: True)
    held = companion.fit(weaves, method, **options)
    assert_close(held.state_dict(), from_disk.state_dict(), atol=0, rtol=0)
    assert sum(loaded) - before < before


def test_held_rows_and_others_are_read_alike(weaves, monkeypatch):
    features = companion.fit(weaves, "gap", **SMALL).cached(weaves.table)
    batches = np.array([7, 3, 7]), np.array([9, 4, 3])
    expected = [features.read(rows, [1, 0, 0]) for rows in batches]
    monkeypatch.setattr(Runtime, "can_hold", lambda *_: True)
    for held in ([9, 3, 7], [3, 4, 9]):
        features.hold(np.array(held))
        assert_close([features.read(rows, [1, 0, 0]) for rows in batches], expected, atol=0, rtol=0)


def test_short_epochs_are_not_each_written_out(weaves, tmp_path, monkeypatch):
    write, written = files.write, []
    monkeypatch.setattr(files, "write", lambda *a: written.append(a[3]["epoch"]) or write(*a))
    monkeypatch.setattr(checkpoint, "SAVE_EVERY", 1e9)
    companion.fit(weaves, "lrbp", epochs=3, checkpoints=tmp_path, **SMALL)
    assert written == [0, 0]  # the end of each stage


@needs_cuda
@pytest.mark.parametrize("method", ["att-netvlad", "bilinear", "lrbp"])
def test_a_model_trained_on_a_gpu_predicts_the_same_on_a_cpu(weaves, tmp_path, method):
    model = companion.fit(weaves, method, epochs=8, **SMALL)
    model.save(tmp_path / "model.safetensors")
    moved = companion.load(tmp_path / "model.safetensors", device="cpu", precision="float32")
    here, there = (one.predict(weaves.test["path"]) for one in (model, moved))
    assert here["label"].tolist() == there["label"].tolist()
    assert here["probability"].tolist() == pytest.approx(there["probability"].tolist(), abs=0.03)
