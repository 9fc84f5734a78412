"""Folders and CSVs as people have them, and the split made for those that bring none."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from companion import load_dataset
from companion.book.evidence.records import live_title
from companion.datasets import find_images
from companion.methods.spec import specify
from companion.system.errors import InputError
from tests.layouts import write_image


def fill(folder, *names):
    return [str(write_image(folder / name, 0, number)) for number, name in enumerate(names)]


def rows(data):
    return [(Path(row.path).name, row.label, row.split) for row in data.table.itertuples()]


def test_junk_is_skipped_and_every_image_is_found(tmp_path):
    folder = tmp_path / "my moths"
    paths = fill(folder, "007/2024/a.JPG", "007/b.png", "NA/c.webp", "NA/d.jpg")
    paths[3] = str(Path(paths[3]).rename(folder / "NA/no extension"))
    fill(folder, "__MACOSX/NA/c.jpg", "NA/.ipynb_checkpoints/c.jpg", "NA/._c.jpg")
    for junk in (".DS_Store", "NA/Thumbs.db", "NA/notes.txt", "README"):
        (folder / junk).write_text("not a picture")
    (folder / "NA/loop").symlink_to(folder)
    data = load_dataset(folder)
    assert (data.name, data.classes) == ("my moths", ["007", "NA"])
    assert data.table["path"].tolist() == find_images(folder) == paths
    assert find_images([paths[3], folder / "NA/Thumbs.db", folder / "007"]) == [
        paths[3],
        *paths[:2],
    ]
    with pytest.raises(InputError, match=r"(?s)2 images are missing.*x\.jpg.*y\.jpg"):
        find_images([folder / "x.jpg", paths[0], folder / "y.jpg"])


@pytest.mark.parametrize(
    ("others", "splits"),
    [(["val", "test"], ["test", "val"]), (["valid"], ["test"]), (["Test"], ["test"])],
)
def test_a_given_split_is_kept_even_if_it_lacks_a_class(tmp_path, others, splits):
    fill(tmp_path, "train/a/1.jpg", "train/b/2.jpg", *(f"{name}/b/3.jpg" for name in others))
    data = load_dataset(tmp_path)
    assert data.train["target"].tolist() == [0, 1]
    assert [row for row in rows(data) if row[0] == "3.jpg"] == [("3.jpg", "b", s) for s in splits]


@pytest.mark.parametrize(
    "layout", ["{}ing_data/{}", "seg_{}/{}", "{}Set/{}", "moths-{}-2024/{}", "{1}/{0}"]
)
def test_a_split_by_other_names(tmp_path, layout):
    fill(tmp_path, *(f"{layout.format(s, c)}/1.jpg" for s in ("train", "test") for c in "ab"))
    found = sorted(row[1:] for row in rows(load_dataset(tmp_path)))
    assert found == [("a", "test"), ("a", "train"), ("b", "test"), ("b", "train")]


def test_a_class_of_raw_files_does_not_vanish(tmp_path, capsys):
    fill(tmp_path, "a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg")
    (tmp_path / "a/1.NEF").touch()
    load_dataset(tmp_path)
    assert not capsys.readouterr().err  # its JPEG is there
    (tmp_path / "a/3.NEF").touch()
    load_dataset(tmp_path)
    assert "3.NEF are passed over" in capsys.readouterr().err
    (tmp_path / "hawk").mkdir()
    (tmp_path / "hawk/1.CR3").touch()
    with pytest.raises(InputError, match=r"(?s)camera raw.*\n  hawk"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("name", ["indoor", "specimens", "cub"])
def test_a_folders_name_decides_nothing(tmp_path, name):
    fill(tmp_path / name, "a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg")
    named, other = map(load_dataset, (tmp_path / name, (tmp_path / name).copy(tmp_path / "moths")))
    for method in ("att-netvlad", "lrbp"):
        spec = specify(named, method, recipe="paper")
        assert spec == specify(other, method, recipe="paper")
        assert spec.resize == specify(named, method).resize == "squash"
    assert live_title(named) == f"Live: {name} (2 classes)"


def test_train_may_be_a_class(tmp_path):
    fill(tmp_path, "bus/1.jpg", "bus/2.jpg", "train/1.jpg", "train/2.jpg")
    assert load_dataset(tmp_path).classes == ["bus", "train"]


def test_an_accent_is_one_class_however_it_is_encoded(tmp_path):
    fill(tmp_path, "train/caf\u00e9/1.jpg", "train/tea/2.jpg", "test/cafe\u0301/3.jpg")
    assert load_dataset(tmp_path).test["label"].tolist() == ["caf\u00e9"]


def test_the_split_is_seeded_stratified_and_keeps_copies_together(tmp_path):
    names = [
        f"{label}/{n}.jpg" for label, size in [("a", 20), ("b", 5), ("c", 1)] for n in range(size)
    ]
    for path in fill(tmp_path, *names):
        shutil.copy(path, path.replace(".jpg", " copy.jpg"))
    data = load_dataset(tmp_path)
    assert data.test["label"].value_counts().to_dict() == {"a": 8, "b": 2}
    assert rows(data) == rows(load_dataset(tmp_path)) != rows(load_dataset(tmp_path, seed=1))
    inner = data.validation(0.25)
    assert inner.table["path"].tolist() == data.train["path"].tolist()
    assert inner.test["label"].value_counts().to_dict() == {"a": 8, "b": 2}
    for each in (data, inner):
        train, test = (
            {Path(p).read_bytes() for p in side["path"]} for side in (each.train, each.test)
        )
        assert not train & test


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no images"),
        (["a/1.jpg", "a/2.jpg"], "single class, 'a'"),
        (["a/1.jpg", "b/1.jpg"], "No image can be held out"),
        (["a/1.jpg", "b/1.jpg", "loose.jpg"], r"(?s)no class.*loose\.jpg"),
        (["train/a/1.jpg", "train/b/1.jpg", "test/9.jpg"], r"(?s)no class.*9\.jpg"),
        (["train/a/1.jpg", "train/b/1.jpg", "extra/a/9.jpg"], r"(?s)no class.*9\.jpg"),
        (
            ["x/a/1.jpg", "x/b/1.jpg", "y/a/2.jpg", "y/b/2.jpg"],
            r"\(x, y\) hold the same subfolders",
        ),
        (["Luna/1.jpg", "Luna/2.jpg", "luna /3.jpg", "tiger/4.jpg"], "'Luna' and 'luna '"),
        (["train/a/1.jpg", "train/b/1.jpg", "test/bee/1.jpg"], "(?s)no training images.*bee"),
    ],
)
def test_a_wrong_folder(tmp_path, names, message):
    fill(tmp_path, *names)
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path)


CSV = (
    "path,label,split\nx/1.jpg,007,train\nx/2.jpg,NA,train\nx/3.jpg,café,train\nx/4.jpg,007,test\n"
)
SAVED = {
    "clean": CSV.encode(),
    "excel": (
        CSV.replace("path,label,split", "Path,Label ,SPLIT")
        .replace("\n", "\r\n,,\r\n\r\n")
        .replace(",", ";")
        .replace("/", "\\")
        .replace("test", "Test")
        .encode("utf-8-sig")
    ),
    "another name for the split": CSV.replace("split", "Set").encode(),
    "a note of two lines": (
        CSV.replace("split", "split,notes")
        .replace("NA,train", 'NA,train,"worn,\nleft wing"')
        .encode()
    ),
    "unicode text": CSV.replace(",", "\t").encode("utf-16"),
    "titled": ("Moths, 2024\n\n" + CSV.replace(",", ", ")).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_as_people_save_it(tmp_path, form):
    fill(tmp_path, *(f"x/{n}.jpg" for n in range(1, 5)))
    (tmp_path / "moths.csv").write_bytes(SAVED[form])
    data = load_dataset(tmp_path / "moths.csv")
    assert data.name == "moths"
    assert rows(data) == [
        ("1.jpg", "007", "train"),
        ("2.jpg", "NA", "train"),
        ("3.jpg", "café", "train"),
        ("4.jpg", "007", "test"),
    ]


def test_a_dataframe_reads_as_its_csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fill(tmp_path, *(f"x/{n}.jpg" for n in range(1, 5)))
    Path("moths.csv").write_text(CSV, encoding="utf-8")
    frame, data = (
        pd.read_csv("moths.csv", dtype=str, keep_default_na=False),
        load_dataset("moths.csv"),
    )
    for given in (frame, frame.assign(path=frame["path"].map(Path)), data.table):
        pd.testing.assert_frame_equal(load_dataset(given).table, data.table)
    assert load_dataset(frame.assign(label=[7.0, 8, 9, 7])).classes == ["7", "8", "9"]
    with pytest.raises(InputError, match="row 1: no label"):
        load_dataset(frame.assign(label=[7, None, 9, 7]))
    with pytest.raises(InputError, match="one column `label`"):
        load_dataset(frame.drop(columns="label"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("label", "species", "columns path and label"),
        ("split", "label", "two columns named label"),
        ("NA", "", "line 3: no label"),
        ("NA", "N,A", "line 3, has more cells"),
        ("NA", '"NA', "quotation mark"),
        ("test", "tset", "line 5: the split 'tset'"),
        ("4.jpg", "1.jpg", "line 5: line 2 gives 1.jpg another"),
        ("x/", "y/", "4 images are missing"),
        ("NA", "Café", "'Café' and 'café'"),
        (CSV, 'path,label,notes\nx/1.jpg,a,"2 cm\nx/2.jpg,b,\nx/3.jpg,b,', "line 2, leaves a quot"),
        (
            CSV,
            'path,label,notes\nx/1.jpg,a,"big\nx/2.jpg,b,3"\nx/3.jpg,b,',
            "line 2, leaves a quot",
        ),
        (CSV, "path,label,is_train\nx/1.jpg,a,1\nx/2.jpg,b,0", "'is_train' .* looks like a split"),
        (
            CSV,
            "path,label,set\nx/1.jpg,a,train\nx/2.jpg,b,test\nx/3.jpg,b,tset",
            "line 4: the split",
        ),
        (CSV, "path,label", "lists no images"),
        (CSV, "", "no header"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_csv(tmp_path, old, new, message):
    fill(tmp_path, *(f"x/{n}.jpg" for n in range(1, 5)))
    (tmp_path / "moths.csv").write_text(CSV.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / "moths.csv")


@pytest.mark.parametrize(
    ("label", "legacy"), [("猫", "shift_jis"), ("żółw", "cp1250"), ("$é ±§<", "cp1252")]
)
def test_a_label_is_read_exactly_or_its_encoding_is_refused(tmp_path, label, legacy):
    fill(tmp_path, "1.jpg", "2.jpg", "3.jpg")
    text = "path,label,split\n2.jpg,0,train\n3.jpg,0,test\n" + f"1.jpg,{label},train\n" * 500
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert load_dataset(tmp_path / "a.csv").classes == sorted(["0", label])
    (tmp_path / "a.csv").write_bytes(text.encode(legacy))
    with pytest.raises(InputError, match="CSV UTF-8"):
        load_dataset(tmp_path / "a.csv")
