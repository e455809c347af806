"""The way back from a `Scan` to the DICOM files that it was read from.

Paths and UIDs can name a patient, so they are kept here and the scan holds only a blank token.
"""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from napari_segscope.geometry.scan import Scan, SeriesLink
from napari_segscope.io.source import Source


class LinkedSeries(NamedTuple):
    """A series as it was read."""

    source: Source
    uid: str
    study_uid: str
    grid: Scan
    """Its geometry and the order of its slices, without its pixels."""


_linked: WeakKeyDictionary[SeriesLink, LinkedSeries] = WeakKeyDictionary()


def link_to_series(scan: Scan, source: Source, uid: str, study_uid: str) -> Scan:
    """The scan with a link to its files, which lasts as long as anything holds that link."""
    link = SeriesLink()
    grid = scan.with_data(np.broadcast_to(np.uint8(0), scan.shape))
    _linked[link] = LinkedSeries(source, uid, study_uid, grid)
    return replace(scan, series_link=link)


def linked_series(link: SeriesLink | None) -> LinkedSeries | None:
    """The series behind a link. There is none if the link has come from another process."""
    return None if link is None else _linked.get(link)
