"""Growing a structure from strokes inside it and rings of background around it.

1. Within each ring, the structure's section on that slice is segmented.

2. Each section is tracked from slice to slice (see `tracking`). The tracked sections form a guide,
which lets the result follow a long structure.

3. Each cell, which is a block of pooled pixels, gets a score from its appearance and from its
geodesic distances to both kinds of stroke. The structure is where the score is above 0.

Lengths are in radii of the structure, so that nothing depends on its size or on the unit.

A section is the part of the structure on one slice. Evidence says how much a cell looks like the
structure, from -1 to 1 (see `appearance`). The guide says where tracking found the structure, from
-1 (beside it) to 1 (inside it), and is 0 where nothing is known. Seeds are the cells that are known
to be inside. `steps` is the size of a pixel along each axis, in units of the smallest spacing.

Unless a comment says otherwise, the constants were chosen by hand. Outline as a whole was tuned on
every second case in `docs/figures/volumes.md`.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from napari_segscope.annotation.open_ends import OpenEnd, is_answered, open_ends
from napari_segscope.annotation.rings import Ring, box_of, find_rings
from napari_segscope.annotation.stroke_window import StrokeWindow
from napari_segscope.annotation.tracking import Stretch, Track
from napari_segscope.annotation.window import Window
from napari_segscope.core.grid import Box, box_shape, enclosing, overlap
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_boxes import expand_box
from napari_segscope.ndimage.separable import Steps

# The slice within a ring is pooled to at most this many cells.
_SECTION_CELLS = 160**2
# The volume around a structure is usually pooled to at most this many cells.
_VOLUME_CELLS = 120_000
# Within a ring, the appearance is learnt this many times, each from the result so far.
_ROUNDS = 2
# The structure is searched for this many radii beside a section.
_SIDE_MARGIN = 0.7
# The structure is searched for this many radii above and below a section.
_DEPTH_MARGIN = 2.0
# Strokes have this weight as examples of the appearance, against the sections' 1.
_STROKE_WEIGHT = 0.45
# Cells away from the structure have this weight as examples of the background.
_REMOTE_WEIGHT = 0.6
# Within a ring, the first result has this weight as an example, against the strokes' 1.
_GUESS_WEIGHT = 0.7
# A cell loses up to this much score for lying nearer to the ring than the usual gap.
_RING_WEIGHT = 1.3
# A cell further from the ring than the usual gap gains up to this fraction of that score.
_RING_GAIN_FRACTION = 0.6
# The loss is complete when a cell is nearer by this fraction of the usual gap.
_GAP_SLACK = 0.4
# The ring counts half when the interquartile range of the gaps is this fraction of the usual gap.
_UNEVEN_GAP_SPREAD = 0.8
# A cell gains up to this much score near an inside stroke that is on no ring's slice.
_INSIDE_STROKE_GAIN = 1.3
# A cell loses up to this much score near a background stroke that is on no ring's slice.
_OUTSIDE_STROKE_LOSS = 1.1
# That gain or loss falls by a factor of e over this many radii from the stroke.
_STROKE_REACH = 0.27

# The next four constants, and the weights at the end, come from a search on the tuning halves of
# `benchmarks/bench_outline.py`.
# A cell gains this much score where the structure was followed through it with full trust.
_GUIDE_PULL = 0.9
# A cell beside the followed structure loses this much.
_GUIDE_PUSH = 0.24
# The structure is looked for this many radii beyond the last slice that it was followed to.
_END_ROOM = 0.8
# The first result counts this much as an example of the inside, against the sections' 1.
_BODY_WEIGHT = 0.41
# The guide is back at its full strength this many radii from a stroke that contradicts it.
_GUIDE_FADE = 0.6
# At a background stroke, a cell counts as up to this many radii from the sections, however short
# the guided path is. With less, too much is left of a lump that was crossed out.
_CROSSED_DISTANCE = 1.8
# A path along the tracked structure counts this share of its length. Any small share will do.
_GUIDED_LENGTH = 0.01
# A long, thin structure needs this many cells to a radius.
_MIN_CELLS_PER_RADIUS = 3
# A long, thin structure gets at most this many cells, which keeps an update under a second.
_MAX_VOLUME_CELLS = 2_000_000


class _Weights(NamedTuple):
    """The weights of the terms of a cell's score."""

    bias: float
    nearness: float
    """The gain for lying nearer to the inside than to the outside."""
    remoteness: float
    """The loss for each radius of distance from the inside."""
    smoothing: float
    """The distance over which the scores are smoothed, in radii."""


