"""`ci/setup` chooses its interpreter, among stand-ins that only tell their release."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
WANTED = (ROOT / ".python-version").read_text().strip()
NEWER, NEWEST = (f"3.{int(WANTED[2:]) + step}" for step in (1, 2))
STAND_IN = """#!/bin/sh
case "$2" in
  venv) rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python;;
  pip) echo installed >> log;;
  *) echo {};;
esac
"""
pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="no bash")


def set_up(folder, **pythons):
    shutil.rmtree(folder / "bin", ignore_errors=True)
    for part in ("bin", "ci"):
        (folder / part).mkdir(exist_ok=True)
    for name in ("ci/setup", ".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, folder / name)
    for tool in ("bash", "dirname", "tr", "grep", "sort", "cmp", "cp", "rm", "mkdir"):
        (folder / "bin" / tool).symlink_to(shutil.which(tool))
    for name, release in pythons.items():
        (folder / "bin" / name).write_text(STAND_IN.format(release))
        (folder / "bin" / name).chmod(0o755)
    path = {"PATH": str(folder / "bin")}
    return subprocess.run([folder / "ci/setup"], env=path, capture_output=True, text=True)


def state(folder):
    release = subprocess.check_output([folder / ".venv/bin/python"], text=True).strip()
    return release, (folder / "log").read_text().count("installed")


def test_the_wanted_release_is_preferred_and_a_newer_one_accepted(tmp_path):
    newer = {"python3": NEWEST, "python": "2.7", f"python{NEWER}": NEWER}
    for _ in range(2):
        set_up(tmp_path, **newer).check_returncode()
        assert state(tmp_path) == (NEWER, 1)
    set_up(tmp_path, **newer, **{f"python{WANTED}": WANTED}).check_returncode()
    assert state(tmp_path) == (WANTED, 2)


def test_an_older_release_is_named(tmp_path):
    refused = set_up(tmp_path, python3="3.9")
    assert refused.returncode == 1
    assert f"needs Python {WANTED} or newer, and the PATH has only 3.9" in refused.stderr
    assert not (tmp_path / ".venv").exists()
