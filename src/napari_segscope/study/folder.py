"""Finding the images in a folder that also holds labels, and choosing a folder for results."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.folders import can_write_in
from napari_segscope.core.notes import noting
from napari_segscope.io.formats import natural_order
from napari_segscope.io.inference import CONTRAST_WORDS, is_label_image
from napari_segscope.io.search import is_readable
from napari_segscope.io.sites import joined_sites
from napari_segscope.study.anatomical import anatomical_scans


def without_labels(
    sources: Sequence[io.Source], beside: Sequence[io.Source] = ()
) -> list[io.Source]:
    """Drop the files that hold labels and are named after an image, like `a_seg` beside `a`.

    The image may also be one of the sources in `beside`, and its name may end in a contrast, like
    `a_FLAIR`. Only one file is read for each ending, such as `_seg`.
    """
    names = {(each.path.parent, each.name) for each in (*sources, *beside)}
    names_and_stems = names | {(folder, _without_contrast(name)) for folder, name in names}
    endings = defaultdict(list)
    for each in sources:
        # A name can be cut at each separator that is followed by a letter.
        cuts = [found.start() for found in re.finditer(r"[_\-. ](?=[^\W\d_])", each.name)]
        images = names_and_stems if _without_contrast(each.name) == each.name else names
        fitting_cuts = [cut for cut in cuts if (each.path.parent, each.name[:cut]) in images]
        if fitting_cuts:
            ending = each.name[fitting_cuts[-1] :]
            endings[ending].append(each)
    labels: set[int] = set()
    for group in endings.values():
        if holds_labels(group[0]):
            labels.update(id(each) for each in group)
    return [each for each in sources if id(each) not in labels]


def _without_contrast(name: str) -> str:
    """Remove a contrast from the end of a name, so that `a_FLAIR` becomes `a`."""
    return re.sub(rf"[_\-. ]{CONTRAST_WORDS.pattern}$", "", name, flags=re.IGNORECASE)


def holds_labels(source: io.Source) -> bool:
    """Read a file, and return whether its pixels look like labels."""
    with suppress(SegscopeError):
        return is_label_image(source.read())
    return False


def images_in(folder: Path, *, at_any_depth: bool) -> list[io.Source]:
    """Return a source for each image file or site in a folder, sorted by name.

    A site is one field of view that is stored as one file for each channel.
    """
    files = (each for each in folder.iterdir() if each.is_file() and each.name[0] != ".")
    found = io.find_scans(folder if at_any_depth else [each for each in files if is_readable(each)])
    return images_among(found, folder)


def images_among(found: list[io.Source], folder: Path) -> list[io.Source]:
    """Like `images_in`, but for sources that were already found in the folder."""
    with noting():
        found = joined_sites(without_labels(anatomical_scans(found, [folder.absolute()])))
    by_path = {each.path: each for each in reversed(found)}
    return [by_path[path] for path in natural_order(by_path)]


def folder_beside(folder: Path, ending: str) -> Path:
    """Return a path named after a folder: beside it or, if that is read-only, in the home."""
    folder = folder.absolute()
    parent = folder.parent if folder.name and can_write_in(folder.parent) else Path.home()
    return parent / f"{folder.name}_{ending}"
