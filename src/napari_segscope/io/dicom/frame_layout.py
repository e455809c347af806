"""Finds where each frame of a DICOM SEG lies: in a stack of slices, on a slide, or on one image."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from napari_segscope.core.grid import Box, whole_box
from napari_segscope.core.lazy import tiles_of
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import LPS_TO_RAS, Scan
from napari_segscope.io.dicom.attributes import attribute
from napari_segscope.io.dicom.stack import SAME_PLACE_MM, STEP_SLACK
from napari_segscope.io.errors import unsupported_error

# Headers round their numbers, so a stated step or direction may be off by this fraction.
_ROUNDING = 1e-3


class FrameLayout(NamedTuple):
    """The grid that the frames span, and the box of it that each frame fills."""

    grid: Scan
    boxes: list[Box]


def frame_layout(seg: Dataset, file: Path) -> FrameLayout:
    """Lay out the frames by whatever kind of position the file gives them."""
    if attribute(seg, 0, "ImagePositionPatient"):
        return _in_a_patient(seg, file)
    if "TotalPixelMatrixRows" in seg:
        return _on_a_slide(seg)
    return _on_one_image(seg, file)


def frame_count(seg: Dataset) -> int:
    """Return the number of frames in the file."""
    return int(seg.get("NumberOfFrames") or 1)


def is_fully_tiled(seg: Dataset) -> bool:
    """Return whether the frames are all the tiles, row by row, of one segment after another."""
    return bool(seg.get("DimensionOrganizationType") == "TILED_FULL")


def _of_each_frame(seg: Dataset, keyword: str) -> Array:
    return np.array([attribute(seg, frame, keyword) for frame in range(frame_count(seg))], float)


def _in_a_patient(seg: Dataset, file: Path) -> FrameLayout:
    """Stack frames by their patient positions, from the first to the last slice that has one."""
    uneven_error = unsupported_error(
        file, "frames that make no evenly spaced stack", "export it resampled"
    )
    positions = _of_each_frame(seg, "ImagePositionPatient")
    orientations = _of_each_frame(seg, "ImageOrientationPatient")
    pixel_sizes = _of_each_frame(seg, "PixelSpacing")
    if max(np.ptp(orientations, axis=0).max(), np.ptp(pixel_sizes, axis=0).max()) > _ROUNDING:
        raise uneven_error
    across, down = orientations[0].reshape(2, 3)
    normal = np.cross(across, down)

    stated = (attribute(seg, 0, name) for name in ("SpacingBetweenSlices", "SliceThickness"))
    stated_steps = [abs(float(step)) for step in stated if step]
    slices = _slice_indices(positions @ normal, stated_steps)
    origin = positions[slices.argmin()]
    if slices.any():
        step = (positions[slices.argmax()] - origin) / slices.max()
    else:
        step = normal * (stated_steps[0] if stated_steps else 1)
    misplacement = np.linalg.norm(origin + np.outer(slices, step) - positions, axis=1)
    if misplacement.max() > STEP_SLACK * np.linalg.norm(step):
        raise uneven_error

    row_size, column_size = pixel_sizes[0]
    affine = np.eye(4)
    affine[:3] = np.column_stack([step, down * row_size, across * column_size, origin])
    blank = np.broadcast_to(np.uint8(0), (slices.max() + 1, seg.Rows, seg.Columns))
    plane = whole_box(blank.shape[1:])
    boxes = [(slice(index, index + 1), *plane) for index in slices.tolist()]
    return FrameLayout(Scan.placed(blank, LPS_TO_RAS @ affine, is_slice_first=True), boxes)


def _slice_indices(heights: Array, stated_steps: list[float]) -> Array:
    """Return the slice index of each frame, from its height along the slice normal.

    A SEG may omit empty slices. So the smallest gap is taken as the step only if no stated step
    fits.
    """
    order = np.argsort(heights)
    gaps = np.diff(heights[order], prepend=heights.min())
    gaps[gaps < SAME_PLACE_MM] = 0
    if not gaps.any():
        return np.zeros(len(heights), int)
    real_gaps = gaps[gaps > 0]
    fitting = (step for step in stated_steps if _are_whole_steps(real_gaps / step))
    step = next(fitting, real_gaps.min())
    indices = np.empty(len(heights), int)
    indices[order] = np.cumsum(np.round(gaps / step))
    return indices


def _are_whole_steps(counts: Array) -> bool:
    whole = np.maximum(counts.round(), 1)
    return bool(np.allclose(counts, whole, rtol=_ROUNDING, atol=STEP_SLACK))


def _on_a_slide(seg: Dataset) -> FrameLayout:
    """Place the frames as the tiles of a whole-slide image."""
    shape = (seg.TotalPixelMatrixRows, seg.TotalPixelMatrixColumns)
    if is_fully_tiled(seg):
        tiles = tiles_of(whole_box(shape), (seg.Rows, seg.Columns))
        boxes = [tiles[frame % len(tiles)] for frame in range(frame_count(seg))]
    else:
        tops = _of_each_frame(seg, "RowPositionInTotalImagePixelMatrix").astype(int) - 1
        lefts = _of_each_frame(seg, "ColumnPositionInTotalImagePixelMatrix").astype(int) - 1
        boxes = [
            (slice(top, top + seg.Rows), slice(left, left + seg.Columns))
            for top, left in zip(tops.tolist(), lefts.tolist(), strict=True)
        ]
    return FrameLayout(_flat_grid(seg, shape), boxes)


def _on_one_image(seg: Dataset, file: Path) -> FrameLayout:
    """Place all the frames on one image that has no patient position, such as a radiograph."""
    sources = {
        (source.ReferencedSOPInstanceUID, str(source.get("ReferencedFrameNumber")))
        for frame in range(frame_count(seg))
        for source in attribute(seg, frame, "SourceImageSequence") or ()
    }
    if len(sources) > 1:
        raise unsupported_error(file, "segments on several frames without a position")
    shape = (seg.Rows, seg.Columns)
    return FrameLayout(_flat_grid(seg, shape), [whole_box(shape)] * frame_count(seg))


def _flat_grid(seg: Dataset, shape: tuple[int, int]) -> Scan:
    size = attribute(seg, 0, "PixelSpacing")
    spacing = tuple(map(float, size or (1, 1)))
    blank = np.broadcast_to(np.uint8(0), shape)
    return Scan.picture(blank, spacing, "mm" if size else None, is_slice_first=True)
