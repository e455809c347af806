"""The command `segscope demo`, which needs no data of the user's."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from napari_segscope.warm_up import warm_up


def demo(*, out: Path = Path("segscope-demo"), window: bool = True) -> None:
    """Segment and score a generated head scan: in napari or, with no display, into files.

    Parameters
    ----------
    out
        The folder for the files.
    window
        Open napari, if there is a display.
    """
    if window and can_open_window():
        # The kernels compile on another core while napari starts on this one.
        warm_up("tissue", "dice")
        from napari_segscope.widgets.demo import show

        return show()
    return _write_demo_files(out)


def can_open_window() -> bool:
    """Return whether there is a display and a Qt binding. If only Qt is missing, say so."""
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        return False
    if any(find_spec(binding) for binding in ("PyQt6", "PySide6", "PyQt5")):
        return True
    print('There is no Qt to open a window with; the extra "qt" brings one.', file=sys.stderr)
    return False


def _write_demo_files(out: Path) -> None:
    from napari_segscope import io, metrics, samples, segment
    from napari_segscope.cli.terminal import output, print_table, progress_bar
    from napari_segscope.study.thumbnails import png, thumbnail

    with progress_bar():
        phantom = samples.head_phantom()
        result = segment.tissue(phantom.scan)
        table = result.table[["label", "name", "volume_ml"]].copy()
        table["dice"] = table["label"].map(metrics.dice(result.labels, phantom.truth))
    io.write_image(out / "phantom.nii.gz", phantom.scan)
    io.write_labels(out / "phantom_labels.nii.gz", result)
    with io.atomic_path(out / "phantom.png") as draft:
        draft.write_bytes(png(thumbnail(phantom.scan, result.labels, 640, result.named_classes)))
    print_table(table)
    output.print(f"Wrote phantom.nii.gz, phantom_labels.nii.gz and phantom.png to {out}.")
