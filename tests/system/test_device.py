"""What makes a GPU fast must not change what is learned."""

import re
import shutil
import subprocess
import sys
from copy import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import companion
from companion.features.cache import Features
from companion.model import Model
from companion.model import file as files
from companion.system import processes
from companion.system.runtime import Runtime, choose
from companion.training import checkpoint
from companion.training.loop import Descent
from companion.training.recipes import Stage

SMALL = {"backbone": "resnet18", "image_size": 64}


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


def test_a_small_card_learns_in_pieces_what_a_large_one_learns_at_once(weaves, monkeypatch):
    start = companion.fit(weaves, "gap", device="cpu", precision="float32", **SMALL)
    stage, rows = Stage("joint", "sgd", {"backbone": 0.01}, batch=12), np.arange(0, 33, 3)
    targets, updates = weaves.train["target"].to_numpy()[rows], {}
    for pixels in (2**18, 4 * 64**2):
        monkeypatch.setattr(Runtime, "pixels", pixels)
        model = Model(replace(start.spec, tune="all"), start.runtime, None)
        model.load_state_dict(start.state_dict())
        descent = Descent(model, stage, model.cached(weaves.train), rows, targets)
        descent.epoch(0, np.arange(len(rows)), np.random.default_rng(0))
        pairs = zip(model.backbone.parameters(), start.backbone.parameters(), strict=True)
        updates[descent.piece] = torch.cat([(new - old).flatten() for new, old in pairs])
    assert (updates[4] - updates[64]).norm() < 0.02 * updates[64].norm()


@pytest.mark.parametrize(("gigabytes", "images"), [(4, 4), (8, 9), (80, 41)])
def test_the_batch_follows_the_cards_memory(monkeypatch, gigabytes, images):
    monkeypatch.setattr(Runtime, "memory", gigabytes * 10**9)
    assert Runtime(torch.device("cuda"), torch.float16).pixels // 448**2 == images


@pytest.mark.parametrize("recipe", ["default", "paper"])  # Adam, and SGD with its momentum
def test_float16_survives_a_first_step_that_the_scaler_skips(weaves, monkeypatch, recipe):
    scalers, make = [], torch.GradScaler

    def overflowing(device, enabled):
        scalers.append(make(device, 2.0**60, backoff_factor=2.0**-55, enabled=enabled))
        return scalers[-1]

    monkeypatch.setattr(torch, "GradScaler", overflowing)
    options = {"recipe": recipe, "epochs": 3, "tune": "last-block", "image_size": 32}
    model = companion.fit(weaves.subset(3, 4), "lrbp", precision="float16", **SMALL | options)
    assert scalers[-1].get_scale() <= 32
    start = companion.fit(weaves, "gap", **SMALL | {"image_size": 32}).backbone.block.state_dict()
    moved = max((t - start[k]).abs().max() for k, t in model.backbone.block.state_dict().items())
    assert 0 < moved < 0.5


@pytest.mark.parametrize(
    ("built_for", "capability", "words"),
    [(None, None, "built for CPUs alone"), ("13.2", None, "driver"), ("13.2", (6, 1), "too old")],
)
def test_an_unusable_card_is_named_with_the_remedy(
    monkeypatch, capsys, built_for, capability, words
):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    card = capability and torch.device("cuda")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: card)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(card))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "GTX 1080")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_100", "compute_120"])
    choose().announce()
    assert re.fullmatch(rf"Running on .*cpu.*{words}.*pytorch.org.*\n", capsys.readouterr().err)
    with pytest.raises(companion.InputError, match=words):
        choose("cuda")


def test_processes_on_the_cpu_meet_through_gloo(monkeypatch):
    backends = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda b, **_: backends.append(b))
    processes.join(choose("cpu"))
    assert backends == ["gloo"]


def test_the_accelerators_tests_pass_on_a_pretend_device():
    tests = Path(__file__).with_name("test_accelerator.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.pretend", tests]
    done = subprocess.run(command, cwd=tests.parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "skipped" not in done.stdout
