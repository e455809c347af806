"""Writes a benchmark's table as Markdown, and saves it on its page of the manual."""

import inspect
import os
import platform
import re
from pathlib import Path

from benchmarks.harness import FIGURES

# The page in docs/figures that holds the tables of each bench_MODULE.py.
PAGES = {
    "annotation": "annotation",
    "blockwise": "large-images",
    "classifier": "annotation",
    "commands": "speed",
    "diameters": "volumes",
    "doubts": "objects",
    "files": "speed",
    "fuzzy": "clustering",
    "geometry": "volumes",
    "handing_on": "volumes",
    "kernels": "speed",
    "lesions": "brain",
    "live": "speed",
    "metrics": "metrics",
    "mixtures": "clustering",
    "nuclei": "objects",
    "object_classes": "objects",
    "objects": "objects",
    "outline": "volumes",
    "outlines": "large-images",
    "refine": "speed",
    "regions": "superpixels",
    "review": "studies",
    "scaling": "speed",
    "slide_regions": "large-images",
    "slides": "large-images",
    "spots": "objects",
    "study": "studies",
    "superpixels": "superpixels",
    "teaching": "objects",
    "tissue": "brain",
    "viewing": "volumes",
}


class NoPage(Exception):
    """A benchmark's module is not listed in `PAGES`."""


def page_of(name):
    """The page that holds the table `MODULE.TABLE`."""
    module = name.partition(".")[0]
    if module not in PAGES:
        raise NoPage(f'Add "{module}" to PAGES in benchmarks/figures.py, to give it a page.')
    return FIGURES / f"{PAGES[module]}.md"


def machine():
    """This machine's processor, number of cores, system and version of Python."""
    processor = platform.processor() or platform.machine()
    # On Linux, only this file has the processor's model name.
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        model = re.search(r"model name\s*: (.+)", cpuinfo.read_text(encoding="utf-8"))
        if model:
            processor = model[1]
    major, minor, _ = platform.python_version_tuple()
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}, Python {major}.{minor}"


def _command(name):
    return f"`python -m benchmarks {name}`"


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    if abs(value) >= 100:
        return f"{value:,.0f}"
    if abs(value) >= 10:
        return f"{value:.1f}"
    return f"{value:.3f}"


def _table(rows):
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [f"| {' | '.join(headings)} |", "|---" * len(headings) + "|"]
    for row in rows:
        cells = [_cell(row.get(heading, "")) for heading in headings]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def section(name, function):
    """Run a benchmark, and return its title, method, table and command as Markdown."""
    title, _, method = inspect.getdoc(function).partition("\n")
    origin = _command(name)
    if function.timed:
        origin += f" on {machine()}"
    parts = [f"## {title.rstrip('.')}", method.strip(), _table(list(function())), origin]
    return "\n\n".join(part for part in parts if part)


def save(page, name, text):
    """Replace the section that has this table's command, or add one at the end of the page."""
    sections = re.split(r"\n+(?=## )", page.read_text(encoding="utf-8").rstrip())
    for index, earlier in enumerate(sections):
        if earlier.startswith("## ") and _command(name) in earlier:
            sections[index] = text
            break
    else:
        sections.append(text)
    page.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
