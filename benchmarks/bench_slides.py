"""Whole slides: the same nuclei as without tiles, in flat memory and in linear time."""

from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pandas as pd
from skimage.transform import rescale

from benchmarks import slides
from benchmarks.harness import run_command, seconds, table
from napari_segscope import metrics, segment
from napari_segscope.core import lazy

# These give 100 million pixels, and ten times that.
_SIDES = 10_000, 31_623


@table(timed=True)
def command():
    """`segscope segment nuclei` on a slide.

    The time of the whole command, on a slide that is all tissue. It is compared with `nuclei` on
    1024 x 1024 pixels in memory. Memory is the process's resident peak.
    """
    tile = slides.pixels(0, 0, 1024)
    on_one_tile = seconds(lambda: segment.nuclei(tile)) / 1024**2
    for side in _SIDES:
        with TemporaryDirectory() as folder:
            slides.write_slide(Path(folder, "slide.tif"), side)
            slide = Path(folder, "slide.tif")
            elapsed, peak = run_command("segment", "nuclei", slide, "--out", Path(folder, "out"))
            [count] = pd.read_csv(Path(folder, "out", "segscope_table.csv"))["regions"]
        yield {
            "Million pixels": round(side**2 / 1e6),
            "Nuclei": count,
            "Seconds": elapsed,
            "Times one tile, a pixel": elapsed / side**2 / on_one_tile,
            "Memory, GB": peak / 1e9,
        }


@table(timed=False)
def same_nuclei():
    """Nuclei with and without tiles.

    Object F1 between the two runs, on 4608 x 4608 pixels in nine tiles. The enlarged slide is
    resampled for the network, so the runs use different grids. The last column shows that effect
    alone: two runs without tiles, 5 pixels apart.
    """
    side = 4608
    plain = slides.pixels(0, 0, side)
    enlarged = rescale(plain[: side // 2, : side // 2], 2, channel_axis=-1, preserve_range=True)
    for name, image in (("As it is", plain), ("Enlarged twice", enlarged.astype(np.uint8))):
        tiled = segment.nuclei(image).labels
        with mock.patch.object(lazy, "SLIDE_PIXELS", side**2):
            whole = segment.nuclei(image).labels
            moved = segment.nuclei(image[5:, 5:]).labels
        yield {
            "Slide": name,
            "Nuclei": int(tiled.max()),
            "Without tiles": int(whole.max()),
            "F1": metrics.object_f1(tiled, whole),
            "F1 when moved": metrics.object_f1(moved, whole[5:, 5:]),
        }
