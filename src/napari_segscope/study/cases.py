"""Folders of labels as the cases of a study, paired by name as a batch pairs its files.

A case is one image of a study, with the files of labels that belong to it. The role "truth" is that
of a reference. A DICOM SEG is a file of labels that names the series that it belongs to.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.masks import is_soft_mask
from napari_segscope.core.notes import note
from napari_segscope.io import formats
from napari_segscope.io.dicom.series import Series
from napari_segscope.io.digests import digest_of_files
from napari_segscope.io.errors import require_present
from napari_segscope.io.file_source import OutlineSource
from napari_segscope.io.inference import (
    COMPANION_ROLES,
    Role,
    contrast_named,
    is_named_as,
    words_for,
)
from napari_segscope.metrics.foreground import WHITE
from napari_segscope.study.batch.inputs import (
    is_segmentation,
    records_above,
    without,
    without_outputs,
    without_segmentations,
)
from napari_segscope.study.batch.naming import as_text, distinct_names
from napari_segscope.study.batch.pairing import RESULT, AmbiguousCompanionError, marked_as, pair
from napari_segscope.study.batch.partners import origins_of
from napari_segscope.study.batch.state import content_in_place, state_or_broken
from napari_segscope.study.folder import holds_labels, images_among

Partner = io.Source | AmbiguousCompanionError | None
"""A case's file of labels, the reason why none could be chosen, or None if it has none."""

# A sentence lists this many names, and counts the rest.
_NAMES_LISTED = 5
_LABEL_WORDS = words_for(*COMPANION_ROLES)
_LABEL_AFFIX = re.compile(rf"^(?:{_LABEL_WORDS})[_\-. ]|[_\-. ](?:{_LABEL_WORDS})$", re.IGNORECASE)
# A consensus has a map of the disagreement beside each file of labels.
_DISAGREEMENT = re.compile(r"(.*_)?disagreement")


def is_folder_of_cases(path: Path) -> bool:
    """Return whether a path is a folder of images, and not one OME-Zarr or DICOM series."""
    if not path.is_dir() or formats.is_zarr(path):
        return False
    found = without_segmentations(io.find_scans(path, outlines=True))
    return len(found) != 1 or not isinstance(found[0], Series)


def folder_names(folders: Sequence[Path]) -> list[str]:
    """Name each folder, with as many of its parents as tell it from the others.

    A last name that all of them share is left out, since it may be a patient's.
    """
    parts = [folder.expanduser().resolve().parts for folder in folders]
    if len(set(parts)) < len(parts):
        raise SegscopeError("One folder is given twice; give each once.")
    while len(parts) > 1 and len({own[-1] for own in parts}) == 1:
        parts = [own[:-1] for own in parts]
    names = []
    for own in parts:
        depth = 1
        while sum(other[-depth:] == own[-depth:] for other in parts) > 1:
            depth += 1
        names.append(as_text("/".join(own[-depth:])))
    return names


def labels_in(folder: Path, role: str = "truth") -> list[io.Source]:
    """List the label files of a folder, which may also hold images or be the output of a batch."""
    require_present(folder)
    found = [each for each in io.find_scans(folder, outlines=True) if not _is_illustration(each)]
    found = _without_exported_outlines(_without_further_results(found))
    marked = marked_as(role, found)
    if marked:
        others = without(found, marked)
        # A file with a plain name is a case too, if it holds labels and no marked file is its own.
        partners = pair(others, marked, role) if others else []
        for other, partner in zip(others, partners, strict=True):
            if not isinstance(partner, io.Source | AmbiguousCompanionError) and holds_labels(other):
                marked.append(other)
            elif role == "truth" and isinstance(partner, io.Source) and _is_mask_of(partner, other):
                marked = [*without(marked, [partner]), other]
        # Only the marked files stay, in their original order.
        unmarked = without(found, marked)
        found = without(found, unmarked)
    if not found:
        raise SegscopeError(f"There are no labels in {folder.name}; choose another folder.")
    return found


def _is_mask_of(marked: io.Source, other: io.Source) -> bool:
    """Return whether `other` holds the labels, as `p1_lesions` does beside `p1_brainmask`."""
    if is_named_as(marked.name, Role.LABELS, Role.REFERENCE, Role.FINDING):
        return False
    # An image may look like labels, so its name is trusted first.
    is_named_as_image = is_named_as(other.name, Role.IMAGE) or contrast_named(other.name)
    if is_named_as_image or other.name in marked.name:
        return False
    return is_named_as(marked.name, Role.MASK) and holds_labels(other)


