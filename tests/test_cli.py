import errno
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

import companion
from companion.book import report
from companion.book.publish import running
from companion.cli import main
from companion.features import backbones
from companion.model import Model
from companion.training import sweeps as trials
from companion.training.loop import Descent

SMALL = ["--backbone", "resnet18", "--image-size", "64"]


def call(*words, code=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def raising(error):
    def fail(*args, **kwargs):
        raise error

    return fail


@pytest.fixture(scope="module")
def fitted(weaves_folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "new folder" / "布.safetensors"
    options = [
        "--rank",
        "4",
        "--projection",
        "none",
        "--penalty",
        "1e-3",
        "--rate",
        "2",
        "--epochs",
        "2",
    ]
    return path, call("fit", weaves_folder, *options, "lrbp", "--output", path, *SMALL).stdout


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from companion.cli import main\n"
        "for name in main.commands: main([name, '--help'], standalone_mode=False)\n"
        "assert not {'torch', 'numpy', 'pandas', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_fit_saves_a_model_and_a_report_and_nothing_else(fitted, weaves):
    path, printed = fitted
    model = companion.load(path)
    given = {"rank": 4, "projection": None, "penalty": 1e-3, "rate": 2.0}
    assert given.items() <= model.spec.options.items()
    assert f"12 test images: {model.score(weaves):.1%} (95% interval" in printed
    assert {entry.name for entry in path.parent.iterdir()} == {path.name, "布-report"}
    assert (path.parent / "布-report" / "index.html").is_file()


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("predcit", 2, "'predict'"),
        ("fit DATA --output m --num-clases 2", 2, "--num-classes"),
        ("fit DATA lrbp --output m --rnak 2", 2, "--rank"),
        ("fit DATA lrpb --output m", 1, "Did you mean 'lrbp'"),
        ("fit DATA gap --output m --rank 8", 1, "option of gap 'rank'"),
        ("fit DATA lrbp --output m --rank many", 1, "rank must be a whole number"),
        ("fit DATA gap --output m --backbone 50", 1, "Unknown backbone '50'"),
        ("fit DATA gap --output m --device gpu", 1, "Unknown device"),
        ("fit DATA gap --output file/m", 1, "Nothing can be written in file"),
        ("fit DATA gap --output file --weights file", 1, "one of this command's inputs"),
        ("predict file DATA", 1, "file is damaged"),
        ("predict file DATA --output file", 1, "one of this command's inputs"),
        ("fit DATA gap --output file", 1, "file is not an earlier output of this command"),
        ("predict m DATA --output file", 1, "file is not an earlier output of this command"),
        ("sweep --dataset DATA --method lrbp --svm-c 3 SMALL", 1, "svm_c would do nothing"),
        ("predict file missing.jpg", 1, "missing.jpg"),
        ("sweep --dataset DATA --method gap --method lrpb", 1, "Did you mean 'lrbp'"),
        ("sweep --dataset DATA --dataset cubb --method gap", 1, "Did you mean 'cub'"),
        ("sweep --dataset DATA --method gap --rank 8", 1, "option of gap 'rank'"),
        ("sweep --dataset DATA --method gap --method lrbp --rank 3 SMALL", 1, "even"),
        ("fetch resnet18 dino2", 1, "Did you mean 'dinov2'"),
        ("run 77", 1, "Unknown chapter"),
    ],
)
def test_a_mistake_is_named_before_any_work(
    words, code, message, weaves_folder, tmp_path, monkeypatch, trunk_images
):
    monkeypatch.chdir(tmp_path)
    Path("file").write_text("mine")
    stands_for = {"DATA": [weaves_folder], "SMALL": SMALL}
    result = call(*(w for word in words.split() for w in stands_for.get(word, [word])), code=code)
    assert message in result.stderr
    assert not trunk_images
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "mine")]


