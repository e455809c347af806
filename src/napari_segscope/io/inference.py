"""Infers what a file holds when its header does not say: an image, a mask, a reference or labels.

The inference uses the words in the file's name, and its pixels. It is all done here, so that the
reader, Batch, Review, Start and Annotate agree. The thresholds were chosen by hand.

A "working mask" says where a method should work, as a brain mask does. A "reference" is the ground
truth that a result is scored against.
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
    """The purpose of a file, as a word in its name suggests."""

    IMAGE = auto()
    MASK = auto()
    LABELS = auto()
    REFERENCE = auto()
    SCRIBBLES = auto()
    SUPERPIXELS = auto()
    DRAWN_REGION = auto()
    """The word suggests a drawn region, but is also used for crops and templates."""
    EXTENT = auto()
    """In a mask's name, the word says where to work. Images often have such names too."""
    FINDING = auto()
    """The word suggests a result, which must not be used as the mask of another method."""


# These words are unambiguous, so they are also accepted as column headings in a list of inputs.
_WORDS = {
    Role.IMAGE: "images?",
    Role.MASK: "(brain)?masks?",
    Role.LABELS: "labels?|segmentations?",
    Role.REFERENCE: "(ground)?truths?|references?",
    Role.SCRIBBLES: "scribbles",
    Role.SUPERPIXELS: "superpixels",
}
# These words count only in the names of files, folders and layers.
_FURTHER_WORDS = {
    Role.IMAGE: "img",
    Role.LABELS: "labelmaps?|[ad]?seg|aparc",
    Role.REFERENCE: "gt|ref",
    Role.DRAWN_REGION: "rois?|atlas|[a-z]+masks?",
    Role.EXTENT: "rois?|fov|icv|bet|brain|[a-z]+masks?",
    Role.FINDING: "(pred|result|lesion|tumou?r|annot)[a-z]*",
}
# Files with these roles accompany an image, and are not images themselves.
COMPANION_ROLES = (Role.MASK, Role.LABELS, Role.REFERENCE, Role.SCRIBBLES, Role.SUPERPIXELS)
# A name with one of these roles suggests that the file holds labels.
_DRAWN_ROLES = (Role.MASK, Role.LABELS, Role.REFERENCE, Role.DRAWN_REGION)

# Consecutive values up to this number are taken as labels, whatever the file is called.
_FEW_CLASSES = 32
# The highest id may be this many times the number of labels, since objects may have been deleted.
_MAX_IDS_PER_LABEL = 2
# Smooth shading can be detected only in an image with more grey levels than this.
_FEW_SHADES = 8
# The soft edge of an anti-aliased mask covers less than this fraction of the image.
_MAX_SOFT_EDGE_FRACTION = 0.1
# A large image is judged by this many pixels in its middle.
_SAMPLE_PIXELS = 2**22
# A working mask covers at least this fraction of its image. A brain fills a tenth of a head scan,
# and a lesion or a defect far less.
_MIN_MASK_FRACTION = 0.04
# The largest connected component of a working mask holds at least this fraction of the mask.
_MIN_LARGEST_COMPONENT_FRACTION = 0.95
# A brain mask has a volume within this range, in millilitres.
_BRAIN_ML = 800, 2300
# At least this fraction of a subsampled brain mask survives one erosion.
_MIN_INTERIOR_FRACTION = 0.55


def word_pattern(words: str) -> re.Pattern[str]:
    """Return a pattern that matches these words where no other letter touches them."""
    return re.compile(rf"(?<![^\W\d_])(?:{words})(?![^\W\d_])", re.IGNORECASE)


def words_for(*roles: Role) -> str:
    """Return a regular expression for all the words of these roles."""
    patterns = (table.get(role) for role in roles for table in (_WORDS, _FURTHER_WORDS))
    return "|".join(filter(None, patterns))


