"""Finding which files of several annotators show the same image.

One image with its files is a case. Files are paired by their names.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.io.dicom.series import Series
from napari_segscope.io.errors import require_present
from napari_segscope.io.inference import COMPANION_ROLES, CONTRAST_WORDS, word_pattern, words_for
from napari_segscope.study.batch.inputs import without
from napari_segscope.study.batch.naming import as_text
from napari_segscope.study.batch.pairing import given_name
from napari_segscope.study.cases import (
    folder_names,
    images_for,
    images_of,
    is_folder_of_cases,
    labels_in,
    pair_labels,
)

_LABEL_WORDS = word_pattern(words_for(*COMPANION_ROLES))
_SEPARATORS = "_-. "
# An ending that starts with a digit, such as the `_2` of `visit_2`, identifies the case.
_LAST_WORD = re.compile(r"[_\-. ]+([^\W\d_][^\W_]*)$")


@dataclass
class AnnotatedCase:
    """One image, with the file of each annotator who labelled it."""

    stem: Path
    """The path of the case's results in the output folder, without an ending.

    It mirrors the path of the case's first file. Its last part is "_" if only a folder names the
    case, as for `p1/mask.nii`.
    """
    files: dict[str, io.Source]
    image: io.Source | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The name of the case in the tables."""
        return self.stem.as_posix().removesuffix("/_")

    def output(self, role: str, suffix: str) -> Path:
        """Return the path of the "labels" or the "disagreement", relative to the output folder."""
        name = role if self.stem.name == "_" else f"{self.stem.name}_{role}"
        return self.stem.with_name(name + suffix)


def find_cases(
    annotators: Sequence[Path], images: Path | None = None
) -> tuple[list[str], list[AnnotatedCase]]:
    """Name the annotators, and list every case that any of them has.

    Each annotator is a folder or else, for a single case, a file.
    """
    if len(annotators) < 2:
        raise SegscopeError("Give a folder or a file for each of two or more annotators.")
    for path in annotators:
        require_present(path)
    names = _annotator_names(annotators)
    if any(map(is_folder_of_cases, annotators)):
        cases = _cases_of_folders(dict(zip(names, annotators, strict=True)))
    else:
        sources = [labels_in(path)[0] for path in annotators]
        files = dict(zip(names, sources, strict=True))
        cases = [AnnotatedCase(Path(_shared_start(sources)), files)]
    if images is not None:
        _pair_images(cases, images)
    for case in cases:
        # Review finds the labels of a DICOM series by the name of that series.
        if isinstance(case.image, Series):
            case.stem = Path(case.image.name)
    _number_duplicate_names(cases)
    return names, cases


def _annotator_names(paths: Sequence[Path]) -> list[str]:
    if len({path.resolve() for path in paths}) < len(paths):
        raise SegscopeError("One annotator is given twice; give each once.")
    stems = [as_text(formats.stem_of(path)) for path in paths]
    are_files = all(path.is_file() for path in paths)
    if are_files and any(map(formats.is_dicom_file, paths)):
        # A DICOM file may be named after its patient.
        return [f"annotator {number}" for number in range(1, len(paths) + 1)]
    return stems if are_files and len(set(stems)) == len(stems) else folder_names(paths)


def _shared_start(sources: Sequence[io.Source]) -> str:
    """Name a single case by the words with which all of its files start."""
    words = [re.findall(r"[^_\-. ]+[_\-. ]*", f"{each.name}_") for each in sources]
    shared = takewhile(lambda own: len(set(own)) == 1, zip(*words, strict=False))
    return _without_label_words("".join(own[0] for own in shared)) or "consensus"


