"""The images of a folder that also holds their labels, and a place for what is made of them."""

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
    """Less the files that are named after another and hold labels, as `a_seg` beside `a`.

    The other may be among the images `beside` them, and its name may end in a contrast, as
    `a_FLAIR`. Of the files whose names end alike, one is read.
    """
    names = {(each.path.parent, each.name) for each in (*sources, *beside)}
    with_heads = names | {(folder, _without_contrast(name)) for folder, name in names}
    endings = defaultdict(list)
    for each in sources:
        cuts = (found.start() for found in re.finditer(r"[_\-. ](?=[^\W\d_])", each.name))
        images = with_heads if _without_contrast(each.name) == each.name else names
        if own := [cut for cut in cuts if (each.path.parent, each.name[:cut]) in images]:
            endings[each.name[own[-1] :]].append(each)
    labels = {id(each) for group in endings.values() if holds_labels(group[0]) for each in group}
    return [each for each in sources if id(each) not in labels]


def _without_contrast(name: str) -> str:
    """`a` for `a_FLAIR`."""
    return re.sub(rf"[_\-. ]{CONTRAST_WORDS.pattern}$", "", name, flags=re.IGNORECASE)


def holds_labels(source: io.Source) -> bool:
    """Read a file, and return whether its pixels look like labels."""
    with suppress(SegscopeError):
        return is_label_image(source.read())
    return False


def images_in(folder: Path, *, at_any_depth: bool) -> list[io.Source]:
    """A source for each file or site of a folder that is an image, in the order of their names."""
    files = (each for each in folder.iterdir() if each.is_file() and each.name[0] != ".")
    found = io.find_scans(folder if at_any_depth else [each for each in files if is_readable(each)])
    return images_among(found, folder)


def images_among(found: list[io.Source], folder: Path) -> list[io.Source]:
    """As `images_in`, of the sources that were found in the folder."""
    with noting():
        found = joined_sites(without_labels(anatomical_scans(found, [folder.absolute()])))
    by_path = {each.path: each for each in reversed(found)}
    return [by_path[path] for path in natural_order(by_path)]


def folder_beside(folder: Path, ending: str) -> Path:
    """A folder named after another: next to it or, where nothing can be written, at home."""
    folder = folder.absolute()
    parent = folder.parent if folder.name and can_write_in(folder.parent) else Path.home()
    return parent / f"{folder.name}_{ending}"
