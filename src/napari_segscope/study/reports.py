"""Figures and tables as files for a paper, and as one HTML page that holds them all."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from napari_segscope import io
from napari_segscope.study.pages import write_page

# Journals ask for 300 dots per inch.
_PNG_DPI = 300


@dataclass(frozen=True)
class Section:
    """One part of a report. All of its text is shown as text, never as markup."""

    heading: str
    paragraphs: Sequence[str] = ()
    table: pd.DataFrame | None = None
    figures: Sequence[Path] = ()
    """SVG files from `save_figure`, which are copied into the page."""


@contextmanager
def paper_style() -> Iterator[None]:
    """Make and save figures inside this block, to give them the look of a printed figure."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcParams["font.size"] = 9
        matplotlib.rcParams["axes.spines.right"] = False
        matplotlib.rcParams["axes.spines.top"] = False
        # A dollar sign in a folder's name must not start a formula.
        matplotlib.rcParams["text.parse_math"] = False
        # Text stays text in an SVG, so it can be edited and a browser supplies any script.
        matplotlib.rcParams["svg.fonttype"] = "none"
        matplotlib.rcParams["svg.hashsalt"] = "segscope"
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def save_figure(figure: Figure, folder: Path, stem: str) -> Path:
    """Save a figure as `stem.svg` and `stem.png`, and return the path of the SVG."""
    svg = folder / f"{stem}.svg"
    with paper_style():
        with io.atomic_path(svg) as draft:
            figure.savefig(draft, metadata={"Date": None})
        with io.atomic_path(svg.with_suffix(".png")) as draft:
            figure.savefig(draft, dpi=_PNG_DPI)
    return svg


def write_report(path: Path, title: str, sections: Sequence[Section]) -> None:
    """Write one HTML file that needs no other file and no network."""
    write_page(path, "report.html", title=title, sections=sections)
