"""Pairing masks, references and other companion files with their inputs, by name.

A companion is a further file that belongs to an input. Its role says what it is for: "mask",
"truth" (a reference), "channel", "scribbles" and so on. For example, `masks/p1/scan_mask.nii` is
the mask of `images/p1/scan.nii`: both have the same words, once generic words such as "mask" are
dropped, and both lie in the folder `p1`, which tells this input from the others.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from napari_segscope import catalog
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import Source, find_scans
from napari_segscope.io.dicom.series import Series
from napari_segscope.io.file_source import OutlineSource
from napari_segscope.io.formats import stem_of
from napari_segscope.io.inference import (
    COMPANION_ROLES,
    CONTRAST_WORDS,
    Role,
    contrast_named,
    is_named_as,
    word_pattern,
    words_for,
)
from napari_segscope.io.listing import ListingRow
from napari_segscope.io.sites import Site
from napari_segscope.study.batch.inputs import is_segmentation, without, without_segmentations

Words = tuple[str, ...]
Companion = Source | SegscopeError
"""A file that goes with an input, or the error that says why the input has no such file."""


class PairedInput(NamedTuple):
    """An input, with the files that go with it."""

    source: Source
    companions: dict[str, Companion]
    channels: tuple[Companion, ...]

    def files(self) -> tuple[dict[str, Source], tuple[Source, ...]]:
        """Return the companions and the channels. Raise the error of any that was not found."""
        companions = {role: _require_found(each) for role, each in self.companions.items()}
        return companions, tuple(map(_require_found, self.channels))


def _require_found(companion: Companion) -> Source:
    if isinstance(companion, SegscopeError):
        raise companion
    return companion


class AmbiguousCompanionError(SegscopeError):
    """An input has a companion, but the names do not tell which."""


# For each role, a file's name may mark the file as one of these kinds.
_NAME_ROLES = {
    "mask": (Role.MASK,),
    "truth": (Role.LABELS, Role.REFERENCE),
    "scribbles": (Role.SCRIBBLES,),
    "superpixels": (Role.SUPERPIXELS,),
}
# These words describe the kind of a file and not its subject, so names are compared without them.
_GENERIC_WORDS = word_pattern(f"{words_for(Role.IMAGE, *COMPANION_ROLES)}|brain|desc|space")
# nnU-Net ends an image's name with its channel, from `_0000`. Labels have no such ending.
_NNUNET_CHANNEL = re.compile(r"00\d\d")
_LESION_WORDS = word_pattern("lesions?|wmh")
_METHOD_NAMES = "|".join(each.name for each in catalog.LABELLING)
# A result may be named after its method, as `a_nuclei` is.
_RESULT_ENDING = re.compile(rf"[_\-. ](?:{_METHOD_NAMES}|lesion|wmh)$", re.IGNORECASE)
# QuPath and ImageJ name a file of outlines after its image, sometimes including the image's suffix,
# and add one of these endings.
_OUTLINES_ENDING = re.compile(
    r"(^|[_\-. ]+)(roi(s|set)?|annotations?|detections?|outlines?)$", re.IGNORECASE
)
_CONTRAST_FOLDERS = word_pattern("(t1w?|t2w?|pdw?|flair)s?")

RESULT = "result"
"""The role of labels that are named for what was found, such as `a_nuclei` or `a_lesions`."""

PARTNER_ROLES = {"lesions": "lesion mask", "t1": "T1"}
"""The roles whose files come from another scan of the session, with their names in messages."""


def marked_as(role: str, sources: Sequence[Source]) -> list[Source]:
    """Return the sources whose names mark them for the role, or else for any companion role.

    This picks, for example, the masks out of a folder that also holds the images.
    """
    outlines = [each for each in sources if isinstance(each, OutlineSource)]
    if outlines and len(outlines) < len(sources):
        own = [each for each in outlines if _fits_role(each, role)]
        return marked_as(role, without(list(sources), list(outlines))) + own
    segmentations = [each for each in sources if is_segmentation(each)]
    if role == "truth" and 0 < len(segmentations) < len(sources):
        return segmentations
    file_names = [given_name(each) for each in sources]
    folder_names = [each.path.parent.name for each in sources]
    for roles in (_NAME_ROLES.get(role, COMPANION_ROLES), COMPANION_ROLES):
        for names in (file_names, folder_names):
            is_marked = [is_named_as(name, *roles) for name in names]
            marked = list(compress(sources, is_marked))
            if 0 < len(marked) < len(sources):
                return marked
    return []


def _fits_role(outlines: Source, role: str) -> bool:
    """Return whether outlines can have this role. Only a name for another role rules them out."""
    is_own = is_named_as(outlines.name, *_NAME_ROLES.get(role, COMPANION_ROLES))
    return is_own or not is_named_as(outlines.name, *COMPANION_ROLES)


def pair(
    inputs: Sequence[Source], companions: Sequence[Source], role: str
) -> list[Source | SegscopeError]:
    """Return each input's companion, or the error that says why it has none.

    Words such as "mask" and "labels" in a name are ignored. If several names fit, the folders
    decide. If the folders do not decide either, the input gets an error.
    """
    index = _CompanionIndex(inputs, companions, role)
    return [index.companion_of(source) for source in inputs]


def as_companion(companion: Source, source: Source, role: str) -> Source:
    """Make the companion of a private input private too, and name it by its role in messages."""
    return companion.private(f"{source.name}_{role}") if source.is_private else companion


def pair_row(row: ListingRow, keep_names: bool = False) -> Iterator[PairedInput]:
    """Yield the inputs in one row of a list. Several series or positions are paired by name."""
    found = find_scans(row.input, keep_names=keep_names)
    sources = without_segmentations(found)
    if not sources:
        raise SegscopeError(f"There is no scan or picture in {row.input}; mend the table.")

    def paired(role: str, path: Path) -> list[Companion]:
        group = find_scans(path, outlines=True)
        group = without(group, sources) or group
        if len(group) == 1:
            return [as_companion(group[0], source, role) for source in sources]
        return pair(sources, group, role)

    companions = {role: paired(role, path) for role, path in row.companions.items()}
    channels = [paired("channel", path) for path in row.channels]
    for index, source in enumerate(sources):
        own = {role: each[index] for role, each in companions.items()}
        yield PairedInput(source, own, tuple(each[index] for each in channels))


class _CompanionIndex:
    """The companions, indexed by name and place.

    A name is a tuple of words. A place is the tuple of a file's folders that differ between the
    inputs.
    """

    def __init__(self, inputs: Sequence[Source], companions: Sequence[Source], role: str) -> None:
        self.role = role
        self.title = PARTNER_ROLES.get(role, role)
        folders = [set(enumerate(_folders(source))) for source in inputs]
        self.varying_folders = {
            name for _, name in set.union(*folders) - set.intersection(*folders)
        }
        self.input_names = Counter(map(self.input_name, inputs))
        self.claims = Counter(
            (self.claimant(source), place) for source in inputs for place in self.places(source)
        )
        """The number of inputs that could claim a file with each name and place."""
        self.companions: dict[tuple[Words, Words], list[Source]] = defaultdict(list)
        self.segmentations: dict[str, list[Source]] = defaultdict(list)
        """The DICOM SEG files, by the UID of each series that they refer to."""
        for each in companions:
            name = given_name(each)
            if role == RESULT:
                name = _RESULT_ENDING.sub("", name)
            self.companions[self.key(name), self.place(each)].append(each)
            if isinstance(each, Series):
                for uid in each.segmented_uids or ():
                    self.segmentations[uid].append(each)

    def key(self, name: str) -> Words:
        """Return the words of a name that identify its subject."""
        if self.role == "channel" or self.role in PARTNER_ROLES:
            name = CONTRAST_WORDS.sub(" ", name)
        if self.role == "lesions":
            name = _LESION_WORDS.sub(" ", name)
        return tuple(re.findall(r"[^\W_]+", _GENERIC_WORDS.sub(" ", name).casefold()))

    def input_name(self, source: Source) -> Words:
        """Return the words that identify an input, with the number of a DICOM series."""
        number = (f"series{source.number}",) if isinstance(source, Series) else ()
        return self.key(given_name(source)) + number

    def claimant(self, source: Source) -> Words:
        """Return the name under which an input claims a file. A T1 and a T2 may share lesions."""
        contrast = contrast_named(given_name(source)) if self.role in PARTNER_ROLES else ""
        return (*self.input_name(source), contrast)

    def place(self, source: Source) -> Words:
        """Return the folders above a file that not all the inputs share, such as `p1`."""
        return tuple(folder for folder in _folders(source) if folder in self.varying_folders)

    def places(self, source: Source) -> list[Words]:
        """Return the places to search: all of the input's place first, then its shorter parts."""
        place = self.place(source)
        parts = []
        for length in range(len(place), -1, -1):
            for start in range(len(place) - length + 1):
                parts.append(place[start : start + length])
        return list(dict.fromkeys(parts))

    def names(self, source: Source) -> Iterator[Words]:
        """Yield the names that an input's companion may have, best first.

        `sub-01_mask` fits `sub-01_T1w`, but `cell_1_mask` does not fit `cell_1_2`. If a file's name
        does not identify its subject, the name of a folder above it is used.
        """
        own = self.input_name(source)
        yield own
        if isinstance(source, Site):
            yield from (self.key(member.name) for member in source.members)
        if len(own) > 1 and _NNUNET_CHANNEL.fullmatch(own[-1]):
            yield from self.nnunet_names(own)
        # A name may lose words at its end, unless the first word that it loses is a number.
        others = [own[:length] for length in reversed(range(len(own))) if not own[length].isdigit()]
        if isinstance(source, Series):
            others = [self.key(source.name), (f"series{source.number}",), *others]
        if isinstance(source, Series) or self.input_names[own] > 1:
            folder_keys = [self.key(folder) for folder in reversed(self.place(source))]
            others += [key for key in folder_keys if key]
        yield from (name for name in others if name not in self.input_names)

    def identifies_subject(self, name: Words) -> bool:
        """Return whether a name identifies a subject.

        `p1` does. `scan` does only if the inputs do not all have the same name.
        """
        has_number = any(map(str.isdigit, "".join(name)))
        return has_number or (bool(name) and len(self.input_names) > 1)

    def nnunet_names(self, own: Words) -> Iterator[Words]:
        """Yield the case name of `case_001_0000` and, when pairing channels, its other images."""
        case = own[:-1]
        if (*case, "0000") in self.input_names and case not in self.input_names:
            yield case
            if self.role == "channel":
                yield from ((*case, f"{channel:04}") for channel in range(1, 100))

    def companion_of(self, source: Source) -> Source | SegscopeError:
        """Return the companion with the best name and place, or the error that says why not."""
        if isinstance(source, Series) and len(self.segmentations[source.uid]) == 1:
            return self._unique(source, self.segmentations[source.uid], 1)
        own = self.input_name(source)
        places = self.places(source)
        for name in self.names(source):
            for place in places:
                fitting = self.companions.get((name, place), [])
                is_in_own_place = bool(place) and place == places[0]
                if own and not name and not is_in_own_place:
                    # A bare name such as "mask.nii" fits only the input that lies beside it.
                    beside = (source.path, source.path.parent)
                    fitting = [each for each in fitting if each.path.parent in beside]
                if self.role == "lesions" and not place and not self.identifies_subject(name):
                    fitting = [
                        each for each in fitting if _subject_words(each) == _subject_words(source)
                    ]
                if fitting:
                    claim = place
                    if name and not place:
                        # A file that is named after one of the input's folders belongs there.
                        namesakes = [folder for folder in places[0] if self.key(folder) == name]
                        claim = tuple(namesakes[:1])
                    n_claims = self.claims[self.claimant(source), claim]
                    return self._unique(source, _nearest(source, fitting), n_claims)
        return self._not_found(source)

    def _not_found(self, source: Source) -> SegscopeError:
        """Return the error for an input without a companion, with advice on how to name one."""
        shown = source.name if source.is_private else given_name(source)
        if self.role not in PARTNER_ROLES:
            return SegscopeError(
                f"No {self.title} has a name that fits; name one {shown}_{self.role}."
            )
        shown = CONTRAST_WORDS.sub("", shown).strip("_-. ")
        advice = f"list both in a CSV file with the columns input and {self.role}"
        if shown and not source.is_private:
            advice = f"name one {shown}_{self.role}, or {advice}"
        return SegscopeError(f"No {self.title} is known to be its own; {advice}.")

    def _unique(
        self, source: Source, fitting: list[Source], n_claims: int
    ) -> Source | SegscopeError:
        """Return the one fitting file, or an error if the pairing is not one to one.

        `n_claims` is the number of inputs that the file fits.
        """
        # Outlines beside labels of the same name are most often an export of them.
        fitting = [each for each in fitting if not isinstance(each, OutlineSource)] or fitting
        names = " and ".join(each.path.name for each in fitting[:2])
        if source.is_private or any(each.is_private for each in fitting):
            names = "two files" if len(fitting) > 1 else "the file that fits it"
        if len(fitting) > 1:
            return AmbiguousCompanionError(
                f"Its {self.title} is ambiguous: {names} both fit its name."
            )
        if n_claims != 1:
            return AmbiguousCompanionError(
                f"Its {self.title} is ambiguous: {names} also fits another input."
            )
        return as_companion(fitting[0], source, self.role)


