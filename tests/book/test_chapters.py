"""What every committed chapter must be. Running them is nbval's job."""

import os
import re
import shutil

import pytest
from jupytext import TextFileContentsManager

from companion.book.publish import chapters
from companion.book.settings import NAMES

each_chapter = pytest.mark.parametrize("source", chapters.find(), ids=lambda path: path.stem)


def cells(path):
    return [
        (cell.cell_type, cell.source, cell.metadata.get("tags"))
        for cell in chapters.read(path).cells
    ]


def test_the_chapters_are_numbered_without_a_gap_and_each_is_a_pair():
    sources = chapters.find()
    assert [int(path.name[:2]) for path in sources] == list(range(len(sources)))
    executed = sorted(sources[0].parent.glob("*.ipynb"))
    assert executed == [path.with_suffix(".ipynb") for path in sources]


@each_chapter
def test_the_pair_agrees(source):
    assert cells(source.with_suffix(".ipynb")) == cells(source), "run ci/refresh.py"


@each_chapter
def test_jupyterlab_opens_a_notebook_that_is_newer_than_its_script(source, tmp_path):
    os.utime(shutil.copy(source, tmp_path), (0, 0))
    shutil.copy(source.with_suffix(".ipynb"), tmp_path)
    opened = TextFileContentsManager(root_dir=str(tmp_path)).get(f"{source.stem}.ipynb")
    assert opened["content"].metadata.jupytext.formats == "ipynb,py:percent"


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
    path = source.with_suffix(".ipynb")
    code = [cell for cell in chapters.read(path).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell.outputs]
    assert any({"image/png", "image/jpeg"} & set(output.get("data", ())) for output in outputs)
    assert not any(out.output_type == "error" or out.get("name") == "stderr" for out in outputs)

    text = path.read_text(encoding="utf-8")
    assert path.stat().st_size < 1_000_000
    assert "vnd.jupyter.widget" not in text
    assert re.findall(r"[\s'(=>]/(?:home|root|Users|tmp|var|work)/\S{,40}", text) == []
