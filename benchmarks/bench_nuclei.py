"""`nuclei` on real images, and correcting its labels."""

import time
from collections import Counter
from functools import partial

import numpy as np
from scipy import ndimage
from skimage.color import rgb2hed
from skimage.feature import peak_local_max
from skimage.filters import threshold_otsu
from skimage.segmentation import watershed
from skimage.transform import resize

from benchmarks.harness import seconds, table
from napari_segscope import SegscopeError, annotation, metrics, segment
from napari_segscope.annotation.object_source import ImageOnLabels, ObjectSource
from support.memory import extra_bytes
from support.nuclei_annotator import PLANE, Annotator, best_overlap, click_in, overlap
from support.nuclei_sets import labelled, scores_of

SETS = {
    "nuclei": "Fluorescence, common kinds",
    "fluorescence": "Fluorescence, rarer kinds too",
    "stained": "Stained cells",
    "monuseg": "H&E sections",
    "immunostain": "EpCAM immunostain",
    "ki67": "Ki-67 immunostain",
    "tissue": "DAPI in crowded tissue",
    "volumes": "Confocal stacks",
    "embryos": "Stacks of embryos",
}
OF_UNSEEN_LABS = ("monuseg", "immunostain", "ki67", "tissue", "volumes")


def otsu_watershed(image, spacing=None, blur=0):
    """The usual recipe, with its markers spaced by the size of the objects."""
    if image.shape[-1] == 3:
        image = rgb2hed(image)[..., 0]
    if blur:
        image = ndimage.gaussian_filter(1.0 * image, blur)
    marked = image > threshold_otsu(image)
    pieces, count = ndimage.label(marked)
    depths = ndimage.gaussian_filter(ndimage.distance_transform_edt(marked, spacing), 1)
    radius = np.quantile(ndimage.maximum(depths, pieces, range(1, count + 1)), 0.75)
    markers = np.zeros_like(pieces)
    peaks = peak_local_max(depths, max(int(radius), 3), threshold_abs=1.5, exclude_border=False)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return watershed(-depths, markers, mask=marked)


def halves(scores):
    return {
        "Other half": np.mean(scores[1::2]),
        "Tuning": np.mean(scores[::2]),
        "All": np.mean(scores),
    }


@table(timed=False)
def accuracy():
    """Finding nuclei.

    Mean object F1 of `nuclei`. No image is in the training set, and an unseen lab has no image
    there. The thresholds were tuned on every second image. The other half was scored six times
    during development, and one rule was changed because of it. The peer gets the haematoxylin of
    colour images, and the best blur of 0, 1 or 2 pixels.
    """
    for name, title in SETS.items():
        ours = scores_of(segment.nuclei, name)
        peers = (scores_of(partial(otsu_watershed, blur=blur), name) for blur in (0, 1, 2))
        yield {
            "Images": f"{title} ({len(ours)})",
            "Unseen lab": "Yes" if name in OF_UNSEEN_LABS else "No",
            **halves(ours),
            "`objects`": np.mean(scores_of(segment.objects, name)),
            "Otsu, watershed": max(map(np.mean, peers)),
        }