def given_name(source: Source) -> str:
    """Return the name that the user gave a source.

    The `name` of a DICOM series has a number added, and may be withheld for privacy.
    """
    if isinstance(source, OutlineSource):
        name = _OUTLINES_ENDING.sub("", source.name)
        return name and stem_of(Path(name))
    if not isinstance(source, Series):
        return source.name
    file = source.files[0]
    is_named = len(source.files) == 1 and file.suffix[1:].isalpha()
    return file.stem if is_named else file.parent.name


def _folders(source: Source) -> Words:
    return (source.files[0] if isinstance(source, Series) else source.path).parent.parts


def _subject_words(source: Source) -> list[str]:
    """Return the words in a source's folders, except words for contents such as `flairs`."""
    text = " ".join(_folders(source))
    for pattern in (_CONTRAST_FOLDERS, _LESION_WORDS, _GENERIC_WORDS):
        text = pattern.sub(" ", text)
    return re.findall(r"[^\W_]+", text.casefold())


def _nearest(source: Source, companions: list[Source]) -> list[Source]:
    """Return the companions that have the most folders in common with the source."""
    shared = [len(set(_folders(source)) & set(_folders(each))) for each in companions]
    max_shared = max(shared)
    return [each for each, count in zip(companions, shared, strict=True) if count == max_shared]
