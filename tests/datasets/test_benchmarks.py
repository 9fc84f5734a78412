"""The five readers on their true layouts, and downloads from a server of the test's own."""

import hashlib
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from copy import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pytest

from companion import load_dataset
from companion.datasets.benchmarks import read_cars, read_indoor
from companion.datasets.images import read_view
from companion.datasets.sources import SOURCES
from companion.system.errors import InputError
from tests.layouts import (
    COLOURS,
    OBJECT,
    WRITERS,
    write_aircraft,
    write_cars,
    write_cub,
    write_dtd,
    write_indoor,
)

REAL = Path(__file__).parents[3] / "shared/data"


@pytest.fixture(autouse=True)
def no_real_addresses(monkeypatch):
    for name, source in SOURCES.items():
        monkeypatch.setitem(SOURCES, name, replace(source, url=None, lists=()))


def assert_labels_fit_pictures(data):
    for row in data.table.itertuples():
        assert data.classes[row.target] == row.label
        seen = read_view(row.path, OBJECT, 5, "squash").getpixel((2, 2))
        np.testing.assert_allclose(seen, COLOURS[row.target], atol=25)


@pytest.mark.parametrize(
    ("name", "third", "tests", "metric"),
    [
        ("cub", "Brewer Blackbird", 16, "per-image"),
        ("cars", "Ram C/V Cargo Van Minivan 2012", 16, "per-image"),
        ("aircraft", "F/A-18", 16, "per-image"),
        ("dtd", "polka-dotted", 32, "per-image"),
        ("indoor", "kitchen", 16, "per-class"),
    ],
)
def test_each_layout(tmp_path, name, third, tests, metric):
    folder = WRITERS[name](tmp_path / "données 鳥")
    data = load_dataset(name, folder.parent)
    assert (data.name, data.classes[2], data.metric) == (name, third, metric)
    assert (len(data.train), len(data.test)) == (16, tests)
    assert data.table["path"].is_unique
    assert_labels_fit_pictures(data)
    assert load_dataset(name, folder).table.equals(data.table)
    cut = load_dataset(name, folder.parent, num_classes=3, per_class=2)
    assert cut.classes == data.classes[:3]
    assert sorted(cut.train["target"]) == sorted(cut.test["target"]) == [0, 0, 1, 1, 2, 2]
    if name in ("dtd", "indoor"):
        with pytest.raises(InputError, match="no bounding boxes"):
            load_dataset(name, folder.parent, boxes=True)
    else:
        assert set(load_dataset(name, folder.parent, boxes=True).table["crop"]) == {OBJECT}


def test_cub_keeps_the_visible_parts_of_the_images_kept(tmp_path):
    write_cub(tmp_path)
    data = load_dataset("cub", tmp_path, num_classes=2)
    assert data.parts.to_numpy().tolist() == [
        [path, "left eye", 45, 30] for path in data.table["path"]
    ]
    assert data.table["crop"].isna().all()
    assert repr(data) == "<Dataset cub: 2 classes, 8 train, 8 test>"


def test_the_banner_is_never_shown(tmp_path):
    boxes = write_aircraft(tmp_path) / "data/images_box.txt"
    boxes.write_text(boxes.read_text().replace("70 50", "70 80"))
    assert set(load_dataset("aircraft", tmp_path).table["crop"]) == {(0, 0, 96, 60)}
    assert set(load_dataset("aircraft", tmp_path, boxes=True).table["crop"]) == {(20, 10, 70, 60)}


def test_cars_in_the_second_packaging_and_a_mix_of_both(tmp_path):
    folder = write_cars(tmp_path, joint=True)
    data = load_dataset("cars", tmp_path)
    assert_labels_fit_pictures(data)
    assert Path(data.test["path"][0]).name == "000002.jpg"
    (folder / "car_ims").rename(folder / "cars_train")
    with pytest.raises(InputError, match="mixes the two packagings"):
        load_dataset("cars", tmp_path)


def test_cars_without_test_labels(tmp_path):
    folder = write_cars(tmp_path)
    labelled = folder / "cars_test_annos_withlabels.mat"
    for spoil in (
        labelled.unlink,
        lambda: shutil.copy(folder / "devkit/cars_test_annos.mat", labelled),
    ):
        spoil()
        with pytest.raises(InputError, match="no test labels"):
            load_dataset("cars", tmp_path)


def test_dtd_folds(tmp_path):
    folder = write_dtd(tmp_path)
    data = load_dataset("dtd", tmp_path, fold=2, train_on_val=True)
    listed = (folder / "labels/test2.txt").read_text().split()
    assert data.test["path"].tolist() == [str(folder / "images" / name) for name in listed]
    assert len(data.train) == 32


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("aircarft", {}, "Did you mean 'aircraft'"),
        ("CUB", {}, "Did you mean 'cub'"),
        ("", {}, "Unknown dataset"),
        ("no/such/folder", {}, "no folder or CSV"),
        ("cars", {}, "kaggle.*stanford_cars must hold cars_train/"),
        ("cub", {"num_classes": 5}, "cub has 4 classes"),
        ("cub", {"num_classes": 1}, "num_classes=1"),
        ("cub", {"per_class": 0.5}, "per_class=0.5"),
        ("cub", {"boxes": "false"}, "True or False"),
        ("cub", {"fold": 2}, "dtd alone"),
        ("dtd", {"fold": 11}, "1 to 10"),
    ],
)
def test_wrong_settings(tmp_path, name, settings, message):
    write_cub(tmp_path, per_class=1)
    with pytest.raises(InputError, match=message):
        load_dataset(name, tmp_path, **settings)


