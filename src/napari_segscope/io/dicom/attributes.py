"""What a DICOM header says of one frame, wherever it keeps that."""

from typing import Any

import pydicom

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
"""The functional group in which a multi-frame file keeps each attribute of a frame."""


def attribute(dataset: pydicom.Dataset, frame: int, keyword: str) -> Any:
    """An attribute of a frame: its own, else that shared by all frames, else the file's."""
    own = dataset.get("PerFrameFunctionalGroupsSequence")
    shared = dataset.get("SharedFunctionalGroupsSequence")
    for groups in (own and own[frame], shared and shared[0]):
        group = groups and keyword in _GROUP_OF and groups.get(_GROUP_OF[keyword])
        if group and keyword in group[0]:
            return group[0].get(keyword)
    detectors = dataset.get("DetectorInformationSequence")  # where nuclear medicine has it
    if detectors and keyword not in dataset and "SliceVector" in dataset:
        return detectors[0].get(keyword)
    return dataset.get(keyword)


def rescaling(dataset: pydicom.Dataset, frame: int) -> tuple[float, float]:
    """The slope and intercept that give a frame's real values. A modality LUT replaces them."""
    if "ModalityLUTSequence" in dataset:
        return 1.0, 0.0
    slope = dataset.get("DoseGridScaling") or attribute(dataset, frame, "RescaleSlope")
    return float(slope or 1), float(attribute(dataset, frame, "RescaleIntercept") or 0)


def inversion_sum(dataset: pydicom.Dataset) -> int | None:
    """What a stored MONOCHROME1 value and its inverse add up to; None for any other image."""
    if dataset.PhotometricInterpretation != "MONOCHROME1":
        return None
    tables = dataset.get("ModalityLUTSequence")
    if tables:
        return int(2 ** tables[0].LUTDescriptor[2] - 1)
    return -1 if dataset.get("PixelRepresentation") else int(2**dataset.BitsStored - 1)
