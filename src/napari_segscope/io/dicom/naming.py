"""The name of a series. Folders and files are often named after the patient, in any spelling."""

import hashlib
import re
from pathlib import Path

_BIDS_SUBJECT = re.compile(r"sub-[A-Za-z0-9]+(?=_|$)")
_DIGEST_LENGTH = 8


def series_name(number: int | None, uid: str, path: Path, own: str | None) -> str:
    """`series3_5f1c09ab`, after any BIDS subject label; or `exam_series3` if `own` may be used."""
    series = "series" if number is None else f"series{number}"
    if own:
        return own if number is None else f"{own}_{series}"
    if subject := _BIDS_SUBJECT.match(path.name.partition(".")[0]):
        return f"{subject[0]}_{series}"
    above = [part for part in path.parent.parts if _BIDS_SUBJECT.fullmatch(part)]
    digest = hashlib.sha256(ascii(uid).encode()).hexdigest()[:_DIGEST_LENGTH]
    return "_".join([*above[-1:], series, digest])
