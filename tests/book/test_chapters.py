"""What every committed chapter must be. Running them is nbval's job."""

import os
import re
import shutil
import subprocess

import nbformat
import pytest
from jupytext import TextFileContentsManager

from companion.book.publish import chapters
from companion.book.settings import NAMES

each_chapter = pytest.mark.parametrize("source", chapters.find(), ids=lambda path: path.stem)


def cells(path):
    found = chapters.read(path).cells  # running the last cell adds an empty one
    return [(c.cell_type, c.source, c.metadata.get("tags")) for c in found if c.source]


def published(path):
    """A notebook's text, or git's copy of it if a reader has since run it here and saved it."""
    text = path.read_text(encoding="utf-8")
    if "version" in nbformat.reads(text, 4).metadata.language_info and shutil.which("git"):
        staged = subprocess.run(
            ["git", "show", f":./{path.name}"], cwd=path.parent, capture_output=True
        )
        return staged.stdout.decode() or text
    return text


def test_the_chapters_are_numbered_without_a_gap_and_each_is_a_pair():
    sources = chapters.find()
    assert [int(path.name[:2]) for path in sources] == list(range(len(sources)))
    executed = sorted(sources[0].parent.glob("*.ipynb"))
    assert executed == [path.with_suffix(".ipynb") for path in sources]


@each_chapter
def test_the_pair_agrees(source):
    assert cells(source.with_suffix(".ipynb")) == cells(source), "run ci/refresh.py"


@each_chapter
@pytest.mark.parametrize("newer", [".py", ".ipynb"])
def test_jupyterlab_opens_a_notebook_whatever_the_times_of_the_files(source, newer, tmp_path):
    for path in (source, source.with_suffix(".ipynb")):
        copy = shutil.copy(path, tmp_path)
        if path.suffix != newer:
            os.utime(copy, (0, 0))
    opened = TextFileContentsManager(root_dir=str(tmp_path)).get(f"{source.stem}.ipynb")
    assert any(cell.get("outputs") for cell in opened["content"].cells)
    assert "jupytext" not in opened["content"].metadata, "run ci/refresh.py"


@each_chapter
def test_the_shared_parameters_come_first(source):
    assert chapters.parameter_names(chapters.read(source))[: len(NAMES)] == list(NAMES)


@each_chapter
def test_three_solutions_are_folded_and_check_something(source):
    tagged = [c for c in chapters.read(source).cells if "solution" in c.metadata.get("tags", ())]
    assert len(tagged) >= 3
    for cell in tagged:
        assert cell.metadata.jupyter.source_hidden
        assert "assert" in cell.source


@each_chapter
def test_the_notebook_is_executed_and_fit_for_github(source):
    text = published(source.with_suffix(".ipynb"))
    code = [cell for cell in nbformat.reads(text, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell.outputs]
    assert any({"image/png", "image/jpeg"} & set(output.get("data", ())) for output in outputs)
    assert not any(out.output_type == "error" or out.get("name") == "stderr" for out in outputs)

    assert len(text.encode()) < 1_000_000
    assert "vnd.jupyter.widget" not in text
    assert re.findall(r"[\s'(=>]/(?:home|root|Users|tmp|var|work)/\S{,40}", text) == []
