"""The NAME in each input's `NAME_labels`: the one it had, or else one that is nobody else's."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from napari_segscope import io
from napari_segscope.io import formats
from napari_segscope.io.classes import classes_path
from napari_segscope.io.dicom.series import Series
from napari_segscope.study.batch.records import Record, Records


def assign_names(
    records: Records,
    sources: Sequence[io.Source],
    protected: Iterable[Path],
    made_from: Callable[[int], Callable[[Record], bool]],
    paired: Collection[Path] = (),
) -> list[str]:
    """A NAME for each source, under which no `protected` file is written.

    `made_from(index)` tells whether a record was made from that source's content. An input that
    has been moved or renamed is known by that. Files that are `paired` with the sources as their
    labels stand in no name's way.
    """
    stored = records.without_thumbnails()
    known = {record.source: name for name, record in stored.items()}
    had = [known.get(records.identity(source)) for source in sources]
    orphans = {name: stored[name] for name in sorted(stored.keys() - set(had))}
    here = {path for path in map(Path.resolve, protected) if path.parent == records.out}
    barred = {formats.stem_of(path).casefold() for path in here}
    taken, stems = barred | _taken(records, paired), _telling_names(sources)
    wanted, names = {stem.casefold() for stem in stems}, []
    for index, (source, stem, name) in enumerate(zip(sources, stems, had, strict=True)):
        if name is None and orphans:
            fits = made_from(index)
            own = (
                n for n, each in orphans.items() if fits(each) and records.has_lost_its_input(each)
            )
            if name := min(own, key=lambda each: each != stem, default=None):
                del orphans[name]
        if name is None or _key(name) in barred:
            name = _first_free(_options(source, stem, stored.keys(), wanted), taken)
        taken.add(_key(name))
        names.append(name)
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
        further = itertools.chain([_as_text(f"{stem}_{source.path.parent.name}")], further)
    yield from (each for each in further if each.casefold() not in wanted)


def _telling_names(sources: Sequence[io.Source]) -> list[str]:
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

    return [_as_text(telling(source)) for source in sources]


def _as_text(name: str) -> str:
    """A name from an old archive may hold bytes that are no text."""
    return re.sub(r"[\ud800-\udfff]", "_", name)
