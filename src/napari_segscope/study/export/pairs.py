"""Images and masks as TIFF files, laid out once for StarDist and once for Cellpose."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.kinds import NUMBERING_KINDS
from napari_segscope.core.parameters import Array
from napari_segscope.io.outlines.planes import columns_last
from napari_segscope.study.export.writer import Writer, frames, write_tiff
from napari_segscope.study.review.items import Item


class Pairs(Writer):
    """Writes `images/NAME.tif` and `masks/NAME.tif`, and the same pairs in `cellpose/`.

    Cellpose trains on planes, and would read a 3D mask as flows, so it gets a pair for each slice.
    """

    title = "Image and mask pairs (StarDist, Cellpose)"

    def __init__(self, folder: Path, items: Sequence[Item]) -> None:
        super().__init__(folder, items)
        self._n_with_classes = 0

    def add(self, name: str, image: io.Scan, labels: io.Scan) -> None:
        """Write one input, with its channels last."""
        if labels.label_kind not in NUMBERING_KINDS and labels.data.any():
            self._n_with_classes += 1
        for frame, channels, ids in frames(name, image, labels):
            pixels = np.moveaxis(columns_last(channels, image), 0, -1)
            if ids.min() < 0:
                # StarDist ignores the pixels with negative ids, so their sign must be kept.
                dtype = np.dtype(np.int32)
            else:
                dtype = np.promote_types(np.uint16, np.min_scalar_type(ids.max()))
            mask = columns_last(ids, image).astype(dtype)
            self._write_pair(f"images/{frame}", pixels, f"masks/{frame}", mask)
            if mask.ndim == 2:
                self._write_for_cellpose(frame, pixels, mask)
            else:
                for z in range(len(mask)):
                    self._write_for_cellpose(f"{frame}_z{z:03}", pixels[z], mask[z])

    def finish(self) -> list[str]:
        """Return a note if any masks hold classes and not numbered objects."""
        if not self._n_with_classes:
            return []
        return [
            f"The labels of {self._n_with_classes} are classes, and StarDist and Cellpose take all "
            "of a class for one object; to number the objects, use Refine's Split into objects."
        ]

    def _write_for_cellpose(self, name: str, pixels: Array, mask: Array) -> None:
        progress.checkpoint()
        # Cellpose would number a negative id as one more object.
        self._write_pair(f"cellpose/{name}", pixels, f"cellpose/{name}_masks", mask.clip(min=0))

    def _write_pair(self, image_name: str, pixels: Array, mask_name: str, mask: Array) -> None:
        axes = "ZYX"[-mask.ndim :]
        if pixels.shape[-1] == 1:
            write_tiff(self.folder / f"{image_name}.tif", pixels[..., 0], axes)
        else:
            write_tiff(self.folder / f"{image_name}.tif", pixels, f"{axes}S")
        write_tiff(self.folder / f"{mask_name}.tif", mask, axes)
