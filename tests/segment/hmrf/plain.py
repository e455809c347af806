"""The three HMRF methods in plain NumPy, from their formulas, for images without a mask."""

import itertools

import numpy as np
from scipy import ndimage, stats


def shifted(array, move):
    """`array[..., i + move]` over the last axes, 0 beyond the image."""
    lead = array.ndim - len(move)
    padded = np.pad(array, [(0, 0)] * lead + [(abs(m), abs(m)) for m in move])
    sides = zip(move, array.shape[lead:], strict=True)
    return padded[..., *(slice(abs(m) + m, abs(m) + m + n) for m, n in sides)]


def superpixel_mean(values, owners, weights=1.0):
    weights = np.broadcast_to(weights, owners.shape).ravel()
    sums = np.array([np.bincount(owners.ravel(), weights * each.ravel()) for each in values])
    return sums[:, owners] / np.bincount(owners.ravel(), weights)[owners]


def distances(values, memberships):
    points = values.reshape(len(values), -1)
    found = []
    for weights in memberships.reshape(len(memberships), -1):
        mean = np.average(points, axis=1, weights=weights)
        covariance = np.cov(points, aweights=weights, bias=True)
        found.append(-stats.multivariate_normal(mean, covariance).logpdf(points.T))
    return np.reshape(found, memberships.shape)


def contributions(values, owners):
    error = ((values - superpixel_mean(values, owners)) ** 2).sum(axis=0)
    depth = np.zeros(owners.shape)
    for owner in np.unique(owners):
        inner = ndimage.distance_transform_cdt(np.pad(owners == owner, 1), "taxicab")
        depth += inner[(slice(1, -1),) * owners.ndim]
    variance = np.maximum(superpixel_mean([error], owners)[0], 0.01)
    return np.exp(-error / (2 * variance)) * np.minimum(depth, 3) / 3


def neighbour_weights(values, owners, moves):
    means = superpixel_mean(values, owners)
    across = [
        (np.diff(means, axis=axis + 1) ** 2).sum(axis=0)[np.diff(owners, axis=axis) != 0]
        for axis in range(owners.ndim)
    ]
    scale = 2 * np.concatenate(across).mean()
    return [
        np.exp(-((shifted(means, move) - means) ** 2).sum(axis=0) / scale)
        / (1 + np.linalg.norm(move))
        for move in moves
    ]


def iterate(values, start, passes, window, softness=1, smoothing=0, owners=None, dominance=1):
    """Memberships after some passes from (K, ...) `start` memberships."""
    reach = range(-(window // 2), window // 2 + 1)
    moves = [move for move in itertools.product(reach, repeat=values.ndim - 1) if any(move)]
    memberships = start
    for index in range(passes):
        cost = distances(values, memberships)
        hard = np.equal.outer(np.arange(len(start)), memberships.argmax(axis=0)).astype(float)
        if owners is None:
            log_prior = smoothing / len(moves) * sum(shifted(hard, move) for move in moves)
        else:
            cost = (cost + superpixel_mean(cost, owners)) / 2
            dominant = superpixel_mean(hard, owners).max(axis=0) > dominance
            regional = superpixel_mean(memberships, owners, contributions(values, owners))
            votes = np.where(dominant, regional, memberships)
            weights = neighbour_weights(values, owners, moves)
            support = sum(w * shifted(votes, move) for w, move in zip(weights, moves, strict=True))
            log_prior = 2 * np.log(support + (1e-3 if index == 0 else 1e-30))
        score = log_prior - cost / softness
        memberships = np.exp(score - score.max(axis=0))
        memberships /= memberships.sum(axis=0)
    return memberships
