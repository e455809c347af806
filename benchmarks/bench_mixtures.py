"""Mixtures, k-means and thresholds, and the experiment of the Student t mixture's paper."""

from functools import partial

import numpy as np
from skimage import color, data

from benchmarks.harness import seconds, table
from napari_segscope import metrics, segment
from support import datasets

COMPARED = {
    "k-means": segment.kmeans,
    "Gaussian mixture": segment.gaussian_mixture,
    "Dgm": segment.dirichlet_mixture,
    "t mixture": segment.student_t_mixture,
    "t mixture, prior per pixel": partial(segment.student_t_mixture, prior="pixel"),
    "`tissue`": segment.tissue,
}
SLICES = (40, 50, 70, 98)


@table(timed=True)
def speed():
    """Speed of the histogram methods.

    Three classes in the BrainWeb brain with 9% noise. The peer is `GaussianMixture(3).fit_predict`
    on the brain's voxels.
    """
    from sklearn.mixture import GaussianMixture

    image, truth = datasets.brainweb(9)
    mask = truth > 0
    voxels = image[mask][:, None]
    peer = seconds(lambda: GaussianMixture(3, random_state=0).fit_predict(voxels), 2, warm=False)
    for name in ("kmeans", "threshold", "gaussian_mixture", "student_t_mixture"):
        ours = seconds(partial(getattr(segment, name), image, 3, mask=mask), 9)
        yield {
            "Method": f"`{name}`",
            "Time, ms": 1e3 * ours,
            "scikit-learn, ms": 1e3 * peer,
            "Times as fast": peer / ours,
        }


@table(timed=False)
def brain_slices():
    """The mixture paper's experiment: brain slices.

    Axial BrainWeb slices with 9% noise, in three classes within the brain mask. SNR compares the
    labels with the reference, both filled with their class means. `tissue` was tuned on this brain.
    """
    volume, labels = datasets.brainweb(9)
    for index in SLICES:
        image, truth = volume[:, :, index], labels[:, :, index]
        for name, method in COMPARED.items():
            found = method(image, 3, mask=truth > 0).labels
            dice = metrics.dice(found, truth)
            yield {
                "Slice": index,
                "Method": name,
                **{f"Dice, {tissue}": dice[k] for k, tissue in enumerate(("CSF", "GM", "WM"), 1)},
                "Accuracy": metrics.accuracy(found, truth, mask=truth > 0),
                "SNR, dB": f"{metrics.snr(found, image, truth=truth, mask=truth > 0):.2f}",
            }


def noisy(clean, kind):
    random, low, high = np.random.default_rng(0), clean.min(), clean.max()
    if kind == "Gaussian":
        return clean + random.normal(0, 0.09 * (high - low), clean.shape)
    return np.where(
        random.random(clean.shape) < 0.09, random.choice([low, high], clean.shape), clean
    )


@table(timed=False)
def photographs():
    """The mixture paper's experiment: photographs.

    Accuracy, then SNR in dB, on grey scikit-image photographs with three classes and 9% noise. The
    reference is k-means on the clean image, which favours k-means. `tissue` was partly tuned on
    these.
    """
    pictures = {"camera": data.camera(), "coins": data.coins()}
    pictures["astronaut"] = color.rgb2gray(data.astronaut())
    for kind in ("Gaussian", "Salt and pepper"):
        for title, picture in pictures.items():
            clean = picture.astype(float)
            truth, image = segment.kmeans(clean, 3).labels, noisy(clean, kind)
            row = {"Noise": kind, "Image": title}
            for name, method in COMPARED.items():
                # The mask keeps `tissue` from taking black pixels for a surround.
                found = method(image, 3, mask=np.ones(image.shape, bool)).labels
                snr = metrics.snr(found, image, truth=truth)
                row[name] = f"{metrics.accuracy(found, truth):.3f}; {snr:.1f}"
            yield row
