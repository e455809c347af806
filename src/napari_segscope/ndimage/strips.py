"""The kernels of `lines`. Each filters the strips `start:stop` of (outer, length, inner) lines.

A strip is a few neighbouring lines, its lanes, copied flat into `scratch[0]` in the order of
`sources`, which also extends their ends. The next pixel of a line then lies `lanes` further on, so
one flat loop serves every axis, and vectorises.
"""

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.windows import RUN

f32 = np.float32


@kernel
def correlate(
    lines: Array, start: int, stop: int, sources: Array, scratch: Array, weights: Array
) -> None:
    """A weighted sum, with an odd number of symmetric weights."""
    reach = len(weights) // 2
    for strip in range(start, stop):
        lanes = _load(lines, strip, sources, scratch)
        size = lines.shape[1] * lanes
        for low in range(0, size, 4 * RUN):
            out, line = scratch[1, low : min(low + 4 * RUN, size)], scratch[0, low:]
            middle, weight = line[reach * lanes :], weights[reach]
            for i in range(len(out)):
                out[i] = weight * middle[i]
            for k in range(reach):
                behind, ahead = line[k * lanes :], line[(2 * reach - k) * lanes :]
                weight = weights[k]
                for i in range(len(out)):
                    out[i] += weight * (behind[i] + ahead[i])
        _store(lines, strip, sources, scratch[1])


@kernel
def average(lines: Array, start: int, stop: int, sources: Array, scratch: Array, size: int) -> None:
    """The mean of each `size` pixels, from a running sum."""
    line, out, totals = scratch[0], scratch[1], np.empty(scratch.shape[1] // len(sources))
    for strip in range(start, stop):
        lanes = _load(lines, strip, sources, scratch)
        if lanes == 1:
            total, ahead = 0.0, line[size - 1 :]
            for i in range(size - 1):
                total += line[i]
            for i in range(lines.shape[1]):
                out[i] = (total + ahead[i]) / size
                total += np.float64(ahead[i]) - line[i]
        else:
            for i in range(lanes):
                totals[i] = 0
            for row in range(size - 1):
                ahead = line[row * lanes :]
                for i in range(lanes):
                    totals[i] += ahead[i]
            for row in range(lines.shape[1]):
                behind, means = line[row * lanes :], out[row * lanes :]
                ahead = behind[(size - 1) * lanes :]
                for i in range(lanes):
                    means[i] = (totals[i] + ahead[i]) / size
                    totals[i] += np.float64(ahead[i]) - behind[i]
        _store(lines, strip, sources, out)


@kernel
def erode_and_dilate(
    lines: Array, start: int, stop: int, sources: Array, scratch: Array, erosion: int, dilation: int
) -> None:
    """The minimum of each `erosion` pixels, then the maximum of each `dilation` of those."""
    for strip in range(start, stop):
        lanes = _load(lines, strip, sources, scratch)
        line, out, length = scratch[0], scratch[1], len(sources)
        for stage in range(2):
            size, covered = dilation if stage else erosion, 1
            while covered < size:  # each pass covers four times as much
                gain = min(3 * covered, size - covered)
                length, covered = length - gain, covered + gain
                _extreme_of_four(line, gain, lanes, stage == 1, out[: length * lanes])
                line, out = out, line
        _store(lines, strip, sources, line)


@kernel
def spread_squares(
    lines: Array, start: int, stop: int, sources: Array, scratch: Array, step: float
) -> None:
    """The least sum of a value on the line and the squared distance to it."""
    for strip in range(start, stop):
        lanes = _load(lines, strip, sources, scratch)
        line = scratch[0, : len(sources) * lanes]
        for low in range(0, len(line), RUN):
            own = line[low : low + RUN]
            best = scratch[1, low : low + len(own)]
            for i in range(len(own)):
                best[i] = own[i]
            for k in range(1, len(sources)):
                square, shift, unsettled = f32((k * step) ** 2), k * lanes, False
                for i in range(len(best)):
                    unsettled |= best[i] > square
                if not unsettled:
                    break
                _undercut(best, line[low + shift :], square)
                _undercut(best[max(shift - low, 0) :], line[max(low - shift, 0) :], square)
        _store(lines, strip, sources, scratch[1])


@kernel
def fill_gaps(lines: Array, start: int, stop: int, sources: Array, scratch: Array) -> None:
    """Each NaN replaced by the nearest number on its line, if there is one."""
    length = len(sources)
    for strip in range(start, stop):
        lanes = _load(lines, strip, sources, scratch)
        for lane in range(lanes):
            line, last = scratch[0, lane::lanes], -1
            for known in range(length):
                if not np.isnan(line[known]):
                    for i in range(last + 1, known):
                        line[i] = line[last if last >= 0 and i - last <= known - i else known]
                    last = known
            for i in range(last + 1, length if last >= 0 else 0):
                line[i] = line[last]
        _store(lines, strip, sources, scratch[0])


@inline
def _higher(a: float, b: float) -> float:
    return a if a > b else b


@inline
def _lower(a: float, b: float) -> float:
    return a if a < b else b


@kernel
def _extreme_of_four(line: Array, gain: int, lanes: int, highest: bool, out: Array) -> None:
    """Of each pixel, the one `gain` further along its line, and two in between."""
    b, c, d = line[gain // 3 * lanes :], line[2 * gain // 3 * lanes :], line[gain * lanes :]
    if highest:
        for i in range(len(out)):
            out[i] = _higher(_higher(line[i], b[i]), _higher(c[i], d[i]))
    else:
        for i in range(len(out)):
            out[i] = _lower(_lower(line[i], b[i]), _lower(c[i], d[i]))


@kernel
def _undercut(best: Array, others: Array, extra: np.float32) -> None:
    for i in range(min(len(best), len(others))):
        best[i] = _lower(best[i], others[i] + extra)


@kernel
def _locate(lines: Array, strip: int, widest: int) -> tuple[Array, int]:
    """The flat pixels from a strip's first on, and how many lanes it has."""
    _, length, inner = lines.shape
    abreast = (inner + widest - 1) // widest
    first = strip % abreast * widest
    return lines.ravel()[strip // abreast * length * inner + first :], min(widest, inner - first)


@kernel
def _load(lines: Array, strip: int, sources: Array, scratch: Array) -> int:
    pixels, lanes = _locate(lines, strip, scratch.shape[1] // len(sources))
    flat, inner = scratch[0], lines.shape[2]
    if inner == 1:
        for i in range(len(sources)):
            flat[i] = pixels[sources[i]]
        return 1
    for row in range(len(sources)):
        there, here = np.uint64(sources[row] * inner), np.uint64(row * lanes)
        for i in range(np.uint64(lanes)):
            flat[here + i] = pixels[there + i]
    return lanes


@kernel
def _store(lines: Array, strip: int, sources: Array, flat: Array) -> None:
    pixels, lanes = _locate(lines, strip, len(flat) // len(sources))
    _, length, inner = lines.shape
    if lanes == inner:
        for i in range(length * lanes):
            pixels[i] = flat[i]
        return
    for row in range(length):
        there, here = np.uint64(row * inner), np.uint64(row * lanes)
        for i in range(np.uint64(lanes)):
            pixels[there + i] = flat[here + i]
