"""The site's index, by passage, for `static/searchtools.js`. Sphinx's own knows only pages."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup, Tag

PASSAGES = "p, tr, .highlight"
UNSEARCHED = ".cell_output, details.hide, thead, .toctree-wrapper"


class Index:
    """Gives each passage an id as Sphinx writes its page, and keeps the text."""

    def __init__(self) -> None:
        self.sections: list[dict[str, Any]] = []

    def add(self, _app: Any, page: str, _template: str, context: dict, _tree: Any) -> None:
        if body := context.get("body"):
            soup = BeautifulSoup(body, "html.parser")
            self.sections += _sections(page, soup)
            context["body"] = str(soup)

    def write(self, pages: Path) -> None:
        text = json.dumps(self.sections, ensure_ascii=False, separators=(",", ":"))
        (pages / "searchindex.js").write_text(f"Search.sections = {text};\n", encoding="utf-8")


def _sections(page: str, soup: BeautifulSoup) -> Iterator[dict[str, Any]]:
    unsearched = {id(tag) for part in soup.select(UNSEARCHED) for tag in part.select(PASSAGES)}
    title = ""
    for section in soup.select("section[id]"):
        heading = _text(section.select("h1, h2, h3, h4", limit=1)[0]).removesuffix("#")
        title = title or heading
        passages: list[dict[str, Any]] = []
        for tag in section.select(PASSAGES):
            own = tag.find_parent("section") is section and not tag.find_parent("tr")
            if own and id(tag) not in unsearched:
                anchor = tag.attrs.setdefault("id", f"{section['id']}-{len(passages) + 1}")
                # Bold type is where a term is defined, and a row's first cell is its subject.
                terms = " ".join(map(_text, tag.select("strong, td:first-child")))
                code = tag.name == "div"
                passages.append({"id": anchor, "text": _text(tag), "terms": terms, "code": code})
        place = {"page": page, "title": title, "id": section["id"], "heading": heading}
        yield place | {"passages": passages}


def _text(tag: Tag) -> str:
    if tag.name == "tr":
        return " · ".join(filter(None, map(_text, tag.select("td, th"))))
    return " ".join(tag.get_text().split())