# These weights serve within a ring, for a structure that is not tracked, and for a tracked one.
_IN_RING = _Weights(bias=0.22, nearness=0.72, remoteness=0.1, smoothing=0.17)
_UNGUIDED = _Weights(bias=0.14, nearness=0.5, remoteness=0.66, smoothing=0.33)
_GUIDED = _Weights(bias=-0.22, nearness=0.54, remoteness=0.66, smoothing=0.33)


class _Section(NamedTuple):
    """The part of a structure that lies on the slice of one ring."""

    ring: Ring
    pixels: Array
    radius: float
    box: Box
    """The part of the image in which the structure through this section may lie."""


class Grown(NamedTuple):
    """One separate structure."""

    pixels: Array
    """The (N, 3) indices of the structure's pixels."""
    scores: Array
    """The score of each pixel, which is above 0 and rises with the certainty."""
    open_ends: list[OpenEnd]


def grow(image: Any, steps: Steps, inside: Array, outside: Array) -> Iterator[Grown]:
    """Yield each separate structure in a (channels, Z, Y, X) image.

    The strokes are (N, 3) pixel indices, and neither kind is empty.
    """
    shape = image.shape[1:]
    rings = find_rings(inside, outside, steps, shape)
    sections = [_segment_section(image, steps, inside, outside, each) for each in rings]
    if shape[0] == 1 and _rings_contain(sections, inside):
        yield from (Grown(each.pixels, np.ones(len(each.pixels)), []) for each in sections)
        return
    for group, strokes in _structures(sections, inside, steps):
        grow_structure = _grow_tracked if group and shape[0] > 1 else _grow_untracked
        yield grow_structure(image, steps, strokes, outside, group)


def _position_score(near: Array, far: Array, radius: float, weights: _Weights) -> Array:
    """Return the score of cells at distances `near` from the inside and `far` from the outside."""
    nearness = weights.nearness * (far - near) / (far + near)
    return np.asarray(nearness - np.float32(weights.remoteness / radius) * near + weights.bias)


def _segment_section(
    image: Any, steps: Steps, inside: Array, outside: Array, ring: Ring
) -> _Section:
    """Segment the structure on the slice of one ring."""
    window = Window(image, ring.box, steps, _SECTION_CELLS)
    strokes_in_window = StrokeWindow(window, inside, outside)
    within = [(strokes_in_window.inside, 1.0)]
    without = [(strokes_in_window.outside, 1.0)]
    hint: Array | float = 0.0
    for index in range(_ROUNDS):
        evidence = strokes_in_window.appearance.learn(within, without)
        near = strokes_in_window.distance(strokes_in_window.inside, -evidence)
        far = strokes_in_window.distance(strokes_in_window.outside, evidence)
        score = evidence + hint + _position_score(near, far, ring.radius, _IN_RING)
        score = strokes_in_window.smoothed_score(score, evidence, _IN_RING.smoothing * ring.radius)
        if index == 0 and ring.is_closed:
            hint = _even_gap_score(strokes_in_window, score > 0)
        within = [(strokes_in_window.inside, 1.0), (score > 0, _GUESS_WEIGHT)]
        without = [(strokes_in_window.outside, 1.0), (score < 0, _GUESS_WEIGHT)]
    found = np.zeros(window.pixels.shape[1:], bool)
    inner_pixels, _ = strokes_in_window.structure(score)
    found[*window.within(np.vstack([inside, inner_pixels])).T] = True
    pixels = np.argwhere(found) + window.corner
    # This is the radius of a disc with the area of the section.
    radius = float(np.sqrt(len(pixels) * np.prod(steps) / steps[ring.axis] / np.pi))
    box = _box_with_margins(
        box_of(pixels), ring.axis, radius, _DEPTH_MARGIN, steps, image.shape[1:]
    )
    return _Section(ring, pixels, radius, box)


