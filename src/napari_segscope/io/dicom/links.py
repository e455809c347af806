"""Remembers which DICOM files a `Scan` was read from.

Paths and UIDs can identify a patient. So they are kept here, and the scan holds only an opaque
token.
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
    """The geometry and the slice order of the series, without its pixels."""


_linked: WeakKeyDictionary[SeriesLink, LinkedSeries] = WeakKeyDictionary()


def link_to_series(scan: Scan, source: Source, uid: str, study_uid: str) -> Scan:
    """Return the scan with a link to its files. The entry lives as long as the link does."""
    link = SeriesLink()
    grid = scan.with_data(np.broadcast_to(np.uint8(0), scan.shape))
    _linked[link] = LinkedSeries(source, uid, study_uid, grid)
    return replace(scan, series_link=link)


def linked_series(link: SeriesLink | None) -> LinkedSeries | None:
    """Return the series behind a link, or None if the link came from another process."""
    return None if link is None else _linked.get(link)
