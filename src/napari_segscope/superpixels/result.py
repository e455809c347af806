"""The result of every superpixel method."""

from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.result import Result, stop_sentence
from napari_segscope.ndimage.region_table import moments_table, original_moments, region_table


class Superpixels(Result):
    """The `labels`, `count`, `table`, `report` and `mean_colours` of a run.

    `parts` holds the (Z, Y, X) int32 labels of each block, which run from 1 without gaps and are
    0 outside the mask. In a series, each frame's labels continue from the previous frame's.
    """

    kind = Kind.SUPERPIXELS
    extras = MappingProxyType({"mean_colours": "Mean colours"})

    def __init__(
        self, prepared: PreparedImage, parts: list[Array], counts: list[int], report: dict[str, Any]
    ) -> None:
        self.prepared = prepared
        self._parts = parts
        self._counts = counts
        self.count = int(sum(counts))
        """The number of superpixels."""
        self.report = report | {"count": self.count}

    @cached_property
    def labels(self) -> Array:
        """The int32 labels from 1 to `count`, in the image's spatial shape; 0 outside the mask."""
        parts = []
        offset = 0
        for part, count in zip(self._parts, self._counts, strict=True):
            parts.append(np.where(part > 0, part + offset, 0) if offset else part)
            offset += int(count)
        return self.prepared.restore(parts)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A table with each superpixel's count, area or volume, mean and standard deviation."""
        table = moments_table(self.prepared, np.vstack(self._moments))
        table.insert(0, "label", np.arange(1, self.count + 1))
        if self.prepared.grid.stack_axis is not None:
            frames = [block.frame for block in self.prepared.blocks]
            table.insert(0, "frame", np.repeat(frames, self._counts))
        return table

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """Return the table for corrected labels."""
        return region_table(self.prepared, labels)

    @cached_property
    def mean_colours(self) -> Array:
        """The image with each superpixel filled with its mean, in the image's own units.

        It is float32, or uint8 for uint8 colours, and 0 outside the mask. Channels, if there are
        several, are on the last axis.
        """
        n_channels = self.prepared.n_channels
        given = self.prepared.original(self.prepared.blocks[0])
        is_photograph = self.prepared.colour and given.dtype == np.uint8
        parts = []
        for part, moments in zip(self._parts, self._moments, strict=True):
            means = self.prepared.to_input_units(moments[:, 1 : 1 + n_channels] / moments[:, :1])
            means = means.round().astype(np.uint8) if is_photograph else means.astype(np.float32)
            parts.append(np.pad(means.T, ((0, 0), (1, 0)))[:, part])
        image = self.prepared.restore(parts)
        return image[0] if n_channels == 1 else np.moveaxis(image, 0, -1)

    @property
    def outcome(self) -> str:
        """One sentence on the run, for a status line."""
        kind = "supervoxel" if self.prepared.grid.folded_shape[1] > 1 else "superpixel"
        plural = "" if self.count == 1 else "s"
        count = f"{self.count:,} {kind}{plural}."
        return " ".join(filter(None, [count, self.report.get("note"), stop_sentence(self.report)]))

    @cached_property
    def _moments(self) -> list[Array]:
        frames = zip(self.prepared.blocks, self._parts, self._counts, strict=True)
        return [original_moments(self.prepared, b, part, n + 1)[1:] for b, part, n in frames]
