"""A setting comes from its value, the environment or the profile, and a wrong one is named."""

import re
import subprocess
import sys
from copy import replace
from pathlib import Path

import pytest

from companion import book
from companion.book.settings import NAMES, PROFILES, resolve
from companion.system.errors import InputError


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in NAMES:
        monkeypatch.delenv(f"COMPANION_{name.upper()}", raising=False)


def test_a_value_beats_the_environment_which_beats_the_profile(monkeypatch):
    monkeypatch.setenv("COMPANION_PROFILE", "tiny")
    monkeypatch.setenv("COMPANION_IMAGE_SIZE", "96")
    monkeypatch.setenv("COMPANION_SEED", "7")
    settings = resolve(seed=0, image_size=None)
    assert (settings.seed, settings.image_size, settings.num_classes) == (0, 96, 4)


def test_the_default_is_the_laptop_and_the_paper_leaves_the_recipe_alone():
    laptop, paper = resolve(), resolve(profile="paper")
    assert (laptop.dataset, laptop.image_size, laptop.tune) == ("specimens", 224, "head")
    assert (paper.dataset, paper.image_size, paper.tune, paper.epochs) == ("cub", None, None, None)


def test_birds_is_the_laptop_on_a_dozen_species():
    assert resolve(profile="birds") == replace(
        resolve(dataset="cub", num_classes=12), profile="birds"
    )


def test_a_study_says_its_device_and_precision_in_one_calm_line(capsys, monkeypatch):
    monkeypatch.setenv("COMPANION_PRECISION", "float32")
    assert book.Study(resolve(device="cpu")).device.type == "cpu"
    printed = capsys.readouterr()
    assert re.fullmatch(r"Running on .*cpu.*, in float32\..*\n", printed.out)
    assert printed.err == ""


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("boxes", "false", False),
        ("boxes", "True", True),
        ("boxes", 0, False),
        ("image_size", "448", 448),
        ("num_classes", "all", None),
        ("tune", "all", "all"),
        ("dataset", 2024, "2024"),
        ("root", "~/my birds", Path.home() / "my birds"),
    ],
)
def test_values_are_read_as_a_shell_gives_them(name, given, expected):
    assert getattr(resolve(profile="tiny", **{name: given}), name) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"imagesize": 64}, "Did you mean 'image_size'"),
        ({"profile": "labtop"}, "Did you mean 'laptop'"),
        ({"tune": "last_block"}, "Did you mean 'last-block'"),
        ({"boxes": "maybe"}, "boxes.*'maybe'"),
        ({"epochs": 2.5}, "epochs.*'2.5'.*whole number"),
        ({"num_classes": 1}, "num_classes.*2"),
    ],
)
def test_a_wrong_value_is_named(values, message):
    with pytest.raises(InputError, match=message):
        resolve(**values)


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("COMPANION_SEED", "x")
    with pytest.raises(InputError, match="COMPANION_SEED"):
        resolve()


def test_the_manual_lists_every_parameter_and_profile():
    page = (Path(__file__).parents[2] / "docs" / "parameters.md").read_text(encoding="utf-8")
    assert [name for name in [*NAMES, *PROFILES] if f"| `{name}` |" not in page] == []


def test_starting_a_run_does_not_load_torch():
    code = "import sys, companion.book.publish.running; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_chapter_does_not_load_what_reads_notebooks():
    code = "import sys, companion.book.evidence.records; sys.exit('nbformat' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
