"""The book as readers meet it: JupyterLab and the site, in headless Chromium."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urldefrag, urljoin

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright

from ci.browser import CHROMIUM, SLIDERS, jupyterlab, run_chapter
from companion.book.publish import site

MINUTE = 60_000
PHONE = {"width": 390, "height": 800}


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("no chromium on PATH")
    expect.set_options(timeout=MINUTE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(MINUTE)
        yield context.new_page()


def move(handle, image):
    """Press the arrow key that has room to move this slider, and see the picture change."""
    before = image.evaluate("image => image.src")
    at_start = handle.evaluate("h => Number(h.value ?? h.getAttribute('aria-valuenow')) === 0")
    handle.press("ArrowRight" if at_start else "ArrowLeft")
    expect(image).not_to_have_attribute("src", before)
    assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with jupyterlab(folder, COMPANION_PROFILE="tiny", COMPANION_CACHE=str(folder / "cache")) as lab:
        yield lab


@pytest.mark.parametrize(("number", "label"), [(4, "λ"), (5, "rank")])
def test_sliders_move_in_jupyterlab(page, lab, number, label):
    assert run_chapter(page, lab, number) == []
    figures = page.locator(SLIDERS)
    expect(figures.filter(has_text=label).first).to_be_visible()
    for figure in figures.all():
        for handle in figure.locator(".noUi-handle").all():
            move(handle, figure.locator("img"))
    assert page.locator(".jp-InputPlaceholder").count() >= 4  # three solutions and a diagram


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    return site.build(tmp_path_factory.mktemp("site")).parent


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def address(pages):
    handler = partial(QuietHandler, directory=pages)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_no_link_on_the_site_is_broken(pages):
    soups = {
        path.relative_to(pages).as_posix(): BeautifulSoup(path.read_bytes(), "html.parser")
        for path in pages.rglob("*.html")
        if "_static" not in path.parts
    }
    anchors = {name: {tag["id"] for tag in soup.select("[id]")} for name, soup in soups.items()}
    broken = [(name, tag.text) for name, s in soups.items() for tag in s.select("span.xref.myst")]
    for name, soup in soups.items():
        for link in soup.select("a[href]:not([href*=':'])"):
            target, anchor = map(unquote, urldefrag(urljoin(name, link["href"])))
            if not (pages / target).is_file() or (anchor and anchor not in anchors[target]):
                broken.append((name, link["href"]))
    assert broken == []


PROSE = """() => {
  const article = document.querySelector('article').cloneNode(true);
  const others = 'pre, code, style, mjx-container, .cell_output';
  article.querySelectorAll(others).forEach(element => element.remove());
  return article.textContent;
}"""
PAGES = ["index", *(name for part in site.contents().values() for name in part)]


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole_and_offline_on_a_phone(page, address, name):
    faults = []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.route(
        lambda url: not url.startswith(address),
        lambda route: (faults.append(f"outside request: {route.request.url}"), route.abort()),
    )
    page.set_viewport_size(PHONE)
    page.goto(f"{address}{name}.html")
    page.evaluate("window.MathJax?.startup?.promise.then(() => null)")

    # MathJax marks a wrong formula as an error, and prints an unknown command in red.
    assert page.locator("mjx-merror, mjx-mtext[style*='red']").all_text_contents() == []
    assert re.findall(r".{,30}(?:\\[a-zA-Z(\[]|\$).{,30}", page.evaluate(PROSE)) == []
    assert page.locator("article img:not([alt]), article img[alt='']").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    for figure in page.locator(".companion-slider:visible").all():
        for handle in figure.locator("input").all():
            move(handle, figure.locator("img"))
    assert faults == []


def test_a_phone_reaches_the_menu_the_sliders_the_solutions_and_the_search(page, address):
    page.set_viewport_size(PHONE)
    page.goto(address)
    page.locator(".primary-toggle:visible").click()
    page.locator(".bd-docs-nav a[href*='notebooks/05_']").click()
    expect(page.locator(".companion-slider input").first).to_be_visible()
    solution = page.locator(".tag_solution").first
    expect(solution.locator("pre").first).to_be_hidden()
    solution.get_by_text("Show the solution").click()
    expect(solution.locator("pre").first).to_be_visible()

    page.goto(f"{address}search.html?q=NetVLAD")
    expect(page.locator("#search-results a[href*='docs/api']").first).to_be_visible()
