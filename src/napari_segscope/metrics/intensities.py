"""The image under the labels, for the scores that need no reference.

The "window" is the part of the grid that is scored: the bounding box of the mask.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import channels_first
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.core.prepared_image import brightness
from napari_segscope.metrics.inputs import Window, same_shape
from napari_segscope.ndimage.connectivity import connected_pieces
from napari_segscope.ndimage.contingency import distinct_ids, renumber
from napari_segscope.ndimage.label_arrays import as_numeric_array, contiguous_copy
from napari_segscope.ndimage.region_sums import region_sums


@dataclass(frozen=True, eq=False)
class Regions:
    """A division of the window, with the image's statistics in each part that has pixels."""

    index: Array
    """For each pixel that takes part, the number of its region."""
    sizes: Array
    means: Array
    """The mean of each region, in an array of shape (channels, regions)."""
    errors: Array
    """The squared differences from the mean, summed over pixels and channels."""


class Intensities:
    """The image cut to the window. Pixels that are not finite count as outside the mask."""

    def __init__(
        self, window: Window, labels: Array, image: ArrayLike, channel_axis: int | str | None
    ) -> None:
        array = as_numeric_array("image", image)
        if channel_axis == "auto" and same_shape(array.shape, window.grid.shape):
            channel_axis = None
        channels, self.colour = channels_first(array, channel_axis)
        cuts = [window.cut("image", channel) for channel in channels]
        self.channels = [
            cut if cut.flags.c_contiguous else contiguous_copy(cut, cut.dtype.type) for cut in cuts
        ]
        self._window = window
        self._labels = labels
        self._dtype_kind = array.dtype.kind
        self.inside = np.ones(labels.shape, bool) if window.inside is None else window.inside
        if self._dtype_kind == "f":
            for channel in self.channels:
                self.inside = self.inside & np.isfinite(channel)
        if not self.inside.any():
            raise SegscopeError("Every pixel to score is NaN or infinite; check image and mask.")

    @cached_property
    def _value_range(self) -> tuple[float, float]:
        """The lowest and the highest value of the image, widened to include 0."""
        inside = self.inside.reshape(-1)

        def extremes(start: int, stop: int) -> list[float]:
            values = []
            for channel in self.channels:
                part = channel.reshape(-1)[start:stop][inside[start:stop]]
                values += [float(part.min(initial=0)), float(part.max(initial=0))]
            return values

        found = np.array(run_chunks(extremes, inside.size))
        return found.min(), found.max()

    def gain(self, data_range: float | None) -> float:
        """Return the factor that takes differences in the image to a scale of 0 to 255."""
        if data_range is None:
            low, high = self._value_range
            # Noise may take an image of floats somewhat beyond its range of 0 to 1.
            is_unit = self._dtype_kind in "bf" and low >= -1 and high < 2
            data_range = 1 if is_unit else max(high - low, 255)
        return 255 / data_range

    def grey_levels(self, data_range: float | None) -> Array:
        """Return the luminance in 256 levels, as a flat array."""
        levels = np.empty(self.inside.size, np.uint8)
        gain = self.gain(data_range)
        lowest = self._value_range[0]

        def quantise(start: int, stop: int) -> None:
            values = np.array([each.reshape(-1)[start:stop] for each in self.channels], np.float64)
            with np.errstate(invalid="ignore", over="ignore"):
                scaled = (brightness(values, self.colour) - lowest) * gain
                levels[start:stop] = np.rint(scaled.clip(0, 255))

        run_chunks(quantise, levels.size)
        return levels

    @cached_property
    def class_ids(self) -> Array:
        """The labels in the order of `classes`."""
        return distinct_ids(self._labels, self.inside)

    @cached_property
    def classes(self) -> Regions:
        """A region for each label, 0 included."""
        return self.regions_of(self._labels, self.class_ids)

    @cached_property
    def pieces(self) -> Regions:
        """A region for each face-connected piece of a label, 0 included."""
        self._window.require_one_frame()
        pieces, count = connected_pieces(self._labels[0], self.inside[0])
        pieces -= 1
        return self._measure_regions(pieces[None], count)

    def regions_of(self, labels: Array, ids: Array | None = None) -> Regions:
        """Make a region for each id of any labels in the window."""
        ids = distinct_ids(labels, self.inside) if ids is None else ids
        return self._measure_regions(
            renumber(labels, ids, np.arange(len(ids), dtype=np.int32)), len(ids)
        )

    def _measure_regions(self, index: Array, n_regions: int) -> Regions:
        flat = index.reshape(-1)
        inside = self.inside.reshape(-1)
        # Values are summed relative to the first of their region, which keeps the variance exact.
        origins = np.full((len(self.channels), n_regions), np.nan)
        sums = np.zeros(())
        step = max(CHUNK_PIXELS, 32 * n_regions)
        for start in range(0, flat.size, step):
            part = slice(start, start + step)
            values = np.array([each.reshape(-1)[part] for each in self.channels], np.float64)
            sums = sums + region_sums(
                flat[part], n_regions - 1, values, inside[part], squares=True, origins=origins
            )
        sizes = sums[:, 0]
        offsets, squares = np.split(sums[:, 1:].T, 2)
        errors = np.maximum(squares - offsets**2 / sizes, 0).sum(axis=0)
        return Regions(index, sizes.copy(), origins + offsets / sizes, errors)
