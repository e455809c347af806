"""Finding small bright spots, as the peaks of a difference of Gaussians (Lowe 2004).

`objects` looks for things that stand out from a smooth background. Foci lie close together on the
uneven glow of a nucleus, so here each spot is compared with its own surroundings.

The response is the difference of Gaussians, and the glow is the brightness on a ring around a spot.
A frame is one 2D image or one 3D volume. A series has several frames.

Unless a comment says otherwise, the constants were chosen by hand. The defaults were judged by eye
on one image of foci.
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge
from pydantic import PositiveFloat

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import Array, Basic, ChannelAxis, Image, Length, Mask, Spacing
from napari_segscope.ndimage.blur import box_mean, gaussian_blur
from napari_segscope.ndimage.flooding import marker_watershed
from napari_segscope.segment.objects.frames import (
    Frame,
    FrameAxis,
    frames_of,
    join_frames,
    prepare_image,
)
from napari_segscope.segment.objects.result import Objects

# About this much memory is needed for each pixel of a frame.
_BYTES_PER_PIXEL = 40
# A spot's size is its full width at half maximum, which is this many of a Gaussian's sigmas.
_WIDTH_PER_SIGMA = 2.355
# The two blurs are this factor below and above the spot's sigma. Marr and Hildreth's ratio of 1.6
# between them comes closest to a Laplacian.
_BLUR_FACTOR = 1.6**0.5
# The size is estimated among these sigmas, in pixels: from a sharp point to a spot 13 pixels wide.
_SIGMAS = 2 ** np.arange(-0.5, 3.1, 0.5)
# The size is the median of this many of the strongest peaks, so that one speck cannot decide it.
_PEAKS_FOR_SIZE = 50
# A peak whose two curvatures differ by more than this factor lies on an edge or a fibre. Lowe
# takes 10, which lets the rim of a nucleus through.
_MAX_ELONGATION = 5.0
# A Gaussian spot falls to half its height where its response has fallen to about this share.
_OUTLINE_SHARE = 0.4
# This quantile of the smoothed image is taken as the camera's dark level.
_DARK_QUANTILE = 0.01
# The glow around a spot is read on a ring of this many sigmas, where the spot has fallen to 6%.
_RING_RADIUS = 3
# The ring is read at this many points.
_RING_POINTS = 16
# The glow is this quantile of the ring. The rim of a cell has half of its ring in the cell, and
# so is no spot, while a neighbouring spot takes less than a quarter.
_RING_QUANTILE = 0.7
# These two factors turn the median and the mean of absolute normal noise into its standard
# deviation.
_SD_PER_MEDIAN = 1.4826
_SD_PER_MEAN = 1.2533
# Noise is measured in a box of this many sigmas, in which the spot itself counts for little.
_NOISE_BOX = 10
# The noise is taken to be at least this fraction of the image's range, which is above rounding
# errors.
_MIN_NOISE = 1e-4


class Spots(Objects):
    """Small bright objects."""

    _nouns = "spot", "spots"


class _Peaks(NamedTuple):
    """The round peaks of one frame's response that stand out of the noise."""

    response: Array
    places: tuple[Array, ...]
    contrast: Array


@declared
def spots(
    image: Image,
    *,
    size: Annotated[PositiveFloat | None, Basic(), Length()] = None,
    contrast: Annotated[float, Ge(0), Basic()] = 0.5,
    significance: Annotated[float, Ge(1)] = 5.0,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: FrameAxis = None,
) -> Objects:
    """Find and number small bright spots, such as foci, puncta or FISH signals.

    Each spot is judged against its own surroundings, so a bright cell does not change the count in
    a dim one. It sees the luminance of colours, and the first of channels.

    Parameters
    ----------
    size
        The width of a spot at half its height, in the units of the spacing. By default it is
        estimated, up to 13 pixels. Give it when you compare counts between images.
    contrast
        How far a spot must rise above the glow around it, as a share of that glow. Lower finds
        fainter spots.
    significance
        How many standard deviations of the noise a spot must stand out by.

    Examples
    --------
    >>> rows, columns = np.indices((40, 60))
    >>> image = np.exp(-((rows - 20) ** 2 + (columns % 20 - 10) ** 2) / 8)
    >>> spots(image).summary
    'Found 3 spots.'
    """
    prepared = prepare_image(image, mask, spacing, channel_axis, stack_axis, _BYTES_PER_PIXEL)
    frames = frames_of(prepared)
    pixel = min(prepared.grid.spacing)
    if size is None:
        size = _typical_sigma(frames, contrast, significance) * _WIDTH_PER_SIGMA * pixel
    sigma = float(np.clip(size / pixel / _WIDTH_PER_SIGMA, _SIGMAS[0], frames[0].extent))
    found = (
        _label_peaks(frame, _peaks(frame, sigma, significance), contrast)
        for frame in progress.each(frames, "Finding spots")
    )
    return Spots(prepared, join_frames(frames, found), {"parameters": {"size": size}})


