"""Pairing masks, references and the like with their inputs, by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, product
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
"""A file that goes with an input, or the reason why it has none."""


class PairedInput(NamedTuple):
    """An input, with the files that go with it."""

    source: Source
    companions: dict[str, Companion]
    channels: tuple[Companion, ...]

    def files(self) -> tuple[dict[str, Source], tuple[Source, ...]]:
        """Its companions and its channels, or an error if one of them was not found."""
        companions = {role: _found(each) for role, each in self.companions.items()}
        return companions, tuple(map(_found, self.channels))


def _found(companion: Companion) -> Source:
    if isinstance(companion, SegscopeError):
        raise companion
    return companion


class AmbiguousCompanionError(SegscopeError):
    """An input has a companion, but the names do not tell which."""


_ROLES = {
    "mask": (Role.MASK,),
    "truth": (Role.LABELS, Role.REFERENCE),
    "scribbles": (Role.SCRIBBLES,),
    "superpixels": (Role.SUPERPIXELS,),
}
# These words say what a file is and not whose, so names are compared without them.
_FILLERS = word_pattern(f"{words_for(Role.IMAGE, *COMPANION_ROLES)}|brain|desc|space")
_NNUNET_CHANNEL = re.compile(r"00\d\d")
"""nnU-Net ends the name of an image with its channel, from `_0000`, and that of its labels not."""
_LESIONS = word_pattern("lesions?|wmh")
_METHOD_NAMES = "|".join(each.name for each in catalog.LABELLING)
_RESULT_ENDING = re.compile(rf"[_\-. ](?:{_METHOD_NAMES}|lesion|wmh)$", re.IGNORECASE)
# QuPath's and ImageJ's files are named after their image, at times with its suffix, and then so.
_OUTLINES_ENDING = re.compile(
    r"(^|[_\-. ]+)(roi(s|set)?|annotations?|detections?|outlines?)$", re.IGNORECASE
)
_CONTRAST_FOLDERS = word_pattern("(t1w?|t2w?|pdw?|flair)s?")

RESULT = "result"
"""The role of labels that are named for what was found, as `a_nuclei` or `a_lesions` are."""

PARTNER_ROLES = {"lesions": "lesion mask", "t1": "T1"}
"""The roles whose files belong to another scan of the session, and what a message calls each."""


def marked_as(role: str, sources: Sequence[Source]) -> list[Source]:
    """Those that are named for the role, or else for any: the masks in a folder of everything."""
    outlines = [each for each in sources if isinstance(each, OutlineSource)]
    if outlines and len(outlines) < len(sources):
        own = [each for each in outlines if _fits_role(each, role)]
        return marked_as(role, without(list(sources), list(outlines))) + own
    segmentations = [each for each in sources if is_segmentation(each)]
    if role == "truth" and 0 < len(segmentations) < len(sources):
        return segmentations
    names = [[given_name(each) for each in sources], [each.path.parent.name for each in sources]]
    for roles, texts in product((_ROLES.get(role, COMPANION_ROLES), COMPANION_ROLES), names):
        marked = list(compress(sources, (is_named_as(text, *roles) for text in texts)))
        if 0 < len(marked) < len(sources):
            return marked
    return []


def _fits_role(outlines: Source, role: str) -> bool:
    """Outlines need no telling name, but one that tells of another role rules them out."""
    is_own = is_named_as(outlines.name, *_ROLES.get(role, COMPANION_ROLES))
    return is_own or not is_named_as(outlines.name, *COMPANION_ROLES)


def pair(
    inputs: Sequence[Source], companions: Sequence[Source], role: str
) -> list[Source | SegscopeError]:
    """For each input its companion, or the reason why it has none.

    Words such as "mask" and "labels" in a name are passed over. Where names leave a choice, the
    folders decide; where those do not, nothing is guessed.
    """
    index = _Index(inputs, companions, role)
    return [index.companion_of(source) for source in inputs]


def as_companion(companion: Source, source: Source, role: str) -> Source:
    """What is named after a private input is private too, and goes by its role in messages."""
    return companion.private(f"{source.name}_{role}") if source.is_private else companion


def pair_row(row: ListingRow, keep_names: bool = False) -> Iterator[PairedInput]:
    """The inputs in one row of a list. Several series or positions in a cell pair by name."""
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
    for at, source in enumerate(sources):
        own = {role: each[at] for role, each in companions.items()}
        yield PairedInput(source, own, tuple(each[at] for each in channels))


class _Index:
    """Companions by name and place. A place is the folders that tell the inputs apart."""

    def __init__(self, inputs: Sequence[Source], companions: Sequence[Source], role: str) -> None:
        self.role = role
        self.title = PARTNER_ROLES.get(role, role)
        folders = [set(enumerate(_folders(source))) for source in inputs]
        self.telling = {name for _, name in set.union(*folders) - set.intersection(*folders)}
        self.input_names = Counter(map(self.input_name, inputs))
        self.claims = Counter(
            (self.claimant(source), place) for source in inputs for place in self.places(source)
        )
        self.companions: dict[tuple[Words, Words], list[Source]] = defaultdict(list)
        self.segmentations: dict[str, list[Source]] = defaultdict(list)
        """Each DICOM SEG, by the UID of the series that it names."""
        for each in companions:
            name = _RESULT_ENDING.sub("", given_name(each)) if role == RESULT else given_name(each)
            self.companions[self.key(name), self.place(each)].append(each)
            for uid in each.segmented_uids or () if isinstance(each, Series) else ():
                self.segmentations[uid].append(each)

    def key(self, name: str) -> Words:
        if self.role == "channel" or self.role in PARTNER_ROLES:
            name = CONTRAST_WORDS.sub(" ", name)
        if self.role == "lesions":
            name = _LESIONS.sub(" ", name)
        return tuple(re.findall(r"[^\W_]+", _FILLERS.sub(" ", name).casefold()))

    def input_name(self, source: Source) -> Words:
        number = (f"series{source.number}",) if isinstance(source, Series) else ()
        return self.key(given_name(source)) + number

    def claimant(self, source: Source) -> Words:
        """Its name among those that want one file. A session's T1 and T2 may share lesions."""
        contrast = contrast_named(given_name(source)) if self.role in PARTNER_ROLES else ""
        return (*self.input_name(source), contrast)

    def place(self, source: Source) -> Words:
        return tuple(folder for folder in _folders(source) if folder in self.telling)

    def places(self, source: Source) -> list[Words]:
        """Where its companion may lie: in all of its telling folders, in some, or in none."""
        place = self.place(source)
        lengths = range(len(place), -1, -1)
        parts = (place[at : at + n] for n in lengths for at in range(len(place) - n + 1))
        return list(dict.fromkeys(parts))

    def names(self, source: Source) -> Iterator[Words]:
        """What its companion may be called, best first.

        `sub-01_mask` serves `sub-01_T1w`, but `cell_1_mask` does not serve `cell_1_2`. Where a
        file's name says nothing of whose it is, that of a folder above it will do.
        """
        own = self.input_name(source)
        yield own
        if isinstance(source, Site):
            yield from (self.key(member.name) for member in source.members)
        if len(own) > 1 and _NNUNET_CHANNEL.fullmatch(own[-1]):
            yield from self.nnunet_names(own)
        others = [own[:n] for n in reversed(range(len(own))) if not own[n].isdigit()]
        if isinstance(source, Series):
            others[:0] = [self.key(source.name), (f"series{source.number}",)]
        if isinstance(source, Series) or self.input_names[own] > 1:
            others += filter(None, map(self.key, reversed(self.place(source))))
        yield from (name for name in others if name not in self.input_names)

    def tells_whose(self, name: Words) -> bool:
        """`p1` does. `scan` does not, unless the other inputs are called something else."""
        has_number = any(map(str.isdigit, "".join(name)))
        return has_number or (bool(name) and len(self.input_names) > 1)

    def nnunet_names(self, own: Words) -> Iterator[Words]:
        """The case of `case_001_0000` or, as a further channel, its other images."""
        case = own[:-1]
        if (*case, "0000") in self.input_names and case not in self.input_names:
            yield case
            if self.role == "channel":
                yield from ((*case, f"{channel:04}") for channel in range(1, 100))

    def companion_of(self, source: Source) -> Source | SegscopeError:
        if isinstance(source, Series) and len(self.segmentations[source.uid]) == 1:
            return self._only(source, self.segmentations[source.uid], 1)
        own = self.input_name(source)
        places = self.places(source)
        for name in self.names(source):
            for place in places:
                fitting = self.companions.get((name, place), [])
                if own and not name and not (place and place == places[0]):
                    beside = (source.path, source.path.parent)  # for a bare "mask.nii"
                    fitting = [each for each in fitting if each.path.parent in beside]
                if self.role == "lesions" and not place and not self.tells_whose(name):
                    fitting = [each for each in fitting if _owner(each) == _owner(source)]
                if fitting:
                    claim = place or tuple(f for f in places[0] if name and self.key(f) == name)[:1]
                    n_claims = self.claims[self.claimant(source), claim]
                    return self._only(source, _nearest(source, fitting), n_claims)
        shown = source.name if source.is_private else given_name(source)
        if self.role in PARTNER_ROLES:
            shown = CONTRAST_WORDS.sub("", shown).strip("_-. ")
            advice = f"list both in a CSV file with the columns input and {self.role}"
            if shown and not source.is_private:
                advice = f"name one {shown}_{self.role}, or {advice}"
            return SegscopeError(f"No {self.title} is known to be its own; {advice}.")
        return SegscopeError(f"No {self.title} has a name that fits; name one {shown}_{self.role}.")

    def _only(self, source: Source, fitting: list[Source], n_claims: int) -> Source | SegscopeError:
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
    """What the user called it. The name of a DICOM series has a number, and may be withheld."""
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


def _owner(source: Source) -> list[str]:
    """Its folders, less those that say only what they hold, as `flairs` and `lesions` do."""
    text = " ".join(_folders(source))
    for pattern in (_CONTRAST_FOLDERS, _LESIONS, _FILLERS):
        text = pattern.sub(" ", text)
    return re.findall(r"[^\W_]+", text.casefold())


def _nearest(source: Source, companions: list[Source]) -> list[Source]:
    shared = [len(set(_folders(source)) & set(_folders(each))) for each in companions]
    most = max(shared)
    return [each for each, count in zip(companions, shared, strict=True) if count == most]
