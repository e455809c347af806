"""The superpixel methods in slow, plain NumPy, on a 2D or 3D image without a mask."""

import numpy as np
from skimage.feature import graycomatrix, graycoprops


def smoothed(colours, spacing):
    for axis, step in enumerate(spacing, 1):
        difference = np.diff(colours, axis=axis)
        weight = np.maximum(1 - (difference**2).sum(axis=0) / 50**2, 0) ** 2
        flow = weight * difference * (min(spacing) / step) ** 2 / 3
        colours = colours + np.diff(flow, axis=axis, prepend=0, append=0)
    return colours


def texture(levels):
    """(2, Y, X): homogeneity and correlation of each 5 x 5 window's co-occurrence matrix."""
    found = np.empty((2, *levels.shape))
    for y, x in np.ndindex(levels.shape):
        window = levels[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3] * 8 // 265
        matrix = graycomatrix(window, [1], np.arange(4) * np.pi / 4, 8, symmetric=True)
        pooled = matrix.sum(axis=3, keepdims=True)
        found[:, y, x] = [
            graycoprops(pooled, name).item() for name in ("homogeneity", "correlation")
        ]
    return found


def clusters(method, colours, seeds, side, passes, textures=None):
    """Each pixel's centre, from (3, Y, X) Lab colours and (K, 2) seeds."""
    shape = colours.shape[1:]
    places = np.indices(shape).reshape(2, -1).T.astype(float)
    features, weights = colours.reshape(3, -1).T.astype(float), np.ones(len(places))
    closeness, widest = 1, np.full(len(seeds), 100.0)
    if method == "lsc":
        quarters = np.hstack(
            [(features + np.array([0, 128, 128])) / [100, 255, 255], places / side]
        )
        radii, angles = np.array([20, 51, 51, 1.5, 1.5]), quarters * np.pi / 2
        mapped = np.hstack([radii * np.cos(angles), radii * np.sin(angles)])
        weights = mapped @ mapped.mean(axis=0)
        features, closeness = mapped / weights[:, None], 0
    if method == "adaptive_slic":
        vectors = np.hstack([features, np.tile([50, -50], (len(places), 1))])
        centred = vectors - vectors.mean(axis=1, keepdims=True)
        features = 50 * 2**0.5 * centred / np.linalg.norm(centred, axis=1, keepdims=True)
    centres, means = seeds.astype(float), features[np.ravel_multi_index(seeds.T, shape)]
    for _ in range(passes):
        offsets = places[:, None] - centres
        cost = ((features[:, None] - means) ** 2).sum(axis=2) / widest
        cost += closeness * (offsets**2).sum(axis=2) / side**2
        labels = np.where((np.abs(offsets) <= side).all(axis=2), cost, np.inf).argmin(axis=1)
        for k in np.unique(labels):
            members = counted = labels == k
            if textures is not None:
                own = textures[:, *np.rint(centres[k]).astype(int), None]
                alike = members & (np.linalg.norm(textures.reshape(2, -1) - own, axis=0) <= 0.1)
                counted = alike if alike.any() else members
            centres[k] = np.average(places[counted], axis=0, weights=weights[counted])
            means[k] = np.average(features[counted], axis=0, weights=weights[counted])
            if method == "slico":
                widest[k] = max(widest[k], ((features[members] - means[k]) ** 2).sum(axis=1).max())
    return labels.reshape(shape)
