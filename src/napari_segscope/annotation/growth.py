"""Growing a structure from strokes: first within each ring, then from those sections outwards.

Each section is first followed from slice to slice, which guides the growth along a long structure.
Each cell gets a score from how it looks and how far it lies from either kind of stroke. Lengths
are in radii of the structure, so that nothing depends on its size or on the unit.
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

_FLAT_CELLS = 160**2
_SOLID_CELLS = 120_000
_ROUNDS = 2
"""Of learning the look within a ring from the result so far."""
_SIDEWAYS = 0.7
_DEPTH = 2.0
"""How far beyond a section the structure is looked for, in radii."""
_STROKE_WEIGHT = 0.45
_REST_WEIGHT = 0.6
"""Of examples, against those of the sections."""
_GUESS_WEIGHT = 0.7
"""Of the first result within a ring, against the strokes."""
_RING_SAY = 1.3
_RING_PULL = 0.6
"""Of a ring's shape against cells that are too near to it, and the share of that for the others."""
_GAP_SLACK = 0.4
_UNEVEN = 0.8
"""In gaps: how far it takes for that say to be full, and the spread of gaps that halves it."""
_PULL = 1.3
_PUSH = 1.1
_STROKE_REACH = 0.27
"""The say of a stroke that is on no ring's slice, and how many radii it carries."""

# The constants below come from a search on the tuning halves of `benchmarks/bench_outline.py`.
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
# the guided way is. With less, too much is left of a lump that was crossed out.
_CROSSED_DISTANCE = 1.8
# The way along the followed structure counts this share of its length. Any small share will do.
_GUIDED_LENGTH = 0.01
# A long, thin structure needs this many cells to a radius. It gets them up to the limit below,
# which keeps an update under a second.
_LEAST_CELLS_PER_RADIUS = 3
_MOST_SOLID_CELLS = 2_000_000


class _Weights(NamedTuple):
    bias: float
    nearness: float
    """For lying nearer to the inside than to the outside."""
    remoteness: float
    """Against each radius of the way from the inside."""
    smoothing: float


_IN_RING = _Weights(bias=0.22, nearness=0.72, remoteness=0.1, smoothing=0.17)
_UNGUIDED = _Weights(bias=0.14, nearness=0.5, remoteness=0.66, smoothing=0.33)
_GUIDED = _Weights(bias=-0.22, nearness=0.54, remoteness=0.66, smoothing=0.33)


class _Section(NamedTuple):
    ring: Ring
    pixels: Array
    radius: float
    box: Box
    """Where the structure through it may lie."""


class Grown(NamedTuple):
    """One separate structure."""

    pixels: Array
    """(N, 3) indices."""
    scores: Array
    """How sure each pixel is, above 0."""
    open_ends: list[OpenEnd]


def grow(image: Any, steps: Steps, inside: Array, outside: Array) -> Iterator[Grown]:
    """Each separate structure in a (channels, Z, Y, X) image.

    The strokes are (N, 3) pixel indices, and neither kind is empty.
    """
    shape = image.shape[1:]
    rings = find_rings(inside, outside, steps, shape)
    sections = [_section(image, steps, inside, outside, each) for each in rings]
    if shape[0] == 1 and _hold_all(sections, inside):
        yield from (Grown(each.pixels, np.ones(len(each.pixels)), []) for each in sections)
        return
    for group, strokes in _structures(sections, inside, steps):
        outwards = _followed if group and shape[0] > 1 else _unguided
        yield outwards(image, steps, strokes, outside, group)


def _by_place(near: Array, far: Array, radius: float, weights: _Weights) -> Array:
    """The score for lying so `near` to the inside and so `far` from the outside."""
    nearness = weights.nearness * (far - near) / (far + near)
    return np.asarray(nearness - np.float32(weights.remoteness / radius) * near + weights.bias)


