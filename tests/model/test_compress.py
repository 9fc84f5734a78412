import numpy as np
import pytest
from click.testing import CliRunner
from torch.testing import assert_close

import companion
from companion.cli import main
from companion.model import compress

SMALL = {"backbone": "resnet18", "image_size": 96, "device": "cpu", "precision": "float32"}
TWICE = {"image_size": 56, "second_look": True}


@pytest.fixture(scope="module")
def birds():
    return companion.load_dataset("specimens", num_classes=8, per_class=8)


@pytest.fixture(scope="module")
def full(birds):
    return companion.fit(birds, "bilinear", reduce=64, **SMALL)


def agreement(small, full, table):
    first, second = (m.raw_scores(m.cached(table)).argmax(1) for m in (small, full))
    return (first == second).float().mean()


def test_distilling_wins_back_what_the_cut_loses(birds, full, monkeypatch):
    assert agreement(small := full.compress(birds, rank=2, projection=8), full, birds.train) > 0.95
    monkeypatch.setattr(compress, "RATE", 0.0)
    unfitted = full.compress(birds, rank=2, projection=8)
    assert 0.25 < agreement(unfitted, full, birds.train) < agreement(small, full, birds.train)


def test_it_has_the_size_of_table_1_and_leaves_the_full_model_alone(birds, full):
    before = {name: tensor.clone() for name, tensor in full.state_dict().items()}
    small = full.compress(birds, rank=4, projection=20)
    assert sum(p.numel() for p in small.head.parameters()) == 64 * 20 + 8 * (20 * 4 + 1)
    assert_close(full.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("method", "options"),
    [("att-bilinear", SMALL | {"epochs": 1, "reduce": 32}), ("auto", TWICE)],
)
def test_the_small_model_is_a_model_like_any_other(
    weaves, weaves_folder, tmp_path, method, options
):
    (full := companion.fit(weaves, method, **options)).save(tmp_path / "full.safetensors")
    files = [str(tmp_path / name) for name in ("full.safetensors", "small.safetensors")]
    command = ["compress", files[0], str(weaves_folder), "--projection", "16", "--output", files[1]]
    done = CliRunner().invoke(main, command, catch_exceptions=False)
    assert done.stdout.count("scores 100.0%") == 2, done.output
    small, paths = companion.load(files[1]), weaves.test["path"]
    ours, theirs = small.predict(paths), full.predict(paths)
    assert small.name == f"compressed {method}"
    assert ours["label"].equals(theirs["label"]) and ours["unfamiliar"].notna().all()
    assert np.abs(ours["probability"] - theirs["probability"]).mean() < 0.15
    assert small.explain(paths[0]).maps["evidence"].max() > 0
    assert not any(p.requires_grad for p in small.parameters())


@pytest.mark.parametrize(
    ("size", "words"), [({"rank": 3}, "even"), ({"projection": 65}, "1 to 64"), ({"rank": 0}, "0")]
)
def test_an_impossible_size_is_refused(birds, full, size, words):
    with pytest.raises(companion.InputError, match=words):
        full.compress(birds, **size)


def test_only_bilinear_models_compress(weaves):
    with pytest.raises(companion.InputError, match="this is gap"):
        companion.fit(weaves, "gap", **SMALL).compress(weaves)
