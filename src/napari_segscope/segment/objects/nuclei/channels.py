"""Which channel or colour of an image shows the nuclei, and in which range of values."""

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

_MOST_PIXELS = 512**2
# By custom DNA is blue, or nuclei have all the colours. Any other must be this much better.
_CUSTOM = 3.0
# The view without the specks must have this much more merit.
_CLEARLY = 1.3
# In an overlay, a quarter of the pixels are under this share of the range in every colour.
_DARK = 0.25
# A colour with under this share of another's contrast is empty, and so correlated ones are alike.
_FAINT = 0.2
_ALIKE = 0.8


def clearest_channel(network: Network, block: Block) -> int | None:
    """The one in which the network is surest of nuclei, or None for all the colours together."""
    favours: dict[int | None, float] = dict.fromkeys(range(len(block.values)), 1.0)
    if block.colour:
        favours = {None: _CUSTOM} | favours | {COLOURS.index("blue"): _CUSTOM}
        if not _is_overlay(block):
            return None
    if len(favours) == 1:
        return 0
    merits = {}
    for turn, (channel, favour) in enumerate(favours.items()):
        progress.report("Choosing the channel", turn / len(favours))
        with progress.muted():
            found = estimate_size(network, [_fullest_part(NetworkInput.of(block, channel))])
        merits[channel] = favour * found.merit
    return max(merits, key=merits.__getitem__)


def clearest_input(network: Network, block: Block, channel: int | None) -> NetworkInput:
    """A few very bright things are sparse nuclei, or else specks that would dim the nuclei."""
    usual = NetworkInput.of(block, channel)
    if not may_have_glare(block, channel):
        return usual
    brightened = NetworkInput.of(block, channel, has_glare=True)
    with progress.muted():
        before, after = (estimate_size(network, [_fullest_part(e)]) for e in (usual, brightened))
    is_clearer = after.is_convincing and after.merit > _CLEARLY * before.merit
    return brightened if is_clearer else usual


def has_distinct_stains(block: Block) -> bool:
    """Whether it is an overlay whose two strongest colours show different things."""
    if not (block.colour and _is_overlay(block)):
        return False
    covariances = np.cov(sample_inside(block.values, block.inside))
    _, second, first = np.argsort(np.diag(covariances))
    stronger, weaker = np.sqrt(np.diag(covariances)[[first, second]])
    return bool(
        weaker > _FAINT * stronger and covariances[first, second] < _ALIKE * stronger * weaker
    )


def _is_overlay(block: Block) -> bool:
    """Whether it has colours on a dark background, as channels of fluorescence are shown."""
    sample = sample_inside(block.values, block.inside)
    dark, bright = np.quantile(sample.max(axis=0), [0.25, 0.999])
    return bool(dark < _DARK * bright and np.ptp(sample, axis=0).any())


def _fullest_part(image: NetworkInput) -> NetworkInput:
    [plane] = image.fullest_planes(1)
    parts = [plane.part(box) for box in split_box(whole_box(plane.shape), _MOST_PIXELS)]
    return max(parts, key=lambda part: float(part.values.var()))
