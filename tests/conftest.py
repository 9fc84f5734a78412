import numpy as np
import pytest
from PIL import Image

import companion
from companion.features.backbones import Backbone


@pytest.fixture(scope="session", autouse=True)
def _never_the_users_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPANION_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPANION_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def _weave(folder, counts, seed=0):
    """Class folders of noisy stripes, each class with its own colour and direction."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:64, :72]
    for target, count in enumerate(counts):
        (folder / f"weave {target}").mkdir(parents=True, exist_ok=True)
        for number in range(count):
            stripes = np.sin([x, y, x + y][target % 3] / 2 + random.uniform(0, 6))[..., None]
            colour = 90 + 80 * np.eye(3)[target % 3]
            pixels = (colour + 50 * stripes + random.normal(0, 12, (64, 72, 3))).clip(0, 255)
            name = f"weave {target}/{seed}-{number}.png"
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name)
    return folder


@pytest.fixture
def weave():
    return _weave


@pytest.fixture(scope="session")
def weaves_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weaves") / "tissus à rayures 布"
    _weave(folder / "train", [11, 11, 11])  # 33 images: a last batch of one
    _weave(folder / "test", [4, 4, 4], seed=1)
    return folder


@pytest.fixture(scope="session")
def weaves(weaves_folder):
    """Three synthetic classes that any working method tells apart."""
    return companion.load_dataset(weaves_folder)


@pytest.fixture
def trunk_images(monkeypatch):
    """A list that grows by the size of each batch that a trunk really computes."""
    seen, trunk = [], Backbone.trunk

    def counting(self, pixels):
        if not pixels.is_meta:
            seen.append(len(pixels))
        return trunk(self, pixels)

    monkeypatch.setattr(Backbone, "trunk", counting)
    return seen
