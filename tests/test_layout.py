"""The manual's map, tables and API page are true of the code."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

from ci import api
from companion.methods.table import default_options, method_names

ROOT = Path(__file__).parents[1]


def imports():
    """Each module of the package, with those that it imports anywhere in its text."""
    names = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("companion/**/*.py")
    }
    found = {name: set() for name in names}
    for name, path in names.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                whole = f"{node.module}.{alias.name}"
                found[name] |= {whole if whole in names else node.module} & names.keys()
    return found


def test_imports_point_only_up_the_map_and_never_in_a_circle():
    order = re.findall(r"^  (\w+)(?:/|\.py)", (ROOT / "docs/extending.md").read_text("utf-8"), re.M)
    graph = imports()
    TopologicalSorter(graph).prepare()
    for module, used in graph.items():
        if module.count(".") and module != "companion.__main__":
            places = [order.index(name.split(".")[1]) for name in (module, *used - {"companion"})]
            assert max(places) == places[0], module
    assert all(n.startswith("companion.nn") for m in graph if ".nn" in m for n in graph[m])


def test_the_manual_gives_every_option_with_its_default():
    text = (ROOT / "docs/methods.md").read_text("utf-8")
    given = re.findall(r"`(\w+)=([^`]+)`", text) + re.findall(r"\| `(\w+)` \| `([^`]+)` \|", text)
    known = {name for method in method_names() for name in default_options(method)}
    stated = [(name, ast.literal_eval(value)) for name, value in given if name in known]
    for method in method_names():
        for option in default_options(method).items():
            assert option in stated, method


def test_the_api_page_is_current():
    assert api.PAGE.read_text("utf-8") == "\n".join(api.page()), "run python ci/api.py"
