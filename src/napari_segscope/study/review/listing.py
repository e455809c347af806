"""Finding the inputs of a review and their labels, without decoding an image.

`stored` holds the folder's records by NAME. A file's role says what it is for, such as "mask", or
"truth" for a reference. A site is one field of view with a file for each channel.
"""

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
from napari_segscope.study.batch.record_fields import Record, size_of, stamp_of
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.state import has_lost_its_input
from napari_segscope.study.folder import without_labels
from napari_segscope.study.review.items import Item

# A list that was written for a batch may have columns for these arrays too.
_FURTHER_COLUMNS = ("scribbles", "superpixels")


def list_items(
    images: Sequence[Path], records: Records, method: str, join_channels: bool | None = None
) -> list[Item]:
    """Return an item for each image, and for each record whose image is gone.

    `method` is the method of the recipe that makes first labels, if there is such a recipe.
    """
    progress.report("Listing the images")
    # A missing path is an error only if it is the only path. Otherwise it is listed as missing.
    if len(images) == 1:
        require_present(images[0])
    stored = records.without_thumbnails()
    outputs = {records.out / output for record in stored.values() for output in record.outputs}
    # The inputs in CSV lists come first, and then the images that were found in folders.
    rows = _rows_of([path for path in images if is_listing(path)], bool(method))
    listed_files = [each for row, _ in rows for each in (row.source, *_files_of(row))]
    paths = [path for path in images if not is_listing(path)]
    found = _find_images(paths, records, outputs)
    unlisted = _without_companions(_without_unsuited(found, paths, records, stored, method))
    unlisted = _without_partners(unlisted, records, stored)
    unlisted = records.with_sites(without(unlisted, listed_files), stored, join_channels)
    sources = [*(row.source for row, _ in rows), *unlisted]
    if not sources and not stored:
        raise SegscopeError("There is no scan or picture among the images.")

    present = io.find_scans(records.out, outlines=True) if records.out.is_dir() else []
    # Foreign files are the files in the labels' folder that are neither outputs nor images.
    foreign = [each for each in present if not _is_in(each, outputs, records.out / KEPT)]
    foreign = without(foreign, sources)
    site_members = [each for site in sources if isinstance(site, Site) for each in site.members]
    foreign = without(foreign, site_members)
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
    unlisted_labels = without(foreign, listed_files)
    if sources and unlisted_labels:
        _pair_labels(items, sources, unlisted_labels, stored)
    for item, (row, role) in zip(items, rows, strict=False):
        _apply_row(item, row, role, stored.get(item.name))

    # A record that matches no image is listed as missing, if its image is really gone.
    unmatched = sorted(stored.keys() - names)
    if unmatched:
        places = {records.identity(source) for source in sources}
        for name in unmatched:
            if has_lost_its_input(records, stored[name], places):
                items.append(Item(name, None))
    for item in items:
        item.refresh(records, stored.get(item.name))
    return items


def _rows_of(tables: Sequence[Path], has_recipe: bool) -> list[tuple[PairedInput, str | None]]:
    """Return the inputs of CSV lists, each with the role of the file that holds its labels.

    With a recipe, a mask limits where the recipe works, and a reference scores it. Without a
    recipe, the reference or the mask is what gets reviewed.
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


def _apply_row(item: Item, row: PairedInput, role: str | None, record: Record | None) -> None:
    """Give an item the files in its row. The file in `role` becomes the item's labels."""
    item.listed = row
    is_batched = record is not None and (not record.is_by_hand or bool(record.failure))
    if role is None or role not in row.companions or is_batched:
        return
    companions = dict(row.companions)
    labels = companions.pop(role)
    item.listed = row._replace(companions=companions)
    if isinstance(labels, SegscopeError):
        item.listing_error = str(labels)
    else:
        item.given = labels
        item.listing_error = ""


def _find_images(paths: Sequence[Path], records: Records, outputs: set[Path]) -> list[io.Source]:
    """Find the images under some paths, preferring those outside the labels' folder."""
    found = without_outputs(io.find_scans(paths))
    found = [each for each in found if not _is_in(each, outputs, records.out / KEPT)]
    outside = [each for each in found if not _is_in(each, set(), records.out)]
    return outside or found


def _without_unsuited(
    found: list[io.Source],
    paths: Sequence[Path],
    records: Records,
    stored: dict[str, Record],
    method: str,
) -> list[io.Source]:
    """Drop the BIDS files that do not suit the folder's method, unless they have a record."""
    methods = {method, *(record.method for record in stored.values())} - {""}
    only_method = methods.pop() if len(methods) == 1 else ""
    try:
        with noting():
            suited = anatomical_scans(found, paths, only_method)
    except SegscopeError:
        # The folder's labels are listed even if none of the scans suits their method now.
        if not stored:
            raise
        suited = []
    places = {record.source for record in stored.values()}
    passed_over = [each for each in without(found, suited) if records.identity(each) not in places]
    return without(found, passed_over)


def _is_in(source: io.Source, files: set[Path], folder: Path) -> bool:
    """Return whether a source is one of the files, or lies inside the folder."""
    path = source.path.resolve()
    return path in files or path.is_relative_to(folder)


def _without_companions(found: list[io.Source]) -> list[io.Source]:
    """Drop the masks and labels that belong to one of the images."""
    found = without_labels(found)
    for role in ("truth", "mask"):
        marked = marked_as(role, found)
        if marked:
            paired = pair(without(found, marked), marked, role)
            found = without(found, [each for each in paired if isinstance(each, io.Source)])
    return without_segmentations(found)


def _without_partners(
    found: list[io.Source], records: Records, stored: dict[str, Record]
) -> list[io.Source]:
    """Drop the T1 scans and the lesions that a batch was given for other inputs."""
    partners = {each.source for record in stored.values() for each in record.partners.values()}
    partners -= {record.source for record in stored.values()}
    return [each for each in found if not partners or records.identity(each) not in partners]


def _pair_labels(
    items: list[Item], sources: list[io.Source], foreign: list[io.Source], stored: dict[str, Record]
) -> None:
    """Give each item the labels that another program made for it, found by their names."""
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
            item.listing_error = str(found)


def _recogniser(records: Records, source: io.Source) -> Recogniser:
    """Return a test of whether a record was made from this source's content."""
    size = size_of(source)

    def is_made_from_it(record: Record) -> bool:
        return record.size in (None, size) and record.content == records.content_now(source)

    return is_made_from_it