def _response(values: Array, frame: Frame, sigma: float) -> tuple[Array, Array]:
    """Return the difference of Gaussians, and the wider of its two blurred images."""
    wide = gaussian_blur(values.copy(), frame.steps, sigma * _BLUR_FACTOR)
    narrow = gaussian_blur(values.copy(), frame.steps, sigma / _BLUR_FACTOR)
    return narrow - wide, wide


def _peaks(frame: Frame, sigma: float, significance: float) -> _Peaks:
    """Return the significant round peaks at one sigma, with their contrast to the glow."""
    values = frame.values()
    response, wide = _response(values, frame, sigma)
    noise = _noise_of_response(values, response, frame, sigma)
    places = _maxima(response, np.nonzero((response > significance * noise) & frame.block.inside))
    is_round = _is_round(response, places, frame)
    places = tuple(axis[is_round] for axis in places)

    narrow = response + wide
    glow = np.quantile(_ring(narrow, places, frame, _RING_RADIUS * sigma), _RING_QUANTILE, axis=0)
    # This is the share of a Gaussian spot's height that the narrow blur leaves of it.
    share = (1 + _BLUR_FACTOR**-2) ** (-frame.n_axes / 2)
    height = (narrow[places] - glow) / share
    dark = np.quantile(wide.take(frame.sample), _DARK_QUANTILE)
    return _Peaks(response, places, height / (glow - dark).clip(_MIN_NOISE))


def _plane_axes(frame: Frame) -> list[int]:
    """Return up to two axes with the finest pixels, among those longer than one pixel."""
    long_axes = [axis for axis in (2, 1, 0) if frame.block.inside.shape[axis] > 1]
    return sorted(long_axes, key=frame.steps.__getitem__)[:2]


def _ring(values: Array, places: tuple[Array, ...], frame: Frame, radius: float) -> Array:
    """Return the values on a circle around each place, as (direction, place)."""
    angles = np.linspace(0, 2 * np.pi, _RING_POINTS, endpoint=False)
    offsets = np.zeros((_RING_POINTS, 3), int)
    for axis, shares in zip(_plane_axes(frame), (np.cos(angles), np.sin(angles)), strict=False):
        offsets[:, axis] = np.round(radius * shares / frame.steps[axis])
    return np.array([_shifted(values, places, offset) for offset in offsets])


