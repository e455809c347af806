from functools import cache, partial

import numpy as np
from matplotlib.figure import Figure
from skimage import segmentation
from skimage.measure import label

from benchmarks.harness import FIGURES, seconds, table
from napari_segscope import metrics, superpixels
from support import datasets
from support.memory import extra_bytes

NAMES = "slic", "slico", "lsc", "adaptive_slic"
COUNTS = 100, 300, 600, 1200


def ours(name, image, count, **options):
    return getattr(superpixels, name)(image, count, **options).labels


def opencv_lsc(image, count):
    import cv2

    side = round((image[..., 0].size / count) ** 0.5)
    colours = cv2.cvtColor(cv2.GaussianBlur(image, (3, 3), 0), cv2.COLOR_RGB2Lab)
    lsc = cv2.ximgproc.createSuperpixelLSC(colours, side, 0.075)
    lsc.iterate(10)
    lsc.enforceLabelConnectivity(25)
    return lsc.getLabels()


def fast_slic(image, count):
    from fast_slic import Slic, supported_archs

    kind = Slic
    if "x64/avx2" in supported_archs:
        from fast_slic.avx2 import SlicAvx2 as kind
    return kind(num_components=count, compactness=10).iterate(image)


METHODS = {name: partial(ours, name) for name in NAMES} | {
    "scikit-image": partial(segmentation.slic, compactness=20),
    "OpenCV LSC": opencv_lsc,
    "fast-slic": fast_slic,
}

TUNED = {
    "scikit-image, small pieces kept": partial(segmentation.slic, min_size_factor=0.1),
    "scikit-image, best found": partial(
        segmentation.slic, compactness=7, sigma=1, min_size_factor=0.15
    ),
}


@cache
def photographs():
    return list(datasets.berkeley())


def pieces(labels):
    return label(labels, background=-1, connectivity=1)


def boundary_share(labels):
    across = np.diff(labels, axis=1, append=labels[:, -1:]) != 0
    return float(np.mean(across | (np.diff(labels, axis=0, append=labels[-1:]) != 0)))


MEASURES = {
    "Pieces": lambda labels, _: labels.max(),
    "Boundary recall": metrics.boundary_recall,
    "Boundary share": lambda labels, _: boundary_share(labels),
    "Achievable accuracy": metrics.achievable_accuracy,
    "Undersegmentation": metrics.undersegmentation_error,
}
PAPER_MEASURES = {
    "Covering": metrics.covering,
    "PRI": metrics.rand_index,
    "VoI": metrics.variation_of_information,
}


def scores(method, count, images, measures=MEASURES):
    found = ((pieces(method(image, count)), truth) for image, truth in images)
    values = [[measure(*pair) for measure in measures.values()] for pair in found]
    return dict(zip(measures, np.mean(values, axis=0).tolist(), strict=True))


def count_that_gives(method, wanted):
    """The peers return another number of pieces than they are asked for."""
    asked = wanted
    for _ in range(2):
        found = np.mean([pieces(method(image, asked)).max() for image, _ in photographs()[::8]])
        asked = round(asked * wanted / found)
    return asked


def plot(rows, across, measures, name, scale="linear"):
    figure = Figure((4.2 * len(measures) + 1.6, 3.6), layout="constrained")
    for axes, measure in zip(np.ravel(figure.subplots(1, len(measures))), measures, strict=True):
        for method in METHODS:
            points = [(row[across], row[measure]) for row in rows if row["Method"] == method]
            axes.plot(*np.transpose(points), ".-" if method in NAMES else ".--", label=method)
        axes.set(xlabel="Superpixels", ylabel=measure, yscale=scale)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(FIGURES / f"superpixels.{name}.png", dpi=110)


@table(timed=False)
def quality():
    """Superpixels on photographs.

    scikit-image has compactness 20. "Small pieces kept" has 10 and `min_size_factor` 0.1. "Best
    found" has 7, `sigma` 1 and `min_size_factor` 0.15, the best of six tries. OpenCV's LSC follows
    a 3 x 3 blur. Boundary share is the fraction of pixels on an outline: ragged outlines raise it,
    and recall with it.
    """
    for name, method in (METHODS | TUNED).items():
        count = 300 if name in (*NAMES, "OpenCV LSC") else count_that_gives(method, 300)
        found = scores(method, count, photographs(), MEASURES | PAPER_MEASURES)
        yield {"Method": name, **found}


@table(timed=False)
def steps():
    """The effect of each step of adaptive SLIC.

    All rows have compactness 4. In the last row each image chooses its own count.
    """
    names = "pearson", "texture_filter", "colour_merge", "uneven_levels"
    rows = {
        "None (SLIC)": (),
        "Pearson": ("pearson",),
        "Texture filter, even levels": ("texture_filter",),
        "Texture filter, uneven levels": ("texture_filter", "uneven_levels"),
        "The paper's three": ("pearson", "texture_filter", "uneven_levels"),
        "Colour merge": ("colour_merge",),
        "Pearson and colour merge": ("pearson", "colour_merge"),
        "All (default)": names,
    }
    for title, on in rows.items():
        method = partial(ours, "adaptive_slic", **{name: name in on for name in names})
        yield {"Steps": title, **scores(method, 300, photographs())}
    yield {"Steps": "All, count from entropy", **scores(METHODS[NAMES[3]], None, photographs())}


