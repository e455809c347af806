"""Images and masks as TIFF files, laid out once for StarDist and once for Cellpose."""

import shutil

import numpy as np

from napari_segscope import io
from napari_segscope.study.export.writer import Writer, columns_last, frames, write_tiff


class Pairs(Writer):
    """`images/NAME.tif` with `masks/NAME.tif`, and `cellpose/NAME.tif` with `NAME_masks.tif`."""

    title = "Image and mask pairs (StarDist, Cellpose)"

    def add(self, image: io.Scan, labels: io.Scan) -> None:
        """Write one input, with its channels last."""
        axes, together = "ZYX"[-len(image.spacing) :], self.folder / "cellpose"
        together.mkdir(exist_ok=True)
        for name, channels, ids in frames(image, labels):
            pixels = np.moveaxis(columns_last(channels, image), 0, -1)
            picture, mask = (self.folder / each / f"{name}.tif" for each in ("images", "masks"))
            if len(channels) == 1:
                write_tiff(picture, pixels[..., 0], axes)
            else:
                write_tiff(picture, pixels, f"{axes}S")
            fitting = np.promote_types(np.uint16, np.min_scalar_type(ids.max()))
            fitting = fitting if ids.min() >= 0 else np.dtype(np.int32)  # StarDist ignores those
            write_tiff(mask, columns_last(ids, image).astype(fitting), axes)
            shutil.copyfile(picture, together / f"{name}.tif")
            shutil.copyfile(mask, together / f"{name}_masks.tif")