def _noise_of_response(values: Array, response: Array, frame: Frame, sigma: float) -> Array:
    """Return the standard deviation of the response's noise at each pixel.

    The noise is measured locally, because photon noise is higher where the image is bright.
    """
    axis = int(np.argmax(values.shape))
    if values.shape[axis] < 3:
        return np.full_like(values, np.inf)
    margins = [(1, 1) if each == axis else (0, 0) for each in range(values.ndim)]
    # A second difference has six times the variance of the pixels, and is blind to slopes.
    roughness = np.pad(np.abs(np.diff(values, 2, axis)), margins, mode="edge")
    local = box_mean(np.ascontiguousarray(roughness), frame.steps, _NOISE_BOX * sigma)
    sides = [
        min(length, 2 * int(_NOISE_BOX * sigma / step / 2) + 1)
        for length, step in zip(values.shape, frame.steps, strict=True)
    ]
    impulse = np.zeros(sides, np.float32)
    impulse[tuple(side // 2 for side in sides)] = 1
    # The filter multiplies white noise by the norm of its response to an impulse.
    gain = np.linalg.norm(_response(impulse, frame, sigma)[0])
    local *= _SD_PER_MEAN / np.sqrt(6) * gain
    # Noise that is correlated between neighbours shows only in the response itself.
    overall = _SD_PER_MEDIAN * np.median(np.abs(response.take(frame.sample)))
    return np.asarray(local.clip(max(overall, _MIN_NOISE)))


def _shifted(array: Array, places: tuple[Array, ...], offset: Array) -> Array:
    """Return the value at `offset` from each place. Indices are clipped to the array."""
    moved = [axis + step for axis, step in zip(places, offset, strict=True)]
    return np.asarray(array.take(np.ravel_multi_index(moved, array.shape, mode="clip")))


def _is_round(response: Array, places: tuple[Array, ...], frame: Frame) -> Array:
    """Return whether each peak curves about equally in the two finest axes, by Lowe's test."""
    if len(_plane_axes(frame)) < 2:
        return np.ones(len(places[0]), bool)
    first, second = _plane_axes(frame)
    along, across = np.eye(3, dtype=int)[[first, second]]

    def curvature(offset: Array) -> Array:
        neighbours = _shifted(response, places, offset) + _shifted(response, places, -offset)
        return np.asarray(neighbours - 2 * response[places])

    stretch = frame.steps[second] / frame.steps[first]
    a = curvature(along)
    b = curvature(across) / stretch**2
    mixed = (curvature(along + across) - curvature(along - across)) / (4 * stretch)
    # The test compares the squared trace of the Hessian matrix with its determinant.
    limit = (_MAX_ELONGATION + 1) ** 2 / _MAX_ELONGATION
    return np.asarray((a + b) ** 2 < limit * (a * b - mixed**2))


def _maxima(response: Array, places: tuple[Array, ...]) -> tuple[Array, ...]:
    """Return the places that no neighbour exceeds. Of equal neighbours, the first is kept."""
    for offset in np.ndindex(3, 3, 3):
        moved = [axis + step - 1 for axis, step in zip(places, offset, strict=True)]
        neighbours = np.ravel_multi_index(moved, response.shape, mode="clip")
        is_earlier = neighbours < np.ravel_multi_index(places, response.shape)
        lead = response[places] - response.take(neighbours)
        stays = np.where(is_earlier, lead > 0, lead >= 0)
        places = tuple(axis[stays] for axis in places)
    return places


def _typical_sigma(frames: list[Frame], contrast: float, significance: float) -> float:
    """Return the sigma at which the strongest spots of the middle frame respond most, in pixels."""
    frame = frames[len(frames) // 2]
    strengths: list[float] = []
    sigmas: list[float] = []
    values = frame.values()
    finer = _response(values, frame, _SIGMAS[0])[0]
    for index in range(1, len(_SIGMAS) - 1):
        peaks = _peaks(frame, _SIGMAS[index], significance)
        coarser = _response(values, frame, _SIGMAS[index + 1])[0]
        own = peaks.response[peaks.places]
        is_best = (peaks.contrast >= contrast) & (own >= coarser[peaks.places])
        if index > 1:
            is_best &= own > finer[peaks.places]
        strengths += own[is_best].tolist()
        sigmas.extend(np.full(is_best.sum(), _SIGMAS[index]))
        finer = peaks.response
    strongest = np.argsort(strengths)[-_PEAKS_FOR_SIZE:]
    return float(np.median(np.take(sigmas, strongest))) if sigmas else float(np.median(_SIGMAS))


def _label_peaks(frame: Frame, peaks: _Peaks, contrast: float) -> Array:
    """Label the region around each peak that has enough contrast.

    Fainter peaks get no label, but they do stop their neighbours' regions from spreading.
    """
    markers = np.zeros(peaks.response.shape, np.int32)
    n_peaks = len(peaks.contrast)
    if not n_peaks:
        return markers
    markers[peaks.places] = np.arange(1, n_peaks + 1)
    levels = np.append(np.inf, _OUTLINE_SHARE * peaks.response[peaks.places])
    basins = marker_watershed(-peaks.response, markers, (peaks.response > 0) & frame.block.inside)
    # The second flood leaves out whatever a basin holds beyond a dip.
    basins = marker_watershed(-peaks.response, markers, peaks.response >= levels[basins])
    is_spot = np.append(False, peaks.contrast >= contrast)
    # The spots are numbered from 1 without gaps, and the fainter peaks become 0.
    return np.asarray((np.cumsum(is_spot) * is_spot).astype(np.int32)[basins])
