"""A study's page of thumbnails, with the outliers first."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from napari_segscope import io
from napari_segscope.core.label_table import SIZES
from napari_segscope.io.recipes import recipe_text
from napari_segscope.study.pages import write_page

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
    write_page(
        path,
        "batch/report.html",
        summary=summary,
        recipe=recipe,
        recipe_text=recipe and recipe_text(recipe),
        cards=cards,
    )
