"""Writes tables as CSV text that is safe to open in a spreadsheet."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from napari_segscope.io.atomic import atomic_path


def table_text(table: pd.DataFrame, separator: str = ",") -> str:
    """Return a table as CSV. Text that a spreadsheet would run gets a leading apostrophe.

    Parameters
    ----------
    table
        Any table. Its index is left out.
    separator
        What stands between cells.

    Returns
    -------
    str
        The rows, under a line of headings.
    """
    return _safe(table).to_csv(sep=separator, index=False, lineterminator="\n")


def write_table(path: str | Path, table: pd.DataFrame) -> None:
    """Save a table as CSV, or with tabs if the name ends in `.tsv`.

    Parameters
    ----------
    path
        The file.
    table
        Any table. Text that a spreadsheet would run gets a leading apostrophe.
    """
    write_table_in_parts(path, [table])


def write_table_in_parts(path: str | Path, parts: Iterable[pd.DataFrame]) -> None:
    """Save like `write_table`, from one or more tables with the same columns."""
    separator = "\t" if Path(path).suffix.lower() == ".tsv" else ","
    with atomic_path(path) as draft, draft.open("wb") as file:
        for number, part in enumerate(parts):
            text = _with_python_floats(_safe(part)).to_csv(
                sep=separator, index=False, header=number == 0, lineterminator="\n"
            )
            # Without a byte order mark, Excel takes UTF-8 for the local code page.
            needs_mark = number == 0 and not text.isascii()
            file.write(text.encode("utf-8-sig" if needs_mark else "utf-8", errors="replace"))


def _with_python_floats(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table that `to_csv` writes alike, but faster: Python prints floats in less time."""
    is_double = (table.dtypes == "float64").to_numpy()
    return table.astype(dict.fromkeys(table.columns[is_double], object))


def _safe(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of a table in which no cell or heading can run as a formula."""
    safe = table.copy()
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = [_as_text(cell) for cell in table.iloc[:, position].tolist()]
            safe.isetitem(position, pd.array(cells, dtype=object))
    return safe.rename(columns=_as_text)


def _as_text(cell: object) -> object:
    if not isinstance(cell, str | Path):
        return cell
    # A bare carriage return would end the row.
    text = str(cell).replace("\r\n", "\n").replace("\r", "\n")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
