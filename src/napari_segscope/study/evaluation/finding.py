"""Finding the cases of a study, and the file that each method has for each case.

A case is one image of the study, and a method is one folder of labels. A case's anchor is the file
to which its other files are paired: its first reference or, without one, its image.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_segscope import catalog, io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import note
from napari_segscope.study.batch.inputs import is_segmentation, records_above, without
from napari_segscope.study.batch.pairing import pair
from napari_segscope.study.cases import (
    Partner,
    case_names,
    folder_names,
    images_for,
    images_of,
    labels_in,
    listed,
    note_unpaired,
    pair_labels,
    remarks_on_history,
    without_label_word,
)

_CLUSTERING_METHODS = {each.name for each in catalog.METHODS if each.gives is Kind.CLASSES}
# An ending that starts with a digit, such as the `_2` of `visit_2`, names another image.
_BEFORE_A_WORD = re.compile(r"[_\-. ]+(?=[^\W\d_])")


@dataclass(frozen=True)
class Case:
    """The files of one image of a study."""

    name: str
    labels: dict[str, io.Source | SegscopeError | None]
    """For each method its file, the reason why none could be chosen, or None if it has none."""
    references: list[io.Source]
    image: io.Source | None
    mask: io.Source | None

    @property
    def sources(self) -> list[io.Source]:
        """All the files of the case."""
        given = (*self.labels.values(), *self.references, self.image, self.mask)
        return [each for each in given if isinstance(each, io.Source)]


def find_cases(
    methods: Sequence[Path],
    truths: Sequence[Path],
    images: Path | None,
    masks: Path | None,
    *,
    needs_images: bool,
) -> list[Case]:
    """Make a case of each file of the first reference or, without one, of each image.

    A case that lacks its image is left out if a score `needs_images`, or if no method has it.
    """
    if not methods:
        raise SegscopeError("Choose at least one folder of labels to score.")
    if not truths and images is None:
        raise SegscopeError("There is nothing to score against; give a reference or the images.")
    references = [labels_in(folder) for folder in truths]
    results = dict(zip(folder_names(methods), map(labels_in, methods), strict=True))
    all_labels = [each for group in (*references, *results.values()) for each in group]
    found_images = [] if images is None else images_for(images, all_labels)
    anchors = references[0] if references else found_images
    anchor_role = "reference" if references else "image"

    own_images = images_of(anchors, found_images) if references else list(found_images)

    def pair_folder(title: str, files: list[io.Source]) -> list[Partner]:
        paired = _pair_with_cases(anchors, own_images, files)
        _require_some(paired, title, files, anchors)
        note_unpaired(title, files, paired, anchor_role)
        _note_history(title, [each for each in paired if isinstance(each, io.Source)])
        return paired

    labels = {method: pair_folder(method, files) for method, files in results.items()}
    further_references = []
    for folder, files in zip(truths[1:], references[1:], strict=True):
        further_references.append(pair_folder(folder.name, files))
    if references:
        _note_history(truths[0].name, anchors)
    own_masks = _masks_of(anchors, own_images, masks)

    cases = []
    for index, name in enumerate(case_names(anchors)):
        own = [anchors[index], *(each[index] for each in further_references)] if references else []
        case = Case(
            name,
            {method: paired[index] for method, paired in labels.items()},
            [each for each in own if isinstance(each, io.Source)],
            own_images[index],
            own_masks[index],
        )
        cases.append(case)
    short = [case.name for case in cases if len(case.references) < len(truths)]
    if short:
        note(f"Scored against fewer than {len(truths)} references: {listed(short)}.")
    if needs_images:
        cases = _only_those_with(cases, "image")
    elif images is not None:
        cases = _only_those_attempted(cases)
    elif references:
        _require_one_set_of_references(cases, truths[0])
    if masks is not None:
        cases = _only_those_with(cases, "mask")
    return cases


def _require_one_set_of_references(cases: Sequence[Case], folder: Path) -> None:
    """Refuse a second set of labels of the same images, as `p1_seg_v2` is beside `p1_seg`.

    Each of its files would be a case that every method has missed, and get the worst score. Such a
    set is recognised by an ending that extends other cases' names, and that no method has.
    """
    references = [case.references[0] for case in cases]
    by_stem = {(each.path.parent, without_label_word(each.name)): each for each in references}
    suspects: dict[str, tuple[io.Source, io.Source]] = {}
    labelled_endings = set()
    for case, reference in zip(cases, references, strict=True):
        for separator in _BEFORE_A_WORD.finditer(reference.name):
            other = by_stem.get((reference.path.parent, reference.name[: separator.start()]))
            if other is None or other is reference:
                continue
            ending = reference.name[separator.end() :]
            suspects.setdefault(ending, (other, reference))
            if any(case.labels.values()):
                labelled_endings.add(ending)
    for ending, (other, reference) in suspects.items():
        if ending not in labelled_endings:
            raise SegscopeError(
                f"{folder.name} seems to hold two sets of labels, such as {other.name} and "
                f"{reference.name}; give each set a folder of its own or, if they are of "
                "different images, give the images too."
            )


def _pair_with_cases(
    anchors: list[io.Source], images: Sequence[io.Source | None], files: list[io.Source]
) -> list[Partner]:
    """Pair files with the cases or, failing that, with the cases' images.

    Only the image links a DICOM SEG to labels that are named after their series.
    """
    paired = pair_labels(anchors, files)
    unused = without(files, [each for each in paired if isinstance(each, io.Source)])
    known = {index: image for index, image in enumerate(images) if image is not None}
    if unused and known:
        for index, found in zip(known, pair_labels(list(known.values()), unused), strict=True):
            if paired[index] is None:
                paired[index] = found
    return paired


def _note_history(title: str, files: list[io.Source]) -> None:
    for remark in remarks_on_history(title, files):
        note(remark)


def _require_some(
    paired: Sequence[object], title: str, files: list[io.Source], anchors: list[io.Source]
) -> None:
    """Refuse a folder in which no file pairs with any case."""
    if not any(isinstance(each, io.Source) for each in paired):
        has_segmentations = any(map(is_segmentation, [*files, *anchors]))
        advice = " Give the images too, if you have not." if has_segmentations else ""
        raise SegscopeError(
            f"No file in {title} pairs with a case by its name: it has {files[0].name}, and the "
            f"cases are named like {anchors[0].name}.{advice}"
        )


def _masks_of(
    anchors: list[io.Source], images: Sequence[io.Source | None], folder: Path | None
) -> list[io.Source | None]:
    if folder is None:
        return [None] * len(anchors)
    masks = labels_in(folder, "mask")
    if folder.is_file():
        # One mask serves every case, as for images in a template's space.
        return [masks[0]] * len(anchors)
    named = [image or anchor for image, anchor in zip(images, anchors, strict=True)]
    return [each if isinstance(each, io.Source) else None for each in pair(named, masks, "mask")]


def _only_those_with(cases: list[Case], role: str) -> list[Case]:
    """Leave out, for every method alike, the cases that lack their image or their mask."""
    lacking = [case.name for case in cases if getattr(case, role) is None]
    if len(lacking) == len(cases):
        raise SegscopeError(f"No {role} has a name that fits a case, such as {lacking[0]}.")
    if lacking:
        note(f"Left out for every method, since no {role} has a name that fits: {listed(lacking)}.")
    return [case for case in cases if getattr(case, role) is not None]


def _only_those_attempted(cases: list[Case]) -> list[Case]:
    """Keep the cases that have an image, or labels from at least one method."""
    kept = []
    left_out = []
    for case in cases:
        if case.image or any(case.labels.values()):
            kept.append(case)
        else:
            left_out.append(case.name)
    if left_out:
        note(f"Left out, since they have no image and no method has them: {listed(left_out)}.")
    imageless = [case.name for case in kept if case.image is None]
    if imageless:
        note(f"Scored without an image, since none has a name that fits: {listed(imageless)}.")
    return kept


def methods_with_arbitrary_ids(cases: Sequence[Case]) -> set[str]:
    """Name the methods whose labels a batch made by clustering, so that their ids mean nothing."""
    methods = set()
    for method in cases[0].labels:
        for records in records_above(_files_of(method, cases)):
            stored = records.without_thumbnails().values()
            if any(each.method in _CLUSTERING_METHODS and not each.is_by_hand for each in stored):
                methods.add(method)
    return methods


def _files_of(method: str, cases: Sequence[Case]) -> list[io.Source]:
    files = [case.labels[method] for case in cases]
    return [each for each in files if isinstance(each, io.Source)]
