"""Recognising a stained section by its colours, and finding which of its nuclei are brown.

Unless a comment says otherwise, the constants were chosen by hand.
"""

import numpy as np
from skimage.color import hed_from_rgb

from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import LUMINANCE, PreparedImage
from napari_segscope.ndimage.histogram import quantiles
from napari_segscope.ndimage.region_sums import region_sums
from napari_segscope.segment.objects.frames import frames_of, sample_of

# This share of white is added to all colours, so that black has a finite density.
_STRAY_LIGHT = 0.03
# A section is recognised from about this many pixels.
_SAMPLE_SIZE = 2**13
# Stain is looked for among the darkest pixels: few for scattered cells, and many for tissue.
_DARKEST_SHARES = 0.02, 0.6
# In a section, at least this fraction of those darkest pixels is blue or purple.
_MIN_BLUE = 0.03
# In a section, at most this fraction of those darkest pixels is green.
_MAX_GREEN = 0.15
# A nucleus is brown if its mean optical density of DAB, to base 10, is above this. `measure.stains`
# has the same threshold, and says where it came from.
_POSITIVE_DAB = 0.25
# A brown nucleus also absorbs at least this fraction as much blue as any other colour.
_MIN_BROWN = 0.7
# These quantiles of the darkness stand for the usual tissue and for the darkest stain.
_DARKNESS_QUANTILES = 2 / 3, 0.99
# In a section, the usual tissue passes this many times as much light as the darkest stain.
_MIN_LIGHT_RATIO = 1.5
# The light that this asks for is clipped to lie between these fractions of white.
_NEEDED_LIGHT_RANGE = 1 / 6, 1 / 4
# In a blue pixel, the density of blue is under these fractions of the densities of red and green.
_MAX_BLUE_PER_RED = 0.88
_MAX_BLUE_PER_GREEN = 0.92
# In a green pixel, the density of green is under this fraction of both other densities.
_MAX_GREEN_PER_OTHER = 0.8
# This quantile of each colour's density stands for the bare glass.
_GLASS_QUANTILE = 0.05


def may_be_section(prepared: PreparedImage) -> bool:
    """Return whether the image is pale, and has the blue of haematoxylin and hardly any green."""
    if not prepared.colour:
        return False
    densities = _sample_of_densities(prepared)
    darkness = LUMINANCE @ densities
    usual, darkest = 10 ** -quantiles(darkness, *_DARKNESS_QUANTILES)
    # Densely stained tissue is dim, but still well above its nuclei; a dark background is not.
    if usual <= np.clip(_MIN_LIGHT_RATIO * darkest, *_NEEDED_LIGHT_RANGE):
        return False
    densities -= _background(densities)
    for share in _DARKEST_SHARES:
        red, green, blue = densities[:, darkness >= quantiles(darkness, 1 - share)[0]]
        # These are optical densities, so a blue pixel is one that absorbs less blue than red or
        # green.
        is_blue = (blue < _MAX_BLUE_PER_RED * red) & (blue < _MAX_BLUE_PER_GREEN * green)
        is_green = green < _MAX_GREEN_PER_OTHER * np.minimum(red, blue)
        if is_blue.mean() >= _MIN_BLUE and is_green.mean() <= _MAX_GREEN:
            return True
    return False


def is_brown(prepared: PreparedImage, labels: Array) -> Array:
    """Return, for each id from 0 to the highest, whether DAB has stained that object.

    The amount of DAB is that of Ruifrok and Johnston's colour deconvolution.
    """
    count = int(labels.max())
    sums = np.zeros((count + 1, 4))
    for frame in frames_of(prepared):
        own = np.ascontiguousarray(frame.part_of(prepared.grid.fold(labels)))
        sums += region_sums(own, count, _densities(prepared, frame.block.values))
    densities = sums[:, 1:] / sums[:, :1].clip(1)
    red, green, blue = densities.T
    # The deconvolution also finds DAB in a dark purple, which absorbs less blue than green.
    is_brownish = blue > _MIN_BROWN * np.maximum(red, green)
    return np.asarray(is_brownish & (densities @ hed_from_rgb[:, 2] > _POSITIVE_DAB))


def _densities(prepared: PreparedImage, colours: Array) -> Array:
    """Return the optical densities of scaled colours, to base 10, with the brightest at about 0."""
    black = max(float(prepared.low[0] / prepared.span[0]), 0.0)
    light = (colours + np.float32(black)) / np.float32(1 + black)
    return np.asarray(-np.log10((light + _STRAY_LIGHT) / (1 + _STRAY_LIGHT)))


def _background(densities: Array) -> Array:
    """Return the (3, 1) densities of the bare glass, whose light is seldom quite white."""
    return quantiles(densities, _GLASS_QUANTILE).T


def _sample_of_densities(prepared: PreparedImage) -> Array:
    """Return the (3, N) optical densities of a sample of the pixels inside the mask."""
    drawn = np.hstack(
        [b.values.reshape(3, -1).take(sample_of(b.inside), 1) for b in prepared.blocks]
    )
    return _densities(prepared, drawn[:, :: drawn.shape[1] // _SAMPLE_SIZE or 1])