def _cases_of_folders(folders: dict[str, Path]) -> list[AnnotatedCase]:
    """Pair each annotator's files with the cases so far. A file left over starts a new case."""
    for folder in folders.values():
        if folder.is_file():
            raise SegscopeError(
                f"{folder.name} is a file among folders; give a folder for every annotator."
            )
    files = {annotator: labels_in(folder) for annotator, folder in folders.items()}
    cases: list[AnnotatedCase] = []
    # Each group holds the cases that one annotator added, and that annotator's files for them.
    groups: list[tuple[list[AnnotatedCase], list[io.Source]]] = []
    for annotator, folder in folders.items():
        others = [each for name in folders if name != annotator for each in files[name]]
        left = _without_own_ending(files[annotator], annotator, others)
        for earlier_cases, first_files in groups:
            paired = pair_labels(first_files, left)
            for case, found in zip(earlier_cases, paired, strict=True):
                if isinstance(found, io.Source):
                    case.files[annotator] = found
                elif found is not None:
                    case.warnings.append(f"Among the files of {annotator}: {found}")
            left = without(left, [each for each in paired if isinstance(each, io.Source)])
        if left:
            new_cases = [AnnotatedCase(_stem_of(each, folder), {annotator: each}) for each in left]
            groups.append((new_cases, left))
            cases += new_cases
    if all(len(case.files) < 2 for case in cases):
        raise SegscopeError(
            "No two annotators have files whose names fit; name each case alike in every folder."
        )
    return cases


def _without_own_ending(
    sources: list[io.Source], annotator: str, others: Sequence[io.Source]
) -> list[io.Source]:
    """Drop a word such as `anna` or `rater2` that ends all of one annotator's names."""
    if any(isinstance(each, Series) for each in sources):
        return sources
    names = [_without_label_words(given_name(each)) for each in sources]
    endings = {found[1] if found else "" for found in map(_LAST_WORD.search, names)}
    ending = endings.pop()
    if endings or not ending or CONTRAST_WORDS.fullmatch(ending):
        return sources
    # If an annotator has only one file, its last word may name the case instead.
    names_the_annotator = len(sources) > 1 or ending.casefold() == annotator.casefold()
    is_shared = any(word_pattern(re.escape(ending)).search(each.name) for each in others)
    if is_shared or not names_the_annotator:
        return sources
    return [
        replace(each, name=_LAST_WORD.sub("", name))
        for each, name in zip(sources, names, strict=True)
    ]


def _stem_of(source: io.Source, folder: Path) -> Path:
    if isinstance(source, Series):
        # The folders above a DICOM file often name the patient.
        return Path(source.name)
    name = _without_label_words(given_name(source))
    inner = source.path.parent.relative_to(folder.absolute()) if source.path != folder else Path()
    if not name and not inner.parts:
        name = "consensus"
    return Path(as_text(str(inner)), name or "_")


def _without_label_words(name: str) -> str:
    """Drop `mask`, `labels` and their like from both ends of a name."""
    name = as_text(name).strip(_SEPARATORS)
    for found in _LABEL_WORDS.finditer(name):
        if found.start() == 0 or found.end() == len(name):
            return _without_label_words(name[: found.start()] + name[found.end() :])
    return name


def _number_duplicate_names(cases: list[AnnotatedCase]) -> None:
    """Give each case a file of its own, also where the disk ignores capitals."""
    wanted = {case.name.casefold() for case in cases}
    taken = set()
    for case in cases:
        stem = case.stem
        number = 1
        while case.name.casefold() in taken or (number > 1 and case.name.casefold() in wanted):
            number += 1
            case.stem = stem.with_name(f"{stem.name}_{number}".lstrip("_"))
        taken.add(case.name.casefold())


def _pair_images(cases: list[AnnotatedCase], path: Path) -> None:
    require_present(path)
    files = [each for case in cases for each in case.files.values()]
    images = images_for(path, files) if is_folder_of_cases(path) else io.find_scans(path)
    if len(cases) == len(images) == 1:
        cases[0].image = images[0]
        return
    first_files = [next(iter(case.files.values())) for case in cases]
    for case, image in zip(cases, images_of(first_files, images), strict=True):
        case.image = image
        if image is None:
            case.warnings.append("No image has a name that fits it.")
