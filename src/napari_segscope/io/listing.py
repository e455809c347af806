"""Reads a CSV table that pairs inputs with their masks and references, when names cannot."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path

from charset_normalizer import from_path

from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.io.errors import explain_errors, require_present
from napari_segscope.io.inference import Role, role_of_heading

SUFFIXES = (".csv", ".tsv")

_COLUMNS = {Role.IMAGE: "input", Role.MASK: "mask", Role.LABELS: "truth", Role.REFERENCE: "truth"}
_OWN_COLUMNS = {"input": "input", "scan": "input", "channel": "channel"}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = ",;\t|"
# A cell with one of these texts counts as empty.
_EMPTY_CELLS = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null")


@dataclass(frozen=True)
class ListingRow:
    """One row of the table: an input, and the files that go with it."""

    input: Path
    companions: dict[str, Path]
    """The other files by role: "mask", "truth", or the name of another input of the method."""
    channels: tuple[Path, ...]
    is_reference: bool = field(default=False, compare=False)
    """Whether the heading of the "truth" column says reference, and not labels or segmentation."""


def is_listing(path: Path) -> bool:
    """Return whether the path has the suffix of a table."""
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_listing(path: Path, other_roles: Collection[str] = ()) -> list[ListingRow]:
    """Read the rows of a table. Paths are relative to its folder, and other columns are ignored."""
    require_present(path)
    rows = _rows_from_headings(path)
    _, headings = next(rows)
    others = {_with_digits(role): role for role in other_roles}
    roles = [_column_of(heading) or others.get(_with_digits(heading)) for heading in headings]
    is_reference = any(role_of_heading(_letters(each)) is Role.REFERENCE for each in headings)
    repeated = [role for role in roles if role not in (None, "channel") and roles.count(role) > 1]
    if repeated:
        raise SegscopeError(f"{path.name} has several columns for the {repeated[0]}; keep one.")
    listed: dict[Path, ListingRow] = {}
    for line, cells in rows:
        where = f"Line {line} of {path.name}"
        if cells == headings or cells[0].startswith(("#", "```")) or not any(cells):
            continue
        if any(cells[len(headings) :]):
            raise SegscopeError(f"{where} has more cells than headings; put each path in quotes.")
        files = []
        for heading, role, cell in zip(headings, roles, cells, strict=False):
            if role and cell.casefold() not in _EMPTY_CELLS:
                listed_path = Path(cell.replace("\\", "/")).expanduser()
                files.append((role, path.parent / listed_path))
            elif not role and formats.suffix_of(Path(cell)):
                known = dict.fromkeys([*other_roles, *_COLUMNS.values(), "channel"])
                raise SegscopeError(
                    f"{where} names a file under {heading!r}; call that column "
                    f"{', '.join(known)}, or remove it."
                )
        companions = {role: file for role, file in files if role != "channel"}
        if "input" not in companions:
            raise SegscopeError(f"{where} has no input; fill it in, or remove the line.")
        channels = tuple(file for role, file in files if role == "channel")
        row = ListingRow(companions.pop("input"), companions, channels, is_reference)
        if listed.setdefault(row.input, row) != row:
            raise SegscopeError(f"{where} gives an earlier input other files; keep one line.")
    return list(listed.values())


def _rows_from_headings(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Return the rows with their line numbers, starting at the row of headings.

    Every separator is tried. The row of headings is the one that has the most known headings, since
    a title line above it may also be a known word, such as "Images".
    """
    with explain_errors(path):
        text = str(from_path(path, cp_isolation=_ENCODINGS, threshold=1).best() or "")
        tables = [list(_rows(text, separator)) for separator in _SEPARATORS]
    starts = []
    for table in tables:
        for index, (line, cells) in enumerate(table):
            roles = [_column_of(cell) for cell in cells]
            if "input" in roles:
                n_known = len(roles) - roles.count(None)
                # More known headings win, then the earlier line, and then more cells.
                rank = (n_known, -line, len(cells))
                starts.append((rank, table, index))
    if not starts:
        raise SegscopeError(
            f"{path.name} has no column called input; start it with a line such as "
            "input,mask,truth."
        )
    _, table, index = max(starts, key=lambda start: start[0])
    return iter(table[index:])


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    for cells in filter(None, reader):
        yield reader.line_num, [cell.strip() for cell in cells]


def _column_of(heading: str) -> str | None:
    """Return the standard name of the column that has this heading, if it is a known one."""
    letters = _letters(heading)
    role = role_of_heading(letters)
    return _COLUMNS[role] if role in _COLUMNS else _OWN_COLUMNS.get(letters)


def _with_digits(heading: str) -> str:
    """Normalise a heading like `_letters`, but keep its digits, so that `t1` and `t2` differ."""
    return _letters(heading) + re.sub(r"\D", "", heading)


def _letters(heading: str) -> str:
    """Normalise a heading, so that `Mask file`, `masks` and `mask_path` all become `mask`."""
    letters = re.sub("[^a-z]", "", heading.casefold())
    return re.sub(r"s?(path|file(name)?)?s?$", "", letters, count=1)