def _box_with_margins(
    box: Box, axis: int, radius: float, depth: float, steps: Steps, shape: tuple[int, ...]
) -> Box:
    """Widen a box for the structure at its sides, and by `depth` radii along an axis."""
    wider = expand_box(box, _SIDE_MARGIN * radius + min(steps), steps, shape)
    longer = expand_box(box, depth * radius + steps[axis], steps, shape)
    return (*wider[:axis], longer[axis], *wider[axis + 1 :])


def _even_gap_score(strokes_in_window: StrokeWindow, found: Array) -> Array:
    """Return a score for keeping an even gap to the ring.

    People draw a ring along the outline that they see, even where the image hardly shows one. The
    score is weak if the gap between the ring and the structure `found` is uneven.
    """
    away = strokes_in_window.distance(strokes_in_window.outside)
    plane = found.squeeze()
    gaps = away.squeeze()[plane & ~ndimage.binary_erosion(plane)]
    narrow, wide = np.percentile(gaps, (25, 75))
    cell = min(strokes_in_window.window.steps)
    gap = max(narrow - cell / 2, cell / 2)
    weight = _RING_WEIGHT / (1 + ((wide - narrow) / (_UNEVEN_GAP_SPREAD * max(gap, cell))) ** 4)
    return np.asarray(
        weight * np.clip((away - gap) / (_GAP_SLACK * gap), -1, _RING_GAIN_FRACTION), np.float32
    )


def _distances_to(box: Box, points: Array, steps: Steps) -> Array:
    """Return the distance of each of (N, 3) points from a box; 0 inside the box."""
    starts, stops = np.array([(side.start, side.stop - 1) for side in box]).T
    return np.asarray(np.linalg.norm((points - np.clip(points, starts, stops)) * steps, axis=1))


def _rings_contain(sections: list[_Section], points: Array) -> bool:
    """Return whether every point lies in the box of some section's ring."""
    away = [_distances_to(each.ring.box, points, (1, 1, 1)) for each in sections]
    return bool(away) and not np.min(away, axis=0).any()


def _structures(
    sections: list[_Section], inside: Array, steps: Steps
) -> Iterator[tuple[list[_Section], Array]]:
    """Yield each group of sections that belong to one structure, with the nearest strokes."""
    groups: list[list[_Section]] = []
    for each in sections:
        merged = [each]
        apart = []
        for group in groups:
            if any(all(box_shape(overlap(each.box, other.box))) for other in group):
                merged += group
            else:
                apart.append(group)
        groups = [*apart, merged]
    if len(groups) < 2:
        yield sections, inside
        return
    away = [_distances_to(enclosing([e.box for e in group]), inside, steps) for group in groups]
    nearest = np.argmin(away, axis=0)
    for index, group in enumerate(groups):
        if (nearest == index).any():
            yield group, inside[nearest == index]


def _grow_untracked(
    image: Any, steps: Steps, inside: Array, outside: Array, sections: list[_Section]
) -> Grown:
    """Grow a structure without tracking, because the image is 2D or no slice has a section."""
    shape = image.shape[1:]
    if sections:
        radius = max(each.radius for each in sections)
        room = _SIDE_MARGIN * radius
    else:
        # The only hint of the size is the distance at which the background was marked.
        radius = float(np.linalg.norm((outside - inside.mean(axis=0)) * steps, axis=1).min())
        radius = max(radius, *steps, *np.ptp(inside, axis=0) * steps / 2)
        room = _DEPTH_MARGIN * radius
    box = enclosing([expand_box(box_of(inside), room, steps, shape), *(e.box for e in sections)])
    window = Window(image, box, steps, _VOLUME_CELLS)
    body = _Body(window, inside, outside, sections, radius, [], _UNGUIDED)
    return Grown(*body.structure(), [])


