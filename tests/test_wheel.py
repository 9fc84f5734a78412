"""The wheel carries the book, and works away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """A folder with the wheel installed in it. The dependencies are this environment's."""
    folder = tmp_path_factory.mktemp("wheel")
    python = [sys.executable, "-m"]
    # By way of the source archive, so that this checks what that holds too.
    subprocess.run([*python, "build", "--no-isolation", "--outdir", folder, CHECKOUT], check=True)
    (wheel,) = folder.glob("*.whl")
    target = folder / "mes paquets é"
    install = ["pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", target]
    subprocess.run([*python, *install, wheel], check=True)
    return target


def test_the_wheel_holds_the_package_and_the_book(packages):
    def files(folder, *patterns):
        return {path.relative_to(folder) for pattern in patterns for path in folder.glob(pattern)}

    book = ["notebooks/[0-9]*", "data/published.csv", "data/results/**/*.*", "docs/*", "README.md"]
    code = ["*.py*", "[a-z]*/**/*.py", "book/*.pyi", "book/publish/static/*", "book/templates/*"]
    assert Path("data/published.csv") in files(CHECKOUT, *book)
    assert files(packages / "companion" / "_book", *book) == files(CHECKOUT, *book)
    assert files(packages / "companion", *code) == files(CHECKOUT / "companion", *code)
    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {
        "bin",
        "companion",
        "pooling_companion",
    }


def test_the_installed_command_copies_and_runs_the_chapters(packages, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(packages), "COMPANION_CACHE": "cache"}
    environment["JUPYTER_DATA_DIR"] = str(tmp_path / "jupyter")  # takes the copies' signatures

    def companion(*arguments):
        command = [sys.executable, packages / "bin" / "companion", *arguments]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    companion("lab", "--version")  # JupyterLab prints this and leaves, after the copying
    copies = {path.name for path in (tmp_path / "pooling-book" / "notebooks").iterdir()}
    assert copies == {path.name for path in CHECKOUT.glob("notebooks/*.ipynb")}

    companion("run", "2", "-p", "profile", "tiny")
    assert (tmp_path / "runs" / "02_soft_vlad.ipynb").is_file()
    assert list((tmp_path / "runs" / "figures").glob("02_*.png"))