def _section(image: Any, steps: Steps, inside: Array, outside: Array, ring: Ring) -> _Section:
    window = Window(image, ring.box, steps, _FLAT_CELLS)
    scene = StrokeWindow(window, inside, outside)
    within = [(scene.inside, 1.0)]
    without = [(scene.outside, 1.0)]
    hint: Array | float = 0.0
    for index in range(_ROUNDS):
        evidence = scene.look.learn(within, without)
        near = scene.distance(scene.inside, -evidence)
        far = scene.distance(scene.outside, evidence)
        score = evidence + hint + _by_place(near, far, ring.radius, _IN_RING)
        score = scene.settled(score, evidence, _IN_RING.smoothing * ring.radius)
        if index == 0 and ring.is_closed:
            hint = _following_the_ring(scene, score > 0)
        within[1:] = [(score > 0, _GUESS_WEIGHT)]
        without[1:] = [(score < 0, _GUESS_WEIGHT)]
    found = np.zeros(window.pixels.shape[1:], bool)
    found[*window.within(np.vstack([inside, scene.structure(score)[0]])).T] = True
    pixels = np.argwhere(found) + window.corner
    radius = float(np.sqrt(len(pixels) * np.prod(steps) / steps[ring.axis] / np.pi))
    box = _with_room(box_of(pixels), ring.axis, radius, _DEPTH, steps, image.shape[1:])
    return _Section(ring, pixels, radius, box)


def _with_room(
    box: Box, axis: int, radius: float, depth: float, steps: Steps, shape: tuple[int, ...]
) -> Box:
    """A box with room for the structure at its sides, and for `depth` radii more along an axis."""
    wider = expand_box(box, _SIDEWAYS * radius + min(steps), steps, shape)
    longer = expand_box(box, depth * radius + steps[axis], steps, shape)
    return (*wider[:axis], longer[axis], *wider[axis + 1 :])


def _following_the_ring(scene: StrokeWindow, found: Array) -> Array:
    """A score for keeping an even gap to the ring, as far as the structure `found` does so.

    People draw a ring along the outline that they see, even where the image hardly shows one.
    """
    away = scene.distance(scene.outside)
    plane = found.squeeze()
    gaps = away.squeeze()[plane & ~ndimage.binary_erosion(plane)]
    narrow, wide = np.percentile(gaps, (25, 75))
    cell = min(scene.window.steps)
    gap = max(narrow - cell / 2, cell / 2)
    say = _RING_SAY / (1 + ((wide - narrow) / (_UNEVEN * max(gap, cell))) ** 4)
    return np.asarray(say * np.clip((away - gap) / (_GAP_SLACK * gap), -1, _RING_PULL), np.float32)


def _distances_to(box: Box, points: Array, steps: Steps) -> Array:
    starts, stops = np.array([(side.start, side.stop - 1) for side in box]).T
    return np.asarray(np.linalg.norm((points - np.clip(points, starts, stops)) * steps, axis=1))


def _hold_all(sections: list[_Section], points: Array) -> bool:
    away = [_distances_to(each.ring.box, points, (1, 1, 1)) for each in sections]
    return bool(away) and not np.min(away, axis=0).any()


def _structures(
    sections: list[_Section], inside: Array, steps: Steps
) -> Iterator[tuple[list[_Section], Array]]:
    """The sections that are within reach of each other, with the strokes nearest to them."""
    groups: list[list[_Section]] = []
    for each in sections:
        met = [g for g in groups if any(all(box_shape(overlap(each.box, e.box))) for e in g)]
        apart = [group for group in groups if not any(group is other for other in met)]
        groups = [*apart, [each, *(section for group in met for section in group)]]
    if len(groups) < 2:
        yield sections, inside
        return
    away = [_distances_to(enclosing([e.box for e in group]), inside, steps) for group in groups]
    nearest = np.argmin(away, axis=0)
    yield from ((g, inside[nearest == k]) for k, g in enumerate(groups) if (nearest == k).any())


