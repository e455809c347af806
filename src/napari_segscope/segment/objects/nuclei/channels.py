"""Choosing the channel or colour that shows the nuclei, and its range of values.

The merit of a channel is `SizeEstimate.merit`, which is high if the network is sure of many nuclei
there. An overlay is a colour image made of fluorescence channels. Glare is a few specks that are
far brighter than the nuclei.

Unless a comment says otherwise, the constants were chosen by hand.
"""

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.grid import split_box, whole_box
from napari_segscope.core.prepared_image import Block
from napari_segscope.segment.objects.nuclei.inputs import (
    NetworkInput,
    may_have_glare,
    sample_inside,
)
from napari_segscope.segment.objects.nuclei.network import Network
from napari_segscope.segment.objects.nuclei.size import estimate_size

COLOURS = "red", "green", "blue"

# Channels are compared on a part of the image with at most this many pixels.
_MAX_PIXELS = 512**2
# By convention DNA is shown in blue, or nuclei show in all colours. Any other colour must have this
# many times their merit to be chosen.
_CONVENTION_FACTOR = 3.0
# The range that ignores bright specks is used if it gives this many times the merit.
_MIN_MERIT_GAIN = 1.3
# In an overlay, a quarter of the pixels are under this share of the range in every colour.
_DARK = 0.25
# A colour with less than this fraction of the strongest colour's contrast is empty.
_MIN_RELATIVE_CONTRAST = 0.2
# Two colours with a higher correlation than this show the same structures.
_MAX_CORRELATION = 0.8
# These quantiles of each pixel's brightest colour stand for the background and for the range.
_OVERLAY_QUANTILES = [0.25, 0.999]


def clearest_channel(network: Network, block: Block) -> int | None:
    """Return the channel in which the network is surest of nuclei, or None for all colours."""
    preferences: dict[int | None, float] = dict.fromkeys(range(len(block.values)), 1.0)
    if block.colour:
        preferences = {None: _CONVENTION_FACTOR, **preferences}
        preferences[COLOURS.index("blue")] = _CONVENTION_FACTOR
        if not _is_overlay(block):
            return None
    if len(preferences) == 1:
        return 0
    merits = {}
    for index, (channel, preference) in enumerate(preferences.items()):
        progress.report("Choosing the channel", index / len(preferences))
        with progress.muted():
            found = estimate_size(network, [_fullest_part(NetworkInput.of(block, channel))])
        merits[channel] = preference * found.merit
    return max(merits, key=lambda channel: merits[channel])


def clearest_input(network: Network, block: Block, channel: int | None) -> NetworkInput:
    """Return the network's input in the range of values that shows the nuclei best.

    A few very bright things may be sparse nuclei, or specks that would make the nuclei look dim.
    The network is tried on the range with them and on the range without them.
    """
    usual = NetworkInput.of(block, channel)
    if not may_have_glare(block, channel):
        return usual
    brightened = NetworkInput.of(block, channel, has_glare=True)
    with progress.muted():
        before = estimate_size(network, [_fullest_part(usual)])
        after = estimate_size(network, [_fullest_part(brightened)])
    is_clearer = after.is_convincing and after.merit > _MIN_MERIT_GAIN * before.merit
    return brightened if is_clearer else usual


def has_distinct_stains(block: Block) -> bool:
    """Return whether a block is an overlay whose two strongest colours show different things."""
    if not (block.colour and _is_overlay(block)):
        return False
    covariances = np.cov(sample_inside(block.values, block.inside))
    _, second, first = np.argsort(np.diag(covariances))
    stronger, weaker = np.sqrt(np.diag(covariances)[[first, second]])
    return bool(
        weaker > _MIN_RELATIVE_CONTRAST * stronger
        and covariances[first, second] < _MAX_CORRELATION * stronger * weaker
    )


def _is_overlay(block: Block) -> bool:
    """Return whether a block has colours on a dark background, like overlaid fluorescence."""
    sample = sample_inside(block.values, block.inside)
    dark, bright = np.quantile(sample.max(axis=0), _OVERLAY_QUANTILES)
    return bool(dark < _DARK * bright and np.ptp(sample, axis=0).any())


def _fullest_part(image: NetworkInput) -> NetworkInput:
    """Return the 2D part of limited size that has the highest variance."""
    [plane] = image.fullest_planes(1)
    parts = [plane.part(box) for box in split_box(whole_box(plane.shape), _MAX_PIXELS)]
    return max(parts, key=lambda part: float(part.values.var()))
