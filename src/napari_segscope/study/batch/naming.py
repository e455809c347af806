"""Choosing the NAME in each input's `NAME_labels`: its earlier name, or else an unused one."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from napari_segscope import io
from napari_segscope.io import formats
from napari_segscope.io.classes import classes_path
from napari_segscope.io.dicom.series import Series
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.state import has_lost_its_input

Recogniser = Callable[[Record], bool]
"""A function that returns whether a record was made from the content of one input."""


def assign_names(
    records: Records,
    stored: Mapping[str, Record],
    sources: Sequence[io.Source],
    protected: Iterable[Path],
    recogniser_of: Callable[[int], Recogniser],
    paired: Collection[Path] = (),
) -> list[str]:
    """Return a NAME for each source, such that no output overwrites a `protected` file.

    The `paired` files are the labels of these sources, so they do not block any name.

    `stored` holds the records by NAME. `recogniser_of(index)` returns the test for
    `sources[index]`. It is called only when needed, because the test may read the whole file.
    """
    stems = distinct_names(sources)
    earlier_names = _earlier_names(records, stored, sources, stems, recogniser_of)
    protected_here = {path for path in map(Path.resolve, protected) if path.parent == records.out}
    protected_stems = {formats.stem_of(path).casefold() for path in protected_here}
    taken = protected_stems | _used_stems(records, paired)
    wanted = {stem.casefold() for stem in stems}
    names = []
    for source, stem, name in zip(sources, stems, earlier_names, strict=True):
        if name is None or _output_stem(name) in protected_stems:
            name = _first_free(_candidate_names(source, stem, stored.keys(), wanted), taken)
        taken.add(_output_stem(name))
        names.append(name)
    return names


def _earlier_names(
    records: Records,
    stored: Mapping[str, Record],
    sources: Sequence[io.Source],
    stems: Sequence[str],
    recogniser_of: Callable[[int], Recogniser],
) -> list[str | None]:
    """Return the name that each source had before, or None for a new source.

    Records are matched in three passes: by location and content, then by content alone, and last by
    location alone.
    """
    # First, match the images that are still in their place and have not changed.
    places = [records.identity(source) for source in sources]
    names_at = defaultdict(list)
    for name, record in stored.items():
        names_at[record.source].append(name)
    names: list[str | None] = []
    for source, place in zip(sources, places, strict=True):
        unchanged = (
            name
            for name in names_at[place]
            if not records.is_for_another_image(stored[name], source)
        )
        names.append(next(unchanged, None))
    unclaimed = {name: stored[name] for name in sorted(stored.keys() - set(names))}
    occupied = set(places)

    def has_moved_to(name: str, place: str) -> bool:
        """Return whether the image of the record `name` may now be the image at `place`."""
        record = stored[name]
        may_be_swapped = bool(names_at[place]) or record.source in occupied
        # Images may have swapped their names. If the labels did so too, the locations still hold.
        if may_be_swapped and not records.knows_labels(name, record):
            return False
        return has_lost_its_input(records, record, occupied)

    # Second, match the images that were moved or renamed.
    for index, place in enumerate(places):
        if names[index] is not None or not unclaimed:
            continue
        has_same_content = recogniser_of(index)
        moved = [
            name
            for name, record in unclaimed.items()
            if has_same_content(record) and has_moved_to(name, place)
        ]
        if moved:
            found = stems[index] if stems[index] in moved else moved[0]
            names[index] = found
            del unclaimed[found]

    # Last, match the images that were replaced, and the records that were rebuilt from a verdict.
    for index, (place, stem) in enumerate(zip(places, stems, strict=True)):
        is_rebuilt = stem in unclaimed and not unclaimed[stem].source
        remaining = [name for name in names_at[place] if name in unclaimed]
        if is_rebuilt:
            remaining.append(stem)
        if names[index] is None and remaining:
            names[index] = remaining[0]
            del unclaimed[remaining[0]]
    return names


def free_name(records: Records, source: io.Source, stem: str) -> str:
    """Return another NAME, because another batch has taken the planned name."""
    return _first_free(_candidate_names(source, stem, [stem], ()), _used_stems(records))


def _output_stem(name: str) -> str:
    """Return the stem of a NAME's output, as a file system that ignores case compares it."""
    return f"{name}_labels".casefold()


def _used_stems(records: Records, ignored: Collection[Path] = ()) -> set[str]:
    """Return the stems that files and records in the folder use, except the ignored files."""
    free = {name for path in ignored for name in (path.name, classes_path(path).name)}
    files = (path for path in records.out.glob("*") if path.name not in free)
    present = {formats.stem_of(path).casefold() for path in files}
    return present | set(map(_output_stem, records.names()))


def _first_free(options: Iterable[str], taken: set[str]) -> str:
    return next(each for each in options if _output_stem(each) not in taken)


def _candidate_names(
    source: io.Source, stem: str, recorded_names: Collection[str], wanted: Collection[str]
) -> Iterator[str]:
    """Yield the names to try: the stem, the stem with its folder, and the stem with a number.

    The `wanted` names are the stems of the other inputs, and are never offered as alternatives.
    """
    yield stem
    alternatives: Iterator[str] = (f"{stem}_{number}" for number in itertools.count(2))
    if stem in recorded_names and not isinstance(source, Series):
        alternatives = itertools.chain([as_text(f"{stem}_{source.path.parent.name}")], alternatives)
    yield from (each for each in alternatives if each.casefold() not in wanted)


def distinct_names(sources: Sequence[io.Source]) -> list[str]:
    """Return each source's name, followed by the folders that tell it from its namesakes."""
    folders = defaultdict(list)
    for source in sources:
        folders[source.name.casefold()].append(set(source.path.parent.parts))
    shared = {name: set.intersection(*parts) for name, parts in folders.items()}

    def name_with_folders(source: io.Source) -> str:
        if isinstance(source, Series):
            # The folders above a DICOM series often name the patient.
            return source.name
        own_folders = [
            part
            for part in source.path.parent.parts[1:]
            if part not in shared[source.name.casefold()]
        ]
        return "_".join([source.name, *own_folders])

    return [as_text(name_with_folders(source)) for source in sources]


def as_text(name: str) -> str:
    """Replace the undecodable bytes that a file name from an old archive may hold."""
    return re.sub(r"[\ud800-\udfff]", "_", name)


def new_file_name(name: str, source: io.Source | None) -> str:
    """Return an input's file name if it no longer matches the NAME, or else an empty string."""
    if source is None or source.is_private or not source.path.is_file():
        return ""
    is_renamed = not f"{name}_".startswith(f"{as_text(source.name)}_")
    return as_text(source.path.name) if is_renamed else ""
