"""The fuzzy c-means family: the experiments of Wang, Liu, Dong and Zhu, and speed."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from skimage.filters import threshold_otsu

from benchmarks.harness import FIGURES, seconds, table
from napari_segscope import metrics, samples, segment
from support import datasets
from support.memory import extra_bytes
from support.noisy_phantom import NOISES, phantom_accuracy

METHODS = {
    "`fcm`": segment.fcm,
    "`csi_fcm`": segment.csi_fcm,
    "`siib_fcm`": segment.siib_fcm,
    "`fgfcm`": segment.fgfcm,
    "`fast_fcm` as published": partial(segment.fast_fcm, window=3, least_condition=0),
    "`fast_fcm`": segment.fast_fcm,
}


def from_even_centres(method, image, n_classes):
    return method(image, n_classes, centres=np.linspace(image.min(), image.max(), n_classes))


@table(timed=False)
def phantom():
    """The fuzzy paper's experiment: the four-class phantom.

    Accuracy in percent, as the mean of three seeds, at both ends of the paper's noise ranges. All
    but the last column start from evenly spread centres. "As published" has a window of 3 and no
    floor for the condition values. Our window was tuned on this phantom.
    """
    methods = {name: partial(from_even_centres, method) for name, method in METHODS.items()}
    methods["`fast_fcm`, defaults"] = segment.fast_fcm
    scores = [[phantom_accuracy(m, noise) for m in methods.values()] for noise in NOISES.values()]
    for title, row in zip([*NOISES, "Mean"], [*scores, np.mean(scores, axis=0)], strict=True):
        cells = {name: f"{score:.2f}" for name, score in zip(methods, row, strict=True)}
        yield {"Noise": title, **cells}


@table(timed=False)
def nuclei():
    """Condition values on real nuclei.

    Foreground Dice on 20 fluorescence images, labelled by the Carpenter lab. A floor of 0 is the
    published rule, and 1 turns the condition values off. The default of 0.5 was tuned on these
    images.
    """
    methods = {
        f"`fast_fcm`, floor {floor}": partial(foreground, least_condition=floor)
        for floor in (0, 0.5, 1)
    }
    methods["Otsu (scikit-image)"] = lambda image: image > threshold_otsu(image)
    for name, method in methods.items():
        dice = [metrics.dice(method(image), truth > 0)[1] for image, truth in datasets.nuclei()]
        yield {"Method": name, "Mean": np.mean(dice), "Worst": min(dice)}


def foreground(image, **options):
    return segment.fast_fcm(image, 2, **options).labels == 2


def six_tiles(cropped):
    """Every fourth tile of those with a small defect, whole or cut to 30 pixels around it."""
    for image, truth in list(datasets.tiles())[:24:4]:
        box = tuple(slice(max(at.min() - 30, 0), at.max() + 31) for at in np.nonzero(truth))
        yield (image[box], truth[box]) if cropped else (image, truth)


def tile_scores(method, noise, cropped):
    scores = []
    for image, truth in six_tiles(cropped):
        noisy = samples.add_noise(image, *noise) if noise else image
        defect = from_even_centres(method, noisy, 2).labels == 1
        scores.append([score(defect, truth)[1] for score in (metrics.f_value, metrics.g_mean)])
    return "{:.2f} / {:.2f}".format(*np.mean(scores, axis=0))


@table(timed=False)
def tiles():
    """F-value / G-mean on six magnetic tiles.

    The darker of two classes against the defect, as Huang, Qiu and Yuan labelled it. "Cut" keeps 30
    pixels around the defect, since the paper's images are small. Nothing was tuned on these.
    """
    noises = {"None": None} | dict(list(NOISES.items())[::2])
    for cropped in (False, True):
        for title, noise in noises.items():
            scores = {name: tile_scores(method, noise, cropped) for name, method in METHODS.items()}
            yield {"Tiles": "Cut" if cropped else "Whole", "Noise": title, **scores}


@table(timed=True)
def tile_times():
    """Milliseconds for a whole tile.

    The mean over the same six tiles. Every method runs on the histogram.
    """
    for title, noise in ({"None": None} | dict(list(NOISES.items())[::2])).items():
        images = [samples.add_noise(i, *noise) if noise else i for i, _ in six_tiles(False)]
        yield {"Noise": title} | {
            name: 1000 * np.mean([seconds(partial(from_even_centres, m, i, 2), 2) for i in images])
            for name, m in METHODS.items()
        }


@table(timed=False)
def conditions():
    """Condition value against class size.

    `fast_fcm` as published, on the phantom with Gaussian noise of variance 0.02. The table shows
    the last iteration.

    ![Class sizes and condition values at each iteration](fuzzy.conditions.png)
    """
    phantom = samples.four_class_phantom()
    noisy = samples.add_noise(phantom.image, "gaussian", 0.02**0.5)
    passes = METHODS["`fast_fcm` as published"](noisy, 4).report["passes"]
    sizes, values = np.array(passes["sizes"]) * noisy.size, np.array(passes["conditions"])
    figure = Figure((7, 2.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    for axes, trace, title in (left, sizes, "Pixels"), (right, values, "Condition value"):
        axes.plot(range(1, len(trace) + 1), trace, "o-", ms=3, label=[1, 2, 3, 4])
        axes.set(xlabel="Pass", ylabel=title)
    left.legend(title="Class", ncols=2, frameon=False)
    figure.savefig(FIGURES / "fuzzy.conditions.png", dpi=110)
    for index in range(4):
        yield {
            "Class": index + 1,
            "True pixels": int((phantom.truth == index + 1).sum()),
            "Pixels found": round(sizes[-1, index]),
            "Condition value": values[-1, index],
        }


@table(timed=True)
def speed():
    """Speed of fuzzy c-means.

    Three classes in the 1.9 million brain voxels of BrainWeb with 9% noise. The peer is
    scikit-fuzzy's `cmeans` with an error of 0.01. Memory is the peak, in float32 volumes.
    """
    from skfuzzy import cmeans

    image, labels = datasets.brainweb(noise=9)
    mask = labels > 0
    voxels, found = image[mask][None], []
    peer = seconds(lambda: found.extend(cmeans(voxels, 3, 2, 0.01, 1000, seed=0)[0]), 1, warm=False)

    def listed(centres):
        return ", ".join(f"{centre:.2f}" for centre in np.sort(np.ravel(centres)))

    yield {"Method": "scikit-fuzzy", "ms": 1000 * peer, "Centres": listed(found)}
    for method in segment.fcm, segment.fast_fcm:
        work = partial(method, image, 3, mask=mask)
        time = seconds(work)
        yield {
            "Method": f"`{method.__name__}`",
            "ms": 1000 * time,
            "Centres": listed(work().report["centres"]),
            "Times as fast": peer / time,
            "Memory": extra_bytes(work) / image.nbytes,
        }
