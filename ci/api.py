"""Write docs/api.md from the signatures and docstrings of the public names."""

import inspect
import pkgutil
import re
import textwrap
from annotationlib import Format
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import companion
import companion.book

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
SECTIONS = {  # a module: its heading, short enough for the site's contents list, and its names
    "companion": ("Fit and load", [n for n in vars(companion)["__all__"] if n != "nn"]),
    "companion.model": ("Models", ["Model", "Explanation"]),
    "companion.datasets": ("Datasets", ["Dataset"]),
    "companion.book.report": ("Reports", ["assess", "evaluate", "Report"]),
    "companion.results": ("Intervals", ["accuracy", "paired", "unpack"]),
    "companion.methods": ("Methods", ["Method"]),
    "companion.nn": ("Layers", companion.nn.__all__),
    "companion.book": ("Chapters", vars(companion.book)["__all__"]),
}


def call(name: str, item: Any) -> str:
    """A signature as a block of Python, with its annotations as the source has them."""
    if isinstance(item, property):
        return ""  # its heading says it all
    if inspect.isclass(item) and issubclass(item, Exception):
        return f"```python\nclass {name}({item.__mro__[1].__name__})\n```\n"
    signature = inspect.signature(item, annotation_format=Format.STRING)
    parameters = [one for one in signature.parameters.values() if one.name != "self"]
    returns = signature.empty if inspect.isclass(item) else signature.return_annotation
    signature = signature.replace(parameters=parameters, return_annotation=returns)
    text = signature.format(max_width=96 - len(name), quote_annotation_strings=False)
    text = re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Z])", "", text)  # the modules of a dataclass's types
    return f"```python\n{name}{text}\n```\n"


def prose(item: Any) -> str:
    """A docstring as Markdown: its `Args:` become a list."""
    text, _, arguments = inspect.cleandoc(item.__doc__ or "").partition("Args:\n")
    return text + re.sub(r"(?m)^(\w+):", r"- `\1`:", textwrap.dedent(arguments)) + "\n"


def members(owner: type) -> Iterator[tuple[str, Any]]:
    """The documented methods and properties that a class has from this package."""
    ours = (base for base in owner.__mro__ if base.__module__.startswith("companion."))
    for name in dict.fromkeys(name for base in ours for name in vars(base) if name[0] != "_"):
        member = inspect.getattr_static(owner, name)
        if (inspect.isfunction(member) or isinstance(member, property)) and member.__doc__:
            yield name, member


def link(heading: str) -> str:
    return f"[{heading}](#{heading.lower().replace(' ', '-')})"


def page() -> Iterator[str]:
    yield "# API\n\nEvery public name. `python ci/api.py` writes this page from the source.\n"
    yield "| Section | Import from | Names |\n|---|---|---|\n" + "".join(
        f"| {link(heading)} | `{module}` | {', '.join(map(link, names))} |\n"
        for module, (heading, names) in SECTIONS.items()
    )
    for module, (heading, names) in SECTIONS.items():
        yield f"## {heading}\n\n`{module}`: {prose(pkgutil.resolve_name(module))}"
        for name in names:
            item = pkgutil.resolve_name(f"{module}:{name}")
            yield from (f"### {name}\n", call(name, item), prose(item))
            for part, member in members(item) if inspect.isclass(item) else ():
                whole = f"{name}.{part}"
                yield from (f"#### {whole}\n", call(whole, member), prose(member))


if __name__ == "__main__":
    PAGE.write_text("\n".join(page()), encoding="utf-8")
