import errno
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import companion
from companion.datasets.images import read_view
from companion.features.backbones import Backbone, fetch_weights, timm_name
from companion.features.cache import Features
from companion.system import runtime
from companion.system.errors import InputError

pytestmark = pytest.mark.usefixtures("cold_cache")
SMALL = {"backbone": "resnet18", "image_size": 64}


def features(table, size=64, resize="crop", precision="float32", tune="head", change=None):
    backbone = Backbone(timm_name("resnet18"), size, tune, None, fetch_weights("resnet18"))
    if change:
        change(backbone)
    return Features(backbone, runtime.choose("cpu", precision), resize, table)


def assert_right(cached):
    """What the cache serves is what the network computes from the files as they are now."""
    size, rows = cached.backbone.size, np.arange(len(cached))
    views = [
        read_view(*row, size, cached.resize) for row in zip(cached.paths, cached.crops, strict=True)
    ]
    pixels = torch.from_numpy(np.stack(views)).permute(0, 3, 1, 2)
    for flip, shown in enumerate([pixels, pixels.flip(-1)]):
        found = cached.read(rows, [flip] * len(rows))
        assert_close(found, cached.backbone.trunk(shown), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("tune", ["head", "last-block", "all"])
def test_the_cache_holds_the_trunks_output(weaves, tune):
    assert_right(features(weaves.test, tune=tune).fill())


def test_each_image_and_flip_is_computed_once_for_all_methods(weaves, trunk_images):
    for method in ("gap", "att-netvlad", "lrbp"):
        model = companion.fit(weaves, method, epochs=1, **SMALL)
        model.score(weaves)
        model.predict(weaves.test["path"])
        model.explain(weaves.test["path"][0])
    assert sum(trunk_images) == 2 * len(weaves.table)


def test_ten_more_images_cost_ten_and_a_move_costs_none(weave, tmp_path, trunk_images):
    folder = weave(tmp_path / "own", [4, 4])
    features(companion.load_dataset(folder).table).fill()
    trunk_images.clear()
    moved = weave(folder, [5, 5], seed=1).rename(tmp_path / "moved")
    features(companion.load_dataset(moved).table).fill()
    assert sum(trunk_images) == 2 * 10


def test_nothing_is_served_stale(weave, tmp_path, trunk_images):
    table = companion.load_dataset(weave(tmp_path / "own", [2, 2])).table
    features(table).fill()
    changes = [
        {"size": 96},
        {"resize": "squash"},
        {"change": lambda backbone: backbone.block[1].conv2.weight.mul_(2)},
        {"change": lambda backbone: backbone.body.net.bn1.running_mean.add_(1)},
        {"change": lambda backbone: setattr(backbone.body.net, "act1", torch.nn.Tanh())},
        {"change": lambda backbone: backbone.block.register_forward_hook(lambda *a: a[-1] / 2)},
    ]
    for change in changes:
        assert_right(features(table, **change).fill())
    assert_right(features(table.assign(crop=[(8, 8, 40, 40)] * 4)).fill())
    assert len(features(table, precision="bfloat16").missing()) == 4

    path = Path(table["path"][0])
    before = path.stat()
    Image.open(path).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert features(table).missing().tolist() == [0]
    assert_right(features(table).fill())


def test_an_image_edited_during_a_run_is_not_kept_under_its_old_name(weave, tmp_path):
    table = companion.load_dataset(weave(tmp_path / "own", [2, 2])).table
    cached = features(table)
    shutil.copy(table["path"][1], table["path"][0])
    with pytest.raises(InputError, match="changed while"):
        cached.fill()


@pytest.mark.parametrize(
    "damage", [lambda raw: b"", lambda raw: bytes(len(raw)), lambda raw: bytes(512) + raw[512:]]
)
def test_a_damaged_entry_is_computed_again(weaves, trunk_images, damage):
    cached = features(weaves.test).fill()
    entry = next(cached.folder.glob("*/*"))
    entry.write_bytes(damage(entry.read_bytes()))
    trunk_images.clear()
    for _ in range(2):
        list(features(weaves.test).stream([0, 1]))
    assert trunk_images == [1]
    assert_right(cached)


@pytest.mark.parametrize("tune", ["head", "last-block"])
def test_a_model_left_in_training_mode_answers_alike_and_poisons_nothing(weaves, tmp_path, tune):
    model = companion.fit(weaves, "gap", tune=tune, epochs=1, precision="float32", **SMALL)
    model.save(tmp_path / "model")
    fresh = companion.load(tmp_path / "model", precision="float32")
    before = fresh.predict(weaves.test["path"])["probability"]
    model.train().score(weaves)
    for one in (model, fresh):
        np.testing.assert_allclose(
            one.predict(weaves.test["path"])["probability"], before, atol=1e-3
        )
    assert all(layer.training for layer in model.modules())
    assert_close(model.state_dict(), fresh.state_dict(), atol=0, rtol=0)


def test_new_images_are_labelled_without_hashing_the_trunk(weaves, monkeypatch):
    model = companion.fit(weaves, "gap", **SMALL)
    monkeypatch.setattr("companion.features.cache.weight_bytes", None)
    assert list(model.predict(weaves.test["path"])["label"]) == list(weaves.test["label"])


def test_a_full_disk_keeps_finished_work(weaves, monkeypatch):
    cached, write, written = features(weaves.test), Path.write_bytes, []
    cached.batch = 1

    def failing(path, data):
        written.append(path)
        if len(written) > 6:
            write(path, bytes(data)[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", failing)
        with pytest.raises(OSError, match="No space"):
            cached.fill()
    assert len(cached.missing()) == len(cached) - 3
    assert len(list(cached.folder.glob("*/*"))) == 6
    assert_right(cached.fill())


def test_too_little_disk_is_refused_before_any_work(weaves, monkeypatch, trunk_images):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"Too little disk.*COMPANION_CACHE"):
        companion.fit(weaves, "gap", **SMALL)
    assert not trunk_images


def test_two_writers_at_once_leave_it_right(weaves):
    both = [features(weaves.train), features(weaves.train)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(Features.fill, both))
    assert_right(both[0])


def test_a_killed_process_leaves_it_right(weaves, weaves_folder, cold_cache):
    script = (
        "import companion, sys; companion.fit(companion.load_dataset(sys.argv[1]), 'gap', "
        "backbone='resnet18', image_size=256, device='cpu', precision='float32')"
    )
    with subprocess.Popen([sys.executable, "-c", script, weaves_folder]) as process:
        while process.poll() is None and not any(cold_cache.glob("features/*/*/*-1")):
            time.sleep(0.005)
        process.kill()
    cached = features(weaves.train, size=256, resize="squash")
    assert 0 < len(cached.missing()) < len(cached)
    assert_right(cached.fill())


def test_every_bad_image_is_listed_before_training(weave, tmp_path, trunk_images):
    data = companion.load_dataset(weave(tmp_path / "own", [5, 5]))
    cut, empty = Path(data.train["path"][0]), Path(data.test["path"][0])
    cut.write_bytes(cut.read_bytes()[:3000])
    empty.write_bytes(b"")
    with pytest.raises(InputError) as refusal:
        companion.fit(data, "gap", **SMALL)
    assert str(cut) in str(refusal.value)
    assert str(empty) in str(refusal.value)
    assert not trunk_images
