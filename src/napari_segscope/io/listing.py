"""A table that lists inputs with their masks and references, for where names cannot tell."""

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
_NOTHING = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null")


@dataclass(frozen=True)
class ListingRow:
    """One row."""

    input: Path
    companions: dict[str, Path]
    """By role: "mask", "truth" or the name of another of the method's arrays."""
    channels: tuple[Path, ...]
    is_reference: bool = field(default=False, compare=False)
    """The heading of its "truth" calls that a reference, and not labels or a segmentation."""


def is_listing(path: Path) -> bool:
    """Whether its name is that of a table."""
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_listing(path: Path, other_roles: Collection[str] = ()) -> list[ListingRow]:
    """The rows of a table, with paths that start at its folder. Other columns are passed over."""
    require_present(path)
    rows = _from_the_headings(path)
    _, headings = next(rows)
    others = {_with_digits(role): role for role in other_roles}
    roles = [_column_of(heading) or others.get(_with_digits(heading)) for heading in headings]
    is_reference = any(role_of_heading(_letters(each)) is Role.REFERENCE for each in headings)
    if twice := [role for role in roles if role not in (None, "channel") and roles.count(role) > 1]:
        raise SegscopeError(f"{path.name} has several columns for the {twice[0]}; keep one.")
    listed: dict[Path, ListingRow] = {}
    for line, cells in rows:
        where = f"Line {line} of {path.name}"
        if cells == headings or cells[0].startswith(("#", "```")) or not any(cells):
            continue
        if any(cells[len(headings) :]):
            raise SegscopeError(f"{where} has more cells than headings; put each path in quotes.")
        files = []
        for heading, role, cell in zip(headings, roles, cells, strict=False):
            if role and cell.casefold() not in _NOTHING:
                files.append((role, path.parent / Path(cell.replace("\\", "/")).expanduser()))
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


def _from_the_headings(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line number, from the one that has most of the headings."""
    with explain_errors(path):
        text = str(from_path(path, cp_isolation=_ENCODINGS, threshold=1).best() or "")
        tables = [list(_rows(text, separator)) for separator in _SEPARATORS]
    starts = [
        (sum(map(bool, roles)), -line, len(cells), table, index)
        for table in tables
        for index, (line, cells) in enumerate(table)
        if "input" in (roles := [_column_of(cell) for cell in cells])
    ]
    if not starts:
        raise SegscopeError(
            f"{path.name} has no column called input; start it with a line such as "
            "input,mask,truth."
        )
    *_, table, index = max(starts, key=lambda start: start[:3])  # a title may be "Images" too
    return iter(table[index:])


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    for cells in filter(None, reader):
        yield reader.line_num, [cell.strip() for cell in cells]


def _column_of(heading: str) -> str | None:
    letters = _letters(heading)
    role = role_of_heading(letters)
    return _COLUMNS[role] if role in _COLUMNS else _OWN_COLUMNS.get(letters)


def _with_digits(heading: str) -> str:
    """As `_letters`, where `t1` and `t2` are two headings."""
    return _letters(heading) + re.sub(r"\D", "", heading)


def _letters(heading: str) -> str:
    """`Mask file`, `masks` and `mask_path` are one heading, as are `channel 2` and `channel`."""
    return re.sub(
        r"s?(path|file(name)?)?s?$", "", re.sub("[^a-z]", "", heading.casefold()), count=1
    )
