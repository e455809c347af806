import os
import shutil
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import tifffile

from benchmarks.harness import seconds, table
from napari_segscope import io, samples
from napari_segscope.study.batch import Batch
from napari_segscope.study.batch.ranking import OUTLIER_Z_SCORE
from napari_segscope.study.quality import image_quality
from napari_segscope.study.review import Review
from support import damage, datasets


def _fill(folder, image, labels, count, suffix):
    io.write_labels(folder / "labels" / f"0{suffix}", labels, image)
    (folder / "images").mkdir()
    first = folder / "images" / f"0{suffix}"
    tifffile.imwrite(first, image.data) if suffix == ".tif" else io.write_image(first, image)
    for number in range(1, count):
        for each in ("images", "labels"):
            shutil.copyfile(folder / each / f"0{suffix}", folder / each / f"{number}{suffix}")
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
    """From accepting an image to seeing the next.

    Medians, with Annotate open and without a GPU. The peer adds the same two arrays to an empty
    viewer. Memory counts from the 20th image.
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


def _spotted(side):
    """An image with so many discs along each side, and their labels."""
    random = np.random.default_rng(side)
    rows, columns = np.indices((20 * side, 20 * side))
    radii = random.uniform(4, 9, (side, side))[rows // 20, columns // 20]
    is_disc = np.hypot(rows % 20 - 10, columns % 20 - 10) < radii
    labels = (is_disc * (rows // 20 * side + columns // 20 + 1)).astype(np.uint16)
    image = (40 + 120 * is_disc + random.normal(0, 6, labels.shape)).astype(np.uint8)
    return io.Scan.picture(image, (1, 1)), labels


def _work_of(action, seconds_after=4):
    """The processor time of all threads, for an action and for all that follows it."""
    from qtpy.QtCore import QEventLoop, QTimer

    start, loop = time.process_time(), QEventLoop()
    action()
    QTimer.singleShot(1000 * seconds_after, loop.quit)
    loop.exec()
    return time.process_time() - start


@table(timed=True)
def edits():
    """The processor time of an edit and of a verdict.

    The median over the next four seconds, minus that of an idle window, without a GPU. The peer is
    the same brush click in napari alone, saved by tifffile.
    """
    from docs.scripts.stage import wait, window
    from napari_segscope.widgets.base.dock import open_widget

    for count, side in ((10, 20), (400, 20), (2, 200)):
        with TemporaryDirectory() as folder, window() as viewer:
            os.environ["XDG_DATA_HOME"] = folder
            image, labels = _spotted(side)
            review = Review(*_fill(Path(folder), image, labels, count, ".tif"))
            review.survey()
            widget = open_widget(viewer, "review")
            widget.begin(review, at=str(count - 1))
            wait(lambda: widget.busy, settle=2)  # noqa: B023
            layer, idle = widget.session.editor.labels, _work_of(lambda: None)
            marks = [_work_of(partial(layer.paint, (30 + 20 * n, 30), 999)) for n in range(5)]
            verdicts = [_work_of(partial(widget.session.editor.judge, "flagged")) for _ in range(5)]
            widget.finish()
            viewer.add_image(image.data)
            plain = viewer.add_labels(labels)
            wait(settle=2)

            def dab_and_write(row):
                plain.paint((row, 30), 999)  # noqa: B023
                tifffile.imwrite(Path(folder, "peer.tif"), plain.data, compression="zlib")  # noqa: B023

            peer = [_work_of(partial(dab_and_write, 30 + 20 * n)) for n in range(5)]
            peer_idle = _work_of(lambda: None)
        yield {
            "Study": f"{count} images of {side**2:,} objects",
            "A mark (ms)": 1000 * (np.median(marks) - idle),
            "napari and tifffile (ms)": 1000 * (np.median(peer) - peer_idle),
            "A verdict (ms)": 1000 * (np.median(verdicts) - idle),
        }


@table(timed=True)
def listing():
    """Listing 5,000 TIFF files.

    The time includes pairing them with their labels.
    """
    with TemporaryDirectory() as folder:
        images, labels = _fill(Path(folder), *_nuclei(), 5000, ".tif")
        ours = seconds(lambda: Review(images, labels), 1, warm=False)
        peer = seconds(lambda: [tifffile.imread(each).shape for each in images.iterdir()], 1)
    yield {"Listing (s)": ours, "tifffile reads them (s)": peer, "Ratio": ours / peer}


@table(timed=False)
def damaged_heads():
    """Finding damaged heads.

    Three of ten IXI heads get a simulated fault: every fourth line of k-space loses 60%, the noise
    is tripled, or one slice loses 30%. Each head gets each fault once. The measures were tuned on
    these heads.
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
        alarms.append(
            (ranking["unusual"][~ranking["input"].isin(damaged)] >= OUTLIER_Z_SCORE).sum()
        )
    yield {
        "The damaged three come first": f"{sum(first)} of {len(first)} studies",
        "Right reason": f"{sum(reasons)} of {3 * len(heads)}",
        "Clean heads flagged": f"{sum(alarms)} of {len(clean) * len(heads)}",
    }


@table(timed=False)
def suspect_heads():
    """Finding an unusual head.

    Real heads from several scanners in one study, after `structures`. Only the tumour should be
    flagged. The ranking was not tuned on these.
    """
    folders = [datasets.folder("heads") / name for name in ("ixi", "ibsr", "clinical", "unusual")]
    with TemporaryDirectory() as out:
        summary = Batch(io.Recipe("structures"), folders, out).run()
    table = summary.subjects.dropna(subset="brain_ml")
    is_tumour = table["input"].str.contains("tumour")
    groups = table["contrast"].where(~is_tumour, "With a tumour")
    for title, heads in table.groupby(groups):
        yield {
            "Heads": title,
            "Count": len(heads),
            "Flagged": int((heads["unusual"] >= OUTLIER_Z_SCORE).sum()),
            "Highest score": heads["unusual"].max(),
        }
