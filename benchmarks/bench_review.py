import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import tifffile

from benchmarks import damage, datasets
from benchmarks.harness import seconds, table
from napari_segscope import io, samples
from napari_segscope.study.batch.ranking import OUTLIER
from napari_segscope.study.quality import image_quality
from napari_segscope.study.review import Review


def _fill(folder, image, labels, count, suffix):
    io.write_labels(folder / "labels" / f"0{suffix}", labels, image)
    (folder / "images").mkdir()
    first = folder / "images" / f"0{suffix}"
    tifffile.imwrite(first, image.data) if suffix == ".tif" else io.write_image(first, image)
    for number in range(1, count):
        for each in ("images", "labels"):
            os.link(folder / each / f"0{suffix}", folder / each / f"{number}{suffix}")
    return folder / "images", folder / "labels"


def _nuclei():
    image, labels = max(datasets.nuclei(), key=lambda pair: pair[1].size)
    return io.Scan.picture(image, (1, 1), channel_axis="auto" if image.ndim == 3 else None), labels


def _brain():
    phantom = samples.brain_phantom()
    return io.Scan.placed(phantom.image, np.diag([*phantom.spacing, 1])), phantom.truth


def _until_drawn(action):
    from qtpy.QtCore import QEvent
    from qtpy.QtWidgets import QApplication

    start = time.perf_counter()
    action()
    QApplication.processEvents()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)  # as a running loop would
    return time.perf_counter() - start


def _session(viewer, folders, count):
    from docs.scripts.stage import wait
    from napari_segscope.widgets.base.dock import open_widget

    widget = open_widget(viewer, "review")
    widget.begin(Review(*folders))
    times, memory = [], []
    for _ in range(count):
        wait(lambda: widget.busy, settle=0)
        times.append(_until_drawn(lambda: widget.judge("accepted")))
        memory.append(psutil.Process().memory_info().rss)
    wait(lambda: widget.busy)
    shown = [layer.as_layer_data_tuple() for layer in viewer.layers]
    for each in list(viewer.window.dock_widgets.values()):
        viewer.window.remove_dock_widget(each.native)
    viewer.layers.clear()
    return times, memory, shown


@table(timed=True)
def next_image():
    """From the key that accepts to the next image on screen, with Annotate open.

    The peer is napari adding the same two arrays to an empty viewer with no dock, in a window
    without a GPU. Both are medians. Memory is the process's, from the 20th image to the last.
    """
    from docs.scripts.stage import window

    for title, (image, labels), suffix, count in (
        ("Nuclei", _nuclei(), ".tif", 200),
        ("Brain phantom", _brain(), ".nii.gz", 30),
    ):
        with TemporaryDirectory() as folder, window() as viewer:
            os.environ["XDG_DATA_HOME"] = folder
            folders = _fill(Path(folder), image, labels, count + 1, suffix)
            times, memory, [(pixels, *_), (ids, *_)] = _session(viewer, folders, count)
            peer = []
            for _ in range(9):
                add = lambda: (viewer.add_image(pixels), viewer.add_labels(ids))  # noqa: B023, E731
                peer.append(_until_drawn(add))
                viewer.layers.clear()
        yield {
            "Images": f"{title}, {count} of {' x '.join(map(str, labels.shape))}",
            "Review (ms)": 1000 * np.median(times),
            "napari (ms)": 1000 * np.median(peer),
            "Ratio": np.median(times) / np.median(peer),
            "Memory gained (MB)": (memory[-1] - memory[19]) / 1e6,
        }


@table(timed=True)
def listing():
    """Listing 5,000 TIFF files and pairing them with their labels, against reading the images."""
    with TemporaryDirectory() as folder:
        images, labels = _fill(Path(folder), *_nuclei(), 5000, ".tif")
        ours = seconds(lambda: Review(images, labels), 1, warm=False)
        peer = seconds(lambda: [tifffile.imread(each).shape for each in images.iterdir()], 1)
    yield {"Listing (s)": ours, "tifffile reads them (s)": peer, "Ratio": ours / peer}


@table(timed=False)
def damaged_heads():
    """Ten IXI heads, three of them damaged, ranked without labels.

    Each head takes each fault once, along each axis in turn. The ghosts take 60% from every
    fourth line of k-space, the noise is tripled, and the dim slice keeps 70% of its signal.
    The faults are simulated, and the figures that find them were tuned on these heads.
    """
    heads = [io.read(path) for path in sorted(datasets.folder().glob("heads/ixi/IXI???.nii.gz"))]
    first, reasons, alarms = [], [], []
    for turn in range(len(heads)):
        ghost, noisy, dim, *clean = (heads[(turn + n) % len(heads)] for n in range(len(heads)))
        damaged = {
            "ghosting": ghost.with_data(damage.with_ghosts(ghost.data, axis=turn % 3)),
            "high noise": noisy.with_data(
                damage.with_noise(noisy.data, image_quality(noisy)["noise"])
            ),
            "a dim or bright slice": dim.with_data(damage.with_dim_slice(dim.data, axis=turn % 3)),
        }
        with TemporaryDirectory() as folder:
            for name, scan in (damaged | {each.name: each for each in clean}).items():
                io.write_image(Path(folder, "images", f"{name}.nii"), scan)
            ranking = Review(Path(folder, "images"), Path(folder, "labels")).survey().ranking()
        first.append(set(ranking["input"][:3]) == set(damaged))
        reasons.append((ranking["input"] == ranking["why"]).sum())
        alarms.append((ranking["unusual"][~ranking["input"].isin(damaged)] >= OUTLIER).sum())
    yield {
        "The damaged three come first": f"{sum(first)} of {len(first)} studies",
        "Right reason": f"{sum(reasons)} of {3 * len(heads)}",
        "Clean heads flagged": f"{sum(alarms)} of {len(clean) * len(heads)}",
    }
