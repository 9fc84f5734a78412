"""Running, copying and refreshing, on small chapters written here."""

import json
import subprocess
import sys
from pathlib import Path

import nbformat
import papermill
import pytest

from companion.book.publish import chapters
from companion.book.publish.running import ChapterError, run
from companion.book.settings import read_parameters
from companion.system.errors import InputError

HEAD = """\
# ---
# jupyter:
#   kernelspec: {{display_name: Python 3, language: python, name: python3}}
# ---

# %% [markdown]
# # A question

# %% tags=["parameters"]
profile = None
root = None
boxes = None
output = None
{own}

# %%
import sys
from pathlib import Path
from companion import book
settings = book.read_parameters(globals())

# %%
{body}
"""


@pytest.fixture
def chapter(tmp_path, monkeypatch):
    """Writes a chapter into an otherwise empty book."""
    folder = tmp_path / "book" / "notebooks"
    folder.mkdir(parents=True)
    monkeypatch.setattr(chapters, "resources", lambda: folder.parent)
    monkeypatch.chdir(tmp_path)

    def write(name, body="pass", own=""):
        (folder / f"{name}.py").write_text(HEAD.format(own=own, body=body), encoding="utf-8")
        return folder / f"{name}.py"

    return write


def outputs(path):
    return [out for cell in nbformat.read(path, 4).cells for out in cell.get("outputs", ())]


def convert(source):
    nbformat.write(chapters.read(source), source.with_suffix(".ipynb"))
    return source.with_suffix(".ipynb")


def test_a_run_gives_each_chapter_its_parameters_on_this_interpreter(chapter, monkeypatch):
    stale = Path("jupyter", "kernels", "python3", "kernel.json")
    stale.parent.mkdir(parents=True)
    stale.write_text(json.dumps({"argv": ["no-such-python"], "display_name": "", "language": ""}))
    monkeypatch.setenv("JUPYTER_PATH", str(Path("jupyter").resolve()))
    Path("007").mkdir()
    chapter("01_a", "print(settings.boxes, settings.root.is_dir(), settings.output, sys.prefix)")
    chapter("02_b", "print([ranks, root_it, rate])", own="ranks = [1]\nroot_it = True\nrate = 1")

    given = {"boxes": "false", "root": "007", "ranks": "[2, 4]", "root_it": "false", "rate": "1e-3"}
    first, second = run([], given, Path("çà {et} là"))

    assert first == Path("çà {et} là", "01_a.ipynb")
    assert outputs(first)[0].text == f"False True çà {{et}} là {sys.prefix}\n"
    assert outputs(second)[0].text == "[[2, 4], False, 0.001]\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], {"rnaks": "2"}), "Did you mean 'ranks'"),
        (([1], {"ranks": "2"}), "Unknown parameter 'ranks'"),
        (([], {"profile": "tny"}), "Did you mean 'tiny'"),
        ((["1", "7"], {}), "Unknown chapter '7'"),
        (([], {}, Path("book/notebooks")), "would overwrite"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(chapter, tmp_path, arguments, message):
    chapter("01_a")
    chapter("02_b", own="ranks = [1]")
    with pytest.raises(InputError, match=message):
        run(*arguments)
    assert list(tmp_path.rglob("*.ipynb")) == []


def test_a_failing_chapter_is_named_and_keeps_its_traceback(chapter):
    chapter("01_a", "1 / 0")
    with pytest.raises(ChapterError, match=r"01_a.*ZeroDivisionError"):
        run(["01"])
    assert outputs("runs/01_a.ipynb")[0].ename == "ZeroDivisionError"


def test_a_kernel_that_dies_is_named(chapter):
    chapter("01_a", "import os; os._exit(1)")
    with pytest.raises(ChapterError, match="The kernel of 01_a died"):
        run(["01"])


def test_a_run_replaces_its_own_notebook_until_someone_edits_it(chapter):
    chapter("01_a")
    (target,) = run() and run()
    target.write_text(target.read_text().replace("A question", "My answer"))
    with pytest.raises(InputError, match="has been edited"):
        run()
    assert "My answer" not in run(force=True)[0].read_text()


def test_plain_papermill_refuses_a_mistyped_parameter(chapter):
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'boxes'"):
        papermill.execute_notebook(convert(chapter("01_a")), "out.ipynb", {"boxs": True})


@pytest.mark.parametrize(("name", "value"), [("ranks", 4), ("ranks", "2 4"), ("rate", "fast")])
def test_a_chapters_own_parameter_must_be_of_its_kind(name, value):
    ran = ["ranks = [1, 2]\nrate = 0.5", f"# Parameters\n{name} = {value!r}"]
    read_parameters({"In": ran, "ranks": range(3), "rate": 1})
    with pytest.raises(InputError, match=f"Bad value for {name}: {value!r} is not a"):
        read_parameters({"In": ran, "ranks": range(3), "rate": 1, name: value})


def test_a_copy_follows_the_book_until_it_is_edited(chapter, monkeypatch, capsys):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(Path("jupyter").resolve()))
    names = ["01_edited", "02_run", "03_damaged"]

    def publish(body):
        for name in names:
            convert(chapter(name, body))
            Path("book", f"{name}.md").write_text(body)
        chapters.copy_to(Path("mine"))

    publish("old = 1")
    edited, ran, damaged = sorted(Path("mine", "notebooks").iterdir())
    edited.write_text(edited.read_text().replace("A question", "My answer"))
    ran.write_text(ran.read_text().replace('"execution_count": null', '"execution_count": 77'))
    damaged.write_text("my notes")
    Path("mine", "01_edited.md").write_text("my notes")
    publish("old = 1")
    assert '"execution_count": 77' in ran.read_text()
    assert capsys.readouterr().err == ""

    publish("new = 1")
    assert "new = 1" in ran.read_text() and "My answer" in edited.read_text()
    assert Path("mine", "02_run.md").read_text() == "new = 1"
    assert damaged.read_text() == Path("mine", "01_edited.md").read_text() == "my notes"
    assert f"{edited} is older" in capsys.readouterr().err


