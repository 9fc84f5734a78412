"""The drawn birds are repeatable, and what is said of them is true of their pixels."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from companion import load_dataset
from companion.datasets.images import digests
from companion.datasets.specimens import scenes
from companion.datasets.specimens.birds import SPECIES
from companion.system.errors import InputError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPANION_CACHE", str(tmp_path))


def test_an_image_depends_on_the_seed_and_not_on_how_many_are_asked_for(tmp_path, monkeypatch):
    few = load_dataset("specimens", num_classes=2, per_class=1)
    assert len(list(tmp_path.rglob("*.jpg"))) == 4
    other = load_dataset("specimens", num_classes=2, per_class=1, seed=1)
    assert len(set(digests([*few.table["path"], *other.table["path"]]))) == 8
    monkeypatch.setenv("COMPANION_CACHE", str(tmp_path / "second"))
    more = load_dataset("specimens", num_classes=3, per_class=2).subset(2, 1)
    assert digests(more.table["path"]) == digests(few.table["path"])
    assert more.table["box"].tolist() == few.table["box"].tolist()


def test_a_lost_image_is_drawn_again_and_no_other():
    lost, kept = map(Path, load_dataset("specimens", num_classes=2, per_class=1).train["path"])
    content, written = lost.read_bytes(), kept.stat().st_mtime_ns
    lost.unlink()
    load_dataset("specimens", num_classes=2, per_class=1)
    assert (lost.read_bytes(), kept.stat().st_mtime_ns) == (content, written)


def test_every_species_is_drawn_whole_with_its_parts_in_its_box():
    data = load_dataset("specimens", num_classes=32, per_class=1)
    assert len(set(data.classes)) == 32
    assert len(data.parts) == 7 * 64
    for part in data.parts.merge(data.table).itertuples():
        left, top, right, bottom = part.box
        assert 0 < left < part.x < right < scenes.SIDE and 0 < top < part.y < bottom < scenes.SIDE
    with pytest.raises(InputError, match="32 species"):
        load_dataset("specimens", num_classes=33)


@pytest.mark.parametrize("seed", range(4))
def test_the_crown_of_a_red_capped_bird_is_red_and_its_eye_black(seed):
    image, _, parts = scenes.draw_scene(SPECIES[0], np.random.default_rng(seed))
    red, green, _ = image.getpixel(parts["crown"])
    assert red > 1.3 * green
    assert max(image.getpixel(parts["eye"])) < 90


@pytest.mark.parametrize("seed", range(4))
def test_distractors_lie_beside_the_bird_and_hide_none_of_it(seed, monkeypatch):
    image, box, parts = scenes.draw_scene(SPECIES[0], np.random.default_rng(seed))
    paint = scenes.paint_distractor
    monkeypatch.setattr(scenes, "paint_distractor", lambda _, *how: paint(scenes._layer(8), *how))
    bare, *notes = scenes.draw_scene(SPECIES[0], np.random.default_rng(seed))
    assert notes == [box, parts]
    assert all(
        image.getpixel(parts[part]) == bare.getpixel(parts[part]) for part in ("eye", "wing")
    )
    changed = (np.asarray(image) != np.asarray(bare)).any(-1)
    left, top, right, bottom = map(round, box)
    assert changed.mean() > 0.03
    assert changed[top:bottom, left:right].sum() < 0.1 * changed.sum()


def test_two_processes_share_a_cache_and_neither_imports_torch(tmp_path):
    code = (
        "import sys, companion; companion.load_dataset('specimens', num_classes=2, per_class=4);"
        "sys.exit('torch' in sys.modules)"
    )
    running = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [process.wait() for process in running] == [0, 0]
    assert [path.suffix for path in tmp_path.rglob("*") if path.is_file()] == [".jpg"] * 16
