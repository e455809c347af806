"""What a file or an array is where nothing says so: an image, a mask, a reference or labels.

Every such judgement is made here, from one list of words and from the pixels, so that the reader,
Batch, Review, Start and Annotate agree.
"""

import re
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.masks import is_soft_mask
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.geometry.scan import kind_of as kind_of
from napari_segscope.io.label_values import as_labels
from napari_segscope.ndimage.label_kinds import (
    could_be_labels,
    has_flat_regions,
    middle_box,
    without_nan,
)


class Role(Enum):
    """What a word in a name says that a file is for."""

    IMAGE = auto()
    MASK = auto()
    LABELS = auto()
    REFERENCE = auto()
    SCRIBBLES = auto()
    SUPERPIXELS = auto()
    DRAWN_REGION = auto()
    """Something that is marked out, but the word also names crops and templates."""
    EXTENT = auto()
    """Where to work, if the file is a mask. The word is as usual for an image."""
    FINDING = auto()
    """What a method or a person found, which must not limit another method."""


# These patterns are whole words, which are sure enough to head a column of a list of inputs.
_WORDS = {
    Role.IMAGE: "images?",
    Role.MASK: "(brain)?masks?",
    Role.LABELS: "labels?|segmentations?",
    Role.REFERENCE: "(ground)?truths?|references?",
    Role.SCRIBBLES: "scribbles",
    Role.SUPERPIXELS: "superpixels",
}
# These count only in the names of files, folders and layers.
_FURTHER_WORDS = {
    Role.IMAGE: "img",
    Role.LABELS: "labelmaps?|[ad]?seg|aparc",
    Role.REFERENCE: "gt|ref",
    Role.DRAWN_REGION: "rois?|atlas|[a-z]+masks?",
    Role.EXTENT: "rois?|fov|icv|bet|brain|[a-z]+masks?",
    Role.FINDING: "(pred|result|lesion|tumou?r|annot)[a-z]*",
}
COMPANION_ROLES = (Role.MASK, Role.LABELS, Role.REFERENCE, Role.SCRIBBLES, Role.SUPERPIXELS)
_DRAWN_ROLES = (Role.MASK, Role.LABELS, Role.REFERENCE, Role.DRAWN_REGION)

# Ids that count up to no more than this are labels, whatever the file is called.
_FEW_CLASSES = 32
# Ids still count up after half of the objects have been deleted.
_MOST_IDS_PER_LABEL = 2
# An image with more grey levels than this can be seen to be shaded.
_FEW_SHADES = 8
# The rim of a soft mask takes less than this share of the image.
_MOST_RIM = 0.1
_SAMPLE_PIXELS = 2**22
# A mask to work in covers this share of its image. A brain fills a tenth of a head scan, and a
# lesion or a defect far less.
_LEAST_MASK_SHARE = 0.04
# The largest piece of a mask to work in holds this share of it.
_ONE_PIECE_SHARE = 0.95
_BRAIN_ML = 800, 2300
# More than this share of a coarse sample of a brain lies under its surface.
_LEAST_SOLID_SHARE = 0.55


def word_pattern(words: str) -> re.Pattern[str]:
    """Matches these words where no other letter touches them."""
    return re.compile(rf"(?<![^\W\d_])(?:{words})(?![^\W\d_])", re.IGNORECASE)


def words_for(*roles: Role) -> str:
    """The pattern of all the words for these roles."""
    patterns = (table.get(role) for role in roles for table in (_WORDS, _FURTHER_WORDS))
    return "|".join(filter(None, patterns))


def is_named_as(name: str, *roles: Role) -> bool:
    """Whether a name has a word for one of the roles. A capital starts a word, as in `labelsTr`."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return bool(word_pattern(words_for(*roles)).search(spaced))


CONTRAST_WORDS = word_pattern(r"(t1w?|t2w?|pdw?|flair)(?!\d)")
"""The words by which a name tells the contrast of an MR scan."""


def contrast_named(name: str) -> str:
    """The contrast that a name tells: "T1", "T2", "PD", "FLAIR" or none. `T2_FLAIR` is a FLAIR."""
    words = CONTRAST_WORDS.findall(name)
    return words[-1].upper().removesuffix("W") if words else ""


def role_of_heading(heading: str) -> Role | None:
    """The role that the letters of a column's heading name, if any."""
    return next((role for role, words in _WORDS.items() if re.fullmatch(words, heading)), None)


def as_labels_if_they_are(scan: Scan, folder: str = "") -> Scan:
    """A scan that looks like labels as whole numbers with their kind; any other as it is.

    Masks are often named like their images, and told apart only by the name of their `folder`.
    """
    if not looks_like_labels(scan, folder):
        return replace(scan, is_labels=False)
    if isinstance(scan.data, np.ndarray) and scan.data.dtype.kind not in "ui":
        scan = replace(scan, data=as_labels(without_nan(scan.data)))
    return replace(scan, is_labels=True, label_kind=kind_of(scan))


def is_label_image(scan: Scan) -> bool:
    """Whether a file that is named after an image holds labels, and so is no image itself."""
    if _is_plain(scan) and could_be_labels(scan.data) and not _is_shaded(scan):
        return True
    return looks_like_labels(scan)


