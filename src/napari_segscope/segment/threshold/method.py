"""Classes as ranges of brightness, with thresholds found by a rule or given by hand.

`Points` is the histogram of the brightness, scaled to [0, 1]. A "painted" class is one that the
user marked with scribbles, and `points.painted` holds the mean brightness of each such class.
"""

from copy import copy
from typing import Annotated, Literal, Self

import numpy as np
from annotated_types import MaxLen

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import (
    Array,
    Background,
    Basic,
    ChannelAxis,
    ClassCount,
    Image,
    Mask,
    Scribbles,
    Spacing,
    StackAxis,
)
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.core.prepared_image import LUMINANCE, Block, PreparedImage
from napari_segscope.segment.kmeans import fit_centres
from napari_segscope.segment.model import BlockModel
from napari_segscope.segment.points import Points, painted_means
from napari_segscope.segment.result import Segmentation
from napari_segscope.segment.threshold.rules import find_cuts


class ThresholdModel(BlockModel):
    """Compares the original pixel values, so that scaling moves no pixel across a threshold."""

    def __init__(self, prepared: PreparedImage, points: Points, thresholds: list[float]) -> None:
        self.prepared: PreparedImage | None = prepared
        self.thresholds = thresholds
        scaled = (np.array(thresholds) - prepared.low[0]) / prepared.span[0]
        painted_ranges = scaled.searchsorted(points.painted[:, 0])
        if len(set(painted_ranges)) < len(painted_ranges):
            raise SegscopeError(
                "No threshold lies between the brightnesses of two painted classes; "
                "move the thresholds, erase one class, or use a method that sees colour."
            )
        # Painted classes come first, so the class indices are a reordering of the ranges.
        other_ranges = np.setdiff1d(np.arange(len(scaled) + 1), painted_ranges)
        ranges = np.r_[painted_ranges, other_ranges]
        self._is_painted = bool(len(painted_ranges))
        self._class_of_range = np.argsort(ranges).astype(np.uint8)
        # This holds one value in each range, which serves as the centre of a range that is empty.
        within = np.r_[scaled, np.nextafter(scaled[-1], np.inf)]
        centres, sizes = points.class_means(scaled.searchsorted(points.values[0]), within[:, None])
        self.centres = centres[ranges]
        self.sizes = sizes[ranges]

    def detached(self) -> Self:
        """Return the model with only its thresholds, and no image."""
        return self.adapted_to(None)

    def adapted_to(self, prepared: PreparedImage | None) -> Self:
        """Return the same thresholds, applied to the pixels of another image."""
        other = copy(self)
        other.prepared = prepared
        return other

    def classify(self, block: Block) -> Array:
        """Return the class of the range that each pixel's brightness lies in."""
        assert self.prepared is not None
        pixels = self.prepared.original(block)
        classes = np.empty(block.inside.shape, np.uint8)

        def compare(start: int, stop: int) -> None:
            grey = _exact_brightness(pixels[:, :, start:stop], block.colour)
            passed = np.zeros_like(grey, np.uint8)
            # A threshold may lie beyond the range of the pixels' dtype.
            with np.errstate(over="ignore"):
                for each in self.thresholds:
                    passed += (grey > each).view(np.uint8)
            classes[:, start:stop] = self._class_of_range[passed] if self._is_painted else passed

        depth, height, width = block.inside.shape
        run_chunks(compare, height, CHUNK_PIXELS // (depth * width))
        return classes


def _exact_brightness(pixels: Array, colour: bool) -> Array:
    if not colour:
        return np.asarray(pixels[0], np.float32 if pixels.dtype == np.float16 else None)
    red, green, blue = pixels.astype(np.promote_types(pixels.dtype, np.float32))
    # In this form of the luminance, a grey pixel keeps exactly its value.
    with np.errstate(invalid="ignore"):
        return np.asarray(green + LUMINANCE[0] * (red - green) + LUMINANCE[2] * (blue - green))


class Thresholded(Segmentation):
    """A segmentation that names its thresholds."""

    @property
    def outcome(self) -> str:
        """Return a sentence that lists the thresholds."""
        found = self.report["thresholds"]
        listed = ", ".join(f"{each:.6g}" for each in found)
        return f"{'Threshold' if len(found) == 1 else 'Thresholds'} at {listed}."


@declared
def threshold(
    image: Image,
    n_classes: ClassCount = 2,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    rule: Annotated[Literal["otsu", "yen", "li", "triangle"], Basic()] = "otsu",
    thresholds: Annotated[Annotated[tuple[float, ...], MaxLen(254)] | None, Basic()] = None,
) -> Segmentation:
    """Split the brightness at thresholds, found by a rule or given by hand.

    Brightness is the luminance of a colour image and the first channel of any other. A pixel above
    a threshold goes to the brighter class. `report["thresholds"]` holds them in the image's units;
    one that a rule found lies halfway between the two values that it separates.

    The rules are scikit-image's. With more than two classes, Otsu's criterion is maximised exactly
    by dynamic programming, and the other rules, which know only two, cut the class with the largest
    squared error again. Where a rule would put two painted classes together, the thresholds go
    halfway between the means of `kmeans` instead.

    Parameters
    ----------
    rule
        Otsu suits classes of like size, Li a dim foreground, and Yen and triangle a few objects on
        a wide background.
    thresholds
        Thresholds by hand, in the image's units. They replace the rule and the number of classes.

    References
    ----------
    Otsu 1979; Yen, Chang and Chang 1995; Li and Tam 1998; Zack, Rogers and Latt 1977 (triangle).

    Examples
    --------
    >>> threshold([[0, 1, 9], [1, 8, 9]]).report["thresholds"]
    [4.5]
    >>> threshold([[0, 1, 9], [1, 8, 9]], thresholds=(0, 8)).labels.tolist()
    [[1, 2, 3], [2, 2, 3]]
    """
    layout = spacing, channel_axis, stack_axis
    # Unscanned areas, such as a missing tile or a blank margin, would mislead a rule, so they are
    # left out. Given thresholds apply to every pixel.
    prepared = PreparedImage(
        image,
        mask,
        *layout,
        scribbles,
        blockwise=True,
        unscanned=None if thresholds else "for classes",
    )
    if thresholds:
        found = sorted(set(thresholds))
        n_classes = len(found) + 1
        painted = painted_means(prepared, n_classes, grey=True)
        # A range between given thresholds may be empty, so two distinct values are enough.
        points = Points.of_histogram(prepared, painted, n_classes=2)
    else:
        points = Points.of(prepared, n_classes, grey=True)
        scaled = _by_rule(rule, points, n_classes)
        # The thresholds are rounded to float32's precision, so that 4.5 is not shown as 4.4999999.
        has_exact_values = points.levels is None
        magnitude = int(np.floor(np.log10(prepared.span[0])))
        digits = (8 if has_exact_values else 6) - magnitude
        found = [round(float(each), digits) for each in scaled * prepared.span[0] + prepared.low[0]]
    report = {
        "parameters": {"n_classes": n_classes},
        "iterations": 1,
        "stopped": "thresholds given" if thresholds else "thresholds found",
        "thresholds": found,
    }
    return Thresholded(prepared, ThresholdModel(prepared, points, found), background, report)


def _by_rule(rule: str, points: Points, n_classes: int) -> Array:
    """Return the thresholds that a rule finds, on the prepared image's scale."""
    values = points.values[0]
    cuts = np.array(find_cuts(rule, values, points.weights, n_classes))
    found = (values[cuts - 1] + values[cuts]) / 2
    if len(set(found.searchsorted(points.painted[:, 0]))) < len(points.painted):
        centres = np.sort(fit_centres(points, n_classes)[0][:, 0])
        found = (centres[:-1] + centres[1:]) / 2
    return np.asarray(found)
