import json
import os
import subprocess
import sys
from copy import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import ExifTags, Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.metrics import balanced_accuracy_score
from torch.testing import assert_close

import companion
from companion.datasets.images import read_view
from companion.system.errors import InputError
from tests.layouts import scene

SMALL = {"backbone": "resnet18", "image_size": 64, "epochs": 3, "precision": "float32"}


@pytest.fixture(scope="module")
def model(weaves):
    return companion.fit(weaves, "att-lrbp", device="cpu", **SMALL)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "a folder" / "modèle.safetensors")
    return tmp_path / "a folder" / "modèle.safetensors"


def pixels(paths):
    return torch.from_numpy(np.stack([read_view(p, None, 64, "squash") for p in paths])).movedim(
        -1, 1
    )


def test_predictions_average_the_module_over_the_mirror_in_order(model, weaves):
    paths = [weaves.test["path"][i] for i in (9, 0, 5, 0)]
    x = pixels(paths)
    expected = ((model(x) + model(x.flip(-1))) / 2).softmax(1).sort(descending=True)
    found = model.predict(paths, top=5)
    assert found["path"].tolist() == paths
    assert found["label"].tolist() == [model.classes[i] for i in expected.indices[:, 0]]
    probabilities = found[["probability", "probability_2", "probability_3"]].to_numpy()
    assert_close(torch.tensor(probabilities).float(), expected.values, atol=5e-3, rtol=0)
    unflipped = model.test_scores(weaves, flip=False) / model.head.temperature
    assert_close(unflipped, model(pixels(weaves.test["path"])), atol=2e-2, rtol=1e-2)
    assert list(model.predict([]).columns) == ["path", "label", "probability", "unfamiliar"]


def test_scores_average_the_mirror_of_a_picture_that_differs_from_it(model, tmp_path):
    scene(0).save(path := tmp_path / "a.png")
    x, table = pixels([path]), pd.DataFrame({"path": [str(path)], "crop": None})
    plain, mirrored = model(x), model(x.flip(-1))
    found = model.raw_scores(model.features(table)) / model.head.temperature
    assert (found - (plain + mirrored) / 2).norm() < 0.05 * (plain - mirrored).norm()


def test_images_may_be_paths_pil_images_or_a_dataframe(model, weaves):
    paths = list(weaves.test["path"][::4])
    expected, opened = model.predict(paths), [Image.open(path) for path in paths]
    turned = opened[2].transpose(Image.Transpose.ROTATE_90)
    turned.getexif()[ExifTags.Base.Orientation] = 6
    for given in (opened, [paths[0], opened[1].convert("RGBA"), turned], iter(opened)):
        found = model.predict(given)
        pd.testing.assert_frame_equal(found.iloc[:, 1:3], expected.iloc[:, 1:3], atol=1e-3)
    assert model.predict(opened[0])["path"].item() == paths[0]
    assert turned.size == opened[2].size[::-1]  # the caller's image is as it was
    assert model.explain(turned).label == expected["label"][2]
    frame = pd.DataFrame({"path": paths}, index=["c", "a", "a"])
    pd.testing.assert_frame_equal(model.predict(frame), expected.set_axis(frame.index))
    with pytest.raises(InputError, match="not ndarray"):
        model.predict(np.zeros((2, 8, 8, 3)))
    with pytest.raises(InputError, match="no column `path`"):
        model.predict(frame.add_suffix("s"))


def test_a_bad_file_can_get_its_cause_in_place_of_a_label(model, weaves, tmp_path):
    (tmp_path / "cut.png").write_bytes(Path(good := weaves.test["path"][0]).read_bytes()[:999])
    paths = [tmp_path / "cut.png", good, tmp_path / "gone.jpg", weaves.test["path"][11]]
    found = model.predict(paths, top=2, skip_unreadable=True)
    assert found["label"].fillna("").tolist() == ["", "weave 0", "", "weave 2"]
    assert found.drop(columns=["path", "error"]).iloc[::2].isna().all(axis=None)
    assert "truncated" in found["error"][0] and "no such file" in found["error"][2]
    assert found["error"][1::2].isna().all()
    assert model.predict(paths[:1], skip_unreadable=True)["label"].isna().all()
    with pytest.raises(InputError, match=r"cut\.png"):
        model.predict(paths[:2])


