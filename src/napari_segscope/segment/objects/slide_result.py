"""The result of finding objects in a whole slide."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core import lazy
from napari_segscope.core.errors import require_shape
from napari_segscope.core.grid import Box, whole_box
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.result import Result
from napari_segscope.ndimage.object_groups import joined_by_label, tables_by_groups
from napari_segscope.segment.objects.result import BACKGROUND_REACH, Objects, count_sentence
from napari_segscope.segment.tiling.slide import Slide
from napari_segscope.segment.tiling.stitching import StitchedLabels


class SlideObjects(Result):
    """Like `Objects`, for a slide. The labels are kept compressed, and are lazy if the image is."""

    kind = Kind.OBJECTS

    def __init__(
        self,
        slide: Slide,
        channel: int | None,
        found: StitchedLabels,
        report: dict[str, Any],
        nouns: tuple[str, str],
    ) -> None:
        self._slide = slide
        self._channel = channel
        self._found = found
        self._nouns = nouns
        self.report = report

    @cached_property
    def labels(self) -> Array:
        """Return the objects, numbered tile by tile."""
        if self._slide.is_lazy:
            return self._found.array()
        return self._found.read(whole_box(self._found.shape))

    @property
    def levels(self) -> tuple[Array, ...]:
        """Return coarser copies of lazy labels, for a viewer."""
        steps = lazy.pyramid_steps(self._found.shape) if self._slide.is_lazy else []
        return tuple(map(self._found.array, steps))

    @property
    def outcome(self) -> str:
        """Return a sentence that says how many objects there are."""
        return count_sentence(self._found.count, self._nouns)

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """Return a row for each object, as `Objects.table_of` does."""
        require_shape("labels", np.shape(labels), self._slide.shape)
        table_in = partial(_table_in, self._slide, self._channel)
        return joined_by_label(tables_by_groups(labels, table_in, 2 * BACKGROUND_REACH))


def _table_in(slide: Slide, channel: int | None, labels: Array, box: Box) -> pd.DataFrame:
    part = slide.part(slide.levels[0], box, channel)._replace(mask=None)
    with noting():
        prepared = PreparedImage(*part, unscanned=None)
    return Objects(prepared, labels, {}).table_of(labels)