def refresh(*arguments):
    command = [sys.executable, Path(__file__).parents[2] / "ci" / "refresh.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_refresh_keeps_the_results_alone_and_never_stale_ones(chapter):
    body = """\
import ipywidgets
import matplotlib.pyplot as plt
print("a warning", file=sys.stderr)
display(ipywidgets.IntProgress())
from companion.system import progress
progress.PATIENCE = -1
letters = list(progress.progress("abc", "Letters"))
print(settings.profile, Path.home() / "birds")
book.slider(lambda n: plt.figure(figsize=(1, 1)), "n", None, n=book.Axis("n", [1, 2], 1))"""
    target = chapter("01_a", body).with_suffix(".ipynb")
    refresh(target.with_suffix(".py")).check_returncode()
    printed, slider = outputs(target)
    assert printed.text == f"laptop {Path('~', 'birds')}\n"
    assert set(slider.data) == {"image/png", "text/html", "text/plain"}
    assert "widget" not in target.read_text().replace("ipywidgets", "")
    assert "papermill" not in target.read_text()
    assert "jupytext" not in target.read_text()
    assert "boxes = None" in nbformat.read(target, 4).metadata.companion.parameters

    refresh(chapter("01_a", f"{body}  # a remark"), "--no-run").check_returncode()
    assert outputs(target) == [printed, slider]
    assert "a remark" in target.read_text()

    refresh(chapter("01_a", "print(2)"), "--no-run").check_returncode()
    assert outputs(target) == []


def test_refresh_refuses_a_notebook_over_a_megabyte(chapter):
    source = chapter("01_a", f"# {'x' * 1_000_000}")
    assert "over the limit of 1 MB" in refresh(source, "--no-run").stderr
    assert not source.with_suffix(".ipynb").exists()
