"""Whole slides: the same nuclei as without tiles, in flat memory and in linear time."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pandas as pd
import psutil
from skimage.transform import rescale

from benchmarks import slides
from benchmarks.harness import seconds, table
from napari_segscope import metrics, segment
from napari_segscope.core import lazy

# These give 100 million pixels, and ten times that.
_SIDES = 10_000, 31_623


def _run_command(slide, out):
    """The seconds and the peak resident bytes of the command, from its start to its end."""
    command = [sys.executable, "-m", "napari_segscope", "segment", "nuclei", slide, "--out", out]
    start = time.perf_counter()
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    assert process.returncode == 0
    return time.perf_counter() - start, peak


@table(timed=True)
def command():
    """`segscope segment nuclei` on a slide without any glass.

    A pyramid of JPEG tiles, made from the crops of MoNuSeg. The time runs from the start of the
    command until it has written the labels and the tables. It is compared with `nuclei` alone on
    one tile of 1024 x 1024 pixels in memory. Memory is the process's resident peak.
    """
    tile = slides.pixels(0, 0, 1024)
    on_one_tile = seconds(lambda: segment.nuclei(tile)) / 1024**2
    for side in _SIDES:
        with TemporaryDirectory() as folder:
            slides.write_slide(Path(folder, "slide.tif"), side)
            elapsed, peak = _run_command(Path(folder, "slide.tif"), Path(folder, "out"))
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
    """Tile by tile against one run on all of it.

    Object F1 between the two, on 4608 x 4608 pixels of that slide, in nine tiles. The enlarged
    slide has nuclei that must be shrunk for the network, which puts the two runs on different
    grids. The last column shows what another grid alone does: it compares two runs without tiles,
    one of them on the image less its first 5 rows and columns.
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