def _grow_tracked(
    image: Any, steps: Steps, inside: Array, outside: Array, sections: list[_Section]
) -> Grown:
    """Grow a structure that is tracked in both directions from each of its sections."""
    shape = image.shape[1:]
    widest = max(sections, key=lambda each: each.radius)
    radius = widest.radius
    axis = widest.ring.axis
    stretches: list[Stretch] = []
    for each, direction in product(sections, (-1, 1)):
        track = Track(image, steps, outside, each.ring.axis, direction)
        last = _last_slice(each, direction, sections, shape)
        stretches += track.stretches(each.pixels, each.radius, last)

    def body_along(stretches: list[Stretch]) -> _Body:
        parts = [(box_of(inside), axis), *((each.box, each.axis) for each in stretches)]
        parts += [(box_of(each.pixels), each.ring.axis) for each in sections]
        box = enclosing(
            [_box_with_margins(*part, radius, _END_ROOM, steps, shape) for part in parts]
        )
        window = Window(image, box, steps, _cells_for(box, steps, radius))
        return _Body(window, inside, outside, sections, radius, stretches, _GUIDED)

    body = body_along(stretches)
    pixels, scores = body.structure()
    # An inside stroke beyond the tracked slices starts a further track.
    covered = enclosing([each.ring.box for each in sections] + [each.box for each in stretches])
    further: list[Stretch] = []
    for direction, section in _sections_beyond(covered, axis, inside, pixels):
        track = Track(image, steps, outside, axis, direction)
        further += track.stretches(section, radius, shape[axis] - 1 if direction == 1 else 0)
    if further:
        body = body_along(stretches + further)
        pixels, scores = body.structure()
    window = body.strokes_in_window.window
    ends = []
    for end in open_ends(window, body.score > 0, body.evidence, axis, radius):
        is_in_image = 0 <= end.pixel[axis] < shape[axis]
        if is_in_image and not is_answered(end, outside, steps, radius):
            ends.append(end)
    return Grown(pixels, scores, ends)


def _cells_for(box: Box, steps: Steps, radius: float) -> int:
    """Return how many cells a box may have, so that a structure of this radius keeps its shape."""
    volume = float(np.prod(np.multiply(box_shape(box), steps) / radius))
    return int(np.clip(volume * _MIN_CELLS_PER_RADIUS**3, _VOLUME_CELLS, _MAX_VOLUME_CELLS))


def _last_slice(
    section: _Section, direction: int, sections: list[_Section], shape: tuple[int, ...]
) -> int:
    """Return the last slice to track to: that of the next ring, or else the image's end."""
    axis = section.ring.axis
    start = section.ring.box[axis].start
    drawn = [each.ring.box[axis].start for each in sections if each.ring.axis == axis]
    ahead = [index for index in drawn if direction * (index - start) > 0]
    if direction == 1:
        return int(min([*ahead, shape[axis] - 1]))
    return int(max([*ahead, 0]))


def _sections_beyond(
    followed: Box, axis: int, inside: Array, pixels: Array
) -> Iterator[tuple[int, Array]]:
    """Yield a direction and a section for each outermost stroke beyond the tracked box.

    Tracking starts again from these sections, so that a stroke at an open end extends the
    structure.
    """
    first = inside[:, axis].min()
    last = inside[:, axis].max()
    for direction, index in ((-1, first), (1, last)):
        section = pixels[pixels[:, axis] == index]
        if len(section) and not followed[axis].start <= index < followed[axis].stop:
            yield direction, section


