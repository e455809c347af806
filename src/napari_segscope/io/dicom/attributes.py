"""Looks up the attributes of one frame, wherever the DICOM header stores them."""

from typing import Any

import pydicom

# A multi-frame file stores each of these attributes in the given functional group.
_GROUP_OF = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "SpacingBetweenSlices": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "RescaleType": "PixelValueTransformationSequence",
    "WindowCenter": "FrameVOILUTSequence",
    "WindowWidth": "FrameVOILUTSequence",
    "FrameAcquisitionDateTime": "FrameContentSequence",
    "NominalCardiacTriggerDelayTime": "CardiacSynchronizationSequence",
    "TemporalPositionIndex": "FrameContentSequence",
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "SourceImageSequence": "DerivationImageSequence",
    "RowPositionInTotalImagePixelMatrix": "PlanePositionSlideSequence",
    "ColumnPositionInTotalImagePixelMatrix": "PlanePositionSlideSequence",
}


def attribute(dataset: pydicom.Dataset, frame: int, keyword: str) -> Any:
    """Return an attribute from the frame's own group, else the shared group, else the file."""
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence")
    shared = dataset.get("SharedFunctionalGroupsSequence")
    for groups in (per_frame and per_frame[frame], shared and shared[0]):
        if not groups or keyword not in _GROUP_OF:
            continue
        group = groups.get(_GROUP_OF[keyword])
        if group and keyword in group[0]:
            return group[0].get(keyword)
    # Nuclear medicine stores the position and the orientation with the detector.
    detectors = dataset.get("DetectorInformationSequence")
    if detectors and keyword not in dataset and "SliceVector" in dataset:
        return detectors[0].get(keyword)
    return dataset.get(keyword)


def rescaling(dataset: pydicom.Dataset, frame: int) -> tuple[float, float]:
    """Return the slope and intercept of a frame's real values. A modality LUT overrides them."""
    if "ModalityLUTSequence" in dataset:
        return 1.0, 0.0
    slope = dataset.get("DoseGridScaling") or attribute(dataset, frame, "RescaleSlope")
    return float(slope or 1), float(attribute(dataset, frame, "RescaleIntercept") or 0)


def inversion_sum(dataset: pydicom.Dataset) -> int | None:
    """Return the sum of a stored MONOCHROME1 value and its inverse, or None for other images.

    MONOCHROME1 shows high values dark. Subtracting each value from this sum inverts the image.
    """
    if dataset.PhotometricInterpretation != "MONOCHROME1":
        return None
    tables = dataset.get("ModalityLUTSequence")
    if tables:
        return int(2 ** tables[0].LUTDescriptor[2] - 1)
    return -1 if dataset.get("PixelRepresentation") else int(2**dataset.BitsStored - 1)
