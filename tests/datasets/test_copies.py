"""A scene is on one side of every split, and distinct scenes are drawn apart."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance, ImageOps

from companion import InputError, load_dataset
from companion.datasets import copies
from tests.layouts import scene

COPIES = {
    "small": lambda picture: picture.resize((80, 60)),
    "saved again": lambda picture: picture,
    "panned": lambda picture: picture.crop((12, 8, 160, 120)),
    "zoomed and turned": lambda picture: picture.rotate(3, Image.BICUBIC).crop((8, 6, 152, 114)),
    "darker": lambda picture: ImageEnhance.Brightness(picture).enhance(0.6),
    "mirrored": ImageOps.mirror,
    "grey": ImageOps.grayscale,
}


def save(picture, path, quality=90):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, quality=quality)


def scenes(folder, numbers, forms=()):
    for number in numbers:
        place = folder / "ab"[number % 2]
        save(scene(number), place / f"{number}.jpg")
        for form in forms:
            save(COPIES[form](scene(number)), place / f"{number}.{form}.jpg", quality=50)
    return folder


def truth(rows):
    return rows["path"].str.extract(r"(\d+)(?:\.[a-z ]+)?\.jpg$")[0].astype(int)


@pytest.mark.parametrize("block", [copies.BLOCK, 64])
def test_the_groups_are_the_scenes(tmp_path, monkeypatch, cold_cache, block):
    monkeypatch.setattr(copies, "BLOCK", block)
    data = load_dataset(scenes(tmp_path / "bursts", range(20), COPIES))
    assert (
        pd.factorize(data.table["group"])[0].tolist() == pd.factorize(truth(data.table))[0].tolist()
    )
    for split in (data, data.validation()):
        assert len(set(truth(split.test))) == 4
        assert set(truth(split.test)).isdisjoint(truth(split.train))


def test_a_shared_pattern_or_backdrop_is_not_one_scene(tmp_path, weaves):
    assert weaves.table["group"].is_unique
    for number in range(24):
        picture = scene(99)
        picture.paste(scene(number, (70, 60)), (45, 30))
        save(picture, tmp_path / "ab"[number % 2] / f"{number}.jpg")
    save(Image.open(tmp_path / "a/0.jpg").resize((120, 90)), tmp_path / "a/0.small.jpg")
    assert load_dataset(tmp_path).table["group"].nunique() == 24


def test_one_more_image_moves_at_most_one_other(tmp_path):
    before = load_dataset(scenes(tmp_path, range(30))).table.set_index("path")["split"]
    for number in range(30, 50):
        forms = ["panned"] * (number % 5 == 0)  # some are later frames of a scene that is there
        after = load_dataset(scenes(tmp_path, [number - 25 * len(forms)], forms)).table
        after = after.set_index("path")["split"]
        assert (after[before.index] != before).sum() <= 1 - len(forms)
        before = after


def test_copies_leave_a_given_test_split(tmp_path, capsys):
    train, test = scenes(tmp_path / "train", range(6)), scenes(tmp_path / "test", [6, 7])
    shutil.copy(train / "a/0.jpg", test / "b/0.jpg")
    save(COPIES["small"](scene(1)), test / "b/1.jpg")
    data = load_dataset(tmp_path)
    assert (len(data.train), sorted(truth(data.test)), len(data.leaked)) == (6, [6, 7], 2)
    assert "2 of the 4 held-out images are copies" in capsys.readouterr().err
    scenes(train, [6, 7])
    with pytest.raises(InputError, match="Every test image"):
        load_dataset(tmp_path)


def test_a_csvs_groups_stay_whole_even_across_classes(tmp_path):
    scenes(tmp_path, range(40))
    lines = [f"{'ab'[n % 2]}/{n}.jpg,{'ab'[n % 2]},{'Mm'[n % 2]}oth {n // 4}" for n in range(40)]
    (tmp_path / "moths.csv").write_text("\n".join(["path,label,group", *lines]))
    for seed in range(3):
        data = load_dataset(tmp_path / "moths.csv", seed=seed)
        for split in (data, data.validation()):
            assert np.bincount(split.test["target"]).tolist() == [4, 4]
            assert set(truth(split.test) // 4).isdisjoint(truth(split.train) // 4)