def _is_illustration(source: io.Source) -> bool:
    """Return whether a file is a figure or a map of disagreement, as a study's results hold."""
    path = source.path
    if path.suffix == ".png" and path.with_suffix(".svg").exists():
        return any(any(folder.glob("*report.html")) for folder in path.parents[:2])
    return bool(_DISAGREEMENT.fullmatch(source.name))


def _without_further_results(sources: list[io.Source]) -> list[io.Source]:
    """Drop what a batch keeps beside its labels, such as the nuclei of cells."""
    further = set()
    for records in records_above(sources):
        main = {records.out / record.output for record in records.without_thumbnails().values()}
        further |= records.outputs() - main
    return [each for each in sources if each.path.resolve() not in further]


def _without_exported_outlines(sources: list[io.Source]) -> list[io.Source]:
    """Drop outlines that lie beside a label image of the same name."""
    pixels = [each for each in sources if not isinstance(each, OutlineSource)]
    places = {(each.path.parent, each.name) for each in pixels}
    outlines = without(sources, pixels)
    return without(sources, [each for each in outlines if (each.path.parent, each.name) in places])


def images_for(folder: Path, labels: Sequence[io.Source] = ()) -> list[io.Source]:
    """List the images of a folder, which may also hold these labels."""
    require_present(folder)
    found = without(without_outputs(io.find_scans(folder)), list(labels))
    images = images_among(without_segmentations(found), folder) if found else []
    if not images:
        raise SegscopeError(f"There are no images in {folder.name}; choose another folder.")
    return images


def images_of(labels: Sequence[io.Source], images: Sequence[io.Source]) -> list[io.Source | None]:
    """Find the image of each file of labels, or None if there is none.

    That is the image that a batch made the labels from, or else the one whose name fits. Of
    several that fit, such as a T1 and a FLAIR, it is the first.
    """
    if not images:
        return [None] * len(labels)
    by_anchor = {image.anchor: image for image in images}
    by_name: dict[Path, io.Source] = {}
    for role in ("truth", RESULT):
        for image, found in zip(images, pair(images, labels, role), strict=True):
            if isinstance(found, io.Source) and not _are_of_other_series(image, found):
                by_name.setdefault(found.anchor, image)
    return [
        by_anchor.get(origin.anchor) or by_name.get(each.anchor)
        for each, origin in zip(labels, origins_of(labels), strict=True)
    ]


def pair_labels(cases: Sequence[io.Source], labels: Sequence[io.Source]) -> list[Partner]:
    """Find the one file among `labels` that belongs to each case, or None if there is none.

    A case is a reference or an image. Either name may be the longer one: the reference `a_label`
    pairs with `a_FLAIR_labels`, and the image `a_FLAIR` with `a_label`. A DICOM SEG goes by the
    series that it labels, whatever its name.
    """
    paired = _pair_by_name(cases, labels)
    labels_of_series = defaultdict(list)
    for each in labels:
        labels_of_series[_series_of(each)].append(each)
    n_cases_of_series = Counter(map(_series_of, cases))
    for index, case in enumerate(cases):
        series = _series_of(case)
        found = paired[index]
        if series and len(labels_of_series[series]) == n_cases_of_series[series] == 1:
            paired[index] = labels_of_series[series][0]
        elif isinstance(found, io.Source) and _are_of_other_series(case, found):
            paired[index] = None
    return _without_shared(paired)


def _series_of(source: io.Source) -> frozenset[str]:
    """Return the UID of a DICOM series or, for a SEG, those of the series that it labels."""
    if not isinstance(source, Series):
        return frozenset()
    return frozenset([source.uid] if source.segmented_uids is None else source.segmented_uids)


def _are_of_other_series(first: io.Source, second: io.Source) -> bool:
    """Return whether the DICOM headers of two files show that they belong to different scans."""
    if not (is_segmentation(first) or is_segmentation(second)):
        return False
    own = _series_of(first)
    other = _series_of(second)
    return bool(own and other and own.isdisjoint(other))


def _pair_by_name(cases: Sequence[io.Source], labels: Sequence[io.Source]) -> list[Partner]:
    namesakes = defaultdict(list)
    for each in labels:
        namesakes[each.name].append(each)
    n_cases_named = Counter(case.name for case in cases)
    paired: list[Partner] = []
    for case, found in zip(cases, pair(cases, labels, RESULT), strict=True):
        is_ambiguous = isinstance(found, AmbiguousCompanionError)
        if is_ambiguous and len(namesakes[case.name]) == n_cases_named[case.name] == 1:
            # Pairing ignores punctuation and capitals, which may be all that tells cases apart.
            paired.append(namesakes[case.name][0])
        elif is_ambiguous:
            paired.append(AmbiguousCompanionError("Several files fit its name."))
        else:
            paired.append(found if isinstance(found, io.Source) else None)
    unused = without(list(labels), [each for each in paired if isinstance(each, io.Source)])
    for index, claimants in _labels_by_case(cases, unused).items():
        if paired[index] is None:
            is_clear = len(claimants) == 1
            paired[index] = (
                claimants[0] if is_clear else AmbiguousCompanionError("Several files fit its name.")
            )
    return paired


