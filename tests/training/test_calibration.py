import shutil
from copy import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import companion
from companion.model.calibration import fit_temperature
from companion.training.loop import Descent
from companion.training.run import Run
from tests.layouts import scene

EXACT = {"backbone": "resnet18", "image_size": 64, "device": "cpu"}


def test_the_temperature_recovers_a_known_one():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, 6, generator=generator)
    targets = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0].numpy()
    assert fit_temperature(0.25 * logits, targets) == pytest.approx(0.25, rel=0.05)
    perfect = torch.eye(3).repeat(2, 1)
    temperature = fit_temperature(perfect, np.arange(6) % 3)
    assert 0.7 < (perfect / temperature).softmax(1).max() < 0.95  # six images prove little


@pytest.mark.parametrize("method", ["gap", "lrbp"])
def test_a_val_split_sets_the_temperature_and_nothing_else(weaves, method):
    table = weaves.table.replace({"split": {"test": "val"}})
    wrong = table.assign(target=np.where(table["split"] == "val", 0, table["target"]))
    heads = [
        companion.fit(replace(weaves, table=t), method, epochs=6, **EXACT).head
        for t in (table, wrong)
    ]
    assert heads[1].temperature > 2 * heads[0].temperature
    assert_close(list(heads[0].parameters()), list(heads[1].parameters()), atol=0, rtol=0)


@pytest.fixture(scope="module")
def unlearnable(tmp_path_factory):
    """Labels that say nothing about the pictures, each of which is there four times."""
    folder = tmp_path_factory.mktemp("unlearnable")
    for number in range(90):
        place = folder / ("train" if number < 60 else "test") / "abc"[number % 3]
        place.mkdir(parents=True, exist_ok=True)
        picture = scene(number)
        for width in (96, 90, 84, 78) if number < 60 else [96]:
            picture.resize((width, 72), Image.Resampling.LANCZOS).save(
                place / f"{number}-{width}.jpg"
            )
    yield companion.load_dataset(folder)
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("gap", {}),
        ("lrbp", {}),
        ("attention", {}),
        ("att-netvlad", {"words": 8}),
        ("lrbp", {"loss": "softmax"}),
        ("netvlad", {"recipe": "paper", "words": 8, "epochs": 4}),
    ],
)
def test_a_model_that_knows_nothing_is_not_sure(unlearnable, method, options):
    model = companion.fit(unlearnable, method, **EXACT, **options)
    assert model.history["accuracy"].iloc[-1] > 0.7  # it has learned its images by heart
    assert model.predict(unlearnable.test["path"])["probability"].mean() < 0.5


@pytest.mark.parametrize("method", ["att-netvlad", "att-lrbp", "attention"])
def test_no_stage_has_trained_on_the_images_that_set_the_temperature(weaves, monkeypatch, method):
    trained, clean, epoch, calibrate = {}, [], Descent.epoch, Run._calibrate

    def training(self, number, positions, random):
        trained.setdefault(self.objective.model, set()).update(positions)
        return epoch(self, number, positions, random)

    def calibrating(self, scores, held):
        clean.append(trained[self.model].isdisjoint(np.flatnonzero(held)))
        return calibrate(self, scores, held)

    monkeypatch.setattr(Descent, "epoch", training)
    monkeypatch.setattr(Run, "_calibrate", calibrating)
    model = companion.fit(weaves, method, epochs=2, **EXACT)
    assert clean and all(clean)
    assert model.head.temperature != 1
