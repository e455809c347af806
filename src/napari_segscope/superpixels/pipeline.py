"""The steps from a picture to its superpixels, which all methods with a count share."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.result import stop_report
from napari_segscope.ndimage.connectivity import relabel
from napari_segscope.ndimage.merging import merge
from napari_segscope.ndimage.region_graph import region_graph
from napari_segscope.ndimage.region_sums import region_sums
from napari_segscope.superpixels.clustering import Colours, Similarity, cluster
from napari_segscope.superpixels.connectivity import enforce_connectivity, halve_largest
from napari_segscope.superpixels.result import Superpixels
from napari_segscope.superpixels.smoothing import smoothed_lab

# When merging by colour: seeds, and pieces that get as far as the merge, for each superpixel.
_SEEDS = 3
_PIECES = 8
_FEWEST_PIXELS_A_PIECE = 16
# The settings of `by_ward`; the discount is for a border as large as a cell's face.
_EVENNESS = 20.0
_BORDER_DISCOUNT = 0.7


def make_superpixels(
    prepared: PreparedImage,
    count: int,
    similarity_of: Callable[[Colours, Block], Similarity],
    smoothing: int,
    max_iterations: int,
    *,
    colour_merge: bool = False,
    keep_colours: bool = True,
) -> Superpixels:
    """Cut each frame into `count` superpixels. `similarity_of` gets its colours and its block.

    Without `keep_colours` they are worked out twice, so as not to be held during the fit.
    """
    sizes = [int(np.count_nonzero(block.inside)) for block in prepared.blocks[1:]]
    sizes.insert(0, prepared.count - sum(sizes))
    if count > max(sizes):
        where = " in a frame" if len(sizes) > 1 else ""
        raise SegscopeError(
            f"n_segments is {count:,} but there are only {max(sizes):,} pixels to divide{where}; "
            "ask for fewer superpixels."
        )
    pixels = prepared.blocks[0].inside.size
    require_memory(4 * pixels * (len(sizes) + 2 * prepared.n_channels + 2) + 200 * count)

    def divide(block: Block, size: int) -> tuple[Array, int, int, bool]:
        if size == 0:
            return np.zeros(block.inside.shape, np.int32), 0, 0, True
        wanted = n_seeds = n_pieces = min(count, size)
        if colour_merge:
            most = max(size // _FEWEST_PIXELS_A_PIECE, wanted)
            n_seeds = min(_SEEDS * wanted, most)
            n_pieces = min(_PIECES * wanted, most)
        colours = partial(smoothed_lab, block, smoothing)
        kept: Colours = cache(colours) if keep_colours else colours
        similarity = similarity_of(kept, block)
        labels, centres, passes, settled = cluster(
            kept, block, size, n_seeds, similarity, max_iterations
        )
        del similarity, kept  # on noise the pieces need the room
        labels, found = halve_largest(
            *enforce_connectivity(labels, centres.means, n_pieces), wanted
        )
        if found > wanted:
            found = _merge_down(labels, found, colours, block, wanted, size)
        return labels, found, passes, settled

    parts, counts, passes, settled = zip(*map(divide, prepared.blocks, sizes), strict=True)
    report: dict[str, Any] = stop_report(max(passes), all(settled))
    if max(counts) > count:
        report["note"] = (
            "That is more than asked for, since each separate piece of the mask needs one."
        )
    return Superpixels(prepared, list(parts), list(counts), report)


def _merge_down(
    labels: Array, found: int, colours: Colours, block: Block, wanted: int, size: int
) -> int:
    """Merge the labels, in place, by colour and size; return how many are left."""
    n_axes = max(sum(length > 1 for length in labels.shape), 1)
    face = (size / wanted) ** (1 - 1 / n_axes)
    sums = region_sums(labels, found, colours())
    graph = region_graph(labels, found, block.spacing)
    merges = merge(graph, sums, wanted, settings=(_EVENNESS, _BORDER_DISCOUNT / face))
    relabel(labels, merges.cut())
    return merges.fewest
