"""A simulated annotator, who knows the truth and always corrects the largest error."""

import numpy as np
from scipy import ndimage
from scipy.signal import fftconvolve
from skimage.draw import disk
from skimage.morphology import skeletonize

from napari_segscope.ndimage.connectivity import connected_pieces

GOAL = 0.95
MOST_CLICKS = 1000


def largest_error(wrong, truth):
    """The box of the largest connected error of one true label, and its depth at each pixel."""
    pieces = connected_pieces(truth[None], wrong[None])[0][0]
    piece = pieces == np.bincount(pieces[wrong]).argmax()
    used = (np.flatnonzero(piece.any(axis=axis)) for axis in (1, 0))
    box = tuple(slice(at[0], at[-1] + 1) for at in used)
    return box, ndimage.distance_transform_edt(np.pad(piece[box], 1))[1:-1, 1:-1]


def deepest(box, depth):
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    return box[0].start + y, box[1].start + x


def clicks_to_goal(truth, brush, most=MOST_CLICKS):
    """Clicks from a blank layer to the goal, or `most` if they do not suffice.

    `brush(point, gain)` lists what one click on a point may cover, where `gain(pixels)` is 1 for
    each pixel that painting would put right and -1 for each that it would spoil. A click that
    would do no good is not made, and the error under it is left.
    """
    labels, given_up = np.zeros_like(truth), np.zeros(truth.shape, bool)
    clicks = 0
    while (wrong := labels != truth).mean() > 1 - GOAL:
        if clicks == most or np.mean(wrong & given_up) > 1 - GOAL:
            return most
        point = deepest(*largest_error(wrong & ~given_up, truth))

        def gain(at, label=truth[point]):
            return (truth[at] == label).astype(int) - (truth[at] == labels[at])

        options = brush(point, gain)
        best = max(options, key=lambda at: gain(at).sum())
        if gain(best).sum() > 0:
            labels[best] = truth[point]
            clicks += 1
        else:
            given_up[options[0]] |= truth[options[0]] == truth[point]
    return clicks


def round_brush(shape, radii):
    """Of the marks that cover the point, the best placed: people run a brush along an edge."""

    def best_dab(point, gain, radius):
        box = tuple(slice(max(at - 2 * radius, 0), at + 2 * radius + 1) for at in point)
        tip = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) < radius
        gains = fftconvolve(gain(box), tip, "same").round()
        corner = np.array([side.start for side in box])
        centres = np.transpose(disk(point - corner, radius, shape=gains.shape))
        return disk(corner + centres[gains[*centres.T].argmax()], radius, shape=shape)

    return lambda point, gain: [best_dab(point, gain, radius) for radius in radii]


def superpixel_brush(sizes):
    return lambda point, _: [patches.pixels(patches.labels[point]) for patches in sizes]


def clicks_that_divide(truth, brush, finest):
    """`clicks_to_goal` for a `Brush`, whose excess the next click trims.

    An error is left if it lies in one of the `finest` superpixels that was clicked already.
    """
    labels, given_up = np.zeros_like(truth), np.zeros(truth.shape, bool)
    for clicks in range(MOST_CLICKS):
        if (wrong := labels != truth).mean() <= 1 - GOAL:
            return clicks
        if np.mean(wrong & given_up) > 1 - GOAL:
            break
        point = deepest(*largest_error(wrong & ~given_up, truth))
        for _, pixels in brush.along(tuple(np.c_[list(point)]), truth[point], labels):
            labels[pixels] = truth[point]
        given_up |= finest == finest[point]
    return MOST_CLICKS


def first_scribbles(truth):
    """A stroke in each region that covers at least 0.5% of the image."""
    scribbles = np.zeros_like(truth)
    for label in np.flatnonzero(np.bincount(truth.ravel()) >= 0.005 * truth.size):
        scribble(scribbles, np.where(truth == label, 0, truth), truth)
    return scribbles


def scribble(scribbles, labels, truth, length=40):
    """Add a thin stroke along the middle of the largest error."""
    box, depth = largest_error(labels != truth, truth)
    point = deepest(box, depth)
    stroke = np.zeros(truth.shape, bool)
    stroke[box] = skeletonize(depth > depth.max() / 3)
    stroke[point] = True
    near = disk(point, length / 2, shape=truth.shape)
    scribbles[near] = np.where(stroke[near], truth[point], scribbles[near])
