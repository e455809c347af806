"""Mean-shift superpixels: connected pixels that converge to the same mode of the density.

`mode_regions` finds each pixel's mode, and makes a region of neighbours with nearly equal modes. It
then joins similar regions, and at last the small ones. In its helpers, `regions` has one row for
each region, with its size and its mean mode. `pairs` has the two regions at each border.
"""

from collections.abc import Iterable, Iterator
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.errors import require_memory
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array, Basic, ChannelAxis, Image, Mask, Spacing
from napari_segscope.core.pool import run_chunks
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.result import stop_report
from napari_segscope.ndimage.colour import luv
from napari_segscope.ndimage.connectivity import number_pieces, number_trees, relabel, root_of
from napari_segscope.ndimage.region_graph import region_graph
from napari_segscope.ndimage.region_sums import region_sums
from napari_segscope.superpixels.mean_shift_filter import CELL_OFFSET, MAX_STEPS, find_modes
from napari_segscope.superpixels.result import Superpixels

SpatialBandwidth = Annotated[float, Ge(0.5), Le(100)]
RangeBandwidth = Annotated[float, Ge(0.01), Le(1000)]
MinSize = Annotated[int, Ge(1)]

# The default spatial bandwidth in a plane is this many pixels. Chosen by hand.
_DEFAULT_RADIUS = 7.0
# One kernel call reads this many borders, after which the run can be cancelled.
_BORDERS_PER_CALL = 2**22
_NO_PAIRS = np.empty((0, 2), np.int32)


@declared
def mean_shift(
    image: Image,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    spatial_bandwidth: Annotated[SpatialBandwidth | None, Basic()] = None,
    range_bandwidth: Annotated[RangeBandwidth, Basic()] = 6.5,
    min_size: Annotated[MinSize, Basic()] = 20,
) -> Superpixels:
    """Cut the image into regions of like colour, of whatever number and shape it holds.

    Each pixel moves to the mean of the pixels near it in both space and colour (CIE Luv), until
    its step is under a tenth of the bandwidths or it has made 100. Neighbours that arrive at the
    same mode are joined, adjacent regions whose modes lie within half the range bandwidth are
    fused, and each region that is too small goes to the neighbour with the nearest mode.

    One departure, for speed: a path that comes into the same small cell as an earlier one (a
    quarter of the bandwidths wide) takes that one's mode. The paper leaves the order of fusing
    open. Here every region joins its nearest neighbour in rounds, with the modes averaged in
    between, so a gentle ramp does not chain into one region.

    Parameters
    ----------
    spatial_bandwidth
        How far a pixel looks, in pixels of the finest axis. By default 7, or in a volume the
        radius of a ball with as many voxels as that disc has pixels.
    range_bandwidth
        How different a colour may be and still count, where black and white lie 100 apart.
        Higher gives fewer superpixels.
    min_size
        The fewest pixels in a superpixel, unless a piece of the mask is smaller.

    References
    ----------
    Comaniciu and Meer, "Mean shift: a robust approach toward feature space analysis", 2002.

    Examples
    --------
    >>> mean_shift([[0, 1, 50, 51, 50], [1, 0, 0, 50, 51]], min_size=2).labels.tolist()
    [[1, 1, 2, 2, 2], [1, 1, 1, 2, 2]]
    """
    prepared = PreparedImage(image, mask, spacing, channel_axis)
    reach = spatial_bandwidth or matching_radius(prepared, _DEFAULT_RADIUS)
    found = [mode_regions(block, reach, range_bandwidth, min_size) for block in prepared.blocks]
    parts, counts, steps = map(list, zip(*found, strict=True))
    report = stop_report(max(steps), max(steps) < MAX_STEPS)
    report["parameters"] = {"spatial_bandwidth": reach}
    return Superpixels(prepared, parts, counts, report)


def matching_radius(prepared: PreparedImage, radius: float) -> float:
    """Return `radius` in 2D. In 3D, return that of a ball with as many voxels as the disc."""
    if prepared.grid.folded_shape[1] == 1:
        return radius
    steps = np.array(prepared.grid.spacing) / min(prepared.grid.spacing)
    return min(radius, round(float(np.cbrt(0.75 * radius**2 * steps.prod())), 1))


def mode_regions(
    block: Block, spatial_bandwidth: float, range_bandwidth: float, min_size: int
) -> tuple[Array, int, int]:
    """Return a block's int32 superpixels, their number, and the most steps that a pixel took."""
    require_memory(3 * block.values.nbytes + 40 * block.inside.size)
    reach = tuple(spatial_bandwidth * min(block.spacing) / step for step in block.spacing)
    modes, steps = find_modes(luv(block, snap=True), block.inside, reach, range_bandwidth)
    progress.report("Joining modes")
    labels, count = number_pieces(_mode_cells(modes, block.inside, range_bandwidth / 2))
    sums = region_sums(labels, count, modes)
    del modes
    sums[1:, 1:] /= sums[1:, :1]
    # Each region has a row with its size and then its mean mode.
    regions = sums.astype(np.float32)
    del sums
    # Each stage is a limit on the squared colour distance and on the size. The first stage joins
    # similar regions of any size, and the second joins small regions to any neighbour.
    stages = [((range_bandwidth / 2) ** 2, np.inf), (np.inf, float(min_size))]
    # While most voxels are regions of their own, the adjacency graph would be larger than the
    # volume. So the first rounds read the faces from the labels.
    while stages and len(labels) > 1 and len(regions) > labels.size // 32:
        joined, n_regions, _ = _join_round(_faces(labels), regions, _NO_PAIRS, *stages[0])
        if n_regions == len(regions):
            del stages[0]
        relabel(labels, joined)
        regions = regions[:n_regions].copy()
    pairs = region_graph(labels, len(regions) - 1).pairs
    numbers = np.arange(len(regions), dtype=np.int32)
    for distance, size in stages:
        numbers, regions, pairs = _join_nearest(numbers, regions, pairs, distance, size)
    relabel(labels, numbers)
    return labels, len(regions) - 1, steps


