"""Finding the cases of a study, and the file that each method has for each case."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_segscope import catalog, io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import note
from napari_segscope.study.batch.inputs import records_above
from napari_segscope.study.batch.pairing import pair
from napari_segscope.study.batch.state import content_in_place, state_or_broken
from napari_segscope.study.cases import (
    case_names,
    folder_names,
    images_for,
    images_of,
    labels_in,
    listed,
    note_unpaired,
    pair_labels,
)

_CLUSTERING_METHODS = {each.name for each in catalog.METHODS if each.gives is Kind.CLASSES}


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
    methods: Sequence[Path], truths: Sequence[Path], images: Path | None, masks: Path | None
) -> list[Case]:
    """Make a case of each file of the first reference or, without one, of each image."""
    if not methods:
        raise SegscopeError("Choose at least one folder of labels to score.")
    if not truths and images is None:
        raise SegscopeError("There is nothing to score against; give a reference or the images.")
    references = [labels_in(folder) for folder in truths]
    results = dict(zip(folder_names(methods), map(labels_in, methods), strict=True))
    all_labels = [each for group in (*references, *results.values()) for each in group]
    found_images = [] if images is None else images_for(images, all_labels)
    anchors = references[0] if references else found_images
    what = "reference" if references else "image"

    labels = {}
    for method, files in results.items():
        labels[method] = pair_labels(anchors, files)
        _require_some(labels[method], method, files, anchors)
        note_unpaired(method, files, labels[method], what)
    further = []
    for folder, files in zip(truths[1:], references[1:], strict=True):
        further.append(pair_labels(anchors, files))
        _require_some(further[-1], folder.name, files, anchors)
    own_images = images_of(anchors, found_images) if references else list(found_images)
    own_masks = _masks_of(anchors, own_images, masks)

    cases = []
    for index, name in enumerate(case_names(anchors)):
        own = [anchors[index], *(each[index] for each in further)] if references else []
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
    if images is not None:
        cases = _only_those_with(cases, "image")
    if masks is not None:
        cases = _only_those_with(cases, "mask")
    return cases


def _require_some(
    paired: Sequence[object], title: str, files: list[io.Source], anchors: list[io.Source]
) -> None:
    if not any(isinstance(each, io.Source) for each in paired):
        raise SegscopeError(
            f"No file in {title} pairs with a case by its name: it has {files[0].name}, and the "
            f"cases are named like {anchors[0].name}."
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


def methods_with_arbitrary_ids(cases: Sequence[Case]) -> set[str]:
    """Name the methods whose labels a batch made by clustering, so that their ids mean nothing."""
    methods = set()
    for method in cases[0].labels:
        for records in records_above(_files_of(method, cases)):
            stored = records.without_thumbnails().values()
            if any(each.method in _CLUSTERING_METHODS and not each.is_by_hand for each in stored):
                methods.add(method)
    return methods


def note_outdated(cases: Sequence[Case]) -> None:
    """Tell the user of a batch's labels that are no longer simply what the method made."""
    for method in cases[0].labels:
        files = _files_of(method, cases)
        paths = {each.path.resolve() for each in files}
        doubtful = []
        for records in records_above(files):
            for name, record in records.without_thumbnails().items():
                if records.out / record.output not in paths:
                    continue
                content = content_in_place(records, record)
                state = state_or_broken(records, name, record, content)
                if state.status in ("failed", "changed"):
                    doubtful.append(name)
        if doubtful:
            note(
                f"In {method}, the image has changed or the last run has failed since these labels "
                f"were made: {listed(doubtful)}."
            )


def _files_of(method: str, cases: Sequence[Case]) -> list[io.Source]:
    files = [case.labels[method] for case in cases]
    return [each for each in files if isinstance(each, io.Source)]