@pytest.mark.parametrize("lost", ["classes.txt", "images/017.Cardinal/Cardinal_0001_8.jpg"])
def test_an_incomplete_copy_names_what_it_lacks(tmp_path, lost):
    (write_cub(tmp_path, per_class=1) / lost).unlink()
    with pytest.raises(InputError, match=Path(lost).name):
        load_dataset("cub", tmp_path)


@pytest.mark.skipif(not REAL.is_dir(), reason="the real annotations may not be redistributed")
def test_the_real_annotations(tmp_path):
    shutil.copytree(REAL / "cars_devkit", tmp_path / "devkit")
    cars = read_cars(tmp_path)
    assert (len(cars.classes), len(cars.train), len(cars.test)) == (196, 8144, 8041)
    assert cars.train.loc[0, ["label", "box"]].tolist() == [
        "Audi TTS Coupe 2012",
        (38, 115, 569, 375),
    ]
    indoor = read_indoor(REAL / "indoor_lists/Images")
    assert (len(indoor.classes), len(indoor.train), len(indoor.test)) == (67, 5360, 1340)
    cub = load_dataset("cub", REAL / "sample")
    assert (len(cub.classes), len(cub.table), cub.table["box"][0]) == (8, 160, (107, 34, 497, 316))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a small Indoor-67 on the loopback interface, and points the source at it."""
    original, packed = write_indoor(tmp_path / "original", per_class=1), BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(original, "Images")
    files = {f"/{file.name}": file.read_bytes() for file in original.parent.glob("*.txt")}
    state = SimpleNamespace(files=files, asked=[], withheld=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            if (body := files.get(self.path)) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) - state.withheld * (self.path == "/indoor.tar")])

    def publish(content):
        files["/indoor.tar"] = content
        host = f"http://127.0.0.1:{http.server_port}"
        SOURCES["indoor"] = replace(
            SOURCES["indoor"],
            url=f"{host}/indoor.tar",
            checksum=f"sha256:{hashlib.sha256(content).hexdigest()}",
            gigabytes=0.001,
            lists=(f"{host}/TrainImages.txt", f"{host}/TestImages.txt"),
        )

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        state.publish = publish
        publish(packed.getvalue())
        yield state
        http.shutdown()


def test_two_readers_at_once_download_once_and_hear_the_terms(tmp_path, server, capsys):
    root = tmp_path / "root"
    (root / ".Images.partial/left by a kill").mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: load_dataset("indoor", root), range(2))
    assert first.table.equals(second.table)
    assert_labels_fit_pictures(first)
    assert server.asked == ["/TrainImages.txt", "/TestImages.txt", "/indoor.tar"]
    said = capsys.readouterr().err
    assert "0.001 GB" in said and "research only" in said
    assert not (root / ".Images.partial").exists()


def test_only_what_is_missing_is_fetched_and_only_if_allowed(tmp_path, server):
    (tmp_path / "original/TestImages.txt").unlink()
    with pytest.raises(InputError, match="download=False"):
        load_dataset("indoor", tmp_path / "original", download=False)
    assert len(load_dataset("indoor", tmp_path / "original").test) == 4
    assert server.asked == ["/TestImages.txt"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("page", "wrong checksum"),
        ("page for list", "not a list of images"),
        ("gone", "404"),
        ("cut", "IncompleteRead|wrong checksum"),
        ("outside", "outside the destination"),
        ("no room", "GB free"),
    ],
)
def test_a_failed_download_leaves_nothing(tmp_path, server, fault, cause):
    if fault.startswith("page"):
        name = "/indoor.tar" if fault == "page" else "/TrainImages.txt"
        server.files[name] = b"<html>\n<p>Please sign in</p>\n</html>"
    elif fault == "gone":
        del server.files["/indoor.tar"]
    elif fault == "cut":
        server.withheld = 5000
    elif fault == "no room":
        SOURCES["indoor"] = replace(SOURCES["indoor"], gigabytes=1e9)
    else:
        packed = BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.addfile(tarfile.TarInfo("../../stray"))
        server.publish(packed.getvalue())
    with pytest.raises(InputError, match=f"({cause}).*Images must hold"):
        load_dataset("indoor", tmp_path / "root")
    kept = {path.name for path in (tmp_path / "root").iterdir() if path.suffix != ".lock"}
    assert kept == (set() if fault == "page for list" else {"TrainImages.txt", "TestImages.txt"})
