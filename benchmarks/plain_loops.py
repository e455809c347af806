"""Plain numba stand-ins for the kernels that use `core.simd`, with the same parameters.

Each keeps its kernel's shortcuts, and has a branch-free inner loop along x for the compiler to
vectorise. They serve only the cases that `kernels.vectors` runs.
"""

import math

import numpy as np

from napari_segscope.core.fast_math import fast_exp
from napari_segscope.core.jit import kernel
from napari_segscope.core.simd import WIDTH
from napari_segscope.segment.classifier.training import HIDDEN
from napari_segscope.segment.hmrf.kernels import FREE, NEGLIGIBLE, NEGLIGIBLE_IN_REGION, OWN_WEIGHT
from napari_segscope.superpixels.mean_shift_filter import MAX_STEPS, _add_to_hash, _span
from napari_segscope.superpixels.sweeps import CORNER, FIRST_LABEL, STRIDE, UNIT, UNREACHED

f32, u64 = np.float32, np.uint64
ZERO, ONE = f32(0), f32(1)

# fmt: off


@kernel
def assign_rows(features, skipped, inside, shape, frame, windows, places, means, scales, start,
                best, labels):
    height = shape[1]
    width = shape[2]
    stop = start + len(inside) // width
    lowest = best[0]
    nearest = best[1]
    for i in range(len(inside)):
        lowest[i] = f32(np.inf) if inside[i] else f32(-np.inf)
        nearest[i] = f32(UNREACHED) if inside[i] else f32(0)
    # Grey and colour, the usual cases, are unrolled; the loop over any further features is slower.
    n_unrolled = 3 if len(features) >= 3 else 1
    feature_0 = features[0, skipped:]
    feature_1 = features[n_unrolled // 2, skipped:]
    feature_2 = features[n_unrolled - 1, skipped:]
    x_costs = np.empty(width + WIDTH, f32)
    # These are the costs of x and of the further features together.
    other_costs = np.empty_like(x_costs) if len(features) > n_unrolled else x_costs
    for k in range(len(places)):
        z0 = windows[k, 0, 0]
        z1 = windows[k, 0, 1]
        y0 = windows[k, 1, 0]
        y1 = windows[k, 1, 1]
        if z0 * height + y0 >= stop or (z1 - 1) * height + y1 <= start:
            continue
        x0 = windows[k, 2, 0]
        x1 = windows[k, 2, 1]
        label = f32(k + FIRST_LABEL)
        scale = scales[k]
        mean_0 = means[k, 0]
        mean_1 = means[k, n_unrolled // 2]
        mean_2 = means[k, n_unrolled - 1]
        # Rows are padded to whole vectors, since a scalar remainder would take most of the time.
        length = u64((x1 - x0 + WIDTH - 1) // WIDTH * WIDTH)
        x_origin = frame[CORNER, 2] - places[k, 2]
        x_stride = frame[STRIDE, 2]
        x_unit = frame[UNIT, 2]
        for i in range(length):
            x = np.int32(x0 + np.int32(i))
            dx = (x_origin + f32(x) * x_stride) * x_unit
            # The points that pad the window can never join this centre.
            x_costs[i] = dx * dx if x < x1 else f32(np.inf)
        for z in range(max(z0, start // height), min(z1, (stop - 1) // height + 1)):
            dz = (frame[CORNER, 0] + f32(z) * frame[STRIDE, 0] - places[k, 0]) * frame[UNIT, 0]
            for y in range(max(y0, start - z * height), min(y1, stop - z * height)):
                dy = (frame[CORNER, 1] + f32(y) * frame[STRIDE, 1] - places[k, 1]) * frame[UNIT, 1]
                row_cost = dz * dz + dy * dy
                first = u64((z * height + y - start) * width + x0)
                for c in range(n_unrolled, len(features)):
                    mean = means[k, c]
                    for i in range(length):
                        apart = features[c, u64(skipped) + first + i] - mean
                        so_far = other_costs[i] if c > n_unrolled else x_costs[i]
                        other_costs[i] = so_far + apart * apart * scale
                for i in range(length):
                    at = first + i
                    apart = feature_0[at] - mean_0
                    distance = apart * apart
                    if n_unrolled == 3:
                        second = feature_1[at] - mean_1
                        third = feature_2[at] - mean_2
                        distance += second * second + third * third
                    cost = distance * scale + (row_cost + other_costs[i])
                    old_cost = lowest[at]
                    old_label = nearest[at]
                    nearest[at] = label if cost < old_cost else old_label
                    lowest[at] = cost if cost < old_cost else old_cost
    # `labels` may share its memory with `features`, so it is written last.
    for i in range(len(inside)):
        labels[i] = nearest[i]


@kernel
def climb(cloud, bandwidth, cells, start, stop, colour, pulls, trail, modes):
    colours, _, (_, height, width), (_, reach, _) = cloud
    per, edge, most = ONE / reach, f32(1.0001), 0
    for pixel in range(start, stop):
        y, x = f32(pixel // width), f32(pixel % width)
        c0, c1, c2 = colours[0, pixel], colours[1, pixel], colours[2, pixel]
        steps, shift, leader = 0, ONE, pixel
        while shift >= f32(0.01) and steps < MAX_STEPS:
            cell = np.int64(1)
            for value in ZERO, y * per, x * per, c0, c1, c2:
                cell = _add_to_hash(cell, value * cells)
            slot = (cell >> 40) & (len(trail) - 1)
            if trail[slot, 0] == cell and trail[slot, 1] != pixel:
                leader = trail[slot, 1]
                break
            trail[slot, 0], trail[slot, 1] = cell, pixel
            count = up = along = e0 = e1 = e2 = ZERO
            top, bottom = _span(y, reach * edge, height)
            for row in range(top, bottom):
                dy = (f32(row) - y) * per
                left, right = _span(x, reach * np.sqrt(max(edge - dy * dy, ZERO)), width)
                first, found = u64(row * width + left), ZERO
                for i in range(u64(right - left)):
                    at = first + i
                    d0, d1, d2 = colours[0, at] - c0, colours[1, at] - c1, colours[2, at] - c2
                    weight = ONE if d0 * d0 + d1 * d1 + d2 * d2 < edge else ZERO
                    found, along = found + weight, along + weight * f32(np.int32(i))
                    e0, e1, e2 = e0 + weight * d0, e1 + weight * d1, e2 + weight * d2
                count, up, along = count + found, up + found * dy, along + found * (f32(left) - x)
            share = ONE / max(count, ONE)
            up, along = up * share, along * share * per
            e0, e1, e2 = e0 * share, e1 * share, e2 * share
            y, x, c0, c1, c2 = y + up * reach, x + along * reach, c0 + e0, c1 + e1, c2 + e2
            shift, steps = up * up + along * along + e0 * e0 + e1 * e1 + e2 * e2, steps + 1
        most = max(most, steps)
        for channel, value in enumerate((c0, c1, c2)):
            modes[channel, pixel] = value * bandwidth
            modes[channel, pixel] = modes[channel, leader]
    return most


@kernel
def _expand(values, at, terms):
    row = 1 + len(values)
    for channel in range(len(values)):
        for i in range(u64(WIDTH)):
            terms[0, i], terms[1 + channel, i] = 1, values[channel, at + i]
        for other in range(channel + 1):
            for i in range(u64(WIDTH)):
                terms[row, i] = values[channel, at + i] * values[other, at + i]
            row += 1


@kernel
def update(starts, guide, values, costs, regional, prior, roles, old, new, labels, batch, sums):
    n_classes, n_terms = costs.shape
    run, shares, planes, weights, owners = u64(WIDTH), old.planes, new.planes, *prior[2:4]
    terms, classes, changed = np.empty((n_terms, WIDTH), f32), np.empty(n_classes, u64), 0
    scores, supports = np.empty((n_classes, WIDTH), f32), np.empty((n_classes, WIDTH), f32)
    least, best, whole = np.empty(WIDTH, f32), np.empty(WIDTH, f32), np.empty(WIDTH, f32)
    label, totals = np.empty(WIDTH, f32), np.zeros((n_classes, n_terms + 1, WIDTH), f32)
    for start in starts:
        at, reach, held = u64(start), prior.reaches[start // WIDTH], new.present[start // WIDTH]
        if reach & (reach - 1) or held != reach:
            _expand(guide, at, terms)
            for i in range(run):
                least[i], best[i], whole[i], label[i] = np.inf, 0, 1e-30, labels[0, at + i]
            count = 0
            for k in range(n_classes):
                for i in range(run * u64(held >> k & 1)):
                    planes[k, at + i] = 0
                if not reach >> k & 1:
                    continue
                for i in range(run):
                    own = f32(OWN_WEIGHT) * shares[k, at + i] + prior.floor
                    supports[k, i], scores[k, i] = own if len(owners) else ONE, 0
                for j in range(len(prior.offsets)):
                    ahead, behind = u64(start + prior.offsets[j]), u64(start - prior.offsets[j])
                    for i in range(run):
                        forth, back = shares[k, ahead + i], shares[k, behind + i]
                        supports[k, i] += weights[j, at + i] * forth + weights[j, behind + i] * back
                supported = False
                for i in range(run):
                    supported |= supports[k, i] >= f32(1e-7)
                if not supported:
                    continue
                for term in range(n_terms):
                    for i in range(run):
                        scores[k, i] += terms[term, i] * costs[k, term]
                for i in range(run * u64(len(owners) > 0)):
                    cost = scores[k, i] + regional[k, np.uint32(owners[at + i])]
                    scores[k, i] = cost if supports[k, i] >= f32(1e-7) else f32(1e30)
                for i in range(run):
                    least[i] = scores[k, i] if scores[k, i] < least[i] else least[i]
                classes[count], count = k, count + 1
            for k in classes[:count]:
                for i in range(run):
                    score = fast_exp(max(least[i] - scores[k, i], f32(-50))) * supports[k, i] ** 2
                    scores[k, i] = score = score if roles[0, at + i] >= FREE else ZERO
                    label[i], best[i] = (f32(k), score) if score > best[i] else (label[i], best[i])
            held = 0
            for k in classes[:count]:
                present = False
                for i in range(run):
                    scores[k, i] = scores[k, i] if scores[k, i] >= best[i] * f32(NEGLIGIBLE) else 0
                    whole[i], present = whole[i] + scores[k, i], present | (scores[k, i] > 0)
                held |= int(present) << np.int64(k)
            for k in classes[:count]:
                for i in range(run):
                    planes[k, at + i] = scores[k, i] / whole[i]
            for i in range(run):
                changed, labels[0, at + i] = changed + (labels[0, at + i] != label[i]), label[i]
            new.present[start // WIDTH] = held
        _expand(values, at, terms)
        for k in range(n_classes):
            if held >> k & 1:
                for term in range(n_terms):
                    for i in range(run):
                        totals[k, term, i] += planes[k, at + i] * terms[term, i]
                for i in range(run):
                    totals[k, n_terms, i] += f32(labels[0, at + i] == k)
    sums += totals.sum(axis=2)
    return changed


@kernel
def share(stretches, contributions, labels, shares, added, room, dominance, start, stop):
    (first, starts, lengths), (planes, present), regional = stretches, shares, room[1]
    for owner in range(start, stop):
        runs, anywhere, size = range(u64(first[owner]), u64(first[owner + 1])), 0, 0
        for run in runs:
            anywhere, size = anywhere | present[starts[run] // WIDTH], size + lengths[run]
        if anywhere & (anywhere - 1) == 0:
            continue
        most = 0
        for k in range(len(planes)):
            weighted, votes = ZERO, 0
            for run in runs if anywhere >> k & 1 else range(u64(0), u64(0)):
                if present[starts[run] // WIDTH] >> k & 1:
                    for i in range(u64(starts[run]), u64(starts[run] + lengths[run])):
                        weighted += contributions[0, i] * planes[k, i]
                        votes += labels[0, i] == k
            regional[k], most = weighted, max(most, votes)
        if np.count_nonzero(regional) == 1 or most <= dominance * size:
            continue
        least, whole = NEGLIGIBLE_IN_REGION * regional.max(), ZERO
        for weighted in regional:
            whole += weighted if weighted >= least else ZERO
        for k in range(len(planes)):
            part = regional[k] / whole if regional[k] >= least else ZERO
            for run in runs if regional[k] > 0 else range(u64(0), u64(0)):
                if part > 0 or present[starts[run] // WIDTH] >> k & 1:
                    for i in range(u64(starts[run]), u64(starts[run] + lengths[run])):
                        planes[k, i] = part
                    added[starts[run] // WIDTH] |= 1 << k


@kernel
def similarity_filter(padded, starts, offsets, farness, grey_scale, width, start, stop, filtered):
    line, scale = padded[0], f32(grey_scale)
    count, squares = np.empty(width, f32), np.empty(width, f32)
    weights, pull = np.empty(width, f32), np.empty(width, f32)
    for row in range(start, stop):
        left, right = 0, width
        while left < right and line[starts[row] + left] < 0:
            filtered[0, row * width + left], left = 0, left + 1
        while left < right and line[starts[row] + right - 1] < 0:
            filtered[0, row * width + right - 1], right = 0, right - 1
        at, n = u64(starts[row] + left), u64(right - left)
        for x in range(n):
            count[x], squares[x], weights[x], pull[x] = 0, 1e-20, 1e-30, 0
        for offset in offsets:
            there = u64(starts[row] + left + offset)
            for x in range(n):
                jump, is_inside = line[there + x] - line[at + x], line[there + x] >= 0
                count[x] += ONE if is_inside else ZERO
                squares[x] += jump * jump if is_inside else ZERO
        for x in range(n):
            count[x] /= squares[x] * scale
        for j in range(len(offsets)):
            there, far = u64(starts[row] + left + offsets[j]), farness[j]
            for x in range(n):
                jump = line[there + x] - line[at + x]
                weight = fast_exp(max(-far - jump * jump * count[x], f32(-50)))
                weight = weight if line[there + x] >= 0 else ZERO
                weights[x], pull[x] = weights[x] + weight, pull[x] + weight * jump
        for x in range(n):
            mean = line[at + x] + pull[x] / weights[x]
            filtered[0, u64(row * width + left) + x] = mean if line[at + x] >= 0 else ZERO


@kernel
def forward(features, hidden, hidden_bias, output, bias, inputs, units, scores, first, out):
    levels, odds = np.empty((4, 256), f32), np.empty((len(bias) + 2, 256), f32)
    for start in range(0, features.shape[1], 256):
        at, n = u64(start), u64(min(features.shape[1] - start, 256))
        for k in range(len(bias)):
            odds[k] = bias[k]
        for j in range(0, HIDDEN, 4):
            for unit in range(4):
                levels[unit] = hidden_bias[j + unit]
            for f in range(len(features)):
                a, b, c, d = hidden[f, j], hidden[f, j + 1], hidden[f, j + 2], hidden[f, j + 3]
                for i in range(n):
                    x = features[f, at + i]
                    levels[0, i], levels[1, i] = levels[0, i] + a * x, levels[1, i] + b * x
                    levels[2, i], levels[3, i] = levels[2, i] + c * x, levels[3, i] + d * x
            for k in range(len(bias)):
                for unit in range(4):
                    weight = output[j + unit, k]
                    for i in range(n):
                        odds[k, i] += weight * (levels[unit, i] if levels[unit, i] > 0 else ZERO)
        odds[-2], odds[-1] = -np.inf, 0
        for k in range(len(bias)):
            for i in range(n):
                odds[-2, i] = odds[k, i] if odds[k, i] > odds[-2, i] else odds[-2, i]
        for k in range(len(bias)):
            for i in range(n):
                odds[k, i] = fast_exp(max(odds[k, i] - odds[-2, i], f32(-50)))
                odds[-1, i] += odds[k, i]
        for k in range(len(bias)):
            for i in range(n):
                out[k, u64(first) + at + i] = odds[k, i] / odds[-1, i]


@kernel
def exp(x):
    return math.exp(x)


@kernel
def log(x):
    return math.log(x)
