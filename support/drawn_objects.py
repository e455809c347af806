"""Generated images of objects that are no nuclei, each with its labels."""

import numpy as np
from scipy import ndimage


def bacteria(seed, side=192):
    """Dark rods four pixels thick with a bright halo, as in phase contrast. Many touch."""
    random = np.random.default_rng(seed)
    labels = _scatter(random, (side, side), side**2 // 200, lambda: _worm(random, 20, 2.1, 0.04))
    bodies = _blurred(_interiors(labels) + 0.5 * (labels > 0), 0.8)
    return _noisy(0.5 * _blurred(labels > 0, 3) - 0.5 * bodies, random), labels


def yeast(seed, side=192):
    """Rings with nothing inside them, as in bright field, among blobs of debris."""
    random = np.random.default_rng(seed)
    labels = _scatter(random, (side, side), side**2 // 900, lambda: _blob(random, 9))
    debris = _scatter(random, (side, side), side**2 // 2500, lambda: _blob(random, 6))
    walls = _blurred((labels > 0) & ~_interiors(labels), 1)
    return _noisy(0.4 * _blurred((debris > 0) & (labels == 0), 1) - walls, random), labels


def fibres(seed, side=384):
    """Bright, winding and about thirty times as long as thick."""
    random = np.random.default_rng(seed)
    labels = _scatter(random, (side, side), side**2 // 7000, lambda: _worm(random, 150, 2.6, 0.05))
    return _noisy(0.5 * _blurred(_interiors(labels) + 0.5 * (labels > 0), 1), random), labels


def large_cells(seed, side=768):
    """They are 120 pixels wide, and show only as a relief, as in interference contrast."""
    random = np.random.default_rng(seed)
    labels = _scatter(random, (side, side), side**2 // 36_000, lambda: _blob(random, 60))
    heights = np.sqrt(ndimage.distance_transform_edt(_interiors(labels)))
    heights += 3 * _blurred(random.normal(size=labels.shape), 5)
    return _noisy(sum(np.gradient(_blurred(heights, 2))), random), labels


def shells(seed, side=96):
    """Hollow balls among solid ones, which do not count. The slices are 2 pixels apart."""
    random = np.random.default_rng(seed)
    labels = _scatter(random, (side // 2, side, side), 33, lambda: _blob(random, 10, 3))
    is_solid = (labels > 0) & (labels % 3 == 0)
    walls = _blurred((labels > 0) & ~_interiors(labels) | is_solid, 1)
    return _noisy(walls, random)[::2], np.where(is_solid, 0, labels)[::2]


def _scatter(random, shape, count, make):
    """Objects at random places, where they do not overlap."""
    labels = np.zeros(shape, np.int32)
    for label in range(1, count + 1):
        own = make()
        for _ in range(30):
            corner = random.integers(np.subtract(shape, own.shape).clip(0) + 1)
            view = labels[tuple(map(slice, corner, corner + own.shape))]
            if view.shape == own.shape and not view[own].any():
                view[own] = label
                break
    return labels


def _blob(random, radius, n_axes=2):
    radii = radius * random.uniform(0.75, 1.25, n_axes)
    offsets = np.ogrid[tuple(slice(-int(each), int(each) + 1) for each in radii)]
    return sum((offset / each) ** 2 for offset, each in zip(offsets, radii, strict=True)) < 1


def _worm(random, length, radius, bending):
    n_steps = int(length * random.uniform(0.6, 1.4))
    angles = random.uniform(0, np.pi) + random.normal(0, bending, n_steps).cumsum()
    path = np.array([np.sin(angles), np.cos(angles)]).cumsum(axis=1)
    path = np.rint(path - path.min(axis=1, keepdims=True)).astype(int) + 3
    is_off_path = np.ones(path.max(axis=1) + 4, bool)
    is_off_path[*path] = False
    return ndimage.distance_transform_edt(is_off_path) <= radius


def _interiors(labels):
    near = ndimage.generate_binary_structure(labels.ndim, 1)
    lowest = ndimage.minimum_filter(labels, footprint=near)
    return (lowest > 0) & (lowest == ndimage.maximum_filter(labels, footprint=near))


def _blurred(values, sigma):
    return ndimage.gaussian_filter(np.asarray(values, np.float32), sigma)


def _noisy(image, random):
    return (image + random.normal(0, 0.05, image.shape)).astype(np.float32)