@pytest.mark.parametrize("method", ["bilinear", "attention"])
def test_an_images_nearest_vector_is_of_its_class(weaves, method):
    vectors = companion.fit(weaves, method, **SMALL).embed(weaves.test)
    assert vectors.dtype == np.float32 and vectors.shape[1] >= 512
    likeness = vectors @ vectors.T
    np.testing.assert_allclose(likeness.diagonal(), 1, atol=1e-4)
    assert (likeness.argsort(1)[:, -2] // 4).tolist() == weaves.test["target"].tolist()


def test_one_new_image_in_twenty_is_unfamiliar_and_every_stranger(weave, tmp_path):
    folder = weave(tmp_path / "own", [60, 60])
    for path in list(folder.glob("*/*")):  # copies must not draw the limit in
        Image.open(path).point(lambda level: level + 1).save(path.with_suffix(".tif"))
    companion.fit(companion.load_dataset(folder).unsplit(), "gap", **SMALL).save(tmp_path / "m")
    model = companion.load(tmp_path / "m")
    assert 0.01 <= model.predict(weave(tmp_path / "new", [100, 100], 1))["unfamiliar"].mean() < 0.12
    assert model.predict([scene(n) for n in range(20)])["unfamiliar"].all()


def test_the_score_follows_the_datasets_metric_and_names(model, weaves):
    table = weaves.test.assign(target=[0] * 9 + [1, 2, 2])
    table["label"] = [weaves.classes[i] for i in table["target"]]
    data, guesses = replace(weaves, table=table), model.predict(table["path"])["label"]
    assert model.score(data) == pytest.approx((guesses == table["label"]).mean())
    balanced = balanced_accuracy_score(table["label"], guesses)
    assert model.score(replace(data, metric="per-class")) == pytest.approx(balanced)
    reordered = replace(
        data, classes=data.classes[::-1], table=table.assign(target=2 - table["target"])
    )
    assert model.score(reordered) == model.score(data)
    with pytest.raises(InputError, match=r"never learned.*moth"):
        model.score(replace(data, table=table.assign(label="moth")))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("att-netvlad", {"tune": "last-block"}),
        ("sketch", {"seed": 3, "out_features": 511}),
        ("maclaurin", {"seed": 3, "out_features": 64}),
        ("fisher", {"reduce": 32, "words": 4, "resize": "crop"}),
        ("auto", {"backbone": "dinov2", "second_look": True}),
    ],
)
def test_a_saved_model_gives_the_same_answers(weaves, tmp_path, method, options):
    model = companion.fit(weaves, method, **SMALL | options)
    model.save(tmp_path / "model.safetensors")
    loaded = companion.load(tmp_path / "model.safetensors", precision="float32")
    assert loaded.spec == model.spec
    pd.testing.assert_frame_equal(loaded.history, model.history)
    pd.testing.assert_frame_equal(*(m.predict(weaves.test["path"]) for m in (loaded, model)))


def test_a_new_process_needs_no_cache_weights_or_network(
    model, saved, weaves, weaves_folder, tmp_path
):
    script = (
        "import companion, sys; model = companion.load(sys.argv[1], 'cpu', 'bfloat16'); "
        "print(model.predict(sys.argv[2]).to_json())"
    )
    bare = {"COMPANION_CACHE": str(tmp_path / "none"), "HF_HOME": str(tmp_path / "none")}
    command = [sys.executable, "-c", script, saved, weaves_folder / "test"]
    printed = subprocess.check_output(command, env=os.environ | bare | {"HF_HUB_OFFLINE": "1"})
    found, expected = pd.DataFrame(json.loads(printed)), model.predict(weaves_folder / "test")
    assert found["label"].tolist() == expected["label"].tolist()
    assert found["probability"].tolist() == pytest.approx(
        expected["probability"].tolist(), abs=0.03
    )
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("method", ["att-lrbp", "att-netvlad", "auto", "sketch"])
def test_a_model_exports(weaves, method):
    model, x = companion.fit(weaves, method, device="cpu", **SMALL), pixels(weaves.test["path"])
    batch = {"pixels": {0: torch.export.Dim.DYNAMIC}}
    exported = torch.export.export(model, (x[:2],), dynamic_shapes=batch).module()
    assert_close(exported(x), model(x), atol=1e-3, rtol=1e-3)


def test_damaged_foreign_and_newer_files_are_named(saved, tmp_path):
    whole, other = saved.read_bytes(), tmp_path / "other.safetensors"
    flipped = whole[:-5] + bytes([whole[-5] ^ 1]) + whole[-4:]
    for content in (b"", whole[: len(whole) // 2], flipped, whole.replace(b"weave 1", b"weave 7")):
        other.write_bytes(content)
        with pytest.raises(InputError, match=r"other\.safetensors is damaged"):
            companion.load(other)
    save_file({"weight": torch.ones(1)}, other)
    with pytest.raises(InputError, match="not a model"):
        companion.load(other)
    with safe_open(saved, "pt") as file:
        save_file(load_file(saved), other, file.metadata() | {"format_version": "3"})
    with pytest.raises(InputError, match=r"version 3.*Upgrade"):
        companion.load(other)
    with pytest.raises(InputError, match="no model file"):
        companion.load(tmp_path / "absent")


def test_no_damage_to_the_header_ends_in_a_traceback_or_another_model(saved, model):
    whole, random = saved.read_bytes(), np.random.default_rng(0)
    places = random.integers(0, 8 + int.from_bytes(whole[:8], "little"), 12)
    changes = [(whole[max(0, i - 20) : i + 1], whole[max(0, i - 20) : i] + b"\xff") for i in places]
    changes += [
        (b'"F32"', b'"I32"'),
        (b"head.scale", b"head.scalf"),
        (b"[64,3,7,7]", b"[3,64,7,7]"),
    ]
    for old, new in changes:
        saved.write_bytes(whole.replace(old, new, 1))
        with pytest.raises(InputError, match="damaged"):
            companion.load(saved)


def test_a_failed_save_leaves_the_old_file(model, saved, monkeypatch):
    before = saved.read_bytes()

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == before