def _without_shared(paired: list[Partner]) -> list[Partner]:
    """Refuse a file that was paired with several cases."""
    uses = Counter(each.anchor for each in paired if isinstance(each, io.Source))
    for index, each in enumerate(paired):
        if isinstance(each, io.Source) and uses[each.anchor] > 1:
            paired[index] = AmbiguousCompanionError(
                "The file that fits its name also fits another case."
            )
    return paired


def _labels_by_case(
    cases: Sequence[io.Source], labels: list[io.Source]
) -> dict[int, list[io.Source]]:
    """Pair labels with cases from the labels' side, and group the labels by their case's index."""
    if not labels:
        return {}
    index_of = {case.anchor: index for index, case in enumerate(cases)}
    # The scan that a batch labelled pairs better than its output, whose name may be withheld.
    origins = origins_of(labels)
    claims: dict[int, list[io.Source]] = {}
    for each, origin, found in zip(labels, origins, pair(origins, cases, "truth"), strict=True):
        case = origin if origin.anchor in index_of else found
        if isinstance(case, io.Source):
            claims.setdefault(index_of[case.anchor], []).append(each)
    return claims


def note_unpaired(
    title: str, files: Sequence[io.Source], paired: Sequence[object], lacking: str
) -> None:
    """Tell the user of the files that pairing has left over.

    `title` names their folder, and `lacking` names what they found no match with, such as "image".
    """
    unused = without(list(files), [each for each in paired if isinstance(each, io.Source)])
    if unused:
        names = listed([each.name for each in unused])
        note(f"Not used, since they pair with no {lacking} by name: {names} in {title}.")


def remarks_on_history(title: str, files: Sequence[io.Source]) -> list[str]:
    """Return a sentence for each kind of doubt: labels that are outdated, rejected or edited."""
    paths = {each.path.resolve() for each in files}
    names = defaultdict(list)
    for records in records_above(files):
        for name, record in records.without_thumbnails().items():
            path = records.out / record.output
            if path not in paths:
                continue
            state = state_or_broken(records, name, record, content_in_place(records, record))
            if state.problem in ("failed", "changed"):
                names["their image has changed or their last run has failed"].append(name)
            if state.verdict.status in ("rejected", "flagged"):
                names[f"they were {state.verdict.status} in Review"].append(name)
            is_of_method = bool(record.method and record.written)
            if state.verdict.is_edited or (
                is_of_method and record.written != digest_of_files([path])
            ):
                names["they were corrected after they were made"].append(name)
    return [
        f"In {title}, these labels count as they are, although {reason}: {listed(each)}."
        for reason, each in names.items()
    ]


def read_labels(source: io.Source) -> io.Scan:
    """Read a case's labels. The greys at the soft edge of a black and white mask are no classes."""
    scan = source.read()
    pixels = scan.data
    could_be_soft = isinstance(pixels, np.ndarray) and pixels.dtype == np.uint8
    if not could_be_soft or scan.classes or pixels.max(initial=0) < WHITE:
        return scan
    if not is_soft_mask(*np.unique(pixels, return_counts=True)):
        return scan
    note("A mask with soft edges was cut at half of white.")
    mask = (pixels > WHITE // 2) * np.uint8(WHITE)
    return replace(scan, data=mask, label_kind=None)


def case_names(cases: Sequence[io.Source]) -> list[str]:
    """Name each case after its file, without a word such as `label` at either end."""
    names = distinct_names(cases)
    stems = [without_label_word(name) for name in names]
    return stems if all(stems) and len(set(stems)) == len(stems) else names


def without_label_word(name: str) -> str:
    """Drop a word such as `label` from either end of a name."""
    return _LABEL_AFFIX.sub("", name)


def listed(names: Sequence[str]) -> str:
    """Join the first few names, and count the rest."""
    text = ", ".join(names[:_NAMES_LISTED])
    n_more = len(names) - _NAMES_LISTED
    return f"{text} and {n_more:,} more" if n_more > 0 else text


def require_outside(out: Path, folders: Sequence[Path]) -> None:
    """Refuse an output folder inside an input, where a later run would read figures as cases."""
    for folder in folders:
        if out.expanduser().resolve().is_relative_to(folder.expanduser().resolve()):
            raise SegscopeError(
                f"The results cannot go into {folder.resolve().name}, which is an input; choose a "
                "folder outside it."
            )
