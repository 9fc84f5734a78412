"""A bar appears for long work alone, and never changes what is iterated."""

import pytest

from companion.system import progress


@pytest.mark.parametrize(
    ("patience", "rank", "shown"), [(1e9, "0", False), (-1, "0", True), (-1, "1", False)]
)
@pytest.mark.parametrize("kind", [list, iter])
def test_every_item_comes_once(monkeypatch, capsys, patience, rank, shown, kind):
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setenv("RANK", rank)
    assert list(progress.progress(kind("abcde"), "Letters")) == list("abcde")
    printed = capsys.readouterr()
    assert printed.out == ""
    assert ("Letters" in printed.err and "1/5" in printed.err) == shown
