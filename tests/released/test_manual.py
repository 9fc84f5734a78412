"""The manual's programs run as they are printed, on small images and with few epochs."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import companion
from companion.cli import main
from companion.methods import METHODS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES.remove(ROOT / "docs/api.md")  # signatures, not programs


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def commands(page):
    lines = "\n".join(blocks(page, "bash")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, True)[1:] for line in lines if line.startswith("companion ")]


@pytest.fixture
def desk(tmp_path, monkeypatch, weave):
    """A folder with the manual's moths and photographs, where every fit is a small one."""
    monkeypatch.chdir(tmp_path)
    weave(tmp_path / "moths", [6, 6, 6])
    monkeypatch.setattr("companion.model.compress.STEPS", 4)
    weave(tmp_path / "new-photos", [1, 1], seed=1)
    Path("new-photos/weave 0/1-0.png").copy("one-more.jpg")
    fit, load = companion.fit, companion.load_dataset

    def small_fit(*given, **settings):
        return fit(*given, **settings | {"image_size": 56, "epochs": 2})

    def small_set(name, *given, **options):
        if name in ("specimens", "cub", "~/photos/moths"):
            return load("specimens", num_classes=4, per_class=4)
        return load(name, *given, **options)

    for home in ("companion", "companion.training.sweeps"):
        monkeypatch.setattr(f"{home}.fit", small_fit)
    monkeypatch.setattr(companion, "load_dataset", small_set)
    known = dict(METHODS)
    yield
    METHODS.clear()
    METHODS.update(known)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: str(p.relative_to(ROOT))
)
def test_a_pages_python_runs(page, desk):
    if page.name == "model-format.md":
        companion.fit(companion.load_dataset("moths")).save("moths.safetensors")
    variables = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(block, variables)
    assert len(variables) > 2


def test_every_command_in_the_manual_parses():
    found = [words for page in PAGES for words in commands(page)]
    assert len(found) > 10
    for name, *words in found:
        main.commands[name].make_context(name, words)


def test_the_readme_puts_the_command_on_the_path_before_it_uses_it():
    words = [line.split()[:2] for line in "".join(blocks(ROOT / "README.md", "bash")).splitlines()]
    assert words.index(["source", ".venv/bin/activate"]) < words.index(["companion", "fit"])


def test_the_commands_on_your_images_run(desk):
    found = [words for page in PAGES for words in commands(page) if "moths" in " ".join(words)]
    assert {words[0] for words in found} == set(main.commands) - {
        "lab",
        "run",
        "site",
        "fetch",
        "cache",
    }
    for words in dict.fromkeys(map(tuple, found)):
        done = CliRunner().invoke(main, words, catch_exceptions=False)
        assert done.exit_code == 0, (words, done.output)
    assert Path("moths-report/index.html").is_file()
    assert Path("labels.csv").read_text().startswith("path,label,probability")
