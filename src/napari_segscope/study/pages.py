"""Writing an HTML report from a template, in which users' text stays text."""

import base64
from pathlib import Path

import jinja2

from napari_segscope import io
from napari_segscope.core.declare import __version__
from napari_segscope.core.text import heading_text, number_text


def write_page(path: Path, template: str, **values: object) -> None:
    """Fill in a template, named by its path within this package, and save the page."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    environment.filters |= {"number": number_text, "heading": heading_text, "base64": _as_base64}
    page = environment.get_template(template).stream(version=__version__, **values)
    with io.atomic_path(path) as draft:
        page.dump(str(draft), encoding="utf-8", errors="replace")


def _as_base64(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode("ascii")
