"""Images and masks as TIFF files, laid out once for StarDist and once for Cellpose."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_segscope import io
from napari_segscope.core.kinds import NUMBERING_KINDS
from napari_segscope.study.export.writer import Writer, columns_last, frames, write_tiff
from napari_segscope.study.review.items import Item


class Pairs(Writer):
    """`images/NAME.tif` with `masks/NAME.tif`, and `cellpose/NAME.tif` with `NAME_masks.tif`."""

    title = "Image and mask pairs (StarDist, Cellpose)"

    def __init__(self, folder: Path, items: Sequence[Item]) -> None:
        super().__init__(folder, items)
        self._n_with_classes = 0

    def add(self, name: str, image: io.Scan, labels: io.Scan) -> None:
        """Write one input, with its channels last."""
        axes, together = "ZYX"[-len(image.spacing) :], self.folder / "cellpose"
        together.mkdir(exist_ok=True)
        if labels.label_kind not in NUMBERING_KINDS and labels.data.any():
            self._n_with_classes += 1
        for frame, channels, ids in frames(name, image, labels):
            pixels = np.moveaxis(columns_last(channels, image), 0, -1)
            picture, mask = (self.folder / each / f"{frame}.tif" for each in ("images", "masks"))
            if len(channels) == 1:
                write_tiff(picture, pixels[..., 0], axes)
            else:
                write_tiff(picture, pixels, f"{axes}S")
            fitting = np.promote_types(np.uint16, np.min_scalar_type(ids.max()))
            fitting = fitting if ids.min() >= 0 else np.dtype(np.int32)  # StarDist ignores those
            write_tiff(mask, columns_last(ids, image).astype(fitting), axes)
            shutil.copyfile(picture, together / f"{frame}.tif")
            shutil.copyfile(mask, together / f"{frame}_masks.tif")

    def finish(self) -> list[str]:
        """Say if any masks do not number objects."""
        if not self._n_with_classes:
            return []
        return [
            f"The labels of {self._n_with_classes} are classes, and StarDist and Cellpose take all "
            "of a class for one object; to number the objects, use Refine's Split into objects."
        ]
