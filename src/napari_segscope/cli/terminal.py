"""Progress and tables in the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from napari_segscope.core.progress import watching
from napari_segscope.core.text import heading_text, number_text

# File names are text, never markup, and a message stays on one line.
output = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the progress of what runs in the block, if a person is watching."""
    stage = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), stage)
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Starting", total=1)
        with watching(lambda text, done: bar.update(task, description=text, completed=done)):
            yield


def print_table(frame: pd.DataFrame) -> None:
    """Print a table, wider than the terminal rather than with digits cut off."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in frame:
        numeric = pd.api.types.is_numeric_dtype(frame[name])
        table.add_column(Text(heading_text(name)), justify="right" if numeric else "left")
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(number_text(value)) for value in row))
    Console(width=1000).print(table)
