"""What people wait for: the command's help, the import, and a slider in JupyterLab."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from ci import browser

AFTER_TORCH = (
    "import time, torch; start = time.perf_counter(); import companion.nn; "
    "print(time.perf_counter() - start)"
)
# Seconds from a key's press to the browser's having decoded the new picture.
REDRAW = """image => { window.redrawn = new Promise(done => addEventListener('keydown', key =>
  image.addEventListener('load', () => image.decode().then(
    () => done((performance.now() - key.timeStamp) / 1000)), {once: true}),
  {once: true, capture: true})) }"""


def _help() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "companion", "--help"], check=True, capture_output=True)
    return time.perf_counter() - start


def _import() -> float:
    return float(subprocess.check_output([sys.executable, "-c", AFTER_TORCH]))


def _redraws() -> list[float]:
    """Twenty moves of chapter 5's rank slider."""
    with (
        tempfile.TemporaryDirectory() as folder,
        browser.jupyterlab(Path(folder)) as lab,
        sync_playwright() as playwright,
    ):
        page, times = playwright.chromium.launch(executable_path=browser.CHROMIUM).new_page(), []
        browser.open_notebook(page, lab, "05_bilinear_svm")
        browser.scroll_to_slider(page)
        figure = page.locator(browser.SLIDERS).first
        for key in ["ArrowLeft", "ArrowRight"] * 10:
            figure.locator("img").evaluate(REDRAW)
            figure.locator("input").first.press(key)
            times.append(page.evaluate("window.redrawn"))
            page.wait_for_timeout(300)
        return times


def report(name: str, times: list[float], limit: float) -> None:
    median = statistics.median(times)
    verdict = "met" if median <= limit else "MISSED"
    print(f"{name:<40} {median:6.3f} s, at worst {max(times):.3f}  limit {limit} s {verdict}")


def main() -> None:
    report("companion --help", [_help() for _ in range(5)], 0.5)
    report("import companion.nn, after torch", [_import() for _ in range(3)], 0.2)
    if browser.CHROMIUM:
        report("A slider in JupyterLab", _redraws(), 0.1)
    else:
        print("The slider was not timed: there is no chromium on PATH.")


if __name__ == "__main__":
    main()
