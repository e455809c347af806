"""Detects a series that lacks slices at one end, where no gap in the positions shows the loss."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pydicom

# Private tags are given as (group, element, creator).
_SIEMENS_PROTOCOL = (0x0029, 0x20, "SIEMENS CSA HEADER")
_PHILIPS_SLICE_COUNT = (0x2001, 0x18, "Philips Imaging DD 001")
_SIEMENS_2D_SLICES = re.compile(rb"sSliceArray\.lSize\s*=\s*(\d+)")
_SIEMENS_3D_SLICES = re.compile(rb"sKSpace\.lImagesPerSlab\s*=\s*(\d+)")


@dataclass(frozen=True)
class SliceCounts:
    """The counts that one slice's header gives for its series. An absent count is 0."""

    position: tuple[float, ...]
    number: int | None
    """The instance number of the slice."""
    n_images: int
    n_slices: int


def counts_of(dataset: pydicom.Dataset, position: tuple[float, ...]) -> SliceCounts | None:
    """Return a header's counts, or None unless the file is one slice with a patient position."""
    image_type = dataset.get("ImageType") or ()
    if not position or "MOSAIC" in image_type or _whole_number(dataset, "NumberOfFrames") > 1:
        return None
    # A reformat or a map repeats the counts of the series that it was computed from.
    if "DERIVED" in image_type or "LOCALIZER" in image_type:
        return SliceCounts(position, None, 0, 0)
    return SliceCounts(
        position,
        _whole_number(dataset, "InstanceNumber") or None,
        _whole_number(dataset, "ImagesInAcquisition"),
        _whole_number(dataset, "NumberOfSlices") or _vendor_slice_count(dataset),
    )


def shortfall(counts: Sequence[SliceCounts]) -> str:
    """Describe what seems to be missing from a series, as the end of a sentence, or return ""."""
    n_positions = len({each.position for each in counts})
    n_images = min(each.n_images for each in counts)
    n_slices = min(each.n_slices for each in counts)
    if len(counts) < n_images:
        return f"has {len(counts)} of the {n_images} images that its header counts"
    # Some protocols, such as cardiac ones, store the cine loop of each slice as a separate series.
    is_cine = n_positions == 1 and len(counts) > 1
    if n_positions < n_slices and not is_cine:
        return f"has {n_positions} of the {n_slices} slices that its header counts"
    numbers = sorted(each.number or 0 for each in counts)
    is_consecutive = numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    # Numbers that start far from 1 continue an earlier series, and say nothing about this one.
    if is_consecutive and 1 < numbers[0] <= len(numbers) and not (n_images or n_slices):
        return f"starts at image number {numbers[0]}"
    return ""


def _whole_number(dataset: pydicom.Dataset, keyword: str) -> int:
    with suppress(TypeError, ValueError):
        return int(dataset.get(keyword) or 0)
    return 0


def _vendor_slice_count(dataset: pydicom.Dataset) -> int:
    """Return the number of slices in the private header of Philips or Siemens, or 0.

    GE's counts are not used, because they may include slices that the scanner discards.
    """
    count = _private_value(dataset, *_PHILIPS_SLICE_COUNT)
    if isinstance(count, int):
        return count
    protocol = _private_value(dataset, *_SIEMENS_PROTOCOL)
    if not isinstance(protocol, bytes):
        return 0
    is_3d = dataset.get("MRAcquisitionType") == "3D"
    pattern = _SIEMENS_3D_SLICES if is_3d else _SIEMENS_2D_SLICES
    found = pattern.search(protocol)
    return int(found[1]) if found else 0


def _private_value(dataset: pydicom.Dataset, group: int, element: int, creator: str) -> Any:
    with suppress(Exception):  # pydicom has many error types for an absent or garbled private tag.
        return dataset.get_private_item(group, element, creator).value
    return None
