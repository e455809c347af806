"""Reads the display window, the unit of the values and the time step of a DICOM series.

All three are optional, so a series still opens if one is garbled. None identifies a patient.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache, partial
from typing import Any

import numpy as np
import pydicom
from pydicom.valuerep import DT, TM

from napari_segscope.core.parameters import Array
from napari_segscope.io.dicom.attributes import attribute, inversion_sum, rescaling
from napari_segscope.io.dicom.stack import Slice

# The terms of Units, DoseUnits and RescaleType that name a real unit. Any other text is dropped,
# because it may say anything.
_UNITS = {
    "HU": "HU",
    "BQML": "Bq/mL",
    "GML": "g/mL",
    "MGML": "mg/mL",
    "UMOLML": "µmol/mL",
    "CM2ML": "cm²/mL",
    "MGMINML": "mg/min/mL",
    "UMOLMINML": "µmol/min/mL",
    "MLMING": "mL/min/g",
    "MLMINML": "mL/min/mL",
    "MLG": "mL/g",
    "1CM": "1/cm",
    "CNTS": "counts",
    "CPS": "counts/s",
    "PCNT": "%",
    "PCT": "%",
    "GY": "Gy",
    "HZ": "Hz",
    "MS": "ms",
    "CM/S": "cm/s",
    "MM2/S": "mm²/s",
}
# A frame may be early or late by this fraction of the time step. The clocks of scanners jitter by
# milliseconds, while the steps of an uneven protocol differ by a factor of two or more. Chosen by
# hand.
_TIME_TOLERANCE = 0.1
_SECONDS_A_DAY = 86_400


def display_fields(volumes: list[list[Slice]], data: Array) -> dict[str, Any]:
    """Return a scan's `window`, `value_unit` and `frame_seconds`, from the middle slices."""
    header_of = cache(partial(pydicom.dcmread, stop_before_pixels=True, force=True))
    middles = [volume[len(volume) // 2] for volume in volumes]
    first = middles[0]
    fields: dict[str, Any] = {}
    if first.pixels.ndim == 2:
        header = header_of(first.file)
        fields["window"] = _window(header, first.frame, data)
        fields["value_unit"] = _value_unit(header, first.frame)
    if len(middles) > 1:
        frames = [(header_of(each.file), each.frame) for each in middles]
        fields["frame_seconds"] = _frame_seconds(frames)
    return fields


def _window(header: pydicom.Dataset, frame: int, data: Array) -> tuple[float, float] | None:
    centre = _first_number(header, frame, "WindowCenter")
    width = _first_number(header, frame, "WindowWidth")
    if not (np.isfinite([centre, width]).all() and width > 0):
        return None
    total = inversion_sum(header)
    if total is not None:
        slope, intercept = rescaling(header, frame)
        # The pixels were inverted on reading, so the window is mirrored in the same way.
        centre = total * slope + 2 * intercept - centre
    low = centre - width / 2
    high = centre + width / 2
    # A window that contains none of the values would show a blank image.
    return None if low >= data.max() or high <= data.min() else (low, high)


def _value_unit(header: pydicom.Dataset, frame: int) -> str:
    if inversion_sum(header) is not None:
        return ""
    stated = (attribute(header, frame, name) for name in ("Units", "DoseUnits", "RescaleType"))
    term = str(next(filter(None, stated), "")).strip().upper()
    # A CT header names its unit only if the unit is not Hounsfield units.
    if header.get("Modality") == "CT" and (not term or term.startswith("HOUNSFIELD")):
        return "HU"
    return _UNITS.get(term, "")


def _frame_seconds(frames: Sequence[tuple[pydicom.Dataset, int]]) -> float | None:
    """Return the step of the first time attribute that advances evenly, or None.

    The echoes of one acquisition have no such attribute, and so are not taken for a time series.
    """
    clocks: dict[str, Callable[[Any], float]] = {
        "TriggerTime": _from_milliseconds,
        "NominalCardiacTriggerDelayTime": _from_milliseconds,
        "FrameAcquisitionDateTime": lambda text: _since_midnight(DT(text)),
        "AcquisitionTime": lambda text: _since_midnight(TM(text)),
    }
    for keyword, to_seconds in clocks.items():
        try:
            times = [to_seconds(attribute(header, frame, keyword)) for header, frame in frames]
        except (AttributeError, TypeError, ValueError):
            continue
        steps = np.diff(np.unwrap(times, period=_SECONDS_A_DAY))
        step = float(steps.mean())
        if step > 0 and np.abs(steps - step).max() <= _TIME_TOLERANCE * step:
            return round(step, 6)
    cine_step = _from_milliseconds(_first_number(*frames[0], "FrameTime"))
    return cine_step if 0 < cine_step < np.inf else None


def _from_milliseconds(value: Any) -> float:
    return float(value) / 1000


def _since_midnight(moment: datetime | TM) -> float:
    return 3600 * moment.hour + 60 * moment.minute + moment.second + moment.microsecond / 1e6


def _first_number(header: pydicom.Dataset, frame: int, keyword: str) -> float:
    """Return an attribute's first number, or NaN if it is absent or not numeric."""
    try:
        return float(np.ravel(attribute(header, frame, keyword))[0])
    except (IndexError, TypeError, ValueError):
        return np.nan
