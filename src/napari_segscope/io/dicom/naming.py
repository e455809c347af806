"""The name of a series. Folders and files are often named after the patient, in any spelling."""

import hashlib
import re
from pathlib import Path

_BIDS_SUBJECT = re.compile(r"sub-[A-Za-z0-9]+(?=_|$)")
_DIGEST_LENGTH = 8


def neutral_name(number: int | None, uid: str, path: Path) -> str:
    """`series3_5f1c09ab`, after any BIDS subject label. It holds no other part of the `path`."""
    series = "series" if number is None else f"series{number}"
    if subject := _BIDS_SUBJECT.match(path.name.partition(".")[0]):
        return f"{subject[0]}_{series}"
    digest = hashlib.sha256(ascii(uid).encode()).hexdigest()[:_DIGEST_LENGTH]
    return "_".join(filter(None, [subject_above(path), series, digest]))


def name_after(own: str, number: int | None, path: Path) -> str:
    """`exam_series3` for a series whose `own` folder or file may be named, after any subject."""
    subject = "" if _BIDS_SUBJECT.match(own) else subject_above(path)
    series = "" if number is None else f"series{number}"
    return "_".join(filter(None, [subject, own, series]))


def subject_above(path: Path) -> str:
    """The BIDS label, such as `sub-01`, that the nearest folder above is called by, if any."""
    return next((each.name for each in path.parents if _BIDS_SUBJECT.fullmatch(each.name)), "")
