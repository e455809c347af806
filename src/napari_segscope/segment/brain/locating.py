"""Decides where the brain is, and whether the atlas can guide its labels."""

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
_LARGEST_BRAIN_LITRES = 2.5
_LARGEST_SECTION_CM2 = 260
_BLUNT = 0.4
"""A shape whose two ends both have this share of its widest section is cut from a longer one."""
_LEAST_SOLIDITY = 0.4
"""A stripped brain has over 0.6, and a skull or a tree of vessels under 0.3."""


_LEAST_ZEROS = 0.1
_LEAST_NEGATIVE = 0.5
"""The share of the image's sides that zeros, or one negative value, must fill."""
_PLANE_SIDE = 60
"""A plane is judged by at least so many pixels along each axis."""
_BRIGHT = 0.98
"""The quantile that stands for the brightest tissue."""
_FAINT = 0.03
_PEDESTAL = 0.02
"""Of that: how far the values of an empty surround may ripple, and how far above 0 they may lie."""
_LEAST_FAINT = 0.7
"""The share of the sides that such a ripple must fill."""
_LEAST_RIPPLE = 0.02
"""Of all that is not exactly the surround's value: any fewer faint values are dark tissue."""


@dataclass(frozen=True)
class BrainLocation:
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
) -> BrainLocation:
    """The given mask, else what is left of a stripped scan, else the brain by the atlas.

    If it is to `insist`, a volume with an orientation in which none of these is found is refused.
    """
    volume = first_volume(image, channel_axis) if atlas and affine is not None else None
    head = None if volume is None or affine is None else fit_head(volume, affine, mask)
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
    return BrainLocation(mask, spacing, None, f"It went by intensity alone, since {reason}.")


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
) -> tuple[BrainLocation, Head]:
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


def stripped_scan_mask(image: ArrayLike, channel_axis: int | str | None) -> Array | None:
    """The pixels that differ from the surround, or None if there is none. Lazy if the image is."""
    array = lazy.as_array(image)
    if array.dtype.kind not in "buif" or array.size < 2:
        return None  # for `PreparedImage` to refuse
    if not lazy.is_lazy(array):
        require_memory(3 * array.size)
    channels = channels_first(array, channel_axis)[0]
    # Resampling can leave a rim of NaN around the surround, which the middle planes then cross.
    middles = _finite_planes(channels, (0.5,))
    sides = _finite_planes(channels, (0, 1)) or middles
    if not sides or (surround := _surround(sides, planes := np.hstack(sides + middles))) is None:
        return None
    differs = partial(_beyond, surround[0], surround[1])
    filled = differs(channels) if lazy.is_lazy(array) else pixels_where(differs, channels)
    if not differs(planes).any() and not filled.any():
        require_distinct(1, 2)
    return filled


def _beyond(lows: Array, highs: Array, channels: Array) -> Array:
    each = (
        channel != low if low == high else (channel < low) | (channel > high)
        for channel, low, high in zip(channels, lows.tolist(), highs.tolist(), strict=True)
    )
    beyond: Array = reduce(or_, each)
    return beyond


def _surround(sides: list[Array], planes: Array) -> Array | None:
    """(2, channels): the least and the greatest value of the surround."""
    zero = np.zeros(len(planes))
    lowest = np.min([side.min(axis=1) for side in sides], axis=0).astype(float)
    brightest = quantiles(planes, _BRIGHT)[0].astype(float)
    # Standardising a scan moves its zeros to one negative value.
    if (lowest < 0).any() and _share(sides, lowest, lowest) >= _LEAST_NEGATIVE:
        level = lowest
    elif _share(sides, zero, zero) >= _LEAST_ZEROS:
        level = zero
    else:
        level = np.median(np.hstack(sides).astype(float), axis=1)
        reach = _FAINT * (brightest - level)
        if (level > _PEDESTAL * brightest).any():
            return None
        if not (reach > 0).all() or _share(sides, level - reach, level + reach) < _LEAST_FAINT:
            return None
    # Interpolation, filters and lossy files leave a faint ripple on it.
    reach = _FAINT * np.maximum(brightest - level, 0)
    exact, faint = (_share([planes], level - r, level + r) for r in (0, reach))
    if faint - exact <= _LEAST_RIPPLE * (1 - exact):
        reach = zero
    return np.array([level - reach, level + reach])


def _finite_planes(channels: Array, places: tuple[float, ...]) -> list[Array]:
    """The finite (channels, N) pixels of the planes at these shares of the way along each axis."""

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


def _share(planes: list[Array], low: Array, high: Array) -> float:
    beyond = (_beyond(low, high, plane) for plane in planes)
    return float(1 - np.mean([np.count_nonzero(each) / each.size for each in beyond]))