def _unguided(
    image: Any, steps: Steps, inside: Array, outside: Array, sections: list[_Section]
) -> Grown:
    """A structure that cannot be followed, since the image is flat or no slice has a section."""
    shape = image.shape[1:]
    if sections:
        radius = max(each.radius for each in sections)
        room = _SIDEWAYS * radius
    else:  # all that tells the size is how far off the background was marked
        radius = float(np.linalg.norm((outside - inside.mean(axis=0)) * steps, axis=1).min())
        radius = max(radius, *steps, *np.ptp(inside, axis=0) * steps / 2)
        room = _DEPTH * radius
    box = enclosing([expand_box(box_of(inside), room, steps, shape), *(e.box for e in sections)])
    window = Window(image, box, steps, _SOLID_CELLS)
    body = _Body(window, inside, outside, sections, radius, [], _UNGUIDED)
    return Grown(*body.structure(), [])


def _followed(
    image: Any, steps: Steps, inside: Array, outside: Array, sections: list[_Section]
) -> Grown:
    """A structure that is followed both ways from each of its sections."""
    shape = image.shape[1:]
    widest = max(sections, key=lambda each: each.radius)
    radius = widest.radius
    axis = widest.ring.axis
    stretches: list[Stretch] = []
    for each, way in product(sections, (-1, 1)):
        track = Track(image, steps, outside, each.ring.axis, way)
        last = _last_slice(each, way, sections, shape)
        stretches += track.stretches(each.pixels, each.radius, last)

    def body_along(stretches: list[Stretch]) -> _Body:
        parts = [(box_of(inside), axis), *((each.box, each.axis) for each in stretches)]
        parts += [(box_of(each.pixels), each.ring.axis) for each in sections]
        box = enclosing([_with_room(*part, radius, _END_ROOM, steps, shape) for part in parts])
        window = Window(image, box, steps, _cells_for(box, steps, radius))
        return _Body(window, inside, outside, sections, radius, stretches, _GUIDED)

    body = body_along(stretches)
    pixels, scores = body.structure()
    covered = enclosing([each.ring.box for each in sections] + [each.box for each in stretches])
    further: list[Stretch] = []
    for way, section in _sections_beyond(covered, axis, inside, pixels):
        track = Track(image, steps, outside, axis, way)
        further += track.stretches(section, radius, shape[axis] - 1 if way == 1 else 0)
    if further:
        body = body_along(stretches + further)
        pixels, scores = body.structure()
    ends = [
        end
        for end in open_ends(body.scene.window, body.score > 0, body.evidence, axis, radius)
        if 0 <= end.pixel[axis] < shape[axis] and not is_answered(end, outside, steps, radius)
    ]
    return Grown(pixels, scores, ends)


def _cells_for(box: Box, steps: Steps, radius: float) -> int:
    """How many cells a box may have, so that a structure of this radius keeps its shape."""
    volume = float(np.prod(np.multiply(box_shape(box), steps) / radius))
    return int(np.clip(volume * _LEAST_CELLS_PER_RADIUS**3, _SOLID_CELLS, _MOST_SOLID_CELLS))


def _last_slice(
    section: _Section, way: int, sections: list[_Section], shape: tuple[int, ...]
) -> int:
    """How far to follow a section: to the next ring that way, or else to the image's last slice."""
    axis = section.ring.axis
    start = section.ring.box[axis].start
    drawn = [each.ring.box[axis].start for each in sections if each.ring.axis == axis]
    ahead = [index for index in drawn if way * (index - start) > 0]
    return int(min([*ahead, shape[axis] - 1]) if way == 1 else max([*ahead, 0]))


def _sections_beyond(
    followed: Box, axis: int, inside: Array, pixels: Array
) -> Iterator[tuple[int, Array]]:
    """The way and the structure's section at the outermost strokes, if following fell short.

    So a stroke at an open end sets the following off again.
    """
    first = inside[:, axis].min()
    last = inside[:, axis].max()
    for way, index in ((-1, first), (1, last)):
        section = pixels[pixels[:, axis] == index]
        if len(section) and not followed[axis].start <= index < followed[axis].stop:
            yield way, section


