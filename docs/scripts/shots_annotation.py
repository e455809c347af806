import numpy as np
from skimage.measure import regionprops

from docs.scripts.stage import press_run, shoot, wait, window
from napari_segscope import samples
from napari_segscope.annotation import trace
from napari_segscope.widgets.base.dock import open_widget
from napari_segscope.widgets.sample_data import add_sample


def _nuclei(viewer):
    _, truth = add_sample(viewer, samples.nuclei_phantom(), "well")
    viewer.layers.remove(truth)
    return truth.data


def _use(widget, key):
    widget.shortcuts[key][1]()
    wait(lambda: widget.busy)


def _scribble(viewer):
    """Draw through three nuclei and twice through the ground."""
    truth = _nuclei(viewer)
    widget = open_widget(viewer, "annotate")
    _use(widget, "Q")
    widget.classes.rename(2, "Nucleus")
    strokes = [(2, np.add(each.centroid, [[-3, -5], [3, 5]])) for each in regionprops(truth)[:3]]
    for y in (110, 300):
        gaps = np.diff(np.flatnonzero(np.r_[True, truth[y - 8 : y + 8].any(axis=0), True]))
        start = gaps[: gaps.argmax()].sum()
        strokes.append((1, [(y, start + 6), (y, start + gaps.max() - 6)]))
    scribbles = widget.workspace.scribbles.value
    for label, ends in strokes:
        for point in np.transpose(trace(ends, truth.shape)):
            scribbles.paint(point, label)
    wait(lambda: widget.busy)
    return widget


def shot_annotate_scribbles():
    with window() as viewer:
        _scribble(viewer)
        shoot(viewer, "annotate-scribbles")


def shot_annotate_fill():
    with window("light") as viewer:
        widget = _scribble(viewer)
        for key in "WUN":
            _use(widget, key)
        shoot(viewer, "annotate-fill")


def shot_annotate_objects():
    with window(size=(1280, 860)) as viewer:
        _nuclei(viewer)
        press_run(open_widget(viewer, "nuclei"))
        widget = open_widget(viewer, "annotate")
        _use(widget, "K")
        widget.sizes.set_open(True)
        wait(lambda: widget.busy)
        shoot(viewer, "annotate-objects")
