"""Cells, from their stained walls or by growing their nuclei.

The constants were chosen by hand. The search for walls was tuned on half of the images of the
benchmark `objects.walls`.
"""

from typing import Annotated, Literal

import numpy as np
from annotated_types import Gt
from numpy.typing import ArrayLike
from pydantic import PositiveFloat

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.parameters import (
    Array,
    Basic,
    ChannelAxis,
    Image,
    Labels,
    Length,
    Mask,
    Pixels,
    Spacing,
)
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.blur import box_mean, gaussian_blur
from napari_segscope.ndimage.contingency import distinct_ids, renumber
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.ndimage.flooding import marker_watershed
from napari_segscope.ndimage.label_arrays import as_label_array
from napari_segscope.ndimage.watershed import watershed
from napari_segscope.segment.objects.frames import (
    Frame,
    FrameAxis,
    frames_of,
    join_frames,
    prepare_image,
)
from napari_segscope.segment.objects.result import Objects
from napari_segscope.segment.objects.scale_space import FINE_WIDTH, Spectrum

# About this much memory is needed for each pixel of a frame.
_BYTES_PER_PIXEL = 32
# A wall begins this many standard deviations above the brightness around it.
_WALL_SCORE = 0.5
# The image is blurred by a Gaussian whose sigma is this fraction of the cell size.
_BLUR = 1 / 16
# In the watershed, one standard deviation of wall brightness counts like a distance of this
# fraction of the cell size.
_WALL_DEPTH = 0.1
# Two cells are separated by a dip of at least this fraction of the cell size.
_NECK = 0.11
# A cell ends at this fraction of the way from the background to the brightness around the nuclei.
_CYTOPLASM_LEVEL = 0.4
# Among the nuclei's pixels, this quantile of the distance to the outline is taken as their radius.
_RADIUS_QUANTILE = 0.95
# When cells grow from nuclei, that radius spans this many sigmas of the blur.
_SIGMAS_PER_RADIUS = 6
# This quantile of the image stands for the background.
_BACKGROUND_QUANTILE = 0.02
# This quantile of the pixels in and near the nuclei stands for the cytoplasm.
_CYTOPLASM_QUANTILE = 0.75


@declared
def cells(
    image: Image,
    *,
    polarity: Annotated[Literal["auto", "bright", "dark"], Basic()] = "auto",
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: FrameAxis = None,
    size: Annotated[PositiveFloat | None, Basic(), Length()] = None,
    merging: Annotated[float, Gt(0), Basic()] = 1.0,
) -> Objects:
    """Find and number cells from their stained walls or membranes.

    The cells fill the image, or the mask, and meet in the middle of the walls. A gap in a wall is
    closed where it is narrower than the cells on both sides.

    Parameters
    ----------
    polarity
        Whether the walls are brighter or darker than what they enclose.
    size
        The width of a typical cell, in the units of the spacing. By default it is estimated.
    merging
        Higher joins cells across fainter and more broken walls; lower parts them.

    Examples
    --------
    >>> walls = np.zeros((60, 90))
    >>> walls[30], walls[:, 30], walls[:, 60] = 1, 1, 1
    >>> cells(walls).summary
    'Found 6 objects.'
    """
    prepared = prepare_image(image, mask, spacing, channel_axis, stack_axis, _BYTES_PER_PIXEL)
    progress.report("Measuring the cells' size")
    pixel = min(prepared.grid.spacing)
    spectrum = Spectrum.of(frames_of(prepared))
    # Walls are thin, so they skew the finest detail towards their own brightness.
    if polarity == "auto":
        polarity = "dark" if spectrum.at(FINE_WIDTH).skewness < 0 else "bright"
    frames = frames_of(prepared, sign=1 if polarity == "bright" else -1)
    size = size or float(np.median([_cell_width(frame) for frame in frames])) * pixel
    width = min(size / pixel, frames[0].extent)

    def divide(frame: Frame) -> Array:
        walls = _wall_scores(frame, _BLUR * width, 3 * width)
        to_wall = _distance_inside(frame, walls < _WALL_SCORE)
        # The landscape peaks in the middle of each cell, where it is dark and far from any wall.
        landscape = gaussian_blur(to_wall, frame.steps, _BLUR * width) / width
        landscape += _WALL_DEPTH * (walls.max() + 1 - walls)
        return watershed(landscape * frame.block.inside, lowest=0, rise=_NECK * merging, share=0)

    report = {"parameters": {"size": size, "polarity": polarity}}
    labels = join_frames(frames, map(divide, progress.each(frames, "Finding cells")))
    if spectrum.has_structure or spectrum.at(FINE_WIDTH).is_skewed:
        return Objects(prepared, labels, report)
    warning = "The image shows no clear walls, so these may be no cells; check the channel."
    return Objects(prepared, labels, {**report, "notes": [warning]})


