"""Finding the inputs of a review and their labels, without decoding an image."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.io.errors import require_present
from napari_segscope.io.inference import contrast_named
from napari_segscope.io.label_store import KEPT
from napari_segscope.io.listing import is_listing, read_listing
from napari_segscope.io.sites import Site
from napari_segscope.study.anatomical import anatomical_scans
from napari_segscope.study.batch.inputs import without, without_outputs, without_segmentations
from napari_segscope.study.batch.naming import Recogniser, assign_names
from napari_segscope.study.batch.pairing import (
    RESULT,
    AmbiguousCompanionError,
    PairedInput,
    marked_as,
    pair,
    pair_row,
)
from napari_segscope.study.batch.records import Record, Records, size_of, stamp_of
from napari_segscope.study.batch.state import has_lost_its_input
from napari_segscope.study.folder import without_labels
from napari_segscope.study.review.items import Item

# A list that was written for a batch may have columns for these arrays too.
_FURTHER_COLUMNS = ("scribbles", "superpixels")


def list_items(
    images: Sequence[Path], records: Records, method: str, join_channels: bool | None = None
) -> list[Item]:
    """An item for each image, and for each that has labels here and has gone since.

    `method` is that of the recipe for first labels, if there is one.
    """
    progress.report("Listing the images")
    # One path among several is listed as missing.
    if len(images) == 1:
        require_present(images[0])
    stored = records.without_thumbnails()
    outputs = {records.out / output for record in stored.values() for output in record.outputs}
    rows = _rows_of([path for path in images if is_listing(path)], bool(method))
    named = [each for row, _ in rows for each in (row.source, *_files_of(row))]
    paths = [path for path in images if not is_listing(path)]
    found = _find_images(paths, records, outputs)
    unlisted = _without_companions(_as_a_batch_takes(found, paths, records, stored, method))
    unlisted = _without_partners(unlisted, records, stored)
    unlisted = records.with_sites(without(unlisted, named), stored, join_channels)
    sources = [*(row.source for row, _ in rows), *unlisted]
    if not sources and not stored:
        raise SegscopeError("There is no scan or picture among the images.")

    present = io.find_scans(records.out, outlines=True) if records.out.is_dir() else []
    foreign = without([e for e in present if not _is_in(e, outputs, records.out / KEPT)], sources)
    foreign = without(
        foreign, [e for site in sources if isinstance(site, Site) for e in site.members]
    )
    names = assign_names(
        records,
        stored,
        sources,
        (file for each in sources for file in (each.path, *each.files)),
        lambda index: _recogniser(records, sources[index]),
        paired=[each.path for each in foreign],
    )
    items = [
        Item(name, source, stamp=stamp_of(source))
        for name, source in zip(names, sources, strict=True)
    ]
    if sources and (unnamed := without(foreign, named)):
        _pair_labels(items, sources, unnamed, stored)
    for item, (row, role) in zip(items, rows, strict=False):
        _take_row(item, row, role, stored.get(item.name))

    places = {records.identity(source) for source in sources} if stored.keys() - names else set()
    for name in sorted(stored.keys() - names):
        if has_lost_its_input(records, stored[name], places):
            items.append(Item(name, None))
    for item in items:
        item.refresh(records, stored.get(item.name))
    return items


def _rows_of(tables: Sequence[Path], has_recipe: bool) -> list[tuple[PairedInput, str | None]]:
    """The inputs that tables list, each with the role of the file that holds its labels.

    With a recipe, a mask says where it is to work and a reference scores it. Without one, they
    are what there is to review.
    """
    rows: list[tuple[PairedInput, str | None]] = []
    for table in tables:
        listed = read_listing(table, _FURTHER_COLUMNS)
        has_truth = any("truth" in row.companions for row in listed)
        for row in listed:
            if has_truth:
                role = None if has_recipe and row.is_reference else "truth"
            else:
                role = None if has_recipe else "mask"
            rows += [(paired, role) for paired in pair_row(row)]
    return rows


def _files_of(row: PairedInput) -> list[io.Source]:
    found = [*row.companions.values(), *row.channels]
    return [each for each in found if isinstance(each, io.Source)]


def _take_row(item: Item, row: PairedInput, role: str | None, record: Record | None) -> None:
    item.listed = row
    is_batched = record is not None and (not record.is_by_hand or bool(record.failure))
    if role is None or role not in row.companions or is_batched:
        return
    companions = dict(row.companions)
    labels = companions.pop(role)
    item.listed = row._replace(companions=companions)
    if isinstance(labels, SegscopeError):
        item.doubt = str(labels)
    else:
        item.given = labels
        item.doubt = ""


def _find_images(paths: Sequence[Path], records: Records, outputs: set[Path]) -> list[io.Source]:
    found = without_outputs(io.find_scans(paths))
    found = [each for each in found if not _is_in(each, outputs, records.out / KEPT)]
    outside = [each for each in found if not _is_in(each, set(), records.out)]
    return outside or found


def _as_a_batch_takes(
    found: list[io.Source],
    paths: Sequence[Path],
    records: Records,
    stored: dict[str, Record],
    method: str,
) -> list[io.Source]:
    """Of BIDS files, those that suit the folder's one method, and any that it has a record of."""
    methods = {method, *(record.method for record in stored.values())} - {""}
    try:
        with noting():
            suited = anatomical_scans(found, paths, methods.pop() if len(methods) == 1 else "")
    except SegscopeError:
        # The folder's labels are listed even if none of the scans suits their method now.
        if not stored:
            raise
        suited = []
    places = {record.source for record in stored.values()}
    passed_over = [each for each in without(found, suited) if records.identity(each) not in places]
    return without(found, passed_over)


