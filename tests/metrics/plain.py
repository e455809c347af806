"""Slow versions of the metrics, written straight from their definitions."""

import itertools

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage.measure import label as pieces_of


def blobs(shape, n_classes, seed, size=2.0):
    """Smooth random classes 0..n_classes."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), size)
    return np.digitize(field, np.quantile(field, np.linspace(0, 1, n_classes + 2)[1:-1]))


def regions(labels):
    return [labels == each for each in np.unique(labels)]


def global_consistency_error(labels, truth):
    def refinement(a, b):
        pixels = zip(a.flat, b.flat, strict=True)
        return np.mean([((a == i) & (b != j)).sum() / (a == i).sum() for i, j in pixels])

    return min(refinement(labels, truth), refinement(truth, labels))


def covering(labels, truth):
    return sum(
        true.mean() * max((true & found).sum() / (true | found).sum() for found in regions(labels))
        for true in regions(truth)
    )


def undersegmentation_error(labels, truth):
    pairs = itertools.product(regions(labels), regions(truth))
    return sum(min((found & true).mean(), (found & ~true).mean()) for found, true in pairs)


def achievable_accuracy(labels, truth):
    return sum(max((found & true).mean() for true in regions(truth)) for found in regions(labels))


def object_f1(labels, truth):
    found, true = ([a == i for i in np.unique(a) if i] for a in (labels, truth))
    matches = sum(2 * (f & t).sum() > (f | t).sum() for f in found for t in true)
    return 2 * matches / (len(found) + len(true))


def boundary_displacement_error(labels, truth):
    found, true = (np.argwhere(np.any(np.gradient(a * 1.0), axis=0)) for a in (labels, truth))
    distances = cdist(found, true)
    return (distances.min(axis=0).mean() + distances.min(axis=1).mean()) / 2


def boundary_recall(labels, truth):
    found, true = (
        np.any([np.diff(a, axis=k, append=a.take([-1], k)) for k in range(a.ndim)], axis=0)
        for a in (labels, truth)
    )
    return ndimage.maximum_filter(found, 5)[true].mean()


def surface_distances(found, true, spacing):
    """Both directions, for two boolean images."""
    a, b = (each & ~ndimage.binary_erosion(each) for each in (found, true))
    return tuple(ndimage.distance_transform_edt(~to, spacing)[at] for at, to in ((a, b), (b, a)))


def painted(labels, image):
    result = np.zeros(image.shape)
    for region in regions(labels):
        result[region] = image[region].mean(axis=0)
    return result


def snr(labels, image, truth=None):
    f = image * 1.0 if truth is None else painted(truth, image)
    return 10 * np.log10((f**2).sum() / ((f - painted(labels, image)) ** 2).sum())


def _pieces(labels):
    return regions(pieces_of(labels + 1, connectivity=1))


def _areas_and_errors(labels, image):
    return np.array(
        [(r.sum(), ((image[r] - image[r].mean(axis=0)) ** 2).sum()) for r in _pieces(labels)]
    ).T


def nonuniformity(labels, image):
    within = sum(r.mean() * image[r].var(axis=0).sum() for r in regions(labels))
    return within / image[labels >= 0].var(axis=0).sum()


def liu_yang_f(labels, image):
    areas, errors = _areas_and_errors(labels, image)
    return np.sqrt(len(areas)) / (1000 * labels.size) * (errors / np.sqrt(areas)).sum()


def borsotti_q(labels, image):
    areas, errors = _areas_and_errors(labels, image)
    alike = np.array([(areas == area).sum() for area in areas])
    terms = errors / (1 + np.log(areas)) + (alike / areas) ** 2
    return np.sqrt(len(areas)) / (10_000 * labels.size) * terms.sum()


def region_entropy(labels, image):
    grey = np.rint(image @ [0.2125, 0.7154, 0.0721]) if image.ndim > labels.ndim else image
    total = 0
    for region in _pieces(labels):
        shares = np.unique(grey[region], return_counts=True)[1] / region.sum()
        total -= region.mean() * ((shares * np.log2(shares)).sum() + np.log2(region.mean()))
    return total
