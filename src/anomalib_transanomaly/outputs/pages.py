"""Writing HTML pages, in which users' text stays text."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from anomalib_transanomaly.storage.saving import replacing

if TYPE_CHECKING:
    import jinja2

REPORT = "report.html"


def write_page(path: Path, template: str, **values: object) -> None:
    """Fill in one of the templates."""
    page = _templates().get_template(template).render(values)
    with replacing(path) as staged:
        staged.write_text(page, encoding="utf-8", errors="backslashreplace")


@cache
def _templates() -> "jinja2.Environment":
    import jinja2  # not on the way to the first score

    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