class _Body:
    """The scores of one whole structure in a window, from its sections and tracked stretches."""

    def __init__(
        self,
        window: Window,
        inside: Array,
        outside: Array,
        sections: list[_Section],
        radius: float,
        stretches: list[Stretch],
        weights: _Weights,
    ) -> None:
        core, self._in_ring_boxes = np.zeros((2, *window.shape), bool)
        for each in sections:
            core |= window.marked(each.pixels)
            self._in_ring_boxes[window.cells_in(each.ring.box)] = True
        self.strokes_in_window = StrokeWindow(window, inside, outside, core)
        self._radius = radius
        self._weights = weights
        self.score, self.evidence = self._score_and_evidence(_guide_in(window, stretches))

    def structure(self) -> tuple[Array, Array]:
        """Return the (N, 3) pixels of the structure, and their scores."""
        return self.strokes_in_window.structure(self.score)

    def _score_from_strokes_and_guide(self, guide: Array, evidence: Array) -> Array:
        """Return the score for where a cell lies among the sections, the strokes and the guide."""
        strokes_in_window = self.strokes_in_window
        radius = self._radius
        reach = _STROKE_REACH * radius
        fade = _GUIDE_FADE * radius
        # Strokes outside the boxes of the rings are corrections, which add or remove a part.
        added = strokes_in_window.inside & ~self._in_ring_boxes
        removed = strokes_in_window.outside & ~self._in_ring_boxes
        # Paths along the tracked structure count as short, from both the section and its ring.
        lengths = np.clip(1 - guide, _GUIDED_LENGTH, 1)
        near = strokes_in_window.distance(strokes_in_window.seeds, -evidence, lengths)
        far = strokes_in_window.distance(
            self._in_ring_boxes & ~strokes_in_window.seeds, -evidence, lengths
        )
        score = np.zeros_like(near)
        if added.any():
            to_stroke = strokes_in_window.distance(added)
            score += _INSIDE_STROKE_GAIN * np.exp(-to_stroke / reach)
            guide = np.maximum(guide, -to_stroke / fade)
        if removed.any():
            # Paths from this stroke are not shortened, or trimming one side would remove everything
            # beyond the stroke.
            far = np.minimum(far, strokes_in_window.distance(removed, -evidence))
            to_stroke = strokes_in_window.distance(removed)
            to_seeds = strokes_in_window.distance(strokes_in_window.seeds)
            # The loss is complete nearer to the stroke than to the seeds, and falls to 0 at the
            # seeds.
            share = np.minimum(2 * to_seeds / (to_stroke + to_seeds), 1)
            score -= _OUTSIDE_STROKE_LOSS * share * np.exp(-to_stroke / reach)
            guide = np.minimum(guide, to_stroke / fade)
            unguided = np.minimum(to_seeds, _CROSSED_DISTANCE * radius * (1 - to_stroke / fade))
            near = np.maximum(near, unguided)
        score += _GUIDE_PULL * np.maximum(guide, 0) + _GUIDE_PUSH * np.minimum(guide, 0)
        return np.asarray(score + _position_score(near, far, radius, self._weights))

    def _score_and_evidence(self, guide: Array) -> tuple[Array, Array]:
        """Return the score and the evidence of each cell, after learning the appearance twice."""
        strokes_in_window = self.strokes_in_window
        radius = self._radius
        background = self._in_ring_boxes & ~strokes_in_window.seeds
        # Without a guide, only what lies far from the sections is likely to be outside.
        remote = (
            guide < 0
            if guide.any()
            else strokes_in_window.distance(strokes_in_window.seeds) > radius
        )
        within = [(strokes_in_window.seeds, 1.0), (strokes_in_window.inside, _STROKE_WEIGHT)]
        without = [
            (background, 1.0),
            (strokes_in_window.outside, _STROKE_WEIGHT),
            (remote, _REMOTE_WEIGHT),
        ]
        evidence = strokes_in_window.appearance.learn(within, without)
        place = self._score_from_strokes_and_guide(guide, evidence)

        known_outside = strokes_in_window.outside | background
        guess = ((evidence + place > 0) | strokes_in_window.seeds) & ~known_outside
        within.append((guess, _BODY_WEIGHT))
        without[-1] = (~guess, _REMOTE_WEIGHT)
        evidence = strokes_in_window.appearance.learn(within, without)
        reach = self._weights.smoothing * radius
        score = strokes_in_window.smoothed_score(evidence + place, evidence, reach, background)
        return score, evidence


def _guide_in(window: Window, stretches: list[Stretch]) -> Array:
    """Return the guides of all stretches in one window. Where they disagree, the inside wins."""
    highest, lowest = np.zeros((2, *window.shape), np.float32)
    for each in stretches:
        cells, guide = window.sampled(each.window, each.guide)
        highest[cells] = np.maximum(highest[cells], guide)
        lowest[cells] = np.minimum(lowest[cells], guide)
    return np.asarray(np.where(highest > 0, highest, lowest))
