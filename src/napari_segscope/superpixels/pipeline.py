"""The steps from an image to its superpixels, shared by all methods that take a count."""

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

# With `colour_merge`, this many seeds start for each superpixel. All the values here were chosen by
# hand.
_SEEDS_PER_SUPERPIXEL = 3
# This many connected pieces for each superpixel are kept for the merge.
_PIECES_PER_SUPERPIXEL = 8
# Both numbers are lowered if the pieces would have fewer pixels than this on average.
_MIN_PIXELS_PER_PIECE = 16
# The merge adds this squared Lab distance to every pair's, which evens out the sizes.
_EVENNESS = 20.0
# The merge divides a pair's cost by 1 plus this, for a border as large as a cell's face.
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
    """Cut each frame into `count` superpixels.

    `similarity_of` receives a frame's colours and its block. Without `keep_colours`, the colours
    are computed twice, which saves memory during the fit.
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
            max_pieces = max(size // _MIN_PIXELS_PER_PIECE, wanted)
            n_seeds = min(_SEEDS_PER_SUPERPIXEL * wanted, max_pieces)
            n_pieces = min(_PIECES_PER_SUPERPIXEL * wanted, max_pieces)
        colours = partial(smoothed_lab, block, smoothing)
        colours_for_fit: Colours = cache(colours) if keep_colours else colours
        similarity = similarity_of(colours_for_fit, block)
        labels, centres, passes, converged = cluster(
            colours_for_fit, block, size, n_seeds, similarity, max_iterations
        )
        # A noisy image has very many pieces, which need this memory.
        del similarity, colours_for_fit
        labels, found = enforce_connectivity(labels, centres.means, n_pieces)
        labels, found = halve_largest(labels, found, wanted)
        if found > wanted:
            found = _merge_down(labels, found, colours, block, wanted, size)
        return labels, found, passes, converged

    parts, counts, passes, converged = zip(*map(divide, prepared.blocks, sizes), strict=True)
    report: dict[str, Any] = stop_report(max(passes), all(converged))
    if max(counts) > count:
        report["note"] = (
            "That is more than asked for, since each separate piece of the mask needs one."
        )
    return Superpixels(prepared, list(parts), list(counts), report)


def _merge_down(
    labels: Array, found: int, colours: Colours, block: Block, wanted: int, size: int
) -> int:
    """Merge the labels in place by colour and size, and return how many are left."""
    n_axes = max(sum(length > 1 for length in labels.shape), 1)
    face = (size / wanted) ** (1 - 1 / n_axes)

    sums = region_sums(labels, found, colours())
    graph = region_graph(labels, found, block.spacing)
    merges = merge(graph, sums, wanted, settings=(_EVENNESS, _BORDER_DISCOUNT / face))
    relabel(labels, merges.cut())
    return merges.fewest