def _wall_scores(frame: Frame, blur: float, window: float) -> Array:
    """Return how far each pixel lies above those around it, in their standard deviations."""
    scores = gaussian_blur(frame.values(), frame.steps, max(blur, 1))
    scores -= box_mean(scores.copy(), frame.steps, window)
    scores /= np.sqrt(box_mean(scores**2, frame.steps, window).clip(1e-6))
    return scores


def _distance_inside(frame: Frame, marked: Array) -> Array:
    """Return the distance from each marked pixel to the nearest unmarked pixel."""
    return distance_transform(marked.astype(np.float32), frame.steps)


def _cell_width(frame: Frame) -> float:
    """Estimate the width of a cell from the distances of the pixels to the nearest wall.

    In a disc, a tenth of the pixels are more than a third of the width from the edge.
    """
    walls = _wall_scores(frame, blur=2, window=frame.extent / 2)
    depths = _distance_inside(frame, walls < _WALL_SCORE).take(frame.sample)
    return float(max(3 * np.quantile(depths, 0.9), FINE_WIDTH))


@declared
def grow_cells(
    labels: Labels,
    image: Annotated[ArrayLike, Pixels("image"), Basic()],
    *,
    stained: Annotated[Literal["cytoplasm", "walls"], Basic()] = "cytoplasm",
    distance: Annotated[PositiveFloat | None, Basic(), Length()] = None,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: FrameAxis = None,
) -> Objects:
    """Grow each nucleus into its cell, as a second channel shows it. A cell keeps its nucleus's id.

    Parameters
    ----------
    labels
        The numbered nuclei.
    image
        The channel in which the cytoplasm or the walls are bright.
    stained
        With "cytoplasm", cells cover what is bright and meet where it dims. With "walls", they
        fill the image and meet on the ridges.
    distance
        The furthest that a cell reaches from a nucleus, in the units of the spacing.

    Examples
    --------
    >>> nuclei, stain = np.zeros((40, 40), int), np.zeros((40, 40))
    >>> nuclei[18:22, 18:22], stain[10:30, 10:30] = 7, 1
    >>> grown = grow_cells(nuclei, stain).labels
    >>> int(grown[11, 11]), int(grown[5, 5])
    (7, 0)
    """
    prepared = PreparedImage(image, mask, spacing, channel_axis, stack_axis)
    require_memory(_BYTES_PER_PIXEL * prepared.blocks[0].inside.size)
    if prepared.n_channels > 1 and not prepared.colour:
        raise SegscopeError(
            f"The image has {prepared.n_channels} channels; "
            f"choose the one that shows the {stained}."
        )
    nuclei = as_label_array("labels", np.asarray(prepared.on_grid("labels", labels)))
    if nuclei.min() < 0:
        raise SegscopeError("The nuclei have negative ids; number them from 1, with 0 elsewhere.")
    grown = np.zeros_like(nuclei)
    frames = frames_of(prepared)
    for frame in progress.each(frames, "Growing the cells"):
        seeds = frame.part_of(nuclei) * frame.block.inside
        if seeds.any():
            ids = np.union1d(distinct_ids(seeds), [0])
            markers = renumber(seeds, ids, np.arange(len(ids), dtype=np.int32))
            reach = (distance or np.inf) / min(prepared.grid.spacing)
            frame.part_of(grown)[...] = ids[_grow_from_nuclei(frame, markers, stained, reach)]
    return Objects(prepared, prepared.grid.unfold(grown), {})


def _grow_from_nuclei(frame: Frame, nuclei: Array, stained: str, reach: float) -> Array:
    """Return a watershed from the nuclei. Where the image shows no border, cells meet halfway."""
    distances = _distance_inside(frame, nuclei == 0)
    nucleus_depths = _distance_inside(frame, nuclei > 0)[nuclei > 0]
    radius = max(float(np.quantile(nucleus_depths, _RADIUS_QUANTILE)), FINE_WIDTH / 2)
    blur = max(radius / _SIGMAS_PER_RADIUS, 1)
    allowed = distances <= reach
    values = gaussian_blur(frame.values(), frame.steps, blur)
    if stained == "cytoplasm":
        background = np.quantile(values.take(frame.sample), _BACKGROUND_QUANTILE)
        cytoplasm_level = np.quantile(values[distances < radius], _CYTOPLASM_QUANTILE)
        # A dark nucleus must not cut itself off from its cytoplasm.
        values[distances <= 2 * blur] = cytoplasm_level
        allowed &= values >= background + _CYTOPLASM_LEVEL * (cytoplasm_level - background)
        values = -np.minimum(values, cytoplasm_level)
    values[nuclei > 0] = values.min()
    values /= values.take(frame.sample).std() or 1
    values += distances / (2 * radius)
    return marker_watershed(values, nuclei, allowed & frame.block.inside)
