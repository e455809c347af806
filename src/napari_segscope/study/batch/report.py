"""A study's page of thumbnails, with the outliers first."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from napari_segscope import io
from napari_segscope.core.declare import __version__
from napari_segscope.core.label_table import SIZES
from napari_segscope.core.text import heading_text, number_text
from napari_segscope.io.recipes import recipe_text

# The table under a thumbnail shows at most this many rows.
_MAX_ROWS = 12


class Card(NamedTuple):
    """The part of the page that shows one input."""

    input: str
    why: str
    """The reason why the input is an outlier, or an empty string."""
    thumbnail: str
    note: str
    verdict: dict[str, str]
    rows: list[dict[str, Any]]

    @property
    def table(self) -> tuple[list[str], list[list[Any]]]:
        """The headings and the rows of the small table under the thumbnail."""
        rows = self.rows[:_MAX_ROWS]
        filled = {name for row in rows for name, value in row.items() if not pd.isna(value)}
        size = next((name for name in ("area_um2", "volume_um3", *SIZES) if name in filled), "")
        findings = ["percent_positive", "h_score"] if "h_score" in filled else [size]
        wanted = ["frame", "label", "name", "regions", *findings, "dice", "recipe"]
        headings = [name for name in wanted if name in filled]
        return headings, [[row[name] for name in headings] for row in rows]


def write_report(
    path: Path, summary: object, recipe: io.Recipe | None, cards: Iterable[Card]
) -> None:
    """Write the page from the template `report.html`, which reads the `Summary` directly."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    environment.filters |= {"number": number_text, "heading": heading_text}
    page = environment.get_template("report.html").stream(
        summary=summary,
        recipe=recipe,
        recipe_text=recipe and recipe_text(recipe),
        version=__version__,
        cards=cards,
    )
    with io.atomic_path(path) as draft:
        page.dump(str(draft), encoding="utf-8", errors="replace")
