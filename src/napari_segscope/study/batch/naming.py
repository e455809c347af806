"""The NAME in each input's `NAME_labels`: the one it had, or else one that is nobody else's."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from napari_segscope import io
from napari_segscope.io import formats
from napari_segscope.io.classes import classes_path
from napari_segscope.io.dicom.series import Series
from napari_segscope.study.batch.records import Record, Records
from napari_segscope.study.batch.state import has_lost_its_input

Recogniser = Callable[[Record], bool]
"""Tells whether a record was made from one input's content."""


def assign_names(
    records: Records,
    stored: Mapping[str, Record],
    sources: Sequence[io.Source],
    protected: Iterable[Path],
    recogniser_of: Callable[[int], Recogniser],
    paired: Collection[Path] = (),
) -> list[str]:
    """A NAME for each source, under which no `protected` file is written.

    Files that are `paired` with the sources as their labels stand in no name's way.
    """
    stems = distinct_names(sources)
    earlier_names = _earlier_names(records, stored, sources, stems, recogniser_of)
    here = {path for path in map(Path.resolve, protected) if path.parent == records.out}
    barred = {formats.stem_of(path).casefold() for path in here}
    taken = barred | _taken(records, paired)
    wanted = {stem.casefold() for stem in stems}
    names = []
    for source, stem, name in zip(sources, stems, earlier_names, strict=True):
        if name is None or _key(name) in barred:
            name = _first_free(_options(source, stem, stored.keys(), wanted), taken)
        taken.add(_key(name))
        names.append(name)
    return names


def _earlier_names(
    records: Records,
    stored: Mapping[str, Record],
    sources: Sequence[io.Source],
    stems: Sequence[str],
    recogniser_of: Callable[[int], Recogniser],
) -> list[str | None]:
    """The name that each source had, if any. An image is known by its content before its place."""
    places = [records.identity(source) for source in sources]
    names_at = defaultdict(list)
    for name, record in stored.items():
        names_at[record.source].append(name)
    names: list[str | None] = []
    for source, place in zip(sources, places, strict=True):
        unchanged = (
            n for n in names_at[place] if not records.is_for_another_image(stored[n], source)
        )
        names.append(next(unchanged, None))
    unclaimed = {name: stored[name] for name in sorted(stored.keys() - set(names))}
    occupied = set(places)

    def has_moved_to(name: str, place: str) -> bool:
        record = stored[name]
        is_renumbered = bool(names_at[place]) or record.source in occupied
        # Where the labels' files were renumbered along with the images, the places are right.
        if is_renumbered and not records.knows_labels(name, record):
            return False
        return has_lost_its_input(records, record, occupied)

    for index, place in enumerate(places):
        if names[index] is None and unclaimed:
            fits = recogniser_of(index)
            moved = [
                n for n, record in unclaimed.items() if fits(record) and has_moved_to(n, place)
            ]
            if moved:
                names[index] = found = stems[index] if stems[index] in moved else moved[0]
                del unclaimed[found]
    for index, (place, stem) in enumerate(zip(places, stems, strict=True)):
        is_rebuilt = stem in unclaimed and not unclaimed[stem].source
        left = [name for name in names_at[place] if name in unclaimed]
        if is_rebuilt:
            left.append(stem)
        if names[index] is None and left:
            names[index] = left[0]
            del unclaimed[left[0]]
    return names


def free_name(records: Records, source: io.Source, stem: str) -> str:
    """A NAME in place of one that another batch has taken meanwhile."""
    return _first_free(_options(source, stem, [stem], ()), _taken(records))


def _key(name: str) -> str:
    return f"{name}_labels".casefold()


def _taken(records: Records, but: Collection[Path] = ()) -> set[str]:
    free = {name for path in but for name in (path.name, classes_path(path).name)}
    files = (path for path in records.out.glob("*") if path.name not in free)
    present = {formats.stem_of(path).casefold() for path in files}
    return present | set(map(_key, records.names()))


def _first_free(options: Iterable[str], taken: set[str]) -> str:
    return next(each for each in options if _key(each) not in taken)


def _options(
    source: io.Source, stem: str, of_others: Collection[str], wanted: Collection[str]
) -> Iterator[str]:
    yield stem
    further: Iterator[str] = (f"{stem}_{number}" for number in itertools.count(2))
    if stem in of_others and not isinstance(source, Series):
        further = itertools.chain([as_text(f"{stem}_{source.path.parent.name}")], further)
    yield from (each for each in further if each.casefold() not in wanted)


def distinct_names(sources: Sequence[io.Source]) -> list[str]:
    """Each source's name, followed by its folder where that tells it from others of that name."""
    folders = defaultdict(list)
    for source in sources:
        folders[source.name.casefold()].append(set(source.path.parent.parts))
    shared = {name: set.intersection(*parts) for name, parts in folders.items()}

    def telling(source: io.Source) -> str:
        if isinstance(source, Series):
            return source.name  # the folders above a DICOM series often name the patient
        own = [p for p in source.path.parent.parts[1:] if p not in shared[source.name.casefold()]]
        return "_".join([source.name, *own])

    return [as_text(telling(source)) for source in sources]


def as_text(name: str) -> str:
    """A name from an old archive may hold bytes that are no text."""
    return re.sub(r"[\ud800-\udfff]", "_", name)


def new_file_name(name: str, source: io.Source | None) -> str:
    """What an input's file is called, if that is no longer what its NAME says; else nothing."""
    if source is None or source.is_private or not source.path.is_file():
        return ""
    is_renamed = not f"{name}_".startswith(f"{as_text(source.name)}_")
    return as_text(source.path.name) if is_renamed else ""
