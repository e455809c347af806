"""Measures haematoxylin and DAB by colour deconvolution, and scores objects as positive.

Ruifrok and Johnston (2001), "Quantification of histochemical staining by color deconvolution",
Analytical and Quantitative Cytology and Histology 23, 291-299.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array

# An object is positive above this mean optical density of DAB, to base 10. The value separates the
# brown nuclei from the blue ones in the Ki-67 images of DeepLIIF.
DAB_THRESHOLD = 0.25
# A positive object counts as 2+ and as 3+ above these densities, which are QuPath's defaults.
GRADE_THRESHOLDS = (0.4, 0.6)

STAIN_COLUMNS = ("haematoxylin", "dab", "positive")

# White is 1 in an image of fractions, or else the maximum of 8, 10, 12, 14 or 16 bits.
_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
# Resampling and shading correction leave values up to about this factor above white. Chosen by
# hand.
_OVERSHOOT = 1.25
# This percentile stands for the brightest colour, so that hot pixels do not count.
_BRIGHTEST_PERCENTILE = 99.5
# The percentile is estimated from about this many pixels of each colour.
_SAMPLE_SIZE = 2**16
# Darker pixels are raised to this fraction of white, so that their optical density is finite.
_MIN_TRANSMISSION = 1 / 255


def require_stains(*, has_colours: bool) -> None:
    """Refuse an image in which stains cannot be told apart."""
    if not has_colours:
        raise SegscopeError(
            "Stains are measured in a colour image; choose one with red, green and blue."
        )


def stain_densities(colours: Sequence[Array]) -> dict[str, Array]:
    """Return each stain's optical density in each pixel, to base 10, from red, green and blue."""
    # scikit-image is slow to import, and only stains need it.
    from skimage.color import hed_from_rgb

    require_stains(has_colours=len(colours) == 3)
    white = _white(colours)
    haematoxylin = np.zeros(colours[0].shape, np.float32)
    dab = np.zeros(colours[0].shape, np.float32)
    for colour, weights in zip(colours, hed_from_rgb.astype(np.float32), strict=True):
        transmission = np.divide(colour, white, dtype=np.float32)
        density = -np.log10(np.maximum(transmission, _MIN_TRANSMISSION))
        haematoxylin += weights[0] * density
        # The three columns of the matrix are haematoxylin, eosin and DAB.
        dab += weights[2] * density
    return {"haematoxylin": haematoxylin, "dab": dab}


def with_positive(table: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Return the table with a new column `positive` after `dab`, replacing any earlier one."""
    table = table.drop(columns="positive", errors="ignore")
    table.insert(list(table).index("dab") + 1, "positive", table["dab"] > threshold)
    return table


def h_score(table: pd.DataFrame) -> float:
    """Return the H-score, from 0 to 300.

    The score is the percentage of objects at 1+, plus twice that at 2+, plus three times that at
    3+.
    """
    grades = 1 + np.searchsorted(GRADE_THRESHOLDS, table["dab"])
    return float(100 * (grades * table["positive"]).mean())


def _white(colours: Sequence[Array]) -> float:
    """Return the value of bare glass. It is inferred from the data, which may not fill its type."""
    if colours[0].dtype == np.uint8:
        return 255
    step = max(colours[0].size // _SAMPLE_SIZE, 1)
    sample = np.concatenate([colour.flat[::step] for colour in colours]).astype(float)
    sample = sample[np.isfinite(sample)]
    brightest = float(np.percentile(sample, _BRIGHTEST_PERCENTILE)) if sample.size else 1
    return next((white for white in _WHITES if brightest <= _OVERSHOOT * white), brightest)
