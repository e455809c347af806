"""From a frame's relief to its objects, and from those to the sizes that suit the frame."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import box_mean, gaussian_blur
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.ndimage.morphology import box_maximum
from napari_segscope.ndimage.pointwise import copied, mapped, pointwise
from napari_segscope.ndimage.separable import Steps
from napari_segscope.ndimage.watershed import watershed
from napari_segscope.segment.objects.background import Frame, Relief
from napari_segscope.segment.objects.blobs import Blobs

_SPECK = 2.75
"""In pixels. Impulses that fall side by side seldom make anything wider."""
_WIDEST_SPECK = 6.0
_NARROWEST_LIGHTING = 25.0
_SIZE_ROUNDS = 6
_TRENCH = 15.0
"""In pixels: wide enough that a mean fills the trench that blurred impulses leave."""

_OUTLINE = 0.43
"""The share of an object's peak at which it ends: about half its usual height."""
_FAINTEST = 0.25
"""The share of the typical object's height under which a thing is debris."""
_RIVAL = 0.8
"""A doubtful object counts if it scores this share of the best score in its frame."""

_SKIRT, _STANDING, _CLEAR = 1, 2, 3
"""The grades of a pixel's score: enough to be part of an object, to make one, and beyond doubt."""


@dataclass(frozen=True)
class Sizes:
    """Widths in finest pixels."""

    typical: float
    smallest: float
    largest: float

    @classmethod
    def around(cls, typical: float, widest: float = 0.0) -> Self:
        """The limits that go with a typical width, and with that of the widest object."""
        largest = max(3 * typical, 1.5 * widest, _NARROWEST_LIGHTING)
        return cls(typical, float(np.clip(typical / 4, _SPECK, _WIDEST_SPECK)), largest)


class Outlines:
    """The things that stand out from a frame's ground, not yet split.

    Besides the frame it holds one image, the ground, and no step needs more than two others.
    """

    def __init__(self, frame: Frame, sizes: Sizes, significance: float) -> None:
        self.frame, self.sizes = frame, sizes
        height, grades = _graded(frame, sizes, significance)
        blobs = Blobs.where(np.greater_equal, grades, _SKIRT)
        best = blobs.maxima(grades)
        del grades
        blobs, clear = blobs.only(best >= _STANDING), best[best >= _STANDING] == _CLEAR
        areas = blobs.areas
        means = blobs.sums(1, lambda at, _: [height.take(at)])[0] / areas
        self._ground = pointwise(np.subtract, frame.smooth, height, out=height)

        kept = self._solid(blobs, means, clear, significance)
        steep = self._steep_shares(blobs, means) if kept.any() else np.zeros(blobs.count)
        sharp = steep > 0.5
        self.mostly_lighting = areas[kept & sharp].sum() <= areas[kept].sum() / 2
        """Whether nothing stands out, or mostly soft-edged patches of light."""
        kept &= sharp
        if kept.any():
            kept &= means > _FAINTEST * _median(means[kept], areas[kept])
        self._blobs, self._certain = blobs.only(kept), (clear & (steep > 0.9))[kept]

    def _unblurred(self, at: Array) -> Array:
        """The height of the pixels at rising flat indices, as the image has it."""
        return np.asarray(self.frame.values(at) - self._ground.take(at))

    def _solid(self, blobs: Blobs, means: Array, clear: Array, significance: float) -> Array:
        """The blur makes a blob of every impulse; an object has many pixels that speak for it."""
        frame, noise = self.frame, self.frame.noise
        # Between two dark impulses the ground has a trench, and what lies over that is no object.
        level = box_mean(copied(self._ground), frame.steps, _TRENCH)

        def measure(at: Array, blob: Array) -> tuple[Array, ...]:
            heights = frame.values(at) - np.maximum(self._ground.take(at), level.take(at))
            return heights, heights > means.take(blob) / 2, np.minimum(heights, 2.5 * noise)

        total, high, votes = blobs.sums(3, measure)
        carried = clear | (votes >= significance * noise * np.sqrt(blobs.areas))
        carried &= total > means * blobs.areas / 3
        return np.asarray(carried & (high >= frame.ball(min(self.sizes.smallest, _SPECK))))

    def _steep_shares(self, blobs: Blobs, means: Array) -> Array:
        """How much of each rim is an edge. A patch of light is wide, and rises slowly."""
        frame = self.frame
        bare = box_maximum(blobs.paint(np.ones(frame.shape, np.float32), 0), frame.steps, 2)
        on_rim = pointwise(np.greater, bare, 0, out=np.empty(frame.shape, bool))
        # Blurred enough that noise adds little to the slope.
        soft = gaussian_blur(pointwise(np.positive, frame.smooth, out=bare), frame.steps, 2)
        run = max(12, frame.extent / 20)

        def measure(at: Array, blob: Array) -> tuple[Array, Array]:
            rim, steep = on_rim.take(at), np.zeros(len(at), bool)
            steep[rim] = _slopes(soft, frame.steps, at[rim]) * run > means.take(blob[rim])
            return rim, steep

        rims, steep = blobs.sums(2, measure)
        rims = np.maximum(rims, 1)
        return np.where(blobs.areas < 2 * rims, 1.0, steep / rims)

    def _depths(self) -> Array:
        """How deep each pixel lies within the things, once their small holes are closed."""
        gaps = self._blobs.gaps()
        least = min(self.frame.ball(self.sizes.typical / 2), gaps.areas.max(initial=0))
        marked = gaps.only(gaps.areas >= least).paint(np.ones(gaps.shape, np.float32), 0)
        return distance_transform(marked, self.frame.steps)

    def measured_sizes(self) -> Sizes:
        """The sizes that suit what was found."""
        widths = 2 * self._blobs.maxima(self._depths())
        typical = _median(widths, np.sqrt(self._blobs.areas))
        return Sizes.around(typical, float(widths[self._certain].max(initial=0)))

    def objects(self, *, split: bool) -> Blobs:
        """The things, split if asked, trimmed, and without the specks."""
        if not self._blobs.count:
            return self._blobs
        frame = self.frame
        if split:
            landscape, shallow = self._landscape()
            blobs = Blobs.taking(watershed(landscape, lowest=2.5, rise=0.25, share=0.08))
        else:
            landscape = self._depths()
            blobs, shallow = Blobs.where(np.greater, landscape, 0), _shallow(landscape)
        del landscape
        blobs = self._trimmed(blobs, shallow)
        return blobs.only(blobs.areas >= frame.ball(self.sizes.smallest))

    def grounds(self, blobs: Blobs) -> Array:
        """The mean level of the ground beneath each."""
        return np.asarray(blobs.sums(1, lambda at, _: [self._ground.take(at)])[0] / blobs.areas)

    def _landscape(self) -> tuple[Array, Array]:
        """Hills that dip where an outline narrows, more so if the image dims too; and the rims."""
        steps, size = self.frame.steps, self.sizes.typical
        soft = self.frame.take_smooth()
        pointwise(np.subtract, soft, self._ground, out=soft)
        gaussian_blur(soft, steps, float(np.clip(size / 10, 1, 4)))
        peaks = box_maximum(pointwise(np.maximum, soft, 1e-6), steps, size)
        pointwise(np.divide, soft, peaks, out=soft)
        del peaks
        depths = self._depths()
        shallow = _shallow(depths)
        weights = mapped(lambda s, d: (1 + s.clip(0)) / 2 * (d > 0), soft, depths)
        return pointwise(
            np.multiply, weights, gaussian_blur(depths, steps, 1), out=weights
        ), shallow

    def _trimmed(self, blobs: Blobs, shallow: Array) -> Blobs:
        """The blur has widened thin things: give back what is plainly ground along the rim."""
        inside, margin = self.frame.inside, 3 * self.frame.noise

        def measure(at: Array, _: Array) -> tuple[Array, Array]:
            above = self._unblurred(at).clip(0) * inside.take(at)
            return above**2, above

        squares, sums = blobs.sums(2, measure)
        means, labels = squares / np.maximum(sums, 1e-9), np.zeros(blobs.shape, np.uint32)
        for at, blob in blobs.pixels():
            spilt = shallow.take(at) & (self._unblurred(at) + margin < means.take(blob) / 3)
            labels.reshape(-1)[at] = (blob + 1) * (inside.take(at) & ~spilt)
        return Blobs.taking(labels)


