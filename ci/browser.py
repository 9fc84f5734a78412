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

from companion.book.publish import chapters

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
NOTEBOOK = "window.jupyterapp?.shell.currentWidget"
SLIDERS = ".widget-vbox:has(.widget-slider)"


@contextmanager
def jupyterlab(folder: Path, **variables: str) -> Iterator[tuple[str, str]]:
    """The address and token of a server on a copy of the book, with settings of its own."""
    environment = os.environ | variables | {"JUPYTER_TOKEN": secrets.token_hex()}
    environment |= {f"JUPYTER_{k}_DIR": str(folder / k) for k in ("CONFIG", "DATA", "RUNTIME")}
    start = "import sys, pathlib, companion.book.running as r; r.lab(pathlib.Path(), sys.argv[1:])"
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
    command = [sys.executable, "-c", start, *options]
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


def run_chapter(page: Page, lab: tuple[str, str], number: int) -> list[str]:
    """Open a chapter, run all its cells, and give the errors that they raised."""
    (source,), (url, token) = chapters.find([number]), lab
    page.set_viewport_size({"width": 1280, "height": 900})
    page.goto(f"{url}lab/workspaces/{number}/tree/notebooks/{source.stem}.ipynb?token={token}")
    page.wait_for_function(f"{NOTEBOOK}?.sessionContext?.session?.kernel?.status === 'idle'")
    # Off-screen cells are otherwise left undrawn.
    page.evaluate(
        f"""() => {{ const content = {NOTEBOOK}.content;
        content.notebookConfig = {{...content.notebookConfig, windowingMode: 'none'}} }}"""
    )
    page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
    cells = page.evaluate(f"{NOTEBOOK}.content.model.toJSON().cells")
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    return [output["evalue"] for output in outputs if output["output_type"] == "error"]
