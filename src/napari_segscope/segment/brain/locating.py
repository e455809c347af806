"""Decides where the brain is, and whether the atlas can guide its labels.

The brain is the given mask, or what skull-stripping has left of the scan, or the inside of the
fitted atlas's skull. The empty background of a stripped scan is called its surround.

The image's "sides" are its first and last planes along each axis, where a surround shows best.
"Ripple" is the faint variation that interpolation or compression leaves in a surround.

The constants were chosen by hand.
"""

import math
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.grid import box_shape, channels_first
from napari_segscope.core.parameters import Array
from napari_segscope.core.planar import pixels_where
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.geometry.scan import spacing_of
from napari_segscope.ndimage.histogram import quantiles
from napari_segscope.segment.brain.head import Head, first_volume, fit_head, with_holes_filled
from napari_segscope.segment.points import require_distinct

_NO_HEAD = (
    "No adult head can be fitted to this scan, so its brain cannot be found; check that it shows "
    "one and that its header gives the right axes and voxel size"
)
# No brain has a larger volume than this, nor a larger cross-section than the next value.
_MAX_BRAIN_LITRES = 2.5
_LARGEST_SECTION_CM2 = 260
# If both ends of a shape have this share of its widest section, it was cut from a longer one.
_MIN_CUT_END = 0.4
# A stripped brain has a solidity over 0.6, and a skull or a tree of vessels has under 0.3.
_MIN_SOLIDITY = 0.4


# Zeros are a surround if they fill this share of the image's sides.
_MIN_ZERO_SHARE = 0.1
# One negative value is a surround if it fills this share of the sides.
_MIN_NEGATIVE_SHARE = 0.5
# A plane is judged by at least this many pixels along each axis.
_PLANE_SIDE = 60
# This quantile stands for the brightest tissue.
_BRIGHT_QUANTILE = 0.98
# The values of a surround may ripple by this share of the brightest tissue.
_MAX_RIPPLE = 0.03
# A surround may lie above 0 by this share of the brightest tissue.
_MAX_SURROUND_LEVEL = 0.02
# A surround with such a level and ripple must fill this share of the sides.
_MIN_FAINT_SHARE = 0.7
# Faint values are ripple if they are over this share of all that differs from the surround's value.
# Fewer are taken for dark tissue.
_MIN_RIPPLE_SHARE = 0.02
# These convert from the millimetres of the spacing.
_MM3_PER_LITRE = 1e6
_MM2_PER_CM2 = 100
# A cross-section counts towards a shape's length if it has this share of the widest one's area.
_MIN_SECTION_SHARE = 0.05
# A limb is at least this many times as long as the square root of its widest section's area.
_MIN_LIMB_LENGTH = 0.8


@dataclass(frozen=True)
class BrainLocation:
    """The voxels to label, and the head that they belong to if the atlas fits it."""

    mask: ArrayLike | None
    spacing: tuple[float, ...] | None
    head: Head | None
    basis: str
    """The sentence that tells the user how the labels are found."""


def locate(
    image: ArrayLike,
    mask: ArrayLike | None,
    spacing: tuple[float, ...] | None,
    channel_axis: int | str | None,
    affine: ArrayLike | None,
    *,
    atlas: bool,
    insist: bool = True,
) -> BrainLocation:
    """Find the brain: the given mask, else the rest of a stripped scan, else by the atlas.

    With `insist`, a volume that has an orientation is refused if none of the three gives a brain.
    """
    volume = None
    head = None
    if atlas and affine is not None:
        volume = first_volume(image, channel_axis)
        if volume is not None:
            head = fit_head(volume, affine, mask)
    if volume is not None and spacing is None:
        spacing = spacing_of(np.asarray(affine, float))
    is_given = mask is not None
    if not is_given and (head is None or head.quality.is_stripped):
        mask = stripped_scan_mask(image, channel_axis)
    if volume is not None and head is not None:
        basis = "The atlas guided the labels."
        if mask is None or not head.quality.is_stripped:
            brain = head.brain(as_lazy=lazy.is_large(image))
            if is_given:
                basis += " The mask holds scalp or skull, so only the brain within it was labelled."
            mask = brain if mask is None else brain & (np.abs(lazy.as_array(mask)) > 0)
        elif not is_given and not lazy.is_lazy(mask):
            mask = _with_darkest_csf(np.asarray(mask), volume)
        if head.downsampled.clips_negative:
            mask = (np.abs(lazy.as_array(mask)) > 0) & (volume >= 0)
        return BrainLocation(mask, spacing, head, basis)
    if (
        insist
        and volume is not None
        and not is_given
        and not _may_be_stripped_brain(mask, spacing or ())
    ):
        if volume.min() == volume.max():
            _refuse_constant_image()
        raise SegscopeError(f"{_NO_HEAD}, or give a brain mask.")
    if not atlas:
        reason = "the atlas is turned off"
    elif affine is None:
        reason = "the image has no orientation"
    elif volume is None:
        reason = "the image is not a single volume"
    else:
        reason = "the atlas does not fit this scan"
    return BrainLocation(mask, spacing, None, f"It went by intensity alone, since {reason}.")


