"""Images larger than memory: the same labels, in bounded memory and in linear time."""

import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from unittest import mock

import dask.array as da
import numpy as np
import psutil
from scipy import ndimage

from benchmarks.harness import table
from napari_segscope import catalog, io, segment
from napari_segscope.core import lazy
from support import datasets

SIDE = 160


@cache
def pattern():
    """Three folded classes that repeat without a seam, and noise for them."""
    random = np.random.default_rng(0)
    field = ndimage.gaussian_filter(random.standard_normal((SIDE,) * 3, np.float32), 4, mode="wrap")
    classes = np.digitize(field, np.quantile(field, [0.2, 0.65])).astype(np.uint8)
    noise = 13 * random.standard_normal(field.shape, np.float32)
    return classes + 1, np.float32([50, 110, 150])[classes], noise


def generate(block_id):
    _, clean, noise = pattern()
    return clean + np.roll(noise, block_id[:2], (0, 1))


def whole_job(name, n_chunks):
    """Fit, label, save as OME-Zarr and measure. Returns seconds, peak bytes and accuracy."""
    method, peak, done = getattr(segment, name), [0], threading.Event()
    image = da.map_blocks(generate, chunks=[(SIDE,) * n for n in n_chunks], dtype=np.float32)
    _ = method(generate((0, 0, 0))[:60], 3).table  # compiles

    def watch_memory():
        while not done.wait(0.01):
            peak[0] = max(peak[0], psutil.Process().memory_info().rss)

    threading.Thread(target=watch_memory, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "labels.zarr")
        io.write_labels(path, np.ones((2, 2), np.uint8))  # imports
        start = time.perf_counter()
        result = method(image, 3)
        io.write_labels(path, result.labels)
        labels = io.read(path).data
        assert result.table_of(labels)["count"].sum() == image.size
        elapsed = time.perf_counter() - start
        done.set()
        return elapsed, peak[0], np.mean(np.asarray(labels[-SIDE:, -SIDE:, -SIDE:]) == pattern()[0])


def in_new_process(*job):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(whole_job, *job).result()


@table(timed=False)
def same_labels():
    """Tile by tile against in memory.

    BrainWeb with 9% noise and the 40% field, in tiles of 64 x 64 x 64.
    """
    image, truth = datasets.brainweb(9, field=True)
    mask = truth > 0
    seams = np.zeros_like(mask)
    for along in np.indices(mask.shape, sparse=True):
        seams |= (along + 1) % 64 < 2
    for method in catalog.METHODS:
        if method.blockwise:
            with mock.patch.object(lazy, "TILE_VALUES", 64**3):
                tiled = method.function(da.from_array(image, 64), 3, mask=mask).labels.compute()
            differs = tiled != method.function(image, 3, mask=mask).labels
            yield {
                "Method": f"`{method.name}`",
                "Voxels that differ": int(differs.sum()),
                "Of those, on a seam": int(differs[seams].sum()),
                "Same": f"{1 - differs[mask].mean():.4%}",
            }


@table(timed=False)
def eight_gigabytes():
    """A volume of 8.4 GB.

    The same job on 1280 x 1280 x 1280 generated voxels, with two threads. Accuracy is that of the
    last chunk. Nothing was tuned on it.
    """
    for name in ("student_t_mixture", "tissue"):
        _, peak, accuracy = in_new_process(name, (8, 8, 8))
        yield {
            "Method": f"`{name}`",
            "Peak, GB": peak / 1e9,
            "Accuracy": accuracy,
        }


@table(timed=True)
def ten_times_the_voxels():
    """Ten times the voxels.

    Fitting, saving as OME-Zarr and measuring, on generated volumes of 33 and 328 million voxels.
    Memory is the process's resident peak.
    """
    for name in ("student_t_mixture", "tissue"):
        small, large = in_new_process(name, (2, 2, 2)), in_new_process(name, (4, 4, 5))
        yield {
            "Method": f"`{name}`",
            "Small, s": small[0],
            "Large, s": large[0],
            "Ratio": large[0] / small[0],
            "Small, GB": small[1] / 1e9,
            "Large, GB": large[1] / 1e9,
        }