def _graded(frame: Frame, sizes: Sizes, significance: float) -> tuple[Array, Array]:
    """Each pixel's height above the ground, and its grade; that is 0 outside the outlines."""
    relief = Relief.of(frame, sizes.largest)
    height, score = relief.height, relief.score
    pointwise(np.multiply, score, frame.inside, out=score)
    # Texture has longer tails than noise, so a score under twice the significance is doubtful.
    needed = float(np.clip(_RIVAL * score.max(), significance, 2 * significance))
    grades, above = np.zeros(frame.shape, np.uint8), np.empty(frame.shape, bool)
    for level in needed / 2, needed, 2 * significance:
        pointwise(np.add, grades, pointwise(np.greater, score, level, out=above), out=grades)

    # The outline follows the nearest peak, so that dim and bright objects are outlined alike.
    outline = pointwise(np.multiply, height, _OUTLINE, out=score)
    gaussian_blur(outline, frame.steps, min(0.15 * sizes.typical, 4))
    box_maximum(outline, frame.steps, max(0.7 * sizes.typical, 7))
    pointwise(np.greater, height, outline, out=above)
    return height, pointwise(np.multiply, grades, above, out=grades)


def _shallow(depths: Array) -> Array:
    return pointwise(np.less, depths, 2, out=np.empty(depths.shape, bool))


def _slopes(values: Array, steps: Steps, at: Array) -> Array:
    """How steep the values are at flat indices."""
    squares, stride = np.zeros(len(at)), values.size
    for length, step in zip(values.shape, steps, strict=True):
        stride //= length
        if length > 1:
            place = at // stride % length
            back, on = (place > 0) * 1, (place < length - 1) * 1
            rise = values.take(at + on * stride) - values.take(at - back * stride)
            squares += (rise / ((back + on) * step)) ** 2
    return np.sqrt(squares)


def estimate_sizes(frame: Frame, significance: float) -> Sizes | None:
    """The sizes of a frame's objects, or None if it has none.

    It starts as wide as the frame, and narrows to the width of what it finds until that holds.
    """
    sizes, measured = Sizes.around(frame.extent / 3), None
    for _ in range(_SIZE_ROUNDS):
        outlines = Outlines(frame, sizes, significance)
        if outlines.mostly_lighting:
            narrower = Sizes.around(sizes.largest / 9)
        else:
            narrower = measured = outlines.measured_sizes()
        del outlines
        if narrower.largest > 0.7 * sizes.largest and (
            narrower is measured or narrower.largest == sizes.largest
        ):
            break
        sizes = narrower
    return measured


def _median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
