"""A researcher's own pooling, as docs/extending.md has them add it."""

import os
import pickle
import subprocess
import sys

import pandas as pd
import pytest

import companion
from companion.book import Study, color, resolve
from companion.book.report import assess
from companion.methods import METHODS, Method

SMALL = {"backbone": "resnet18", "image_size": 64}
SOURCE = """
import torch
from companion.methods import Method

GAIN = 1.0

def squeeze(x):
    return (GAIN * x).mean(1)

class Gated(torch.nn.Module):
    def __init__(self, dim, copies, curve):
        super().__init__()
        self.out_features, self.copies, self.curve = copies * dim, copies, getattr(torch, curve)
        self.gate = torch.nn.Parameter(torch.ones(dim))
        self.fixed = torch.nn.Parameter(torch.ones(dim), requires_grad=False)

    def forward(self, x, weights=None):
        pooled = squeeze(self.curve(x.float() * self.gate * self.fixed)).repeat(1, self.copies)
        return torch.nn.functional.normalize(pooled)

METHOD = Method(Gated, "nakka", {"copies": 1, "curve": "tanh"})
"""


@pytest.fixture
def define(monkeypatch):
    def as_a_cell_would(source=SOURCE):
        exec(source, variables := {"__name__": "__main__"})
        monkeypatch.setitem(METHODS, "gated", variables["METHOD"])

    as_a_cell_would()
    return as_a_cell_would


@pytest.mark.parametrize("method", ["gated", "att-gated"])
def test_it_learns_keeps_its_types_and_gets_a_report(define, weaves, tmp_path, method):
    model = companion.fit(weaves, method, copies=2, curve="sin", epochs=2, **SMALL)
    assert (model.head.pooling.gate != 1).any() and (model.head.pooling.fixed == 1).all()
    model.save(tmp_path / "model")
    for options in (
        companion.load(tmp_path / "model").spec.options,
        pickle.loads(pickle.dumps(model.spec)).options,
    ):
        assert (repr(options["copies"]), options.curve) == ("2", "sin")
    assert f"{method} on" in assess(model, weaves).write(tmp_path).read_text("utf-8")
    assert color(method) not in (color("gap"), color("att-gap"), color("another"))
    with pytest.raises(companion.InputError, match="copies must be a whole number"):
        companion.fit(weaves, method, copies=1.5)


def test_a_rate_of_zero_leaves_it_at_its_start(define, weaves):
    METHODS["gated"] = Method(METHODS["gated"].layer, "nakka", METHODS["gated"].options, rate=0)
    assert (companion.fit(weaves, "gated", **SMALL).head.pooling.gate == 1).all()


def test_an_edit_trains_anew_and_nothing_else_does(define, weaves, cold_cache):
    study = Study(resolve(epochs=1, **SMALL))
    first = study.run("gated", weaves)
    define(f"# moved down\n{SOURCE}")
    assert study.run("gated", weaves)["run"] == first["run"]
    runs = {first["run"]}
    for old, new in [
        ("GAIN = 1.0", "GAIN = 2.0"),
        (".mean(1)", ".amax(1)"),
        ("e(pooled)", "e(0 * pooled)"),
    ]:
        define(SOURCE.replace(old, new))
        runs.add((row := study.run("gated", weaves))["run"])
    assert len(runs) == 4
    assert row["accuracy"] == study.fit("gated", weaves).score(weaves) < 0.5 < first["accuracy"]


def test_an_entry_point_makes_it_known_to_the_commands(weaves_folder, tmp_path):
    (tmp_path / "gates.py").write_text(SOURCE)
    (info := tmp_path / "gates-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: gates\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[companion.methods]\ngated = gates:METHOD\n")
    small = "--backbone resnet18 --image-size 64 --epochs 1 --copies 2 --curve sin"
    commands = [
        f"fit DATA att-gated --output model {small}",
        "predict model DATA --output labels.csv",
        f"sweep --dataset DATA --method gated {small}",
    ]
    script = "import sys; from companion.cli import main\nfor words in sys.argv[2:]:\n"
    script += (
        "  main([sys.argv[1] if w == 'DATA' else w for w in words.split()], standalone_mode=False)"
    )
    command = [sys.executable, "-c", script, weaves_folder, *commands]
    subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True
    )
    assert len(pd.read_csv(tmp_path / "labels.csv")) == 45
    assert pd.read_csv(tmp_path / "runs/results.csv")["name"].item() == "gated, copies=2, curve=sin"
    with pytest.raises(companion.InputError, match="'att-gated', is not known here"):
        companion.load(tmp_path / "model")