def _refuse_constant_image() -> None:
    """Raise the usual error for an image with one distinct value, too few for two classes."""
    require_distinct(1, 2)


def _with_darkest_csf(mask: Array, volume: Array) -> Array:
    """Add to a stripped brain's mask the dark voxels inside it that were taken for ripple."""
    is_not_surround = volume != volume[0, 0, 0]
    if np.count_nonzero(is_not_surround) <= np.count_nonzero(mask):
        return mask
    return np.asarray(mask | (with_holes_filled(mask) & is_not_surround))


def _may_be_stripped_brain(filled: ArrayLike | None, spacing: tuple[float, ...]) -> bool:
    """Tell whether a mask may be a stripped brain, and not a limb, a shell or a whole head."""
    if filled is None:
        return False
    voxels: Array = lazy.as_array(filled)
    profiles = [np.asarray(voxels.sum(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if profiles[0].sum() * math.prod(spacing) / _MM3_PER_LITRE > _MAX_BRAIN_LITRES:
        return False
    if _solidity(profiles) < _MIN_SOLIDITY:
        return False
    # A limb is long for its width, and is cut off at both ends. A brain tapers.
    for profile, step in zip(profiles, spacing, strict=True):
        used = profile[profile > _MIN_SECTION_SHARE * profile.max()]
        width = np.sqrt(profile.max() * math.prod(spacing) / step)
        is_long = len(used) * step > _MIN_LIMB_LENGTH * width
        if is_long and min(used[0], used[-1]) > _MIN_CUT_END * profile.max():
            return False
    return True


def _solidity(profiles: list[Array]) -> float:
    """Return a shape's volume over that of an ellipsoid with the same variance along each axis.

    Each profile holds the area of the shape's cross-sections along one axis.
    """
    ellipsoid = 4 / 3 * math.pi
    for profile in profiles:
        places = np.arange(len(profile))
        middle = np.average(places, weights=profile)
        # A voxel's own extent adds 1/12. A solid ellipsoid's squared radius is 5 times its
        # variance.
        variance = np.average((places - middle) ** 2, weights=profile) + 1 / 12
        ellipsoid *= math.sqrt(5 * variance)
    return float(profiles[0].sum() / ellipsoid)


def excess_over_brain(prepared: PreparedImage) -> str | None:
    """Return the size of the masked region in words if it is larger than any brain, else None."""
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
    thickness = min(length * step for length, step in sides) if len(sides) == 3 else 1
    section = size / thickness / _MM2_PER_CM2
    if len(sides) == 3 and size / _MM3_PER_LITRE > _MAX_BRAIN_LITRES:
        assumption = "" if prepared.has_spacing else " (at 1 mm per voxel)"
        return f"{size / _MM3_PER_LITRE:.1f} litres{assumption}"
    if prepared.has_spacing and section > _LARGEST_SECTION_CM2:
        return f"{section:.0f} square centimetres a slice"
    return None


def require_brain_size(prepared: PreparedImage) -> None:
    """Refuse to give tissue names to more than a brain."""
    excess = excess_over_brain(prepared)
    if excess:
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
) -> tuple[BrainLocation, Head]:
    """Locate the brain, and refuse the image unless the atlas fits it."""
    if affine is None:
        raise SegscopeError(
            "The atlas needs to know which way the head lies, and this image has no orientation; "
            "open a NIfTI, DICOM or like scan, and give that scan itself."
        )
    if first_volume(image, channel_axis) is None:
        # Preparing the image raises the error for any simpler fault.
        PreparedImage(image, mask, spacing, channel_axis)
        raise SegscopeError(
            "The atlas needs one volume of a head; this image is a slice or a series."
        )
    found = locate(image, mask, spacing, channel_axis, affine, atlas=True, insist=False)
    if found.head is None:
        PreparedImage(image, mask, spacing, channel_axis, blockwise=True)
        raise SegscopeError(f"{_NO_HEAD}.")
    return found, found.head


def stripped_scan_mask(image: ArrayLike, channel_axis: int | str | None) -> Array | None:
    """Return the pixels that differ from the surround, or None if there is no surround.

    The mask is lazy if the image is.
    """
    array = lazy.as_array(image)
    if array.dtype.kind not in "buif" or array.size < 2:
        # `PreparedImage` refuses such an image later.
        return None
    if not lazy.is_lazy(array):
        require_memory(3 * array.size)
    channels = channels_first(array, channel_axis)[0]
    # Resampling can leave a rim of NaN around the surround, which the middle planes then cross.
    middles = _finite_planes(channels, (0.5,))
    sides = _finite_planes(channels, (0, 1)) or middles
    if not sides:
        return None
    planes = np.hstack(sides + middles)
    surround = _surround(sides, planes)
    if surround is None:
        return None
    differs = partial(_outside_range, surround[0], surround[1])
    filled = differs(channels) if lazy.is_lazy(array) else pixels_where(differs, channels)
    if not differs(planes).any() and not filled.any():
        _refuse_constant_image()
    return filled


def _outside_range(lows: Array, highs: Array, channels: Array) -> Array:
    """Return which pixels lie outside the range in any channel."""
    each = (
        channel != low if low == high else (channel < low) | (channel > high)
        for channel, low, high in zip(channels, lows.tolist(), highs.tolist(), strict=True)
    )
    beyond: Array = reduce(or_, each)
    return beyond


def _surround(sides: list[Array], planes: Array) -> Array | None:
    """Return the (2, channels) lowest and highest value of the surround, if there is one.

    `sides` holds the (channels, N) pixels of each side of the image. `planes` holds those together
    with the pixels of the middle planes.
    """
    zero = np.zeros(len(planes))
    lowest = np.min([side.min(axis=1) for side in sides], axis=0).astype(float)
    brightest = quantiles(planes, _BRIGHT_QUANTILE)[0].astype(float)
    # Standardising a scan moves its zeros to one negative value.
    if (lowest < 0).any() and _share_within(sides, lowest, lowest) >= _MIN_NEGATIVE_SHARE:
        level = lowest
    elif _share_within(sides, zero, zero) >= _MIN_ZERO_SHARE:
        level = zero
    else:
        level = np.median(np.hstack(sides).astype(float), axis=1)
        reach = _MAX_RIPPLE * (brightest - level)
        if (level > _MAX_SURROUND_LEVEL * brightest).any():
            return None
        if (
            not (reach > 0).all()
            or _share_within(sides, level - reach, level + reach) < _MIN_FAINT_SHARE
        ):
            return None
    # Interpolation, filters and lossy files leave a faint ripple on the surround.
    reach = _MAX_RIPPLE * np.maximum(brightest - level, 0)
    exact = _share_within([planes], level, level)
    faint = _share_within([planes], level - reach, level + reach)
    if faint - exact <= _MIN_RIPPLE_SHARE * (1 - exact):
        reach = zero
    return np.array([level - reach, level + reach])


def _finite_planes(channels: Array, places: tuple[float, ...]) -> list[Array]:
    """Return the finite (channels, N) pixels of the planes at these fractions of each axis."""

    def read(index: tuple[Any, ...]) -> Array:
        plane = np.asarray(channels[index])
        some = (slice(None, None, length // _PLANE_SIDE or 1) for length in plane.shape[1:])
        pixels = plane[:, *some].reshape(len(channels), -1)
        is_finite = np.isfinite(pixels).all(axis=0)
        return pixels if is_finite.all() else pixels.compress(is_finite, axis=1)

    indices = [
        (slice(None),) * axis + (round(place * (length - 1)),)
        for axis, length in enumerate(channels.shape[1:], 1)
        for place in places
        if length > 1
    ]
    return [plane for plane in map(read, indices) if plane.size]


def _share_within(planes: list[Array], low: Array, high: Array) -> float:
    """Return the mean share of each plane's pixels that lie within the range."""
    beyond = (_outside_range(low, high, plane) for plane in planes)
    return float(1 - np.mean([np.count_nonzero(each) / each.size for each in beyond]))
