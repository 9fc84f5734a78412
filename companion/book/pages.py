"""The HTML that the package writes, from `templates/`. Every value is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from companion.system.files import legible

_TEMPLATES = Environment(
    loader=PackageLoader("companion.book"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, /, **values: Any) -> str:
    return legible(_TEMPLATES.get_template(template).render(values))
