"""`objects` and `cells` on real nuclei, cells and defects."""

from functools import partial

import numpy as np
from scipy import ndimage
from skimage.color import rgb2hed
from skimage.feature import peak_local_max
from skimage.filters import threshold_otsu
from skimage.io import imread
from skimage.segmentation import watershed

from benchmarks import datasets
from benchmarks.harness import extra_bytes, seconds, table
from napari_segscope import io, metrics, samples, segment
from napari_segscope.annotation.suspects import object_doubts
from napari_segscope.segment.objects.cells import cells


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


SETS = {
    "nuclei": "Fluorescence, common kinds",
    "fluorescence": "Fluorescence, rarer kinds too",
    "stained": "Stained cells",
    "monuseg": "H&E sections",
    "volumes": "Confocal stacks",
}


def labelled(name, pattern="*"):
    """Yield each image of a set with its numbered objects, and its spacing in finest pixels."""
    if name == "nuclei":
        yield from ((image, truth, None) for image, truth in datasets.nuclei())
        return
    pattern = "*_mini" if (name, pattern) == ("volumes", "*") else pattern
    for path in sorted(datasets.folder(f"cells/{name}").glob(f"{pattern}_label.*")):
        scan = io.read(path.with_name(path.name.replace("_label", "")))
        spacing = tuple(np.divide(scan.spacing, min(scan.spacing)).tolist())
        yield scan.data, io.read(path).data, spacing


def halves(scores):
    return {
        "Other half": np.mean(scores[1::2]),
        "Tuning": np.mean(scores[::2]),
        "All": np.mean(scores),
    }


@table(timed=False)
def nuclei():
    """Finding nuclei.

    The mean object F1, at the defaults for every set. They were tuned on the first, third,
    fifth... image of each. The other half was scored several times on the way. It is held out for
    the common kinds, the sections and the stacks, but not for the rarer kinds and the stained
    cells, five of whose images were studied. The peer sees the haematoxylin of colour pictures, and
    gets the blur of 0, 1 or 2 pixels that suits each set. The Carpenter lab labelled the first
    three sets and MoNuSeg's team the sections; the stacks are model-labelled, and proofread by
    their authors.
    """

    def scores(name, method):
        return [metrics.object_f1(method(i, spacing=s), truth) for i, truth, s in labelled(name)]

    for name, title in SETS.items():
        ours = scores(name, segment.objects)
        peers = [halves(scores(name, partial(otsu_watershed, blur=blur))) for blur in (0, 1, 2)]
        title = f"{title} ({len(ours)})"
        yield {"Images": title, "Method": "`objects`", **halves(ours)}
        yield {
            "Images": title,
            "Method": "Otsu, watershed",
            **max(peers, key=lambda p: p["Tuning"]),
        }


def faultless_parts(image, truth, gap=8, least=64):
    """The strips of a tile above, below, left and right of its defects."""
    for axis, at in enumerate(np.nonzero(truth) if truth.any() else ()):
        parts = np.split(image, [max(at.min() - gap, 0), at.max() + gap], axis)[::2]
        yield from (part for part in parts if min(part.shape) >= least)


@table(timed=False)
def tiles():
    """Finding defects.

    The mean F-value over 30 magnetic tiles, labelled by their publishers, with `polarity="dark"`
    and otherwise the defaults. Both halves were studied in tuning, so neither is held out. False
    alarms are the objects found in an average strip beside the defects.
    """
    methods = {
        "`objects`": lambda image: segment.objects(image, polarity="dark").labels,
        "Otsu": lambda image: ndimage.label(image <= threshold_otsu(image))[0],
    }
    for name, method in methods.items():
        scores = [metrics.f_value(method(image) > 0, truth)[1] for image, truth in datasets.tiles()]
        kinds = {"Blowholes": scores[:12], "Cracks": scores[16:24]}
        kinds["Breaks, frays, uneven"] = scores[12:16] + scores[24:]
        by_kind = {kind: np.mean(values) for kind, values in kinds.items()}
        alarms = [method(p).max() for pair in datasets.tiles() for p in faultless_parts(*pair)]
        yield {"Method": name, **halves(scores), **by_kind, "False alarms": np.mean(alarms)}


@table(timed=False)
def walls():
    """Finding cells from their walls.

    The object F1 of `cells` at its defaults, where the reference has a cell. The tuning half is one
    side of the ovule, and the first, third and fifth micrograph; the other is held out. The ovule
    is model-labelled and proofread by its authors; Cardona et al. labelled the micrographs.
    """
    ((image, truth, spacing),) = labelled("volumes", "sample_ovule")
    sides = zip(np.split(image, 2, axis=2), np.split(truth, 2, axis=2), strict=True)
    sets = {"Confocal stack of an ovule": [(*side, spacing) for side in sides]}
    for path in sorted(datasets.folder("textures/membranes").glob("*_label.png")):
        classes, image = imread(path), imread(str(path).replace("_label", ""))
        truth = ndimage.label(classes == np.bincount(classes.flat).argmax())[0]
        sets.setdefault("Electron micrographs of neurites", []).append((image, truth, None))
    for title, cases in sets.items():
        scores = [metrics.object_f1(cells(i, spacing=s), t, mask=t > 0) for i, t, s in cases]
        yield {"Images": title, **halves(scores)}


@table(timed=False)
def doubts():
    """Where "Next doubt" leads.

    Of the first five places in each image of nuclei that its weights were not fitted on, the share
    that lie on a mistake of `objects`, beside the share of all the pixels in objects that do. The
    images and their labels are those of "Finding nuclei".
    """
    for name, title in SETS.items():
        hits, chance = [], []
        for image, truth, spacing in list(labelled(name))[1::2]:
            labels = segment.objects(image, spacing=spacing).labels
            is_wrong = metrics.object_error_map(labels, truth) > 0
            places = object_doubts(labels, image, spacing=spacing).filter(like="position").head(5)
            hits.extend(is_wrong[*places.to_numpy(int).T])
            chance.append(is_wrong[(labels > 0) | (truth > 0)].mean())
        yield {"Images": title, "Next doubt": np.mean(hits), "At random": np.mean(chance)}


@table(timed=True)
def speed():
    """The time to find nuclei.

    The generated nuclei, tiled to 1,152 x 1,152 pixels; noisy balls in a volume of 64 x 144 x 144;
    and whole sets of real images. Memory is the peak on the first image, in float32 images.
    """
    squares = sum((axis % 32 - 16) ** 2 for axis in np.indices((64, 144, 144), sparse=True))
    sets = {
        "Generated, 2D": [(np.tile(samples.nuclei_phantom().image, (3, 3)), None, None)],
        "Generated, 3D": [(samples.add_noise(np.float32(squares < 12**2)), None, None)],
        **{SETS[name]: list(labelled(name)) for name in ("fluorescence", "monuseg", "volumes")},
    }

    def run(method, cases):
        for image, _, spacing in cases:
            method(image, spacing=spacing)

    for title, cases in sets.items():
        ours, peer = (seconds(partial(run, m, cases), 3) for m in (segment.objects, otsu_watershed))
        memory = extra_bytes(partial(run, segment.objects, cases[:1])) / (4 * cases[0][0].size)
        yield {
            "Images": title,
            "ms": 1000 * ours,
            "Otsu, watershed: ms": 1000 * peer,
            "Speed-up": peer / ours,
            "Memory": memory,
        }
