"""The commands behind the recorded tables, on synthetic stripes."""

import shutil

import numpy as np
import pytest

from companion import results
from companion.training.loop import Descent
from studies import pairs, running


def test_the_cuts_are_of_the_model_that_was_scored(weaves_folder, tmp_path, monkeypatch):
    epochs, epoch = [], Descent.epoch
    monkeypatch.setattr(Descent, "epoch", lambda *args: epochs.append(args[1]) or epoch(*args))
    monkeypatch.setattr(pairs, "RANKS", (2,))
    monkeypatch.setattr(pairs, "GRID", ((2,), (10,)))
    settings = ["--backbone=resnet18", "--image-size=64", "--epochs=1", "--seed=0"]
    pairs.main([f"--dataset={weaves_folder}", f"--output={tmp_path}", "--only=bilinear", *settings])
    (row,) = results.read_results(tmp_path / "results.csv").to_dict("records")
    whole = results.read_table(tmp_path / "tuned-resnet18-64/05_ranks.csv").iloc[-1]
    assert (row["backbone"], row["recipe"], row["tune"]) == ("resnet18.a1_in1k", "paper", "all")
    assert (whole["rank"], whole["correct"]) == (512, row["correct"])
    assert epochs == [0]


def test_a_study_sees_no_test_image_and_goes_on_where_it_stopped(weaves_folder, tmp_path):
    folder, seen = shutil.copytree(weaves_folder, tmp_path / "weaves"), []

    def variant(data, settings):
        seen.append(settings["seed"])
        assert len(data.test)
        assert all("/train/" in str(path).replace("\\", "/") for path in data.table["path"])
        yield {"method": "gap"} | running.scored(np.arange(4) < 1)
        if seen == [0, 1]:
            raise KeyboardInterrupt
        yield {"method": "gap"} | running.scored(np.arange(4) < 3)

    command = "", "table", {"one": variant}, [f"--dataset={folder}", f"--output={tmp_path}"]
    with pytest.raises(KeyboardInterrupt):
        running.study(*command)
    running.study(*command)
    table = results.read_results(tmp_path / "table.csv")
    assert seen == [0, 1, 1, 2]
    assert table.groupby("seed")["accuracy"].apply(sorted).tolist() == [[0.25, 0.75]] * 3