@table(timed=False)
def curves():
    """Superpixel quality against count.

    Every fifth image. scikit-image has compactness 20.

    ![Quality against count](superpixels.curves.png)
    """
    rows = [
        {"Method": name, "Asked": count, **scores(method, count, photographs()[1::5])}
        for name, method in METHODS.items()
        for count in COUNTS
    ]
    plot(rows, "Pieces", ["Boundary recall", "Undersegmentation", "Boundary share"], "curves")
    yield from rows


@table(timed=False)
def scan():
    """Superpixels on an MR slice.

    The middle axial BrainWeb slice with 9% noise, within the brain mask. It was used for tuning.
    scikit-image's default compactness gives a plain grid on grey images.
    """
    image, truth = (each[:, :, 90] for each in datasets.brainweb())
    inside = truth > 0
    found = {name: ours(name, image, 300, mask=inside) for name in NAMES}
    for compactness in 10, 0.1:
        labels = segmentation.slic(image, 300, compactness, mask=inside, channel_axis=None)
        found[f"scikit-image, compactness {compactness}"] = labels
    for name, labels in found.items():
        accuracy = metrics.achievable_accuracy(labels, truth, mask=inside)
        count = int(label(labels, connectivity=1).max())
        yield {"Method": name, "Pieces": count, "Achievable accuracy": accuracy}


@table(timed=False)
def memory():
    """Memory of the superpixel methods.

    The peak, including the result, as a multiple of the image in float32.
    """
    volume = datasets.brainweb()[0]
    noise = np.random.default_rng(0).random((96,) * 3, np.float32)
    jobs = [
        ("Photograph", next(datasets.berkeley(1))[0], 300),
        ("BrainWeb slice", volume[:, :, 90], 300),
        ("Middle 96^3 of BrainWeb", volume[42:138, 60:156, 42:138], 1000),
        ("Noise 96^3", noise, 1000),
        ("Noise 96^3", noise, 12_500),
        ("BrainWeb volume", volume, 5000),
        ("BrainWeb volume", volume, 100_000),
    ]
    for title, image, count in jobs:
        runs = {name: partial(ours, name, image, count) for name in NAMES}
        if image is not volume:
            runs["mean_shift"] = partial(superpixels.mean_shift, image)
        peaks = {name: f"{extra_bytes(run) / image.size / 4:.1f}" for name, run in runs.items()}
        yield {"Image": title, "Count": f"{count:,}", **peaks}


@table(timed=True)
def speed():
    """Speed of the superpixel methods.

    The mean of five photographs at 300 superpixels, and BrainWeb with 9% noise at 5,000. fast-slic
    and Segscope use every core.
    """
    images = [image for image, _ in datasets.berkeley(5)]

    def mean_time(name, repeats):
        return np.mean([seconds(partial(METHODS[name], each, 300), repeats) for each in images])

    def row(job, own, peer, theirs):
        times = {"Ours (ms)": 1e3 * own, "Peer": peer, "Peer (ms)": 1e3 * theirs}
        return {"Job": job, **times, "Times as fast": theirs / own}

    scikit, slic = mean_time("scikit-image", 2), mean_time("slic", 20)
    yield row("slic, photograph", slic, "scikit-image", scikit)
    yield row("slic, photograph", slic, "fast-slic", mean_time("fast-slic", 20))
    yield row("adaptive_slic, photograph", mean_time("adaptive_slic", 5), "scikit-image", scikit)
    volume = datasets.brainweb()[0]
    peer = partial(segmentation.slic, volume, 5000, 0.1, channel_axis=None)
    scikit = seconds(peer, 1, warm=False)
    for name in "slic", "adaptive_slic":
        own = seconds(partial(ours, name, volume, 5000), 2)
        yield row(f"{name}, volume", own, "scikit-image", scikit)


@table(timed=True)
def time_curves():
    """Superpixel time against count.

    One photograph.

    ![Time against count](superpixels.time_curves.png)
    """
    image, _ = next(datasets.berkeley(1))

    def shortest(work):
        """Of as many runs as fit in a fifth of a second, after one to warm up."""
        once = seconds(work, 1, warm=False)
        return seconds(work, max(int(0.2 / once), 1), warm=False)

    rows = [
        {"Method": name, "Asked": count, "ms": 1e3 * shortest(partial(method, image, count))}
        for name, method in METHODS.items()
        for count in COUNTS
    ]
    plot(rows, "Asked", ["ms"], "time_curves", "log")
    for name in METHODS:
        yield {"Method": name} | {
            f"{r['Asked']} (ms)": r["ms"] for r in rows if r["Method"] == name
        }
