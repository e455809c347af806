"""`segscope demo`."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


def demo(*, out: Path = Path("segscope-demo"), window: bool = True) -> None:
    """Segment and score a generated brain scan: in napari or, with no display, into files.

    Parameters
    ----------
    out
        The folder for the files.
    window
        Open napari, if there is a display.
    """
    screen = sys.platform != "linux" or os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")
    if window and screen:
        if any(find_spec(binding) for binding in ("PyQt6", "PySide6", "PyQt5")):
            with compiling_meanwhile():
                from napari_segscope.widgets.demo import show

                return show()
        print('There is no Qt to open a window with; the extra "qt" brings one.', file=sys.stderr)
    return _write(out)


@contextmanager
def compiling_meanwhile() -> Iterator[None]:
    """Fill numba's cache for the demo from a second process, while napari starts in this one."""
    command = [sys.executable, "-m", "napari_segscope.study.warm_up", "tissue", "dice"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def _write(out: Path) -> None:
    import numpy as np

    from napari_segscope import io, metrics, samples, segment
    from napari_segscope.cli.terminal import output, print_table, progress_bar
    from napari_segscope.geometry.orientation import UPRIGHT
    from napari_segscope.study.thumbnails import png, thumbnail_of

    with progress_bar():
        phantom = samples.brain_phantom()
        result = segment.tissue(phantom.image, spacing=phantom.spacing, contrast="T1")
        table = result.table[["label", "name", "volume_ml"]].copy()
        table["dice"] = table["label"].map(metrics.dice(result.labels, phantom.truth))
    affine = UPRIGHT @ np.diag([*(phantom.spacing or ()), 1])
    names = dict(zip(table["label"], table["name"], strict=True))
    scan = io.Scan.placed(phantom.image, affine)
    io.write_labels(out / "phantom_labels.nii.gz", result.labels, like=scan, classes=names)
    with io.atomic_path(out / "phantom.png") as draft:
        draft.write_bytes(png(thumbnail_of(phantom.image, result.labels, phantom.spacing, 640)))
    print_table(table)
    output.print(f"Wrote phantom_labels.nii.gz and phantom.png to {out}.")
