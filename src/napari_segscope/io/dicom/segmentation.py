"""DICOM SEG, through highdicom."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
import pydicom

from napari_segscope.core import progress
from napari_segscope.core.errors import require_memory
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import LPS_TO_RAS, Scan
from napari_segscope.io.dicom.pixels import attribute, require_pixels
from napari_segscope.io.faults import unsupported
from napari_segscope.io.segments import Layer, packed

_STEP_SLACK = 0.02


def read(file: Path) -> list[Scan]:
    """The segments under their numbers, as (slice, row, column) over the slices that they span."""
    dataset = pydicom.dcmread(file)
    require_pixels(dataset, file)
    _complete_the_step(dataset)
    try:
        seg: Any = highdicom.seg.Segmentation.from_dataset(dataset, copy=False)
    except (AttributeError, ValueError) as error:  # by which highdicom names what it requires
        raise unsupported(file, f"a form of segmentation ({str(error).rstrip('.')})") from error
    grid, pixels_of = _in_a_patient(seg, file) or _on_one_picture(seg, file)
    require_memory(4 * grid.data.size)
    classes = {
        int(each.SegmentNumber): LabelClass(str(each.SegmentLabel), _colour(each))
        for each in seg.SegmentSequence
        if each.SegmentNumber in seg.segment_numbers
    }
    if seg.SegmentationType == "LABELMAP":
        return packed([(pixels_of(combine_segments=True), classes)], grid)
    if seg.SegmentationType == "FRACTIONAL":
        note("The segments are fractions; a voxel belongs to one from a half upwards.")

    def layers() -> Iterator[Layer]:
        for done, (number, described) in enumerate(classes.items()):
            progress.report("Reading segments", done / len(classes))
            inside = pixels_of(segment_numbers=[number])[..., 0] >= 0.5
            yield inside * np.min_scalar_type(number).type(number), {number: described}

    return packed(layers(), grid)


def _in_a_patient(seg: Any, file: Path) -> tuple[Scan, Callable[..., Array]] | None:
    """The grid, with its slices in the order of a series, and what reads segments onto it."""
    if attribute(seg, 0, "ImagePositionPatient") is None:
        return None
    geometry = seg.get_volume_geometry()
    if geometry is None:
        raise unsupported(file, "frames that make no evenly spaced stack", "export it resampled")
    affine = geometry.affine
    is_falling = np.cross(affine[:3, 2], affine[:3, 1]) @ affine[:3, 0] < 0
    if is_falling:
        affine = geometry.flip_spatial(0).affine
    blank = np.broadcast_to(np.uint8(0), geometry.spatial_shape)

    def pixels_of(**which: Any) -> Array:
        return np.asarray(seg.get_volume(**which).array[:: -1 if is_falling else 1])

    return Scan.placed(blank, LPS_TO_RAS @ affine, is_slice_first=True), pixels_of


def _complete_the_step(seg: Any) -> None:
    """Empty slices are left out, so without a stated step their gaps would be taken for it."""
    thickness = attribute(seg, 0, "SliceThickness")
    is_placed = attribute(seg, 0, "ImagePositionPatient")
    if attribute(seg, 0, "SpacingBetweenSlices") or not thickness or not is_placed:
        return
    places = np.array(
        [attribute(seg, n, "ImagePositionPatient") for n in range(seg.NumberOfFrames)], float
    )
    steps = np.linalg.norm(places - places[0], axis=1) / float(thickness)
    if np.abs(steps - steps.round()).max() < _STEP_SLACK:
        for groups in (*seg.SharedFunctionalGroupsSequence, *seg.PerFrameFunctionalGroupsSequence):
            for measures in groups.get("PixelMeasuresSequence", ()):
                measures.SpacingBetweenSlices = thickness


def _on_one_picture(seg: Any, file: Path) -> tuple[Scan, Callable[..., Array]]:
    """The same for a radiograph or a slide, which has no place in a patient."""
    if "TotalPixelMatrixRows" in seg:
        shape = (seg.TotalPixelMatrixRows, seg.TotalPixelMatrixColumns)
        pixels_of = seg.get_total_pixel_matrix
    else:
        sources = [instance for _, _, instance in seg.get_source_image_uids()]
        if len(sources) != 1 or seg.NumberOfFrames > len(seg.segment_numbers):
            raise unsupported(file, "segments on several frames without a position")
        shape, pixels_of = (seg.Rows, seg.Columns), partial(_of_source, seg, sources)
    size = attribute(seg, 0, "PixelSpacing")
    spacing = tuple(map(float, size or (1, 1)))
    blank = np.broadcast_to(np.uint8(0), shape)
    return Scan.picture(blank, spacing, "mm" if size else None, is_slice_first=True), pixels_of


def _of_source(seg: Any, sources: list[str], **which: Any) -> Array:
    return np.asarray(
        seg.get_pixels_by_source_instance(sources, ignore_spatial_locations=True, **which)[0]
    )


def _colour(segment: Any) -> tuple[int, int, int] | None:
    lab = segment.get("RecommendedDisplayCIELabValue")
    return highdicom.color.CIELabColor.from_dicom_value(lab).to_rgb(clip=True) if lab else None
