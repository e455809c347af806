"""Pairing masks, references and the like with their inputs, by name."""

import re
from collections import defaultdict
from collections.abc import Sequence

from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import Source

_ROLE_WORDS = re.compile(
    r"(brain)?masks?|brain|labels?|seg(mentation)?|truth|gt|ref(erence)?|scribbles|superpixels"
    r"|images?|img|desc"
)

Key = tuple[str, ...]


def _key(source: Source, role: str) -> Key:
    words = re.findall(r"[^\W_]+", source.name.casefold())
    ignored = re.compile("t1w?|t2w?|pdw?|flair") if role == "channel" else _ROLE_WORDS
    return tuple(w for w in words if not (_ROLE_WORDS.fullmatch(w) or ignored.fullmatch(w)))


def _fitting_keys(key: Key) -> list[Key]:
    """The keys of companions that fit an input's, best first: its own, then its beginnings.

    `sub-01_mask` serves `sub-01_T1w`, but `cell_1_mask` does not serve `cell_1_2`.
    """
    return [key, *(key[:n] for n in reversed(range(len(key))) if not key[n].isdigit())]


def _shared_folders(first: Source, second: Source) -> int:
    return len(set(first.path.parent.parts) & set(second.path.parent.parts))


def pair(
    inputs: Sequence[Source], companions: Sequence[Source], role: str
) -> list[Source | SegscopeError]:
    """For each input its companion, or the reason why it has none.

    Words such as "mask" and "labels" in a name are passed over. Where names leave a choice, the
    folders decide; where those do not, nothing is guessed.
    """
    if len(inputs) == len(companions) == 1:
        return list(companions)
    by_key, inputs_by_key = defaultdict(list), defaultdict(list)
    for companion in companions:
        by_key[_key(companion, role)].append(companion)
    for source in inputs:
        inputs_by_key[_key(source, role)].append(source)

    def find(source: Source) -> Source | SegscopeError:
        own = _key(source, role)
        for key in _fitting_keys(own):
            if key != own and key in inputs_by_key:
                continue  # these are named after another input
            fitting = [each for each in by_key.get(key, ()) if is_nearest(source, own, key, each)]
            best = max((_shared_folders(source, each) for each in fitting), default=0)
            fitting = [each for each in fitting if _shared_folders(source, each) == best]
            if len(fitting) > 1:
                names = " and ".join(each.path.name for each in fitting[:2])
                return SegscopeError(f"Its {role} is ambiguous: {names} both fit its name.")
            if fitting:
                return only_for(source, own, fitting[0])
        return SegscopeError(f"No {role} has a name that fits; name one {source.name}_{role}.")

    def is_nearest(source: Source, own: Key, key: Key, companion: Source) -> bool:
        if not key and own:  # a bare "mask.nii" belongs to the scans beside it
            return companion.path.parent == source.path.parent
        nearest = max(_shared_folders(rival, companion) for rival in inputs_by_key[own])
        return _shared_folders(source, companion) == nearest

    def only_for(source: Source, own: Key, companion: Source) -> Source | SegscopeError:
        shared = _shared_folders(source, companion)
        if sum(_shared_folders(rival, companion) == shared for rival in inputs_by_key[own]) > 1:
            return SegscopeError(
                f"Its {role} is ambiguous: {companion.path.name} also fits another input."
            )
        return companion

    return [find(source) for source in inputs]