def test_fit_loses_nothing_to_an_interruption_or_a_full_disk(weaves_folder, tmp_path, monkeypatch):
    path, ran, epoch = tmp_path / "m.safetensors", [], Descent.epoch
    command = "fit", weaves_folder, "lrbp", "--epochs", 3, "--output", path, *SMALL
    full = raising(OSError(errno.ENOSPC, "No space left on device"))

    def stopping_once(self, number, *args):
        ran.append(number)
        if len(ran) == 2:
            raise KeyboardInterrupt
        return epoch(self, number, *args)

    monkeypatch.setattr(Descent, "epoch", stopping_once)
    monkeypatch.setattr("companion.training.checkpoint.SAVE_EVERY", 0)
    call(*command, code=1)
    with monkeypatch.context() as patch:
        patch.setattr(Model, "save", full)
        assert call(*command, code=1).stderr.endswith("Error: No space left on device\n")
    assert ran[:4] == [0, 1, 1, 2]

    ran.clear()
    monkeypatch.setattr(report, "assess", full)
    call(*command, code=1)
    assert not ran
    assert list(tmp_path.iterdir()) == [path]
    assert companion.load(path).spec.epochs == 3


def test_predict_prints_what_the_model_says(fitted, weaves_folder):
    images = [weaves_folder / "test" / "weave 2", weaves_folder / "test" / "weave 0" / "1-0.png"]
    printed = call("predict", fitted[0], *images, "--top", 2).stdout_bytes
    expected = companion.load(fitted[0]).predict(images, top=2)
    pd.testing.assert_frame_equal(
        pd.read_csv(io.BytesIO(printed), dtype={"unfamiliar": "boolean"}), expected
    )


