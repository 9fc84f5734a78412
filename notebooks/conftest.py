"""Run the chapters at the tiny profile under nbval, which can't inject parameters."""

import os
import tempfile

import pytest

CACHE = pytest.StashKey[str]()


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="companion-cache-")
    config.stash[CACHE] = folder.name
    config.add_cleanup(folder.cleanup)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    # A notebook's kernel starts during set-up, and keeps the environment that it finds then.
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("COMPANION_")]:
            if name != "COMPANION_DEVICE":
                patch.delenv(name)
        patch.setenv("COMPANION_PROFILE", "tiny")
        patch.setenv("COMPANION_CACHE", item.config.stash[CACHE])
        return (yield)
