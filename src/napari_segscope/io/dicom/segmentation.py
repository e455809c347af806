"""Reads the segments of a DICOM SEG, with pydicom."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.pixels.utils import iter_pixels
from skimage.color import lab2rgb

from napari_segscope.core import progress
from napari_segscope.core.errors import require_memory
from napari_segscope.core.grid import whole_box
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.dicom.attributes import attribute
from napari_segscope.io.dicom.frame_layout import (
    FrameLayout,
    frame_count,
    frame_layout,
    is_fully_tiled,
)
from napari_segscope.io.dicom.pixels import require_pixels
from napari_segscope.io.errors import damaged_error, unsupported_error
from napari_segscope.io.segments import Layer, pack_layers

_SEGMENTATION_TYPES = ("BINARY", "FRACTIONAL", "LABELMAP")

# The SEG files that this package writes name this manufacturer.
MANUFACTURER = "napari-segscope"
# DICOM numbers segments from 1 without gaps. So a segment's original label id is stored in its
# description, after this prefix.
ID_PREFIX = "Label id "


def is_own(file: Path) -> bool:
    """Return whether the file is a SEG that this package wrote."""
    try:
        header = pydicom.dcmread(file, specific_tags=["Manufacturer"])
    except Exception:  # pydicom has many error types for a file that is not DICOM.
        return False
    return bool(header.get("Manufacturer") == MANUFACTURER)


def read(file: Path) -> list[Scan]:
    """Read the segments as labels of (slice, row, column), over the slices that they span."""
    seg = pydicom.dcmread(file)
    require_pixels(seg, file)
    kind = seg.get("SegmentationType")
    if kind not in _SEGMENTATION_TYPES:
        raise unsupported_error(file, f"the segmentation type {kind}")
    if not seg.get("SegmentSequence"):
        raise damaged_error(file)
    layout = frame_layout(seg, file)
    require_memory(4 * layout.grid.data.size)
    classes = {
        int(each.SegmentNumber): _label_class(each)
        for each in seg.SegmentSequence
        if each.SegmentNumber != 0
    }
    if kind == "LABELMAP":
        labels = _assembled(seg, list(range(frame_count(seg))), layout, file)
        return pack_layers([(labels, classes)], layout.grid)
    if kind == "FRACTIONAL":
        note("The segments are fractions; a voxel belongs to one from a half upwards.")
    return pack_layers(_layers(seg, classes, layout, file), layout.grid)


def _layers(
    seg: Dataset, classes: dict[int, LabelClass], layout: FrameLayout, file: Path
) -> Iterator[Layer]:
    """Yield a layer for each segment of a binary or fractional SEG."""
    segment_of_frame = _segment_of_each_frame(seg, list(classes))
    if not set(segment_of_frame) <= set(classes):
        raise damaged_error(file)
    # A pixel is inside from half the maximum value upwards. In a binary SEG, that is 1.
    half = (int(seg.get("MaximumFractionalValue") or 1) + 1) // 2
    ids = _saved_ids(seg)
    for done, (number, described) in enumerate(classes.items()):
        progress.report("Reading segments", done / len(classes))
        frames = [frame for frame, segment in enumerate(segment_of_frame) if segment == number]
        inside = _assembled(seg, frames, layout, file) >= half
        label = ids.get(number, number)
        # The product has the smallest type that holds the label.
        yield inside * np.min_scalar_type(label).type(label), {label: described}


def _saved_ids(seg: Dataset) -> dict[int, int]:
    """Return each segment's original label id, or nothing if another program wrote the file."""
    ids = {}
    for segment in seg.SegmentSequence:
        description = str(segment.get("SegmentDescription"))
        stated = re.fullmatch(rf"{ID_PREFIX}(-?[1-9]\d{{0,18}})", description)
        if stated is None:
            return {}
        ids[int(segment.SegmentNumber)] = int(stated[1])
    return ids if seg.get("Manufacturer") == MANUFACTURER else {}


def _segment_of_each_frame(seg: Dataset, numbers: list[int]) -> list[int]:
    n_frames = frame_count(seg)
    if is_fully_tiled(seg):
        return [sorted(numbers)[frame * len(numbers) // n_frames] for frame in range(n_frames)]
    return [attribute(seg, frame, "ReferencedSegmentNumber") for frame in range(n_frames)]


def _assembled(seg: Dataset, frames: list[int], layout: FrameLayout, file: Path) -> Array:
    """Paste the given frames onto the grid, which is zero elsewhere."""
    corners = {tuple(side.start for side in layout.boxes[frame]) for frame in frames}
    if len(corners) < len(frames):
        feature = "several frames of a segment in one place"
        raise unsupported_error(file, feature, "export one time point or focal plane")
    whole = np.zeros(layout.grid.data.shape, np.uint16 if seg.BitsAllocated > 8 else np.uint8)
    # pydicom decodes all the frames if it is asked for none, so the two lengths may differ.
    for frame, pixels in zip(frames, _decoded(seg, frames), strict=False):
        progress.checkpoint()
        part = whole[layout.boxes[frame]]
        # The last tiles of a slide reach beyond its edge.
        part[...] = pixels[whole_box(part.shape[-2:])]
    return whole


def _decoded(seg: Dataset, frames: list[int]) -> Iterator[Array]:
    """Decode one frame at a time, since the frames of many segments may not all fit in memory."""
    if seg.BitsAllocated == 1 and not seg.file_meta.TransferSyntaxUID.is_compressed:
        return (_unpacked(seg, frame) for frame in frames)
    return iter_pixels(seg, indices=frames)


def _unpacked(seg: Dataset, frame: int) -> Array:
    """Unpack a frame of single bits. A frame may begin within a byte, which pydicom 3.0 ignores."""
    n_pixels = seg.Rows * seg.Columns
    first_byte, first_bit = divmod(frame * n_pixels, 8)
    stored = np.frombuffer(seg.PixelData, np.uint8, offset=first_byte)
    bits = np.unpackbits(stored[: n_pixels // 8 + 2], bitorder="little")
    return bits[first_bit : first_bit + n_pixels].reshape(seg.Rows, seg.Columns)


def _label_class(segment: Dataset) -> LabelClass:
    name = str(segment.get("SegmentLabel") or f"Segment {segment.SegmentNumber}")
    stored = segment.get("RecommendedDisplayCIELabValue")
    if not stored:
        return LabelClass(name)
    # DICOM spreads L* (0 to 100), a* and b* (-128 to 127) over 16 bits each.
    lab = np.array(stored) / 0xFFFF * (100, 255, 255) - (0, 128, 128)
    red, green, blue = (round(255 * value) for value in lab2rgb(lab).tolist())
    return LabelClass(name, (red, green, blue))
