from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file, save_file
from scipy.stats import binomtest

from companion import results
from companion.book.evidence import records
from companion.datasets import Dataset
from companion.features.backbones import fetch_weights
from companion.methods.spec import specify
from companion.system.errors import InputError
from companion.training import sweeps as trials

SMALL = {"backbone": "resnet18", "image_size": 64, "epochs": 1}


@pytest.mark.parametrize(("right", "count"), [(0, 5), (7, 9), (1144, 1389), (20, 20)])
def test_the_interval_is_wilsons(right, count):
    found = results.accuracy(np.arange(count) < right)
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected), abs=1e-6)


def test_the_paired_interval_covers_the_truth_as_often_as_it_says():
    outcomes = np.random.default_rng(0).choice(4, (3000, 400), p=[0.75, 0.07, 0.04, 0.14])
    intervals = [results.paired(row <= 1, row % 2 == 0) for row in outcomes]
    assert 0.935 < np.mean([i["low"] <= 0.03 <= i["high"] for i in intervals]) < 0.965


def test_text_stays_text_in_a_table(tmp_path):
    labels = ["=1+1", "-2", "@a", "+b", "'quoted", "007", "NA", "蛾, café"]
    table = pd.DataFrame({"label": labels, "value": -1.5})
    results.write_table(table, tmp_path / "table.csv")
    lines = (tmp_path / "table.csv").read_text("utf-8-sig").splitlines()
    assert lines[1:4] == ["'=1+1,-1.5", "'-2,-1.5", "'@a,-1.5"]
    pd.testing.assert_frame_equal(results.read_table(tmp_path / "table.csv"), table)


@pytest.mark.parametrize(
    ("classes", "penalty"), [(2, 1e-4), (50, 1e-4), (196, 6.5e-6), (999, 2.5e-7)]
)
def test_lrbps_penalty_falls_with_the_classes(classes, penalty):
    data = Dataset("many", pd.DataFrame(), [str(number) for number in range(classes)])
    spec = specify(data, "lrbp", loss="hinge")
    assert spec.options["penalty"] == penalty
    assert specify(data, "lrbp", penalty=0.5).options["penalty"] == 0.5


def test_a_finished_trial_is_not_run_again(weaves, tmp_path, monkeypatch):
    runs = [("gap", {}), ("lrbp", {"rank": 2}), ("lrbp", {}), ("lrbp", {"flip": False})]
    rows = [trials.trial(weaves, method, tmp_path, **SMALL, **options) for method, options in runs]
    monkeypatch.setattr(trials, "fit", None)
    for row, (method, options) in zip(rows, runs, strict=True):
        assert trials.trial(weaves, method, tmp_path, **SMALL, **options) == pytest.approx(row)
    table = results.read_results(tmp_path / "results.csv")
    assert table["run"].tolist() == [row["run"] for row in rows]
    assert [results.unpack(cell).mean() for cell in table["correct"]] == pytest.approx(
        table["accuracy"].tolist()
    )
    assert len(list((tmp_path / "curves").iterdir())) == 4
    chosen = records.select(table, "lrbp", backbone="resnet18", epochs=1)
    assert chosen["run"].tolist() == [rows[2]["run"]]


def test_other_weights_make_another_trial(weaves, tmp_path, cold_cache):
    trials.trial(weaves, "gap", tmp_path, **SMALL)
    weights = load_file(fetch_weights("resnet18"))
    weights["conv1.weight"] = weights["conv1.weight"].flip(1)
    (cold_cache / "weights").mkdir()
    save_file(weights, cold_cache / "weights" / "resnet18.a1_in1k.safetensors")
    trials.trial(weaves, "gap", tmp_path, **SMALL)
    assert len(results.read_results(tmp_path / "results.csv")) == 2


def test_a_trial_runs_in_a_spawned_process(weaves, tmp_path):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # as on Windows and macOS
        row = pool.submit(trials.trial, weaves, "gap", tmp_path, **SMALL).result()
    assert row["accuracy"] > 0.9


def test_someone_elses_results_file_is_left_alone(weaves, tmp_path):
    (tmp_path / "results.csv").write_text("name,score\na,1\n")
    with pytest.raises(InputError, match="another output"):
        trials.trial(weaves, "gap", tmp_path, **SMALL)
    assert (tmp_path / "results.csv").read_text() == "name,score\na,1\n"


def test_copies_of_a_scene_do_not_narrow_the_interval():
    correct = np.arange(20) < 15
    copied = results.accuracy(correct.repeat(5), groups=np.arange(20).repeat(5))
    assert copied == pytest.approx(results.accuracy(correct))


def test_an_interval_over_seeds_covers_their_luck_too():
    random, covered, by_one_seed = np.random.default_rng(0), [], []
    for _ in range(300):
        hardness = random.random(1000)
        runs = pd.DataFrame(results.accuracy(hardness < s) for s in random.normal(0.7, 0.03, 3))
        found = results.over_seeds(runs)
        covered.append(found["low"] < 0.7 < found["high"])
        by_one_seed.append(runs["low"][0] < 0.7 < runs["high"][0])
    assert np.mean(by_one_seed) < 0.8 and 0.94 < np.mean(covered) < 1
