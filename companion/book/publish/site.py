"""The executed book as static pages, which need no network to build or to read."""

import json
import shutil
import tempfile
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from companion.book.home import resources
from companion.system.errors import InputError
from companion.system.files import atomic
from companion.system.outputs import claim

TITLE = "Pooling Companion"
MANUAL = (
    "your-images",
    "your-network",
    "commands",
    "methods",
    "parameters",
    "reproducing",
    "performance",
    "*",
)
PARTS = {
    "Chapters": ["notebooks/*.ipynb"],
    "Manual": [*(f"docs/{name}.md" for name in MANUAL), "data/*.md", "CHANGELOG.md"],
}
FOLDED = {  # by a cell's tag
    "parameters": ("hide-cell", "the parameters"),
    "set-up": ("hide-cell", "the imports"),
    "diagram": ("hide-input", "the diagram's code"),
    "solution": ("hide-cell", "the solution"),
}
OUR_PAGE = f"<title>[^<]*{TITLE}</title>.*sphinx-book-theme".encode()

CONFIG = {
    "project": TITLE,
    "author": "the pooling-companion authors",
    "extensions": ["myst_nb", "sphinx.ext.mathjax", "sphinx-mathjax-offline", __name__],
    "root_doc": "README",
    "include_patterns": ["README.md", *PARTS["Chapters"], *PARTS["Manual"]],
    "exclude_patterns": [".*"],
    "myst_enable_extensions": ["dollarmath", "fieldlist", "html_image"],
    "myst_dmath_double_inline": True,
    "myst_heading_anchors": 4,
    "highlight_language": "none",  # a block that names no language is a folder or a table
    "nb_execution_mode": "off",
    "nb_ipywidgets_js": {},  # its default loads scripts from the web
    "html_title": TITLE,
    "html_theme": "sphinx_book_theme",
    "html_theme_options": {
        "use_download_button": False,
        "navbar_persistent": [],
        "search_as_you_type": True,
    },
    "html_context": {"default_mode": "light"},  # as the figures are
    "html_copy_source": False,
    "html_use_index": False,
    "html_show_copyright": False,
    "html_static_path": [str(Path(__file__).with_name("static"))],
    "html_css_files": ["book.css"],
    "html_favicon": str(Path(__file__).with_name("static") / "icon.svg"),
}


def build(output: Path = Path("site"), force: bool = False) -> Path:
    """Write the site into `output` from the executed chapters, and return its front page.

    Unless by `force`, only an earlier site's files are replaced.
    """
    names = ["index", "README", "search", *(page for part in contents().values() for page in part)]
    claim({output / f"{name}.html": OUR_PAGE for name in names}, force)
    if find_spec("myst_nb") is None:
        raise InputError('The site needs Sphinx. Run `pip install "pooling-companion[site]"`.')
    from sphinx.application import Sphinx
    from sphinx.util.docutils import docutils_namespace, patch_docutils

    from companion.book.publish.search import Index

    # myst-nb leaves working files beside the pages, so only the pages are copied out.
    with tempfile.TemporaryDirectory() as folder, patch_docutils(), docutils_namespace():
        pages, trees = Path(folder, "pages"), Path(folder, "trees")
        app = Sphinx(resources(), None, pages, trees, "html", deepcopy(CONFIG), status=None)
        index = Index()
        app.connect("html-page-context", index.add)
        app.build()
        index.write(pages)
        shutil.copyfile(pages / "README.html", pages / "index.html")
        files = {output / p.relative_to(pages): p for p in pages.rglob("*") if p.is_file()}
        if not (output / "index.html").exists():  # or its styles and pictures are ours too
            claim(dict.fromkeys(files, OUR_PAGE), force)
        for path, new in files.items():
            with atomic(path, durable=False) as scratch:
                shutil.copyfile(new, scratch)
    return output / "index.html"


def contents() -> dict[str, list[str]]:
    """The pages that follow the README, under their headings."""
    parts = {
        heading: [path for pattern in patterns for path in sorted(resources().glob(pattern))]
        for heading, patterns in PARTS.items()
    }
    return {
        heading: [
            path.relative_to(resources()).with_suffix("").as_posix()
            for path in dict.fromkeys(paths)
        ]
        for heading, paths in parts.items()
    }


def setup(app: Any) -> None:
    """Sphinx's hook: adapt files that are written for GitHub and JupyterLab as it reads them."""
    app.set_html_assets_policy("always")  # any page may show a search result with a formula
    app.connect("source-read", _adapt_source)
    app.connect("doctree-read", _keep_equations)


def _adapt_source(_app: Any, page: str, source: list[str]) -> None:
    if page == "README":
        source[0] += _navigation()
    elif page.startswith("notebooks/"):
        source[0] = _adapt_notebook(source[0])


def _navigation() -> str:
    return "".join(
        "\n".join(["\n\n```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```\n"])
        for caption, pages in contents().items()
    )


def _adapt_notebook(text: str) -> str:
    notebook = json.loads(text)
    for cell in notebook["cells"]:
        metadata = cell["metadata"]
        pictures = (p for out in cell.get("outputs", ()) for p in out.get("metadata", {}).values())
        alts = [picture["alt"] for picture in pictures if "alt" in picture]
        options = metadata.setdefault("mystnb", {})
        options["image"] = {"alt": ". ".join(alts)}
        for tag in FOLDED.keys() & metadata.get("tags", ()):
            fold, subject = FOLDED[tag]
            metadata["tags"].append(fold)
            options["code_prompt_show"] = f"Show {subject}"
            options["code_prompt_hide"] = f"Hide {subject}"
    return json.dumps(notebook)


def _keep_equations(_app: Any, doctree: Any) -> None:
    """Hand MathJax each display as written. Sphinx's `split` around it would forbid a tag."""
    from docutils import nodes

    for node in doctree.findall(nodes.math_block):
        node[:] = [nodes.Text(rf"\[{node.astext()}\]")]
        node["no-wrap"] = True