def _mode_cells(modes: Array, inside: Array, diagonal: float) -> Array:
    """Number each pixel's cell in colour space, with 0 outside. A cell's modes count as equal."""
    cells = np.zeros(modes.shape[1:], np.int32)
    flat = cells.reshape(-1)
    channels = modes.reshape(len(modes), -1)
    per_cell = np.float32(np.sqrt(len(modes)) / diagonal)

    def number(start: int, stop: int) -> None:
        part = flat[start:stop]
        for channel in channels[:, start:stop]:
            # This hash may overflow, which is harmless because only neighbours are compared.
            part *= 1021
            part += np.floor(channel * per_cell + CELL_OFFSET).astype(np.int32)
        # An odd number is never 0, which stands for the outside.
        part[...] = (2 * part + 1) * inside.reshape(-1)[start:stop]

    run_chunks(number, flat.size, 2**15)
    return cells


def _join_nearest(
    numbers: Array, regions: Array, pairs: Array, distance: float, size: float
) -> tuple[Array, Array, Array]:
    """Join each region under `size` to its most similar neighbour within a squared `distance`.

    This is repeated until no such region is left. Nearly every pixel starts as its own region, so
    joining all at once is many times faster than the one pair at a time of `ndimage.merging`.
    """
    rounds = []
    while True:
        starts = range(0, len(pairs), _BORDERS_PER_CALL)
        borders = (pairs[a : a + _BORDERS_PER_CALL] for a in starts)
        joined, n_regions, n_pairs = _join_round(borders, regions, pairs, distance, size)
        if n_regions == len(regions):
            break
        rounds.append(joined)
        regions = regions[:n_regions]
        pairs = pairs[:n_pairs]
    for earlier in reversed(rounds):
        joined = joined[earlier]
    return joined[numbers], regions, pairs


def _faces(labels: Array) -> Iterator[Array]:
    """Yield the (n, 2) labels on both sides of the faces between regions, a plane at a time."""
    for z, plane in enumerate(labels):
        behind = labels[min(z + 1, len(labels) - 1)]
        for a, b in (plane[:, :-1], plane[:, 1:]), (plane[:-1], plane[1:]), (plane, behind):
            between = (a != b) & (a > 0) & (b > 0)
            yield np.stack([a[between], b[between]], axis=1)


def _join_round(
    borders: Iterable[Array], regions: Array, pairs: Array, distance: float, size: float
) -> tuple[Array, int, int]:
    """Make one round of joins, and compact `regions` and `pairs` in place.

    Returns each region's new number, and how many rows of `regions` and of `pairs` are left.
    """
    nearest = np.arange(len(regions), dtype=np.int32)
    best = np.where(regions[:, 0] < size, np.float32(distance), np.float32(-1))
    for part in borders:
        progress.checkpoint()
        _find_nearest(part, regions, best, nearest)
    del best
    numbers = np.arange(len(regions), dtype=np.int32)
    _link(nearest, numbers)
    n_regions = number_trees(numbers) + 1
    return numbers, n_regions, _fuse(numbers, regions, pairs)


@kernel
def _find_nearest(pairs: Array, regions: Array, best: Array, nearest: Array) -> None:
    """Update each region's most similar neighbour in `nearest`, and its distance in `best`."""
    for border in range(len(pairs)):
        a = np.uint32(pairs[border, 0])
        b = np.uint32(pairs[border, 1])
        distance = np.float32(0)
        for column in range(1, regions.shape[1]):
            apart = regions[a, column] - regions[b, column]
            distance += apart * apart
        # The margin settles ties for the first neighbour, whatever the rounding.
        padded = distance * np.float32(1.001) + np.float32(1e-6)
        for region, other in (a, b), (b, a):
            nearer = padded < best[region]
            nearest[region] = other if nearer else nearest[region]
            best[region] = distance if nearer else best[region]


@kernel
def _link(nearest: Array, parents: Array) -> None:
    """Unite each region with its nearest neighbour in a union-find forest."""
    for region in range(len(parents)):
        a = root_of(parents, np.int32(region))
        b = root_of(parents, nearest[region])
        parents[max(a, b)] = min(a, b)


@kernel
def _fuse(numbers: Array, regions: Array, pairs: Array) -> int:
    """Average the regions into their new rows, drop inner borders, and return the borders left."""
    n_regions = 1
    n_pairs = 0
    for region in range(1, len(numbers)):
        number = numbers[region]
        size = regions[region, 0]
        before = regions[number, 0] if number < n_regions else np.float32(0)
        n_regions += number == n_regions
        regions[number, 0] = before + size
        share = before / (before + size)
        for column in range(1, regions.shape[1]):
            own = regions[region, column]
            regions[number, column] = own + (regions[number, column] - own) * share
    for border in range(len(pairs)):
        a = numbers[pairs[border, 0]]
        b = numbers[pairs[border, 1]]
        pairs[n_pairs, 0] = a
        pairs[n_pairs, 1] = b
        n_pairs += a != b
    return n_pairs