def _is_in(source: io.Source, files: set[Path], folder: Path) -> bool:
    path = source.path.resolve()
    return path in files or path.is_relative_to(folder)


def _without_companions(found: list[io.Source]) -> list[io.Source]:
    """Masks and labels among the images are no images, if each belongs to one."""
    found = without_labels(found)
    for role in ("truth", "mask"):
        if marked := marked_as(role, found):
            paired = pair(without(found, marked), marked, role)
            found = without(found, [each for each in paired if isinstance(each, io.Source)])
    return without_segmentations(found)


def _without_partners(
    found: list[io.Source], records: Records, stored: dict[str, Record]
) -> list[io.Source]:
    """Less the T1 scans and the lesions that a batch was given for other inputs."""
    partners = {each.source for record in stored.values() for each in record.partners.values()}
    partners -= {record.source for record in stored.values()}
    return [each for each in found if not partners or records.identity(each) not in partners]


def _pair_labels(
    items: list[Item], sources: list[io.Source], foreign: list[io.Source], stored: dict[str, Record]
) -> None:
    as_references = pair(sources, foreign, "truth")
    unpaired = without(foreign, [each for each in as_references if isinstance(each, io.Source)])
    as_results = pair(sources, unpaired, RESULT)
    n_claims = Counter(each.anchor for each in as_results if isinstance(each, io.Source))
    for item, found, result in zip(items, as_references, as_results, strict=True):
        # `a_lesions` fits both `a_FLAIR` and `a_T1`, but lesions are drawn on the FLAIR.
        is_shared = isinstance(result, io.Source) and n_claims[result.anchor] > 1
        is_own = not is_shared or contrast_named(item.name) == "FLAIR"
        if is_own and not isinstance(found, io.Source | AmbiguousCompanionError):
            found = result
        if isinstance(found, io.Source):
            item.given = found
        elif isinstance(found, AmbiguousCompanionError) and item.name not in stored:
            item.doubt = str(found)


def _recogniser(records: Records, source: io.Source) -> Recogniser:
    size = size_of(source)

    def is_made_from_it(record: Record) -> bool:
        return record.size in (None, size) and record.content == records.content_now(source)

    return is_made_from_it