def is_named_as(name: str, *roles: Role) -> bool:
    """Return whether a name has a word for any role. A capital starts a word, as in `labelsTr`."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return bool(word_pattern(words_for(*roles)).search(spaced))


# These words in a name give the contrast of an MR scan.
CONTRAST_WORDS = word_pattern(r"(t1w?|t2w?|pdw?|flair)(?!\d)")


def contrast_named(name: str) -> str:
    """Return the contrast in a name: "T1", "T2", "PD", "FLAIR" or "". `T2_FLAIR` is a FLAIR."""
    words = CONTRAST_WORDS.findall(name)
    return words[-1].upper().removesuffix("W") if words else ""


def role_of_heading(heading: str) -> Role | None:
    """Return the role that a column heading names, if any. The heading holds only letters."""
    return next((role for role, words in _WORDS.items() if re.fullmatch(words, heading)), None)


def as_labels_if_they_are(scan: Scan, folder: str = "") -> Scan:
    """Mark a scan as labels if it looks like labels, and convert it to integers.

    Masks are often named like their images, and differ only in the name of their `folder`.
    """
    if not looks_like_labels(scan, folder):
        return replace(scan, is_labels=False)
    if isinstance(scan.data, np.ndarray) and scan.data.dtype.kind not in "ui":
        scan = replace(scan, data=as_labels(without_nan(scan.data)))
    return replace(scan, is_labels=True, label_kind=kind_of(scan))


def is_label_image(scan: Scan) -> bool:
    """Return whether a file that is named after an image holds labels, and not another image."""
    if _is_grey_array(scan) and could_be_labels(scan.data) and not _is_shaded(scan):
        return True
    return looks_like_labels(scan)


def may_be_labels_of(earlier: Scan, like: Scan, folder: str) -> bool:
    """Return whether a file that the user wants to overwrite holds labels, and not an image."""
    if not earlier.is_labels and _is_shaded(earlier):
        return False
    if looks_like_labels(earlier):
        return True
    if not _could_be_a_labelling(earlier, folder):
        return False
    if like.is_labels or earlier.shape != like.shape:
        return True
    # A synthetic image may look just like labels, but must not be overwritten with its own labels.
    image = like if like.channel_axis is None else like.channels([0])
    return not (earlier.data == image.data).all()


def is_working_mask(name: str, sample: Array, head_ml: float | None) -> bool:
    """Return whether labels are a mask that says where to work, and cannot be a result.

    `sample` is an even sample of their pixels. If the labels lie on the scan of a head, `head_ml`
    is the volume of their whole grid. A brain mask is then recognised by its shape, even if its
    name suggests labels.
    """
    if is_named_as(name, Role.FINDING, Role.REFERENCE) or not _is_one_region(sample):
        return False
    is_result = is_named_as(name, Role.LABELS, Role.SCRIBBLES)
    if is_named_as(name, Role.MASK, Role.EXTENT) and not is_result:
        return True
    return head_ml is not None and _is_brain(sample != 0, head_ml)


def _is_grey_array(scan: Scan) -> bool:
    """Return whether a scan is in memory and has a single channel."""
    return isinstance(scan.data, np.ndarray) and scan.channel_axis is None


def looks_like_labels(scan: Scan, folder: str = "") -> bool:
    """Return whether a scan has the header or the pixels of labels.

    Labels are whole numbers in flat regions. They either count up from 0 or 1, or their file or
    folder has a name that suggests labels.
    """
    if not _is_grey_array(scan):
        return scan.is_labels
    is_among_labels = is_named_as(folder, Role.MASK, Role.LABELS, Role.REFERENCE)
    may_be_soft = is_among_labels and scan.data.dtype == np.uint8
    if may_be_soft and is_soft_mask(*np.unique(scan.data, return_counts=True)):
        return True
    if not (scan.is_labels or has_flat_regions(scan.data)):
        return False
    if scan.is_labels and scan.data.dtype.kind in "bui":
        return True
    values = without_nan(np.unique(scan.data))
    ids = np.unique(rounded_if_ids(values)).astype(float)
    # A header may still say "labels" after the values were interpolated.
    if (ids != ids.round()).any():
        return False
    if scan.is_labels:
        return True
    is_named = is_among_labels or is_named_as(scan.name, *_DRAWN_ROLES)
    counts_up = ids[-1] <= min(len(ids), _FEW_CLASSES)
    return bool((is_named or counts_up) and ids[0] >= 0 and ids[-1] < 2**32)


def _could_be_a_labelling(scan: Scan, folder: str) -> bool:
    """Apply a looser test than `looks_like_labels`, since most programs do not mark their labels.

    A binary mask passes, even with a soft edge. So do whole numbers that count up from 0 or 1. Flat
    regions of other values pass only if the name of the file or folder suggests labels.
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
    if is_soft_mask(ids, counts) and counts[1:-1].sum() < _MAX_SOFT_EDGE_FRACTION * part.size:
        return True
    if not has_flat_regions(part):
        return bool(ids[-1] <= min(len(ids), _FEW_CLASSES))
    counts_up = ids[-1] <= _MAX_IDS_PER_LABEL * len(ids)
    return bool(counts_up or (ids[0] <= 0 and is_named))


def _is_shaded(scan: Scan) -> bool:
    """Return whether neighbouring pixels mostly step from one grey level to the next.

    This is true of a dim image, even one with flat patches, but not of labels.
    """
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
    """Return whether a mask is one large component of a single value.

    A reference that is merely called a mask usually marks many small objects.
    """
    from scipy.ndimage import label

    if np.count_nonzero(sample) < _MIN_MASK_FRACTION * sample.size:
        return False
    if len(np.unique(sample[sample != 0])) > 1:
        return False
    sizes = np.bincount(label(sample)[0].ravel())[1:]
    return bool(sizes.max() >= _MIN_LARGEST_COMPONENT_FRACTION * sizes.sum())


def _is_brain(inside: Array, grid_ml: float) -> bool:
    """Return whether a mask is as large and solid as a brain.

    The mask of a whole head is larger, and the mask of one tissue is thinner.
    """
    from scipy.ndimage import binary_erosion

    is_solid = binary_erosion(inside, border_value=1).sum() >= _MIN_INTERIOR_FRACTION * inside.sum()
    return bool(is_solid and _BRAIN_ML[0] <= grid_ml * inside.mean() <= _BRAIN_ML[1])