def test_overlays_never_collide_or_touch_an_image(fitted, weaves, tmp_path):
    photos, maps, sheet = tmp_path / "写真", tmp_path / "maps", tmp_path / "out.csv"
    for name in ("a/x.png", "a/x.jpg", "b/x.png"):
        (photos / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(weaves.test["path"][0], photos / name)
    call("predict", fitted[0], photos, "--overlays", maps, "--output", sheet)
    assert sheet.read_bytes().startswith(b"\xef\xbb\xbfpath,label,probability,overlay,unfamiliar\n")
    overlays = sorted(maps.iterdir())
    assert list(pd.read_csv(sheet)["overlay"]) == list(map(str, overlays))
    assert len(overlays) == 3
    with Image.open(overlays[0]) as picture:
        assert picture.width > picture.height

    assert "mixed" in call("predict", fitted[0], photos, "--overlays", photos / "c", code=1).stderr
    clash = photos / "a/x.png", maps / "1-x.png", "--overlays", maps
    assert "inputs" in call("predict", fitted[0], *clash, code=1).stderr


@pytest.mark.parametrize(
    ("words", "mine"),
    [
        ("fit DATA gap SMALL --output m", "m"),
        ("fit DATA gap SMALL --output m", "m-report/index.html"),
        ("fit DATA gap SMALL --output m", "m-report/classes.csv"),
        ("predict MODEL IMAGE --output labels.csv", "labels.csv"),
        ("predict MODEL IMAGE --overlays maps", "maps/1-1-0.png"),
        ("embed MODEL IMAGE --output v.npz", "v.npz"),
        ("export MODEL --output m.onnx", "m.onnx"),
        ("evaluate MODEL DATA --output scored", "scored/confusion.pdf"),
        ("site --output pages", "pages/index.html"),
        ("site --output pages", "pages/docs/api.html"),
        ("run 2 --output work", "work/02_soft_vlad.ipynb"),
    ],
)
def test_a_file_of_the_users_is_replaced_by_force_alone(
    words, mine, fitted, weaves_folder, tmp_path, monkeypatch, trunk_images
):
    monkeypatch.chdir(tmp_path)
    Path(mine).parent.mkdir(parents=True, exist_ok=True)
    Path(mine).write_text("path,label\nmoth.jpg,luna\n")
    image = weaves_folder / "test/weave 0/1-0.png"
    stands_for = {"DATA": [weaves_folder], "SMALL": SMALL, "MODEL": fitted[:1], "IMAGE": [image]}
    command = [w for word in words.split() for w in stands_for.get(word, [word])]
    assert f"{Path(mine)} is not an earlier output" in call(*command, code=1).stderr
    assert not trunk_images
    assert [path for path in Path().rglob("*") if path.is_file()] == [Path(mine)]
    if command[0] not in ("site", "run"):
        call(*command, "--force")
        assert b"luna" not in Path(mine).read_bytes()
        call(*command)  # and now it is ours


def test_labels_that_were_corrected_by_hand_are_kept(fitted, weaves_folder, tmp_path):
    sheet = tmp_path / "labels.csv"
    command = "predict", fitted[0], weaves_folder / "test", "--output", sheet
    call(*command)
    sheet.write_bytes(sheet.read_bytes().replace(b",weave 1,", b",weave 2,", 1))
    assert "has been edited since" in call(*command, code=1).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_unicode(weave, tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    folder = weave(tmp_path / odd, [5, 5])
    place = (folder / "weave 0").rename(folder / odd)
    for number, path in enumerate(sorted(place.iterdir())):
        path.rename(place / f"{odd}{number}.png")
    model, sheet = tmp_path / f"{odd}.safetensors", tmp_path / "out.csv"
    call("fit", folder, "gap", "--output", model, *SMALL)
    call("predict", model, place, "--output", sheet, "--overlays", tmp_path / "maps")
    call("sweep", "--dataset", folder, "--method", "gap", "--output", tmp_path / "runs", *SMALL)
    assert set(pd.read_csv(sheet)["label"]) == {r"caf\xe9"}
    assert r"caf\xe90.png" in call("predict", model, place).stdout


def test_a_final_fit_learns_every_image_and_evaluate_counts_none_of_them(weave, tmp_path):
    folder, path = weave(tmp_path / "own", [5, 5]), tmp_path / "m"
    printed = call("fit", folder, "gap", "--final", "--output", path, *SMALL).stdout
    assert "trained on all 10 images" in printed and "on 2 test images" in printed
    evaluate = "evaluate", path, folder, "--output", tmp_path / "scored"
    assert "was trained on: 10" in call(*evaluate, code=1).stderr
    weave(folder, [3, 4, 2], seed=1)
    Image.open(folder / "weave 0/0-0.png").save(folder / "weave 0/0-0.png", compress_level=1)
    done = call(*evaluate)
    assert "on 7 test images: 100.0%" in done.stdout
    for text in (done.stderr, (tmp_path / "scored/index.html").read_text("utf-8")):
        assert "the model lacks: weave 2." in text and "was trained on: 10." in text


def test_embed_and_skip_unreadable_write_a_row_for_each_image(fitted, weaves_folder, tmp_path):
    folder = shutil.copytree(weaves_folder / "test/weave 1", tmp_path / "photos")
    call("embed", fitted[0], folder, "--output", tmp_path / "v.npz")
    with np.load(tmp_path / "v.npz") as saved:
        expected = companion.load(fitted[0]).embed(saved["path"].tolist())
        np.testing.assert_array_equal(saved["vectors"], expected)
    (folder / "1-1.png").write_text("no image")
    done = call("predict", fitted[0], folder, "--skip-unreadable", "--overlays", tmp_path / "maps")
    table = pd.read_csv(io.BytesIO(done.stdout_bytes))
    assert table["error"].notna().tolist() == table["overlay"].isna().tolist() == [0, 1, 0, 0]
    assert len(list(tmp_path.glob("maps/*"))) == 3 and "1 of 4 images" in done.stderr


def test_a_sweep_shares_out_options_and_skips_what_is_done(weaves_folder, tmp_path, monkeypatch):
    command = ["sweep", "--dataset", weaves_folder, "--output", tmp_path, *SMALL]
    command += "--method gap --method lrbp --seed 0 --seed 1 --rank 2 --epochs 1 --svm-c 3".split()  # noqa: SIM905
    first = call(*command).stdout
    table = pd.read_csv(tmp_path / "results.csv").fillna({"rank": 0})
    expected = [["gap", 0, 0], ["lrbp", 0, 2], ["gap", 1, 0], ["lrbp", 1, 2]]
    assert table[["method", "seed", "rank"]].to_numpy().tolist() == expected
    assert table["name"].tolist() == ["gap, svm_c=3", "lrbp, rank=2"] * 2
    means = [line.split()[-4] for line in first.splitlines() if line.endswith(" 2")]
    gap, lrbp = 100 * table.groupby("method")["accuracy"].mean()
    assert means == [f"{value:z.1f}" for value in (gap, lrbp, lrbp - gap)]
    monkeypatch.setattr(trials, "fit", raising(AssertionError("trained again")))
    assert call(*command).stdout == first


def test_a_validation_sweep_never_scores_a_test_image(weaves_folder, tmp_path):
    folder = shutil.copytree(weaves_folder, tmp_path / "weaves")
    for number, path in enumerate(folder.glob("test/*/*")):
        path.write_text(f"no image {number}")
    command = "sweep", "--dataset", folder, "--method", "gap", "--output", tmp_path, *SMALL
    assert "(validation)" in call(*command, "--validation", 0.3).stdout
    table = pd.read_csv(tmp_path / "results.csv")
    assert table[["train", "test", "validation"]].to_numpy().tolist() == [[24, 9, 0.3]]
    assert "cannot be read" in call(*command, code=1).stderr


def test_fetch_gets_what_it_is_asked_for(monkeypatch, cold_cache, tmp_path):
    supplied = cold_cache / "weights" / f"{backbones.BACKBONES['resnet18']}.safetensors"
    supplied.parent.mkdir(parents=True)
    supplied.touch()
    monkeypatch.setattr("companion.datasets.load_dataset", lambda *given: f"{given[0]} {given[1]}")
    printed = call("fetch", "resnet18", "dtd", "--root", tmp_path).stdout
    assert printed == f"resnet18: {supplied}\ndtd: dtd {tmp_path}\n"


def test_clearing_the_cache_removes_ours_and_only_ours(cold_cache):
    from companion.book import Study, resolve

    assert "0.0 MB" in call("cache", "--clear").stdout
    tiny = resolve(profile="tiny", num_classes=2, per_class=2, backbone="resnet18")
    Study(tiny).run("gap")
    strangers = ["weights/a.safetensors", "notes.txt", "features/a.npy", "models/bert/results.csv"]
    strangers += ["specimens/2024/moths/01.jpg"]
    for name in strangers:
        (cold_cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cold_cache / name).write_bytes(bytes(500_000))

    def files():
        found = (path for path in cold_cache.rglob("*") if path.is_file())
        return {path.relative_to(cold_cache).as_posix() for path in found if path.suffix != ".lock"}

    before = files()
    sizes = dict(line.split()[:2] for line in call("cache").stdout.splitlines()[1:])
    assert sizes["features"] == f"{8 * 2 * 512 * 4 * 2 / 1e6:.1f}"  # images, flips, D, N, bytes
    assert sizes["weights"] == "0.5"
    assert files() == before
    call("cache", "--clear")
    assert files() == set(strangers)
    assert [path.name for path in (cold_cache / "features").iterdir()] == ["a.npy"]


def test_the_book_commands_hand_over_their_arguments(monkeypatch):
    calls = []
    for name in ("running.run", "running.lab", "site.build"):
        monkeypatch.setattr(f"companion.book.publish.{name}", lambda *given: calls.append(given))
    call("run", 4, 7, "-p", "dataset", "cub", "-p", "seed", 1, "--output=~/out")
    call("lab", "--no-browser", "--port", 9000)
    call("site")
    assert calls == [
        (("4", "7"), {"dataset": "cub", "seed": "1"}, Path.home() / "out", False),
        (None, ("--no-browser", "--port", "9000")),
        (Path("site"), False),
    ]
    monkeypatch.setattr(running, "run", raising(running.ChapterError("It stopped.")))
    assert call("run", code=1).stderr == "Error: It stopped.\n"


def test_a_command_that_loads_pytorch_ends_without_a_report_of_leaks():
    command = [sys.executable, "-m", "companion", "fetch", "resnet18"]
    assert (
        "leaked" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    )
