"""Measures the mean intensity of each label in each frame of a time series."""

import numpy as np
import pandas as pd

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array


def mean_over_time(series: Array, labels: Array) -> pd.DataFrame:
    """Return a row for each frame and a column for each label, ignoring NaN and infinity.

    The labels have the shape of one frame, or of the whole series.
    """
    is_per_frame = labels.ndim == series.ndim
    ids = np.unique(labels[labels != 0])
    means = np.full((len(series), len(ids)), np.nan)
    for number, frame in enumerate(series):
        progress.report("Averaging the frames", number / len(series))
        if is_per_frame or number == 0:
            frame_labels = labels[number] if is_per_frame else labels
            is_labelled = frame_labels != 0
            columns = np.searchsorted(ids, frame_labels[is_labelled])
        values = np.asarray(frame)[is_labelled]
        is_finite = np.isfinite(values)
        counts = np.bincount(columns[is_finite], minlength=len(ids))
        sums = np.bincount(columns[is_finite], values[is_finite], minlength=len(ids))
        np.divide(sums, counts, out=means[number], where=counts > 0)
    return pd.DataFrame(means, columns=ids.tolist())
