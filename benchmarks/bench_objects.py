"""`objects` on real nuclei and on real defects."""

from functools import partial
from itertools import product

import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max
from skimage.filters import threshold_otsu
from skimage.segmentation import watershed

from benchmarks import datasets
from benchmarks.harness import extra_bytes, seconds, table
from napari_segscope import metrics, samples, segment


def otsu_watershed(image):
    """The usual recipe, with its markers spaced by the size of the objects."""
    marked = image > threshold_otsu(image)
    pieces, count = ndimage.label(marked)
    depths = ndimage.gaussian_filter(ndimage.distance_transform_edt(marked), 1)
    radius = np.quantile(ndimage.maximum(depths, pieces, range(1, count + 1)), 0.75)
    markers = np.zeros_like(pieces)
    peaks = peak_local_max(depths, max(int(radius), 3), threshold_abs=1.5, exclude_border=False)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return watershed(-depths, markers, mask=marked)


def halves(scores):
    return {"All": np.mean(scores), "Even": np.mean(scores[::2]), "Odd": np.mean(scores[1::2])}


@table(timed=False)
def nuclei():
    """Finding nuclei.

    The mean over 20 fluorescence images, at the defaults. The defaults were set on the
    even-numbered images; the rule for crowded fields was added after seeing the odd ones.
    """
    methods = {"`objects`": lambda i: segment.objects(i).labels, "Otsu, watershed": otsu_watershed}
    for name, method in methods.items():
        pairs = [(method(image), truth) for image, truth in datasets.nuclei()]
        dice = [metrics.dice(labels > 0, truth > 0)[1] for labels, truth in pairs]
        f1 = [metrics.object_f1(labels, truth) for labels, truth in pairs]
        for score, values, target in ("Foreground Dice", dice, "0.90"), ("Object F1", f1, "0.83"):
            ours = name == "`objects`"
            yield {"Method": name, "Score": score, **halves(values), "Target": target * ours}


@table(timed=False)
def tiles():
    """Finding defects.

    The mean F-value over 30 magnetic tiles, with `polarity="dark"` and otherwise the defaults.
    Those were set on the even-numbered tiles; the rule for glare came after seeing the odd ones.
    """
    methods = {
        "`objects`": lambda image: segment.objects(image, polarity="dark").labels > 0,
        "Otsu": lambda image: image <= threshold_otsu(image),
    }
    for name, method in methods.items():
        scores = [metrics.f_value(method(image), truth)[1] for image, truth in datasets.tiles()]
        kinds = {"Blowholes": scores[:12], "Cracks": scores[16:24]}
        kinds["Breaks, frays, uneven"] = scores[12:16] + scores[24:]
        by_kind = {kind: np.mean(values) for kind, values in kinds.items()}
        yield {"Method": name, **halves(scores), **by_kind, "Target": "0.33" * (name != "Otsu")}


@table(timed=True)
def speed():
    """The time to find nuclei.

    The generated nuclei, tiled to 1,152 x 1,152 pixels, and noisy balls in a volume of
    64 x 144 x 144. Memory is the peak, in float32 images, and its target is 6.
    """
    squares = sum((axis % 32 - 16) ** 2 for axis in np.indices((64, 144, 144), sparse=True))
    images = {
        "2D": np.tile(samples.nuclei_phantom().image, (3, 3)),
        "3D": samples.add_noise(np.float32(squares < 12**2)),
    }
    methods = {
        "Otsu, watershed": otsu_watershed,
        "`objects`": segment.objects,
        "`objects`, size given": partial(segment.objects, size=24),
    }
    for (kind, image), (name, method) in product(images.items(), methods.items()):
        work = partial(method, image)
        memory = extra_bytes(work) / (4 * image.size)
        time = seconds(work, 2, warm=False)
        yield {"Image": kind, "Method": name, "ms": 1000 * time, "Memory": memory}
