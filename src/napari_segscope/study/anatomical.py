"""Choosing, among files that follow BIDS, the anatomical scans that suit a method."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note
from napari_segscope.io import bids
from napari_segscope.io.inference import Role, contrast_named, is_named_as

# These folders of a data set hold none of its raw scans.
_SIDE_FOLDERS = {"derivatives", "sourcedata", "code", "stimuli", "docs"}
_OTHER_DATATYPES = {"func", "dwi", "fmap", "perf", "pet", "mrs", "micr", "meg", "eeg", "ieeg"}
# These BIDS suffixes mark files that are not plain anatomical scans: time series, field maps,
# parametric maps, and the collections from which those maps are computed.
_OTHER_SUFFIXES = re.compile(
    r"bold|boldref|sbref|cbv|dwi|adc|fa|trace|asl|m0scan|epi|pet|ct|angio|swi|probseg|xfm"
    r"|phase(diff|[12])?|magnitude[12]?|\w+map|mtsat|t1rho|t2starw?|inplanet[12]|pdt2"
    r"|mp2rage|megre|mese|vfa|irt1|mpm|mts|mtr|[tr]b1\w+",
    re.IGNORECASE,
)
# These methods work on only one contrast.
_REQUIRED_CONTRAST = {"lesions": "FLAIR"}
# A note names no more than this many kinds of file.
_MAX_KINDS = 6


def anatomical_scans(
    sources: Sequence[io.Source], given: Sequence[Path], method: str = ""
) -> list[io.Source]:
    """Drop the sources that BIDS marks as unsuited to the method, and make a note of them.

    `given` are the files and folders that were searched. A file that the user named is always kept.
    If there is no anatomical scan at all, the other scans are kept too.
    """
    skip = _SkipReasons(given)
    reasons = [skip.why_not_anatomical(source) for source in sources]
    if all(reasons):
        reasons = [skip.side_folder(source) for source in sources]
    if all(reasons):
        return list(sources)
    wanted = _REQUIRED_CONTRAST.get(method)
    if wanted:
        reasons = [
            reason or skip.other_contrast(source, wanted)
            for source, reason in zip(sources, reasons, strict=True)
        ]
    counts = Counter(filter(None, reasons))
    kinds = [f"{count} {kind}" for kind, count in counts.most_common(_MAX_KINDS)]
    listed = ", ".join([*kinds, "and more"] if len(counts) > _MAX_KINDS else kinds)
    if all(reasons):
        raise SegscopeError(f"{method} needs a {wanted}, and these BIDS files have none: {listed}.")
    if counts:
        note(f"Passed over {counts.total()} of {len(sources)} BIDS files: {listed}.")
    return [source for source, reason in zip(sources, reasons, strict=True) if not reason]


class _SkipReasons:
    """Gives a short reason why a source is skipped, or an empty string if the source is kept."""

    def __init__(self, given: Sequence[Path]) -> None:
        self._given = set(given)
        # Thousands of files share a few folders.
        self._is_dataset = cache(bids.is_dataset)
        self._is_described = cache(lambda folder: (folder / bids.DESCRIPTION).is_file())
        self._folders_up_from = cache(self._folders_up_to_given)

    def side_folder(self, source: io.Source) -> str:
        """Return a reason if the source lies in a folder such as `derivatives`."""
        for folder in self._folders_searched(source):
            if folder.name in _SIDE_FOLDERS and self._is_dataset(folder.parent):
                return f"in {folder.name}"
        return ""

    def why_not_anatomical(self, source: io.Source) -> str:
        if source.path in self._given:
            return ""
        name = bids.name_of(source)
        reason = self.side_folder(source)
        if reason or not name.subject:
            return reason or self._without_subject(source)
        for folder in self._folders_searched(source):
            if folder.name in _OTHER_DATATYPES and bids.subject_folder(folder):
                return f"in {folder.name}"
        if name.entities.get("part", "mag") != "mag":
            return "phase or complex"
        if is_named_as(name.suffix, Role.MASK, Role.LABELS, Role.REFERENCE, Role.DRAWN_REGION):
            return "masks or labels"
        return name.suffix if _OTHER_SUFFIXES.fullmatch(name.suffix) else ""

    def other_contrast(self, source: io.Source, wanted: str) -> str:
        """Return the source's suffix if that names another contrast than the wanted one."""
        name = bids.name_of(source)
        if source.path in self._given or not name.subject:
            return ""
        return "" if contrast_named(name.suffix) in ("", wanted) else name.suffix

    def _without_subject(self, source: io.Source) -> str:
        """Return a reason if a source without a subject lies inside a BIDS data set."""
        searched = self._folders_searched(source)
        outermost = searched[-1] if searched else source.path
        folders = [*searched, outermost.parent]
        return "of no subject" if any(map(self._is_described, folders)) else ""

    def _folders_searched(self, source: io.Source) -> list[Path]:
        """Return the folders between a source and the nearest given folder, innermost first."""
        return [] if source.path in self._given else self._folders_up_from(source.path.parent)

    def _folders_up_to_given(self, start: Path) -> list[Path]:
        folders: list[Path] = []
        for folder in (start, *start.parents):
            if folder in self._given:
                return folders
            folders.append(folder)
        return []