class _Body:
    """A structure in a window, with its sections and the stretches that were followed."""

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
        core, self._drawn = np.zeros((2, *window.shape), bool)
        for each in sections:
            core |= window.marked(each.pixels)
            self._drawn[window.cells_in(each.ring.box)] = True
        self.scene = StrokeWindow(window, inside, outside, core)
        self._radius = radius
        self._weights = weights
        self.score, self.evidence = self._by_look_and_place(_guide_in(window, stretches))

    def structure(self) -> tuple[Array, Array]:
        """Its (N, 3) pixels, and their scores."""
        return self.scene.structure(self.score)

    def _placement(self, guide: Array, evidence: Array) -> Array:
        """The score for where a cell lies among the sections, the strokes and the guide."""
        scene = self.scene
        radius = self._radius
        reach = _STROKE_REACH * radius
        fade = _GUIDE_FADE * radius
        added = scene.inside & ~self._drawn
        removed = scene.outside & ~self._drawn
        # The way along the followed structure is short, both from its section and from its ring.
        lengths = np.clip(1 - guide, _GUIDED_LENGTH, 1)
        near = scene.distance(scene.seeds, -evidence, lengths)
        far = scene.distance(self._drawn & ~scene.seeds, -evidence, lengths)
        score = np.zeros_like(near)
        if added.any():
            to_stroke = scene.distance(added)
            score += _PULL * np.exp(-to_stroke / reach)
            guide = np.maximum(guide, -to_stroke / fade)
        if removed.any():
            # This stroke gets no short way, or trimming one side would lose all that lies beyond.
            far = np.minimum(far, scene.distance(removed, -evidence))
            to_stroke = scene.distance(removed)
            to_seeds = scene.distance(scene.seeds)
            share = np.minimum(2 * to_seeds / (to_stroke + to_seeds), 1)
            score -= _PUSH * share * np.exp(-to_stroke / reach)
            guide = np.minimum(guide, to_stroke / fade)
            unguided = np.minimum(to_seeds, _CROSSED_DISTANCE * radius * (1 - to_stroke / fade))
            near = np.maximum(near, unguided)
        score += _GUIDE_PULL * np.maximum(guide, 0) + _GUIDE_PUSH * np.minimum(guide, 0)
        return np.asarray(score + _by_place(near, far, radius, self._weights))

    def _by_look_and_place(self, guide: Array) -> tuple[Array, Array]:
        scene = self.scene
        radius = self._radius
        background = self._drawn & ~scene.seeds
        # Without a guide, only what lies far from the sections is likely to be outside.
        remote = guide < 0 if guide.any() else scene.distance(scene.seeds) > radius
        within = [(scene.seeds, 1.0), (scene.inside, _STROKE_WEIGHT)]
        without = [(background, 1.0), (scene.outside, _STROKE_WEIGHT), (remote, _REST_WEIGHT)]
        evidence = scene.look.learn(within, without)
        place = self._placement(guide, evidence)

        guess = ((evidence + place > 0) | scene.seeds) & ~(scene.outside | background)
        within.append((guess, _BODY_WEIGHT))
        without[-1] = (~guess, _REST_WEIGHT)
        evidence = scene.look.learn(within, without)
        reach = self._weights.smoothing * radius
        return scene.settled(evidence + place, evidence, reach, background), evidence


def _guide_in(window: Window, stretches: list[Stretch]) -> Array:
    """The guides of all stretches in one window. Where they disagree, the inside wins."""
    highest, lowest = np.zeros((2, *window.shape), np.float32)
    for each in stretches:
        cells, guide = window.sampled(each.window, each.guide)
        highest[cells] = np.maximum(highest[cells], guide)
        lowest[cells] = np.minimum(lowest[cells], guide)
    return np.asarray(np.where(highest > 0, highest, lowest))
