"""Pairing masks, references and the like with their inputs, by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, product

from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import Source
from napari_segscope.io.dicom.series import Series
from napari_segscope.study.batch.inputs import is_segmentation

Words = tuple[str, ...]


class Ambiguous(SegscopeError):
    """An input has a companion, but the names do not tell which."""


def _words(pattern: str) -> re.Pattern[str]:
    """Matches these words where no other letter touches them."""
    return re.compile(rf"(?<![^\W\d_])(?:{pattern})(?![^\W\d_])", re.IGNORECASE)


_MARKS = {
    "mask": "(brain)?masks?",
    "truth": "labels?|seg(mentations?)?|(ground)?truths?|gt|ref(erences?)?",
    "scribbles": "scribbles",
    "superpixels": "superpixels",
}
_ANY_MARK = "|".join(_MARKS.values())
_FILLERS = _words(f"{_ANY_MARK}|brain|images?|img|desc")
_NNUNET_CHANNEL = re.compile(r"00\d\d")
"""nnU-Net ends the name of an image with its channel, from `_0000`, and that of its labels not."""
_CONTRASTS = _words(r"(t1w?|t2w?|pdw?|flair)(?!\d)")


def marked_as(role: str, sources: Sequence[Source]) -> list[Source]:
    """Those that are named for the role, or else for any: the masks in a folder of everything."""
    segmentations = [each for each in sources if is_segmentation(each)]
    if role == "truth" and 0 < len(segmentations) < len(sources):
        return segmentations
    names = [[_given_name(each) for each in sources], [each.path.parent.name for each in sources]]
    for pattern, texts in product(map(_words, (_MARKS.get(role, _ANY_MARK), _ANY_MARK)), names):
        marked = list(compress(sources, map(pattern.search, texts)))
        if 0 < len(marked) < len(sources):
            return marked
    return []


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


class _Index:
    """Companions by name and place. A place is the folders that tell the inputs apart."""

    def __init__(self, inputs: Sequence[Source], companions: Sequence[Source], role: str) -> None:
        self.role = role
        folders = [set(enumerate(_folders(source))) for source in inputs]
        self.telling = {name for _, name in set.union(*folders) - set.intersection(*folders)}
        self.input_names = Counter(map(self.input_name, inputs))
        self.claims = Counter(
            (self.input_name(source), place) for source in inputs for place in self.places(source)
        )
        self.companions: dict[tuple[Words, Words], list[Source]] = defaultdict(list)
        self.segmentations: dict[str, list[Source]] = defaultdict(list)
        """Each DICOM SEG, by the UID of the series that it names."""
        for each in companions:
            self.companions[self.key(_given_name(each)), self.place(each)].append(each)
            for uid in each.labelled or () if isinstance(each, Series) else ():
                self.segmentations[uid].append(each)

    def key(self, name: str) -> Words:
        name = _CONTRASTS.sub(" ", name) if self.role == "channel" else name
        return tuple(re.findall(r"[^\W_]+", _FILLERS.sub(" ", name).casefold()))

    def input_name(self, source: Source) -> Words:
        number = (f"series{source.number}",) if isinstance(source, Series) else ()
        return self.key(_given_name(source)) + number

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
        if len(own) > 1 and _NNUNET_CHANNEL.fullmatch(own[-1]):
            yield from self.nnunet_names(own)
        others = [own[:n] for n in reversed(range(len(own))) if not own[n].isdigit()]
        if isinstance(source, Series):
            others[:0] = [self.key(source.name), (f"series{source.number}",)]
        if isinstance(source, Series) or self.input_names[own] > 1:
            others += filter(None, map(self.key, reversed(self.place(source))))
        yield from (name for name in others if name not in self.input_names)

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
        own, places = self.input_name(source), self.places(source)
        for name in self.names(source):
            for place in places:
                fitting = self.companions.get((name, place), [])
                if own and not name and not (place and place == places[0]):
                    beside = (source.path, source.path.parent)  # for a bare "mask.nii"
                    fitting = [each for each in fitting if each.path.parent in beside]
                if fitting:
                    claim = place or tuple(f for f in places[0] if name and self.key(f) == name)[:1]
                    return self._only(source, _nearest(source, fitting), self.claims[own, claim])
        wanted = f"{source.name if source.is_private else _given_name(source)}_{self.role}"
        return SegscopeError(f"No {self.role} has a name that fits; name one {wanted}.")

    def _only(self, source: Source, fitting: list[Source], n_claims: int) -> Source | SegscopeError:
        names = " and ".join(each.path.name for each in fitting[:2])
        if source.is_private or any(each.is_private for each in fitting):
            names = "two files" if len(fitting) > 1 else "the file that fits it"
        if len(fitting) > 1:
            return Ambiguous(f"Its {self.role} is ambiguous: {names} both fit its name.")
        if n_claims != 1:
            return Ambiguous(f"Its {self.role} is ambiguous: {names} also fits another input.")
        return as_companion(fitting[0], source, self.role)


def _given_name(source: Source) -> str:
    """What the user called it. The name of a DICOM series has a number, and may be withheld."""
    if not isinstance(source, Series):
        return source.name
    file = source.files[0]
    is_named = len(source.files) == 1 and file.suffix[1:].isalpha()
    return file.stem if is_named else file.parent.name


def _folders(source: Source) -> Words:
    return (source.files[0] if isinstance(source, Series) else source.path).parent.parts


def _nearest(source: Source, companions: list[Source]) -> list[Source]:
    shared = [len(set(_folders(source)) & set(_folders(each))) for each in companions]
    most = max(shared)
    return [each for each, count in zip(companions, shared, strict=True) if count == most]
