"""The book as readers meet it: JupyterLab and the site, in headless Chromium."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urldefrag, urljoin

import jupytext
import nbformat
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright

import companion
from ci.browser import CHROMIUM, NOTEBOOK, SLIDERS, jupyterlab, open_notebook, scroll_to_slider
from companion.book.publish import chapters, site
from companion.book.report import assess
from companion.book.settings import NAMES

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
    at_start = handle.input_value() == "0"
    handle.press("ArrowRight" if at_start else "ArrowLeft")
    expect(image).not_to_have_attribute("src", before)
    assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0


def move_all(page):
    """Move every slider on the page, and count the figures that have any."""
    figures = page.locator(f"{SLIDERS}:visible").all()
    for figure in figures:
        expect(figure.locator("input").first).to_be_visible()
        for handle in figure.locator("input").all():
            move(handle, figure.locator("img"))
    return len(figures)


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def lab(browser, desk):
    with jupyterlab(desk, COMPANION_PROFILE="tiny", COMPANION_CACHE=str(desk / "cache")) as lab:
        yield lab


def test_the_lab_opens_on_the_tour_beside_one_file_a_chapter(page, lab):
    open_notebook(page, lab)
    assert page.evaluate(f"{NOTEBOOK}.context.path") == "notebooks/00_tour.ipynb"
    names = [f"{source.stem}.ipynb" for source in chapters.find()]
    expect(page.locator(".jp-DirListing-itemText")).to_have_text(names)


def test_a_chapters_slider_works_before_it_is_run(page, lab):
    open_notebook(page, lab, "05_bilinear_svm")
    scroll_to_slider(page)
    assert move_all(page)


CHAPTER = """\
# %% tags=["parameters"]
{shared}
sizes = [1, 2]

# %%
import os, time, ipywidgets, matplotlib.pyplot as plt
from companion import book
from companion.system import progress
study = book.Study(book.read_parameters(globals()))

# %%
progress.PATIENCE = -1
for step in progress.progress(range(2), "Waiting"):
    # After an error above, the kernel may still run this cell, and must not wait in it then.
    while step and "study" in globals() and not os.path.exists("go on"):
        time.sleep(0.1)
display(ipywidgets.IntProgress())
book.slider(lambda n: plt.figure(figsize=(n, 1)), "n", None, n=book.Axis("size", sizes, 1))

# %% tags=["solution"] jupyter={{"source_hidden": true, "outputs_hidden": true}}
print("The answer is", 6 * 7)
""".format(shared="\n".join(f"{name} = None" for name in NAMES))


def test_a_reader_errs_runs_saves_and_reopens(page, lab, desk):
    """On a chapter that trains nothing, and has one of each thing that JupyterLab treats apart."""
    notebook, path = jupytext.reads(CHAPTER, "py:percent"), desk / "book/notebooks/mine.ipynb"
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    chapters.stand_alone(notebook)
    nbformat.write(notebook, path)
    open_notebook(page, lab, "mine")
    outputs = page.locator(".jp-OutputArea-output")

    def run_all(parameters):
        cell = f"{NOTEBOOK}.content.model.cells.get(0).sharedModel"
        page.evaluate(f"text => {cell}.setSource(text)", parameters)
        page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")

    for right, wrong, message in [
        ("image_size =", "imagesize =", "Unknown parameter 'imagesize'. Did you mean 'image_size'"),
        ("sizes =", "sises =", "Unknown parameter 'sises'. Did you mean 'sizes'"),
        ("seed = None", "seed = -1", "Bad value for seed"),
    ]:
        run_all(notebook.cells[0].source.replace(right, wrong))
        expect(outputs.first).to_have_text(re.compile(rf"^InputError: {message}[^\n]*$"))
        page.wait_for_function("!document.querySelector('.jp-Notebook').innerText.includes('[*]')")

    run_all(notebook.cells[0].source)
    expect(outputs.filter(has_text="Waiting")).to_be_visible()
    path.with_name("go on").touch()
    answer = outputs.filter(has_text="The answer is 42")
    expect(answer).to_be_attached()
    expect(answer).to_be_hidden()
    expect(outputs.filter(has_text="Waiting")).to_have_count(0)
    expect(outputs.filter(has_text="Running on")).to_be_visible()
    assert page.locator("[data-mime-type*='stderr']").count() == 0
    handle = page.locator(f"{SLIDERS} input")
    handle.drag_to(handle, source_position={"x": 5, "y": 5}, target_position={"x": 200, "y": 5})
    expect(page.locator(f"{SLIDERS} output")).to_have_text("2")

    page.evaluate(f"{NOTEBOOK}.context.save()")
    page.evaluate(f"{NOTEBOOK}.sessionContext.shutdown()")
    assert "vnd.jupyter.widget" not in path.read_text(encoding="utf-8")
    open_notebook(page, lab, "mine")
    expect(page.locator(SLIDERS)).to_be_visible()
    assert move_all(page) == 1
    expect(answer).to_be_hidden()
    page.locator(".jp-InputPlaceholder .jp-Placeholder-content").click()
    expect(answer).to_be_visible()

    # Changed on disk, it is no longer trusted, and Jupyter strips its handlers.
    path.with_stem("sent").write_text(path.read_text("utf-8").replace("6 * 7", "42"), "utf-8")
    open_notebook(page, lab, "sent")
    expect(outputs.filter(has_text="A still picture, at size = 1").locator("img")).to_be_visible()
    assert outputs.locator("input").count() == 0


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
SHRUNK = """() => [
  ...[...document.querySelectorAll('.cell_output img[width], .cell_output img[style*=width]')]
    .filter(image => image.checkVisibility() && image.width < 0.75 * image.naturalWidth)
    .map(image => image.alt),
  ...[...document.querySelectorAll('article td')]
    .filter(cell => parseFloat(getComputedStyle(cell).fontSize) < 14).map(cell => cell.textContent),
]"""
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
    assert page.evaluate(SHRUNK) == []
    move_all(page)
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


@pytest.mark.parametrize(
    ("query", "first"),
    [("Frobenius margin", "notebooks/07_"), ("explain", "docs/api"), ("codebook", "notebooks/02_")],
)
def test_a_search_ranks_the_subject_first_and_lands_on_it(page, address, query, first):
    page.goto(f"{address}search.html?q={query}")
    results = page.locator("#search-results")
    expect(results.locator("a").first).to_have_attribute("href", re.compile(first))
    expect(results).not_to_contain_text("\\(")
    results.locator("a").first.click()
    expect(page.locator("article mark").first).to_be_in_viewport()
    expect(page.locator("article mark").first).to_have_text(
        re.compile(query.replace(" ", "|"), re.I)
    )


def test_the_search_box_answers_as_one_types(page, address):
    page.goto(f"{address}docs/commands.html")
    page.keyboard.press("Control+k")
    page.locator("#pst-search-dialog input").press_sequentially("eigenvalues")
    expect(page.locator("#search-results mjx-container").first).to_be_attached()
    page.locator("#search-results a[href*='notebooks/05_']").last.click()
    expect(page.locator("article mark").first).to_be_in_viewport()


def test_a_printed_report_has_every_class(page, weave, tmp_path):
    data = companion.load_dataset(weave(tmp_path / "weaves", [3] * 24))
    model = companion.fit(data, "gap", backbone="resnet18", image_size=32)
    page.goto(assess(model, data).write(tmp_path / "report").as_uri())
    table = page.locator(".table", has_text="recall")
    assert table.locator("tbody tr").count() == 24
    page.emulate_media(media="print")
    assert table.evaluate("box => box.scrollHeight - box.clientHeight") == 0
