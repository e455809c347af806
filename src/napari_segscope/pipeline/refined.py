"""The result of a step that turns labels into other labels."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.label_table import with_names
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.result import Result
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.ndimage.label_kinds import without_nan
from napari_segscope.ndimage.region_table import region_table


class RefinedLabels(Result):
    """Labels made from earlier labels. If their kind is unchanged, so are the table's columns."""

    def __init__(
        self, labels: Array, earlier: Any, kind: Kind, report: dict[str, Any], image: Any = None
    ) -> None:
        """`earlier` is the result, `Scan` or array from which the labels were made."""
        self._labels = labels
        self._earlier = earlier
        self._image = image
        self.kind = kind
        self.report = report
        self.like = earlier if isinstance(earlier, Scan) else getattr(earlier, "like", None)
        if isinstance(earlier, Result):
            self.report = report | {"after": earlier.report}

    @property
    def labels(self) -> Array:
        """Return the new labels."""
        return self._labels

    @property
    def named_classes(self) -> dict[int, LabelClass]:
        """Return the classes of the earlier labels, unless the ids have changed in meaning."""
        earlier = self._earlier
        if isinstance(earlier, Result):
            return earlier.named_classes if earlier.kind is self.kind else {}
        scan = as_scan(earlier, None)
        return dict(scan.classes) if (scan.label_kind or Kind.CLASSES) is self.kind else {}

    @property
    def outcome(self) -> str:
        """Return a sentence that says how much the step changed."""
        before = rounded_if_ids(without_nan(np.asarray(self._earlier)))
        after = self.labels
        if self.kind is Kind.OBJECTS:
            n_after = np.count_nonzero(np.unique(after))
            n_before = np.count_nonzero(np.unique(before))
            return f"Objects: {n_after:,}, from {n_before:,}."
        return f"Pixels changed: {np.count_nonzero(before != after):,}."

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """Return the earlier result's table for these labels, or else their sizes and any means."""
        if isinstance(self._earlier, Result) and self._earlier.kind is self.kind:
            return self._earlier.table_of(labels)
        table = with_names(region_table(self._prepared, labels), self.named_classes)
        return table if self._image is not None else table.drop(columns=["mean", "std"])

    @cached_property
    def _prepared(self) -> PreparedImage:
        image = as_scan(self.labels, None) if self._image is None else as_scan(self._image)
        layout = (self.like or image).layout
        axes = image.channel_axis, layout["stack_axis"]
        return PreparedImage(image.data, None, layout["spacing"], *axes, unscanned=None)
