"""Telling a stained section by its colours, and how much of a stain each pixel holds."""

import math
from typing import Literal

import numpy as np
from skimage.color import hed_from_rgb

from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import LUMINANCE, PreparedImage
from napari_segscope.segment.objects.sample import quantiles, sample_of

Stain = Literal["haematoxylin", "dab", "none"]

_STANDARD = {"haematoxylin": hed_from_rgb[:, 0], "dab": hed_from_rgb[:, 2]}
"""Ruifrok and Johnston's colour deconvolution: the weights of the three optical densities."""
_STRAY_LIGHT = 0.03
"""A share of white that is added to all colours, so that black has a finite density."""
_RIDGE = 0.002
"""A share of the stain's squared contrast. It keeps the weights from following colour noise."""
_SAMPLE_SIZE = 2**13


def densities(picture: PreparedImage, colours: Array) -> Array:
    """The optical densities of scaled colours, with true black at 1 and the brightest about 0."""
    black = max(float(picture.low[0] / picture.span[0]), 0.0)
    light = colours * np.float32(1 / (1 + black))
    light += black / (1 + black) + _STRAY_LIGHT
    return np.asarray(np.multiply(np.log(light, out=light), 1 / math.log(_STRAY_LIGHT), out=light))


def stain_of(picture: PreparedImage) -> Stain:
    """Haematoxylin if the picture is pale, and its darkest parts are blue or purple with it."""
    if not picture.colour:
        return "none"
    drawn = _sample(picture)
    darkness = LUMINANCE @ drawn
    darkest = drawn[:, darkness >= quantiles(darkness, 0.98)].mean(axis=1)
    usual = np.array([quantiles(colour, 2 / 3) for colour in drawn])
    # Densely stained tissue is dim, but still well above its nuclei; a dark ground is not.
    light, dark = _STRAY_LIGHT ** np.array([usual, darkest]) @ LUMINANCE
    is_pale = light > np.clip(1.5 * dark, 1 / 6, 1 / 4)
    _, green, blue = _STRAY_LIGHT**darkest
    holds_more = _STANDARD["haematoxylin"] @ (darkest - usual) > 0
    return "haematoxylin" if is_pale and blue > 1.2 * green and holds_more else "none"


def unmixing(picture: PreparedImage, stain: Stain) -> Array:
    """The weights of the three `densities` that best show a stain in this picture.

    Stains vary between laboratories. So the standard weights only say which pixels hold the most
    and which little, and Fisher's discriminant between those is used.
    """
    drawn, standard = _sample(picture), _STANDARD[stain]
    amounts = standard @ drawn
    little, most = quantiles(amounts, [0.7, 0.9])
    ground = drawn[:, amounts <= little]
    contrast = drawn[:, amounts >= most].mean(axis=1) - ground.mean(axis=1)
    if standard @ contrast < 1e-6:
        return np.asarray(standard, np.float32)
    scatter = np.cov(ground, bias=True) + _RIDGE * (contrast @ contrast) * np.eye(3)
    weights = np.linalg.solve(scatter, contrast)
    return np.asarray(weights * (standard @ contrast) / (weights @ contrast), np.float32)


def _sample(picture: PreparedImage) -> Array:
    """(3, N): the densities of some pixels inside the mask."""
    drawn = np.hstack(
        [b.values.reshape(3, -1).take(sample_of(b.inside), 1) for b in picture.blocks]
    )
    return densities(picture, drawn[:, :: drawn.shape[1] // _SAMPLE_SIZE or 1])
