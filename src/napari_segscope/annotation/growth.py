"""Growing a structure from strokes: first within each ring, then from those sections outwards.

Each cell gets a score from how it looks and how far it lies from either kind of stroke. Lengths
are in radii of the structure, so that nothing depends on its size or on the unit.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from napari_segscope.annotation.rings import Ring, box_of, find_rings
from napari_segscope.annotation.scene import Scene
from napari_segscope.annotation.window import Window
from napari_segscope.core.grid import Box, box_shape, enclosing, overlap
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_boxes import widened
from napari_segscope.ndimage.separable import Steps

_FLAT_CELLS, _SOLID_CELLS = 160**2, 120_000
_ROUNDS = 2
"""Of learning the look within a ring from the result so far."""
_SIDEWAYS, _DEPTH = 0.7, 2.0
"""How far beyond a section the structure is looked for, in radii."""
_STROKE_WEIGHT, _REST_WEIGHT = 0.45, 0.47
"""Of examples, against those of the sections."""
_GUESS_WEIGHT = 0.7
"""Of the first result within a ring, against the strokes."""
_RING_SAY, _RING_PULL = 1.3, 0.6
"""Of a ring's shape against cells that are too near to it, and the share of that for the others."""
_GAP_SLACK, _UNEVEN = 0.4, 0.8
"""In gaps: how far it takes for that say to be full, and the spread of gaps that halves it."""
_PULL, _PUSH, _STROKE_REACH = 0.85, 1.1, 0.27
"""The say of a stroke that is on no ring's slice, and how many radii it carries."""
_CLEAR_GAP, _CLEAR_WIDTH = 1.75, 1.5
"""A structure is followed to its ends if its evidence lies so far above that of the rest, and it
nowhere has more than so many times the area of its section."""


class _Weights(NamedTuple):
    bias: float
    nearness: float
    """For lying nearer to the inside than to the outside."""
    remoteness: float
    """Against each radius of the way from the inside."""
    smoothing: float


_IN_RING = _Weights(bias=0.22, nearness=0.72, remoteness=0.1, smoothing=0.17)
_OUTWARDS = _Weights(bias=0.14, nearness=0.5, remoteness=0.66, smoothing=0.33)


class _Section(NamedTuple):
    ring: Ring
    pixels: Array
    radius: float
    box: Box
    """Where the structure through it may lie."""


def grow(image: Any, steps: Steps, inside: Array, outside: Array) -> Iterator[tuple[Array, Array]]:
    """The (N, 3) pixels of each separate structure in a (channels, Z, Y, X) image, with scores.

    The strokes are (N, 3) pixel indices too, and neither kind is empty.
    """
    shape = image.shape[1:]
    rings = find_rings(inside, outside, steps, shape)
    sections = [_section(image, steps, inside, outside, each) for each in rings]
    if shape[0] == 1 and _hold_all(sections, inside):
        yield from ((each.pixels, np.ones(len(each.pixels))) for each in sections)
        return
    for group, strokes in _structures(sections, inside, steps):
        yield _outwards(image, steps, strokes, outside, group)


def _by_place(near: Array, far: Array, radius: float, weights: _Weights) -> Array:
    """The score for lying so `near` to the inside and so `far` from the outside."""
    nearness = weights.nearness * (far - near) / (far + near)
    return np.asarray(nearness - np.float32(weights.remoteness / radius) * near + weights.bias)


def _section(image: Any, steps: Steps, inside: Array, outside: Array, ring: Ring) -> _Section:
    window = Window(image, ring.box, steps, _FLAT_CELLS)
    scene = Scene(window, inside, outside)
    within, without = [(scene.inside, 1.0)], [(scene.outside, 1.0)]
    hint: Array | float = 0.0
    for index in range(_ROUNDS):
        evidence = scene.look.learn(within, without)
        near, far = scene.distance(scene.inside, -evidence), scene.distance(scene.outside, evidence)
        score = evidence + hint + _by_place(near, far, ring.radius, _IN_RING)
        score = scene.settled(score, evidence, _IN_RING.smoothing * ring.radius)
        if index == 0 and ring.is_closed:
            hint = _following_the_ring(scene, score > 0)
        within[1:], without[1:] = [(score > 0, _GUESS_WEIGHT)], [(score < 0, _GUESS_WEIGHT)]
    found = np.zeros(window.pixels.shape[1:], bool)
    found[*window.within(np.vstack([inside, scene.structure(score)[0]])).T] = True
    pixels = np.argwhere(found) + window.corner
    radius = float(np.sqrt(len(pixels) * np.prod(steps) / steps[ring.axis] / np.pi))
    sides, deep = (
        widened(box_of(pixels), reach, steps, image.shape[1:])
        for reach in (_SIDEWAYS * radius + min(steps), _DEPTH * radius + steps[ring.axis])
    )
    box = (*sides[: ring.axis], deep[ring.axis], *sides[ring.axis + 1 :])
    return _Section(ring, pixels, radius, box)


