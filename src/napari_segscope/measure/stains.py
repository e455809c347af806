"""How much haematoxylin and DAB each object holds, and whether that makes it positive.

Ruifrok and Johnston (2001), "Quantification of histochemical staining by color deconvolution",
Analytical and Quantitative Cytology and Histology 23, 291-299.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array

# An object is positive above this mean optical density of DAB, to base 10. The value parts the
# brown nuclei from the blue ones in Ki-67 images of DeepLIIF.
DAB_THRESHOLD = 0.25
# A positive object counts as 2+ and as 3+ above these densities, which are QuPath's defaults.
GRADE_THRESHOLDS = (0.4, 0.6)

STAIN_COLUMNS = ("haematoxylin", "dab", "positive")

# White is the top of the range of fractions, or of a camera with 8, 10, 12, 14 or 16 bits.
_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
# Resampling and shading correction leave values up to about this factor above white.
_OVERSHOOT = 1.25
# This percentile stands for the brightest colour, so that hot pixels do not count.
_BRIGHTEST_PERCENTILE = 99.5
_SAMPLE_SIZE = 2**16
# Black counts as one step of eight bits above it, so that its density is finite.
_LEAST_LIGHT = 1 / 255


def require_stains(*, has_colours: bool) -> None:
    """Refuse an image in which stains cannot be told apart."""
    if not has_colours:
        raise SegscopeError(
            "Stains are measured in a colour image; choose one with red, green and blue."
        )


def stain_densities(colours: Sequence[Array]) -> dict[str, Array]:
    """The optical density of each stain in each pixel, to base 10, from red, green and blue."""
    from skimage.color import hed_from_rgb  # It is slow to load, and only stains need it.

    require_stains(has_colours=len(colours) == 3)
    white = _white(colours)
    haematoxylin = np.zeros(colours[0].shape, np.float32)
    dab = np.zeros(colours[0].shape, np.float32)
    for colour, weights in zip(colours, hed_from_rgb.astype(np.float32), strict=True):
        light = np.divide(colour, white, dtype=np.float32)
        density = -np.log10(np.maximum(light, _LEAST_LIGHT))
        haematoxylin += weights[0] * density
        dab += weights[2] * density
    return {"haematoxylin": haematoxylin, "dab": dab}


def with_positive(table: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """A table of objects with `positive` after its `dab`, in place of any earlier one."""
    table = table.drop(columns="positive", errors="ignore")
    table.insert(list(table).index("dab") + 1, "positive", table["dab"] > threshold)
    return table


def h_score(table: pd.DataFrame) -> float:
    """From 0 to 300: the percentage of objects at 1+, plus twice that at 2+ and thrice at 3+."""
    grades = 1 + np.searchsorted(GRADE_THRESHOLDS, table["dab"])
    return float(100 * (grades * table["positive"]).mean())


def _white(colours: Sequence[Array]) -> float:
    """The value of bare glass. It goes by the values, since a type may be wider than its data."""
    if colours[0].dtype == np.uint8:
        return 255
    step = max(colours[0].size // _SAMPLE_SIZE, 1)
    sample = np.concatenate([colour.flat[::step] for colour in colours]).astype(float)
    sample = sample[np.isfinite(sample)]
    brightest = float(np.percentile(sample, _BRIGHTEST_PERCENTILE)) if sample.size else 1
    return next((white for white in _WHITES if brightest <= _OVERSHOOT * white), brightest)
