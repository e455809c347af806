"""The fuzzy c-means family written plainly, pixel by pixel, to compare the fast one with."""

import itertools

import numpy as np


def similarity_filter(image, reach, inside=None, steps=None, spatial_scale=3, grey_scale=6):
    inside = np.ones(image.shape, bool) if inside is None else inside
    steps = np.ones(image.ndim) if steps is None else np.array(steps)
    padded = np.pad(
        np.where(inside, image, np.nan), [(r, r) for r in reach], constant_values=np.nan
    )
    shifts = [s for s in itertools.product(*(range(-r, r + 1) for r in reach)) if any(s)]
    boxes = [
        tuple(slice(r + s, r + s + n) for r, s, n in zip(reach, shift, image.shape, strict=True))
        for shift in shifts
    ]
    others = np.array([padded[box] for box in boxes])
    chebyshev = (np.abs(shifts) * steps).max(axis=1).reshape(-1, *[1] * image.ndim)
    squares = (others - image) ** 2
    with np.errstate(invalid="ignore", divide="ignore"):
        variance = np.nansum(squares, axis=0) / np.isfinite(others).sum(axis=0)
        weights = np.exp(-chebyshev / spatial_scale - squares / (grey_scale * variance))
        means = np.nansum(weights * others, axis=0) / np.nansum(weights, axis=0)
    return np.where(variance > 0, means, image)


def memberships(distances, fuzziness):
    return 1 / ((distances[:, None] / distances[None]) ** (2 / (fuzziness - 1))).sum(axis=1)


def size_conditions(distances, centres, least):
    labels = distances.argmin(axis=0)
    shares = np.bincount(labels, minlength=len(centres)) / len(labels)
    return np.maximum((1 - shares[labels]) / (1 - shares.min()), least)


def integrity_conditions(distances, centres, least):
    labels, purities, integrity = distances.argmin(axis=0), [], []
    for i, centre in enumerate(centres):
        gaps = np.linalg.norm(centres - centre, axis=1)
        j = np.argsort(gaps)[1]
        purities.append(np.abs(distances[i] - distances[j]) / gaps[j])
        integrity.append(
            (1 - distances[i, labels == i].std() + purities[i][labels == i].mean()) / 2
        )
    integrity = (integrity - np.min(integrity)) / np.ptp(integrity)
    return size_conditions(distances, centres, least) * np.exp((1 - integrity[:, None]) * purities)


def cmeans(pixels, centres, passes, fuzziness=2.0, conditions=None, least=0.5):
    """The centres after each pass over (N, channels) pixels, and the final memberships."""
    trail = []
    for index in range(passes + 1):
        distances = np.linalg.norm(pixels[None] - centres[:, None], axis=-1) + 1e-12
        plain = memberships(distances, fuzziness)
        scale = conditions(distances, centres, least) if conditions and index else 1 / len(centres)
        weights = (scale * plain) ** fuzziness
        centres = weights @ pixels / weights.sum(axis=1, keepdims=True)
        trail.append(centres)
    return np.array(trail[:-1]), plain
