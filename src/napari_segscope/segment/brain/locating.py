"""Decides where the brain is, and whether the atlas can guide its labels."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import box_shape
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.geometry.scan import spacing_of
from napari_segscope.segment.brain.head import Head, first_volume, fit_head, with_holes_filled
from napari_segscope.segment.brain.surround import without_surround
from napari_segscope.segment.points import require_distinct

_NO_HEAD = (
    "No adult head can be fitted to this scan, so its brain cannot be found; check that it shows "
    "one and that its header gives the right axes and voxel size"
)
_LARGEST_BRAIN_LITRES = 2.5
_LARGEST_SECTION_CM2 = 260
_BLUNT = 0.4
"""A shape whose two ends both have this share of its widest section is cut from a longer one."""
_LEAST_SOLIDITY = 0.4
"""A stripped brain has over 0.6, and a skull or a tree of vessels under 0.3."""


@dataclass(frozen=True)
class Located:
    """The voxels to label, and the head that they belong to if the atlas fits it."""

    mask: ArrayLike | None
    spacing: tuple[float, ...] | None
    head: Head | None
    basis: str
    """What the labels will rest on, as a sentence."""


def locate(
    image: ArrayLike,
    mask: ArrayLike | None,
    spacing: tuple[float, ...] | None,
    channel_axis: int | str | None,
    affine: ArrayLike | None,
    *,
    atlas: bool,
    insist: bool = True,
) -> Located:
    """The given mask, else what is left of a stripped scan, else the brain by the atlas.

    If it is to `insist`, a volume with an orientation in which none of these is found is refused.
    """
    volume = first_volume(image, channel_axis) if atlas and affine is not None else None
    head = None if volume is None or affine is None else fit_head(volume, affine, mask)
    if volume is not None and spacing is None:
        spacing = spacing_of(np.asarray(affine, float))
    is_given = mask is not None
    if not is_given and (head is None or head.verdict.is_stripped):
        mask = without_surround(image, channel_axis)
    if volume is not None and head is not None:
        basis = "The atlas guided the labels."
        if mask is None or not head.verdict.is_stripped:
            brain = head.brain(as_lazy=lazy.is_large(image))
            if is_given:
                basis += " The mask holds scalp or skull, so only the brain within it was labelled."
            mask = brain if mask is None else brain & (np.abs(lazy.as_array(mask)) > 0)
        elif not is_given and not lazy.is_lazy(mask):
            mask = _with_darkest_csf(np.asarray(mask), volume)
        if head.overview.clips_negative:
            mask = (np.abs(lazy.as_array(mask)) > 0) & (volume >= 0)
        return Located(mask, spacing, head, basis)
    if insist and volume is not None and not is_given and not _is_cut_out(mask, spacing or ()):
        if volume.min() == volume.max():
            require_distinct(1, 2)
        raise SegscopeError(f"{_NO_HEAD}, or give a brain mask.")
    if not atlas:
        reason = "the atlas is turned off"
    elif affine is None:
        reason = "the image has no orientation"
    elif volume is None:
        reason = "the image is not a single volume"
    else:
        reason = "the atlas does not fit this scan"
    return Located(mask, spacing, None, f"It went by intensity alone, since {reason}.")


def _with_darkest_csf(mask: Array, volume: Array) -> Array:
    """A stripped brain with the voxels inside it that were taken for ripple on the surround."""
    is_not_surround = volume != volume[0, 0, 0]
    if np.count_nonzero(is_not_surround) <= np.count_nonzero(mask):
        return mask
    return np.asarray(mask | (with_holes_filled(mask) & is_not_surround))


def _is_cut_out(filled: ArrayLike | None, spacing: tuple[float, ...]) -> bool:
    """Whether what a surround leaves may be a stripped brain: no limb, shell or whole head."""
    if filled is None:
        return False
    voxels: Array = lazy.as_array(filled)
    profiles = [np.asarray(voxels.sum(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if profiles[0].sum() * math.prod(spacing) / 1e6 > _LARGEST_BRAIN_LITRES:
        return False
    if _solidity(profiles) < _LEAST_SOLIDITY:
        return False
    for profile, step in zip(profiles, spacing, strict=True):
        used = profile[profile > 0.05 * profile.max()]
        width = np.sqrt(profile.max() * math.prod(spacing) / step)
        if len(used) * step > 0.8 * width and min(used[0], used[-1]) > _BLUNT * profile.max():
            return False
    return True


def _solidity(profiles: list[Array]) -> float:
    """A shape's size over that of an ellipsoid as spread out, from its section along each axis."""
    ellipsoid = 4 / 3 * math.pi
    for profile in profiles:
        places = np.arange(len(profile))
        middle = np.average(places, weights=profile)
        variance = np.average((places - middle) ** 2, weights=profile) + 1 / 12
        ellipsoid *= math.sqrt(5 * variance)
    return float(profiles[0].sum() / ellipsoid)


def excess_over_brain(prepared: PreparedImage) -> str | None:
    """The size of what is to be labelled, in words, if that is more than any brain."""
    grid = prepared.grid
    lengths = box_shape(prepared.box)
    first = 1 if grid.is_series else 0
    count = prepared.count / math.prod(lengths[:first])
    sides = [
        (length, grid.steps[axis])
        for length, axis in zip(lengths[first:], grid.axes[first:], strict=True)
        if axis is not None and grid.shape[axis] > 1
    ]
    size = count * math.prod(step for _, step in sides)
    # A single slice or a thin slab of a head is small in litres, but too wide for a brain.
    section = size / (min(n * step for n, step in sides) if len(sides) == 3 else 1) / 100
    if len(sides) == 3 and size / 1e6 > _LARGEST_BRAIN_LITRES:
        return f"{size / 1e6:.1f} litres" + ("" if prepared.has_spacing else " (at 1 mm a voxel)")
    if prepared.has_spacing and section > _LARGEST_SECTION_CM2:
        return f"{section:.0f} square centimetres a slice"
    return None


def require_brain_size(prepared: PreparedImage) -> None:
    """Refuse to give tissue names to more than a brain."""
    if excess := excess_over_brain(prepared):
        raise SegscopeError(
            f"There are {excess} to label, more than a brain, so scalp and skull would be named "
            "as brain tissue; give a brain mask or a skull-stripped scan."
        )


def require_head(
    image: ArrayLike,
    mask: ArrayLike | None,
    spacing: tuple[float, ...] | None,
    channel_axis: int | str | None,
    affine: ArrayLike | None,
) -> tuple[Located, Head]:
    """`locate`, for what cannot do without the atlas."""
    if affine is None:
        raise SegscopeError(
            "The atlas needs to know which way the head lies, and this image has no orientation; "
            "open a NIfTI, DICOM or like scan, and give that scan itself."
        )
    if first_volume(image, channel_axis) is None:
        PreparedImage(image, mask, spacing, channel_axis)  # which names any plainer fault
        raise SegscopeError(
            "The atlas needs one volume of a head; this image is a slice or a series."
        )
    found = locate(image, mask, spacing, channel_axis, affine, atlas=True, insist=False)
    if found.head is None:
        PreparedImage(image, mask, spacing, channel_axis, blockwise=True)
        raise SegscopeError(f"{_NO_HEAD}.")
    return found, found.head