@table(timed=False)
def sizes():
    """Nuclei of other sizes.

    Mean object F1 with no size given, on up to five held-out images of each 2D set. Each image is
    resized to this nucleus width, and cropped.
    """
    cases = [case for name in list(SETS)[:7] for case in list(labelled(name))[1:10:2]]
    for width, side in ((10, 400), (24, 400), (24, 80), (60, 512), (120, 512), (120, 300)):
        scores = []
        for image, truth, _ in cases:
            areas = np.unique(truth[truth > 0], return_counts=True)[1]
            zoom = width / np.sqrt(4 / np.pi * np.median(areas))
            places = np.argwhere(truth)
            corner = (places[len(places) // 2] - side / zoom / 2).astype(int).clip(0)
            box = tuple(slice(at, at + round(side / zoom)) for at in corner)
            shape = np.round(np.multiply(truth[box].shape, zoom))
            labels = segment.nuclei(resize(image[box], shape, order=3)).labels
            scores.append(
                metrics.object_f1(labels, resize(truth[box], shape, 0, anti_aliasing=False))
            )
        yield {"Nuclei (pixels)": width, "Image (pixels)": side, "F1": np.mean(scores)}


@table(timed=True)
def clicks():
    """Adding a nucleus with a click.

    The fraction of clicks on H&E sections that give the nucleus with an IoU over 0.5. A click is
    anywhere in the inner half of the nucleus. The time is the median.
    """
    random = np.random.default_rng(0)
    hits = {"Every nucleus": [], "Those that were missed": []}
    times = []
    for image, truth, _ in labelled("monuseg"):
        found = segment.nuclei(image).labels
        for title, labels in zip(hits, (np.zeros_like(found), found), strict=True):
            source = ObjectSource(labels, [ImageOnLabels(image, None, "auto")], "nuclei")
            for nucleus in np.unique(truth)[1:]:
                mask = truth == nucleus
                click = click_in(mask, random)
                if labels[click] or best_overlap(labels, mask) > 0.5:
                    continue
                added = np.zeros_like(mask)
                start = time.perf_counter()
                try:
                    added[source.object_at(click, PLANE)] = True
                except SegscopeError:
                    added[click] = True
                times.append(time.perf_counter() - start)
                hits[title].append(overlap(added, mask) > 0.5)
    for title, each in hits.items():
        yield {
            "Clicked": f"{title} ({len(each)})",
            "Right": np.mean(each),
            "ms": 1000 * np.median(times),
        }


@table(timed=False)
def correcting():
    """Correcting `nuclei` to an object F1 of 0.98.

    Actions of a simulated annotator per 100 nuclei. Its loops have one pixel of error. Finding
    mistakes and changing tools are not counted.
    """
    for name in ("monuseg", "stained", "fluorescence"):
        actions = Counter()
        scores = []
        count = 0
        for image, truth, _ in labelled(name):
            annotator = Annotator(image, segment.nuclei(image).labels, truth)
            annotator.correct(0.98)
            actions += annotator.actions
            scores.append(metrics.object_f1(annotator.labels, truth))
            count += len(np.unique(truth)) - 1
        shares = {kind.capitalize(): 100 * n / count for kind, n in sorted(actions.items())}
        yield {
            "Images": SETS[name],
            "F1": np.mean(scores),
            "Actions": sum(shares.values()),
            **shares,
        }


@table(timed=False)
def doubts():
    """Where "Next doubt" leads.

    The fraction of the first five places in each held-out image that lie on a mistake, and the same
    for random pixels in nuclei.
    """
    for name in ("nuclei", "fluorescence", "stained", "monuseg", "immunostain", "volumes"):
        hits = []
        chances = []
        for image, truth, spacing in list(labelled(name))[1::2]:
            labels = segment.nuclei(image, spacing=spacing).labels
            is_wrong = metrics.object_error_map(labels, truth) > 0
            doubted = annotation.object_doubts(labels, image, spacing=spacing).head(5)
            hits.extend(is_wrong[*doubted.filter(like="position").to_numpy(int).T])
            chances.append(is_wrong[(labels > 0) | (truth > 0)].mean())
        yield {"Images": SETS[name], "Next doubt": np.mean(hits), "At random": np.mean(chances)}


def cellpose_network():
    """Cellpose 3's network as it runs on a CPU, with random weights, on (n, height, width)."""
    import torch
    from cellpose.resnet_torch import CPnet
    from torch.utils.mkldnn import to_mkldnn

    network = to_mkldnn(CPnet([2, 32, 64, 128, 256], 3, sz=3, mkldnn=True).eval())

    @torch.no_grad()
    def run(count, height, width):
        plane = torch.rand(1, 2, height + -height % 16, width + -width % 16)
        for _ in range(count):
            network(plane)

    return run


@table(timed=True)
def speed():
    """Speed of `nuclei`.

    We time the whole function. The peer is only a forward pass of Cellpose 3's network with random
    weights, along each axis for a stack. Memory is in float32 planes.
    """
    peer = cellpose_network()
    section = next(labelled("monuseg"))[0]
    stack, _, spacing = next(labelled("volumes"))
    depth = round(len(stack) * spacing[0])
    cases = {
        "H&E, 512 x 512": (section, None, [(1, 512, 512)]),
        "Fluorescence, 256 x 256": (next(labelled("fluorescence"))[0], None, [(1, 256, 256)]),
        "H&E, 2,048 x 2,048": (np.tile(section, (4, 4, 1)), None, [(4, 1024, 1024)]),
        "Confocal, 100 x 100 x 100": (stack, spacing, [(depth, 100, 100), (200, depth, 100)]),
    }
    for title, (image, spacing, passes) in cases.items():
        run = partial(segment.nuclei, image, spacing=spacing)
        ours = seconds(run)
        theirs = sum(seconds(partial(peer, *each), 2) for each in passes)
        yield {
            "Image": title,
            "ms": 1000 * ours,
            "Cellpose (ms)": 1000 * theirs,
            "Speed-up": theirs / ours,
            "Memory": extra_bytes(run) / (4 * run().labels.size),
        }
