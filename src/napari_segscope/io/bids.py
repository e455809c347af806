"""Reads subjects, sessions and times from a Brain Imaging Data Structure (BIDS) data set."""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.io.errors import read_text
from napari_segscope.io.source import Source

DESCRIPTION = "dataset_description.json"

_ENTITY = re.compile(r"([a-z]+)-([A-Za-z0-9+]+)")
_SUBJECT = re.compile(r"sub-([A-Za-z0-9+]+)")
_SESSION = re.compile(r"ses-([A-Za-z0-9+]+)")
# A scan lies at most this deep in its subject's folder: `ses-1/anat/scan.nii.gz`.
_SUBJECT_DEPTH = 3


@dataclass(frozen=True)
class BidsName:
    """The parts of a name such as `sub-01_ses-2_run-1_T1w`."""

    entities: Mapping[str, str]
    """Each key with its label as written, such as "sub" with "01"."""
    suffix: str
    """The words that are not key-label pairs, such as "T1w"."""

    @property
    def subject(self) -> str:
        """The subject's label; empty if the name does not follow BIDS."""
        return self.entities.get("sub", "")

    @property
    def session(self) -> str:
        """The session's label, if any."""
        return self.entities.get("ses", "")


def parse_name(stem: str) -> BidsName:
    """Parse a name without its extension. It has entities only if it starts with a subject."""
    words = stem.split("_")
    if not _SUBJECT.fullmatch(words[0]):
        return BidsName({}, stem)
    matches = {word: _ENTITY.fullmatch(word) for word in words}
    entities = {match[1]: match[2] for match in matches.values() if match}
    return BidsName(entities, "_".join(word for word in words if not matches[word]))


def name_of_file(path: Path) -> BidsName:
    """Parse a file's name, and take any missing subject or session from its folders."""
    name = parse_name(formats.stem_of(path))
    folder = subject_folder(path)
    if folder is None:
        return name
    entities = {"sub": folder.name.removeprefix("sub-")}
    session = _SESSION.fullmatch(path.relative_to(folder).parts[0])
    if session:
        entities["ses"] = session[1]
    return BidsName(entities | dict(name.entities), name.suffix)


def name_of(source: Source) -> BidsName:
    """Parse a source's name like `name_of_file`. The folders of a private source are not used."""
    return parse_name(source.name) if source.is_private else name_of_file(source.path)


def subject_folder(path: Path) -> Path | None:
    """Return the folder such as `sub-01` that a file lies in, if there is one."""
    folders = path.parents[:_SUBJECT_DEPTH]
    return next((each for each in folders if _SUBJECT.fullmatch(each.name)), None)


def root_of(path: Path) -> Path:
    """Return the folder that holds a file's subject folder, or else the file's own folder."""
    return (subject_folder(path) or path).parent


def is_dataset(folder: Path) -> bool:
    """Return whether a folder has a data set description, or holds subject folders."""
    return (folder / DESCRIPTION).is_file() or any(map(Path.is_dir, folder.glob("sub-*")))


def session_time(path: Path) -> datetime | None:
    """Return when a file's session began, according to `sessions.tsv` or else `scans.tsv`."""
    session = name_of_file(path).session
    sessions, scans = map(_rows, _tables_of(path))
    session_rows = [row for row in sessions if row.get("session_id") in (f"ses-{session}", session)]
    return min(_times(session_rows), default=None) or min(_times(scans), default=None)


def is_meant_to_have_time(path: Path) -> bool:
    """Return whether the tables of a file's session mention times, even in an unreadable form."""
    tables = filter(Path.is_file, _tables_of(path))
    return any(re.search(r"acq.?time", _text(table), re.IGNORECASE) for table in tables)


def _tables_of(path: Path) -> tuple[Path, Path]:
    """Return the expected paths of a file's `sessions.tsv` and `scans.tsv`."""
    name = name_of_file(path)
    subject = f"sub-{name.subject}"
    session = f"ses-{name.session}"
    folder = subject_folder(path) or path.parent
    return folder / f"{subject}_sessions.tsv", folder / session / f"{subject}_{session}_scans.tsv"


def _text(path: Path) -> str:
    """Return the text of a table, or "" if the table is absent or unreadable."""
    with suppress(SegscopeError):
        return read_text(path)
    return ""


def _rows(path: Path) -> list[dict[str, str]]:
    lines = csv.reader(_text(path).strip().splitlines(), delimiter="\t")
    cells = [[cell.strip() for cell in line] for line in lines]
    if not cells:
        return []
    headings = [heading.casefold() for heading in cells[0]]
    return [dict(zip(headings, row, strict=False)) for row in cells[1:]]


def _times(rows: list[dict[str, str]]) -> Iterator[datetime]:
    for row in rows:
        # BIDS writes "n/a" for a time that is not known.
        with suppress(ValueError):
            yield datetime.fromisoformat(row.get("acq_time", "")).replace(tzinfo=None)
