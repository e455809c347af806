import warnings
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
from napari.components import ViewerModel
from scipy import ndimage
from skimage.segmentation import random_walker

from benchmarks import annotator
from benchmarks.harness import seconds, table
from napari_segscope.annotation import Corrections, Mosaic, spread
from napari_segscope.annotation.mosaic import DEFAULT_SIZE, N_SIZES
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.annotate.fill_tool import fill_along
from support import datasets
from support.memory import extra_bytes

RADII = (12, 18, 24, 32, 44)


@cache
def photographs():
    return [(image, subjects[0].astype(np.int32)) for image, subjects in datasets.berkeley(20)]


@table(timed=False)
def clicks():
    """Clicks to label a photograph.

    A simulated annotator labels 20 Berkeley images to 95% accuracy. It clicks deep inside the
    largest error, with the best size where that is free. Changing the size is not counted, and a
    failed run counts as 1,000 clicks. The ratio is of medians. The images are not held out.
    """
    counts = {}
    for image, truth in photographs():
        mosaic = Mosaic(image)
        sizes = [mosaic.patches(size) for size in range(N_SIZES)]
        fixed_radius = [annotator.round_brush(truth.shape, [radius]) for radius in RADII[::-1]]
        tools = {
            "Round brush, best fixed radius": fixed_radius,
            "Round brush, free radius": [annotator.round_brush(truth.shape, (4, 8, *RADII, 64))],
            "Fill, free size": [annotator.superpixel_brush(sizes)],
        }
        for name, brushes in tools.items():
            fewest = annotator.MOST_CLICKS
            for brush in brushes:
                fewest = annotator.clicks_to_goal(truth, brush, fewest)
            counts.setdefault(name, []).append(fewest)
        coarsest = annotator.clicks_that_divide(truth, mosaic.brush(N_SIZES - 1), mosaic.labels)
        counts.setdefault("Fill, held at its coarsest", []).append(coarsest)
    peer = np.median(counts["Round brush, best fixed radius"])
    for name, each in counts.items():
        yield {
            "Tool": name,
            "Median clicks": round(np.median(each)),
            "Mean": round(np.mean(each)),
            "Images finished": int(np.sum(np.less(each, annotator.MOST_CLICKS))),
            "Ratio": f"{np.median(each) / peer:.2f}",
        }


def walked(image, scribbles):
    ids, seeds = np.unique(scribbles, return_inverse=True)
    with warnings.catch_warnings(action="ignore"):  # its solver's tolerance
        return ids[random_walker(image, seeds, channel_axis=-1)]


@table(timed=False)
def scribbles():
    """Accuracy of spreading scribbles.

    The same 20 images. Each region of at least 0.5% gets a stroke of up to 40 pixels. Ten more go
    into the largest errors of `spread`. scikit-image's `random_walker` gets the same strokes.
    """
    scores = {"One for each region": [], "Ten more": []}
    for image, truth in photographs():
        mosaic, strokes = Mosaic(image), annotator.first_scribbles(truth)
        for more, scored in zip((0, 10), scores.values(), strict=True):
            for _ in range(more):
                annotator.scribble(strokes, spread(mosaic, strokes).labels, truth)
            results = spread(mosaic, strokes).labels, walked(image, strokes)
            scored.append([np.mean(labels == truth) for labels in results])
    for name, scored in scores.items():
        ours, peer = np.transpose(scored)
        yield {
            "Strokes": name,
            "spread": f"{ours.mean():.3f}",
            "random_walker": f"{peer.mean():.3f}",
            "Images where spread is ahead": int(np.sum(ours > peer)),
        }


@table(timed=True)
def scribble_speed():
    """Speed of spreading scribbles.

    The first of those images. Only the first stroke waits for the superpixels.
    """
    image, truth = photographs()[0]
    mosaic, strokes = Mosaic(image), annotator.first_scribbles(truth)
    peer = seconds(partial(walked, image, strokes), repeats=1, warm=False)
    first = seconds(lambda: spread(Mosaic(image), strokes).labels)
    later = seconds(lambda: spread(mosaic, strokes).labels)
    for name, ours in (("First", first), ("Later", later)):
        yield {
            "Stroke": name,
            "spread (ms)": round(1000 * ours),
            "random_walker (ms)": round(1000 * peer),
            "Times faster": round(peer / ours),
        }


def _click(layer, callback, position):
    event = SimpleNamespace(
        type="mouse_press",
        position=position,
        button=1,
        modifiers=(),
        dims_displayed=[1, 2],
        view_direction=None,
    )
    drag = callback(layer, event)
    next(drag)
    event.type = "mouse_release"
    next(drag, None)


@table(timed=True)
def brush_click():
    """A brush click on a 256 x 256 x 256 volume.

    The median of 200 mouse callbacks, including the undo step and the refresh, without a window.
    napari's brush has size 10. The labels take 33,554 kB.
    """
    random = np.random.default_rng(0)
    volume = ndimage.zoom(random.normal(size=(16, 16, 16)).astype(np.float32), 16, order=1)
    patches = Mosaic(volume + random.random(volume.shape, np.float32) / 4).brush(DEFAULT_SIZE)
    layer = ViewerModel().add_labels(np.ones(volume.shape, np.uint16))
    record_of(layer).edits.corrections = Corrections(layer.data.copy())
    layer.mode = "paint"
    brush = layer.mouse_drag_callbacks[-1]
    places = [(127, *each) for each in random.integers(10, 246, (600, 2))]

    def click(callback, dimensions, place=places[0]):
        layer.n_edit_dimensions, layer.selected_label = dimensions, layer.selected_label + 1
        return seconds(partial(_click, layer, callback, place), repeats=1, warm=False)

    tools = {
        "napari's brush, in the slice": (brush, 2),
        "napari's brush, in 3D": (brush, 3),
        f"Fill, {volume.size // len(patches):,} voxels": (partial(fill_along, patches=patches), 3),
    }
    # In turns, so that all meet the same state of the machine, but never in the same place.
    times = np.median(
        [[click(*each, places.pop()) for each in tools.values()] for _ in range(200)], 0
    )
    for (name, tool), taken in zip(tools.items(), times, strict=True):
        yield {
            "Tool": name,
            "Time (ms)": f"{1000 * taken:.2f}",
            "Ratio": f"{taken / times[0]:.1f}",
            "Memory (kB)": round(extra_bytes(partial(click, *tool)) / 1000),
        }
