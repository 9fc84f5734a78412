"""JupyterLab in headless Chromium, for the browser tests and the sliders' benchmark."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
NOTEBOOK = "window.jupyterapp?.shell.currentWidget"
SLIDERS = ".companion-slider"


@contextmanager
def jupyterlab(folder: Path, **variables: str) -> Iterator[tuple[str, str]]:
    """The address and token of a server on a copy of the book, with settings of its own."""
    environment = os.environ | variables | {"JUPYTER_TOKEN": secrets.token_hex()}
    environment |= {f"JUPYTER_{k}_DIR": str(folder / k) for k in ("CONFIG", "DATA", "RUNTIME")}
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
        # These would reach out to the web.
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    command = [sys.executable, "-m", "companion", "lab", "--folder", "book", *options]
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            deadline = time.monotonic() + 120
            # The server writes its .html after its .json, so by then the .json is whole.
            while not list(folder.glob("RUNTIME/jpserver-*.html")):
                assert server.poll() is None and time.monotonic() < deadline, "no JupyterLab"
                time.sleep(0.2)
            (record,) = folder.glob("RUNTIME/jpserver-*.json")
            yield json.loads(record.read_text())["url"], environment["JUPYTER_TOKEN"]
        finally:
            server.terminate()


def open_notebook(page: Page, lab: tuple[str, str], name: str = "") -> None:
    """Open a notebook by its name, or else what the server opens, and wait for its kernel."""
    url, token = lab
    place = name and f"lab/workspaces/{name}/tree/notebooks/{name}.ipynb"
    page.set_viewport_size({"width": 1280, "height": 900})
    page.goto(f"{url}{place}?token={token}")
    page.wait_for_function(f"{NOTEBOOK}?.sessionContext?.session?.kernel?.status === 'idle'")


def scroll_to_slider(page: Page) -> None:
    """To the open notebook's first. JupyterLab leaves off-screen cells undrawn."""
    page.evaluate(
        f"""() => {{ const notebook = {NOTEBOOK}.content;
        const sliding = cell => cell.model.sharedModel.source.includes('book.slider(');
        return notebook.scrollToItem(notebook.widgets.findIndex(sliding), 'end') }}"""
    )
    page.locator(SLIDERS).first.wait_for()