def may_be_labels_of(earlier: Scan, like: Scan, folder: str) -> bool:
    """Whether a file that the user wants to save over holds labels, and not an image."""
    if not earlier.is_labels and _is_shaded(earlier):
        return False
    if looks_like_labels(earlier):
        return True
    if not _could_be_a_labelling(earlier, folder):
        return False
    if like.is_labels or earlier.shape != like.shape:
        return True
    # A drawn image looks just like labels, but it is `like` itself.
    image = like if like.channel_axis is None else like.channels([0])
    return not (earlier.data == image.data).all()


def is_working_mask(name: str, sample: Array, head_ml: float | None) -> bool:
    """Whether labels say where to work, and cannot be taken for an answer.

    `sample` is an even sample of their pixels. `head_ml` is the volume of their whole grid if they
    lie on the scan of a head, where a brain is known by its shape even under the name of labels.
    """
    if is_named_as(name, Role.FINDING, Role.REFERENCE) or not _is_one_region(sample):
        return False
    is_answer = is_named_as(name, Role.LABELS, Role.SCRIBBLES)
    if is_named_as(name, Role.MASK, Role.EXTENT) and not is_answer:
        return True
    return head_ml is not None and _is_brain(sample != 0, head_ml)


def _is_plain(scan: Scan) -> bool:
    return isinstance(scan.data, np.ndarray) and scan.channel_axis is None


def looks_like_labels(scan: Scan, folder: str = "") -> bool:
    """Whole numbers in flat regions, which count up from 0 or 1 or come under a telling name."""
    if not _is_plain(scan):
        return scan.is_labels
    is_among_labels = is_named_as(folder, Role.MASK, Role.LABELS, Role.REFERENCE)
    may_be_soft = is_among_labels and scan.data.dtype == np.uint8
    if may_be_soft and is_soft_mask(*np.unique(scan.data, return_counts=True)):
        return True
    if not (scan.is_labels or has_flat_regions(scan.data)):
        return False
    if scan.is_labels and scan.data.dtype.kind in "bui":
        return True
    ids = np.unique(rounded_if_ids(without_nan(np.unique(scan.data)))).astype(float)
    # A header still says "labels" after they were interpolated.
    if (ids != ids.round()).any():
        return False
    if scan.is_labels:
        return True
    is_named = is_among_labels or is_named_as(scan.name, *_DRAWN_ROLES)
    counts_up = ids[-1] <= min(len(ids), _FEW_CLASSES)
    return bool((is_named or counts_up) and ids[0] >= 0 and ids[-1] < 2**32)


def _could_be_a_labelling(scan: Scan, folder: str) -> bool:
    """A looser test, since most programs do not mark their labels.

    It is a mask, perhaps with a soft rim, or its whole numbers count up from 0 or 1. Flat regions
    of any other values are a drawing, unless the file or the folder has a telling name.
    """
    if scan.channel_axis is not None:
        return False
    part = without_nan(scan.data) if isinstance(scan.data, np.ndarray) else _middle(scan)
    values, counts = np.unique(rounded_if_ids(part), return_counts=True)
    ids = values.astype(float)
    is_named = is_named_as(f"{folder}/{scan.name}", *_DRAWN_ROLES)
    if (ids != ids.round()).any() or ids[0] < -1:
        return False
    # The middle of a large image may be blank by chance.
    if not ids.any():
        return part.shape == scan.shape or is_named
    if len(ids) == 2 and ids[0] == 0:
        return True
    if is_soft_mask(ids, counts) and counts[1:-1].sum() < _MOST_RIM * part.size:
        return True
    if not has_flat_regions(part):
        return bool(ids[-1] <= min(len(ids), _FEW_CLASSES))
    counts_up = ids[-1] <= _MOST_IDS_PER_LABEL * len(ids)
    return bool(counts_up or (ids[0] <= 0 and is_named))


def _is_shaded(scan: Scan) -> bool:
    """Whether neighbours pass from one value to the next, as in a dim image with flat patches."""
    part = _middle(scan)
    ids, ranks = np.unique(part, return_inverse=True)
    if len(ids) <= _FEW_SHADES:
        return False
    ranks = ranks.reshape(part.shape)
    steps = (np.abs(np.diff(ranks, axis=axis)) for axis in (-1, -2))
    # Labels that are numbered along rows step by one too, but along one axis alone.
    return all(2 * np.count_nonzero(each == 1) > np.count_nonzero(each) for each in steps)


def _middle(scan: Scan) -> Array:
    return without_nan(np.asarray(scan.data[middle_box(scan.data.shape, _SAMPLE_PIXELS)]))


def _is_one_region(sample: Array) -> bool:
    """Whether it is one large piece of one value. A reference called a mask marks small things."""
    from scipy.ndimage import label

    if np.count_nonzero(sample) < _LEAST_MASK_SHARE * sample.size:
        return False
    if len(np.unique(sample[sample != 0])) > 1:
        return False
    sizes = np.bincount(label(sample)[0].ravel())[1:]
    return bool(sizes.max() >= _ONE_PIECE_SHARE * sizes.sum())


def _is_brain(inside: Array, grid_ml: float) -> bool:
    """Whether it is as large and as solid as one. A head is larger, and a tissue is thin."""
    from scipy.ndimage import binary_erosion

    is_solid = binary_erosion(inside, border_value=1).sum() >= _LEAST_SOLID_SHARE * inside.sum()
    return bool(is_solid and _BRAIN_ML[0] <= grid_ml * inside.mean() <= _BRAIN_ML[1])
