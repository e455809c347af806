"""What the Brain Imaging Data Structure (BIDS) says through names, folders and tables."""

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
    """The words that are no entities, such as "T1w"."""

    @property
    def subject(self) -> str:
        """The subject's label; empty if the name is no BIDS name."""
        return self.entities.get("sub", "")

    @property
    def session(self) -> str:
        """The session's label, if any."""
        return self.entities.get("ses", "")


def parse_name(stem: str) -> BidsName:
    """The parts of a name without its extension. One that starts with no subject has none."""
    words = stem.split("_")
    if not _SUBJECT.fullmatch(words[0]):
        return BidsName({}, stem)
    matches = {word: _ENTITY.fullmatch(word) for word in words}
    entities = {match[1]: match[2] for match in matches.values() if match}
    return BidsName(entities, "_".join(word for word in words if not matches[word]))


def name_of_file(path: Path) -> BidsName:
    """A file's name, with the subject and the session of its folders where it lacks them."""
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
    """As `name_of_file`. A private source tells only what its own name does."""
    return parse_name(source.name) if source.is_private else name_of_file(source.path)


def subject_folder(path: Path) -> Path | None:
    """The folder such as `sub-01` that a file lies in, if any."""
    folders = path.parents[:_SUBJECT_DEPTH]
    return next((each for each in folders if _SUBJECT.fullmatch(each.name)), None)


def root_of(path: Path) -> Path:
    """The folder of a file's data set: that of the subjects, or else its own."""
    return (subject_folder(path) or path).parent


def is_dataset(folder: Path) -> bool:
    """Whether a folder describes itself as a data set, or holds the folders of subjects."""
    return (folder / DESCRIPTION).is_file() or any(map(Path.is_dir, folder.glob("sub-*")))


def session_time(path: Path) -> datetime | None:
    """When a file's session began, by `sessions.tsv` or else by `scans.tsv`, if either says."""
    session = name_of_file(path).session
    sessions, scans = map(_rows, _tables_of(path))
    own = [row for row in sessions if row.get("session_id") in (f"ses-{session}", session)]
    return min(_times(own), default=None) or min(_times(scans), default=None)


def is_meant_to_have_time(path: Path) -> bool:
    """Whether a table of a file's session mentions times, even in a form that cannot be read."""
    tables = filter(Path.is_file, _tables_of(path))
    return any(re.search(r"acq.?time", _text(table), re.IGNORECASE) for table in tables)


def _tables_of(path: Path) -> tuple[Path, Path]:
    """Where its subject's `sessions.tsv` and its session's `scans.tsv` would be."""
    name = name_of_file(path)
    subject = f"sub-{name.subject}"
    session = f"ses-{name.session}"
    folder = subject_folder(path) or path.parent
    return folder / f"{subject}_sessions.tsv", folder / session / f"{subject}_{session}_scans.tsv"


def _text(path: Path) -> str:
    """A table that is absent or unreadable says nothing, and the sessions go by their names."""
    with suppress(SegscopeError):
        return read_text(path)
    return ""


def _rows(path: Path) -> list[dict[str, str]]:
    lines = csv.reader(_text(path).strip().splitlines(), delimiter="\t")
    cells = [[cell.strip() for cell in line] for line in lines]
    return [dict(zip(map(str.casefold, cells[0]), row, strict=False)) for row in cells[1:]]


def _times(rows: list[dict[str, str]]) -> Iterator[datetime]:
    for row in rows:
        # BIDS writes "n/a" for a time that is not known.
        with suppress(ValueError):
            yield datetime.fromisoformat(row.get("acq_time", "")).replace(tzinfo=None)