def _following_the_ring(scene: Scene, found: Array) -> Array:
    """A score for keeping an even gap to the ring, as far as the structure `found` does so.

    People draw a ring along the outline that they see, even where the image hardly shows one.
    """
    away, plane = scene.distance(scene.outside), found.squeeze()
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


def _outwards(
    image: Any, steps: Steps, inside: Array, outside: Array, sections: list[_Section]
) -> tuple[Array, Array]:
    shape = image.shape[1:]
    if sections:
        radius = max(each.radius for each in sections)
        room = _SIDEWAYS * radius
    else:  # all that tells the size is how far off the background was marked
        radius = float(np.linalg.norm((outside - inside.mean(axis=0)) * steps, axis=1).min())
        radius = max(radius, *steps, *np.ptp(inside, axis=0) * steps / 2)
        room = _DEPTH * radius
    box = enclosing([widened(box_of(inside), room, steps, shape), *(e.box for e in sections)])

    def body_in(box: Box) -> _Body:
        return _Body(Window(image, box, steps, _SOLID_CELLS), inside, outside, sections, radius)

    body = trial = body_in(box)
    score, is_followed = body.score, len(sections) == 1 and body.is_distinct()
    while is_followed and (clear := trial.by_look_alone()) is not None:
        body, score, axis = trial, np.maximum(trial.score, clear), sections[0].ring.axis
        if not (clear.take([0, -1], axis) > 0).any() or box_shape(box)[axis] == shape[axis]:
            break
        longer = widened(box, box_shape(box)[axis] * steps[axis], steps, shape)
        trial = body_in(box := (*box[:axis], longer[axis], *box[axis + 1 :]))
    return body.scene.structure(score)


class _Body:
    """A structure in a window, with the sections through it."""

    def __init__(
        self, window: Window, inside: Array, outside: Array, sections: list[_Section], radius: float
    ) -> None:
        core, self._drawn = np.zeros((2, *window.shape), bool)
        for each in sections:
            core |= window.marked(each.pixels)
            self._drawn[window.cells_in(each.ring.box)] = True
        self.scene = Scene(window, inside, outside, core)
        self._ground = self._drawn & ~self.scene.seeds
        self._sections, self._radius = sections, radius
        self._bonus = np.zeros(window.shape, np.float32)
        """For lying near a correcting stroke."""
        self.score, self._evidence = self._by_look_and_place()

    def _by_look_and_place(self) -> tuple[Array, Array]:
        scene, radius, ground = self.scene, self._radius, self._ground
        away, bonus = scene.distance(scene.seeds), self._bonus
        if (strokes := scene.inside & ~self._drawn).any():
            bonus += _PULL * np.exp(-scene.distance(strokes) / (_STROKE_REACH * radius))
        if (strokes := scene.outside & ~self._drawn).any():
            near = scene.distance(strokes)
            share = np.minimum(2 * away / (near + away), 1)
            bonus -= _PUSH * share * np.exp(-near / (_STROKE_REACH * radius))
        within = [(scene.seeds, 1.0), (scene.inside, _STROKE_WEIGHT)]
        without = [(ground, 1.0), (scene.outside, _STROKE_WEIGHT), (away > radius, _REST_WEIGHT)]
        evidence = scene.look.learn(within, without)
        near, far = (scene.distance(e, -evidence) for e in (scene.seeds, scene.outside | ground))
        place = bonus + _by_place(near, far, radius, _OUTWARDS)
        guess = ((evidence + place > 0) | scene.seeds) & ~(scene.outside | ground)
        within[2:], without[2:] = [(guess, 1.0)], [(~guess, _REST_WEIGHT)]
        evidence = scene.look.learn(within, without)
        reach = _OUTWARDS.smoothing * radius
        return scene.settled(evidence + place, evidence, reach, ground), evidence

    def is_distinct(self) -> bool:
        """Whether hardly anything else looks like it, and no stroke has had to cut its like off."""
        scene, rest = self.scene, self._evidence[self.score < 0]
        if not rest.size or (self._evidence[scene.outside & ~self._drawn] > 0).any():
            return False
        return bool(self._evidence[scene.seeds].mean() - rest.mean() >= _CLEAR_GAP)

    def by_look_alone(self) -> Array | None:
        """The score without regard to place, unless the structure then leaks out."""
        scene, axis, evidence = self.scene, self._sections[0].ring.axis, self._evidence
        score = scene.settled(
            evidence + self._bonus, evidence, _OUTWARDS.smoothing * self._radius, self._ground
        )
        found, seeds = (np.moveaxis(each, axis, 0) for each in (score > 0, scene.seeds))
        widest, drawn = (each.sum(axis=(1, 2)).max() for each in (found, seeds))
        is_at_side = found[:, [0, -1]].any() or found[:, :, [0, -1]].any()
        return None if is_at_side or widest > _CLEAR_WIDTH * drawn else score
