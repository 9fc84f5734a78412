"""Run the chapters at the tiny profile under nbval, which can't inject parameters."""

import os
import re
import tempfile

import pytest

CACHE = pytest.StashKey[str]()
OUR_WARNING = re.compile(r"(ipykernel_\d+|companion)\S*\.py:\d+: \w+Warning.*")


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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A warning about our code is a red box in JupyterLab, though the saved notebooks drop it."""
    result = yield
    for output in getattr(item, "test_outputs", None) or ():
        if output.get("name") == "stderr" and (found := OUR_WARNING.search(output["text"])):
            pytest.fail(found.group(), pytrace=False)
    return result
