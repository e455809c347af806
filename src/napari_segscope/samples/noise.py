"""Noise to add to an image, to see how a method stands up to it."""

from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Le
from skimage.util import random_noise

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError, require_memory, require_real
from napari_segscope.core.grid import channels_first
from napari_segscope.core.parameters import Array, Basic, ChannelAxis, Image
from napari_segscope.core.pool import CHUNK_PIXELS

NoiseKind = Literal["gaussian", "salt_and_pepper", "rayleigh", "speckle", "rician"]


@declared
def add_noise(
    image: Image,
    kind: Annotated[NoiseKind, Basic()] = "gaussian",
    amount: Annotated[float, Ge(0), Le(1), Basic()] = 0.1,
    *,
    seed: Annotated[int, Ge(0), Basic()] = 0,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Make a noisy copy of an image.

    The copy has the image's type: whole numbers are rounded and held within what the type can
    store, and floats are not clipped. Alpha, NaN and infinite pixels stay as they are.

    Parameters
    ----------
    kind
        Gaussian and Rayleigh noise are added, with a mean of zero. Salt and pepper sets pixels to
        the image's lowest or highest value. Speckle grows with the brightness. Rician is the noise
        of an MR magnitude image.
    amount
        The standard deviation, as a share of the image's range, or for speckle of each pixel's
        value. For salt and pepper, the share of pixels that are hit.
    seed
        The same seed gives the same noise.

    Returns
    -------
    ndarray
        The noisy copy.

    Examples
    --------
    >>> ramp = np.linspace(0, 200, 10_000).reshape(100, 100)
    >>> round((add_noise(ramp, "rayleigh", 0.05) - ramp).std())
    10
    """
    given = np.asarray(image)
    require_real("image", given)
    require_memory(3 * given.nbytes)
    noisy = given.astype(np.float32 if given.dtype == bool else given.dtype)
    channels = channels_first(noisy, channel_axis)[0]
    finite = np.isfinite(channels)
    values = channels[finite]
    if not values.size:
        raise SegscopeError("The image has no finite pixel to add noise to; choose another.")
    low = float(values.min())
    high = float(values.max())
    if kind == "rician" and low < 0:
        raise SegscopeError(
            "Rician noise is for magnitude images, and this one has negative values; "
            "use Gaussian noise."
        )
    # A flat image has no range, so its value stands in, or else 1.
    span = high - low or abs(high) or 1.0
    random = np.random.default_rng(seed)
    for start in range(0, values.size, CHUNK_PIXELS):
        progress.report("Adding noise", start / values.size)
        part = values[start : start + CHUNK_PIXELS]
        disturbed = _with_noise(part.astype(np.float64), kind, amount, low, span, random)
        part[...] = _storable(disturbed, part.dtype)
    channels[finite] = values
    return noisy


def _with_noise(
    values: Array, kind: str, amount: float, low: float, span: float, random: np.random.Generator
) -> Array:
    """Return the values with noise. `low` and `span` give the range of the whole image."""
    deviation = amount * span
    if kind == "gaussian":
        noisy = random_noise(values, "gaussian", rng=random, clip=False, var=deviation**2)
    elif kind == "speckle":
        noisy = random_noise(values, "speckle", rng=random, clip=False, var=amount**2)
    elif kind == "salt_and_pepper":
        hits = random_noise(np.full(values.shape, 0.5), "s&p", rng=random, amount=amount)
        noisy = np.where(hits == 0.5, values, low + span * hits)
    elif kind == "rayleigh":
        scale = deviation / np.sqrt(2 - np.pi / 2)
        noisy = values + random.rayleigh(scale, values.shape) - scale * np.sqrt(np.pi / 2)
    else:
        real, imaginary = random.normal(0, deviation, (2, values.size))
        noisy = np.hypot(values + real, imaginary)
    return np.asarray(noisy)


def _storable(values: Array, dtype: np.dtype) -> Array:
    """Return the values rounded and clipped to what the dtype can hold."""
    if dtype.kind == "f":
        return np.asarray(values.clip(np.finfo(dtype).min, np.finfo(dtype).max))
    # The largest 64-bit integer rounds up to a float that no longer fits.
    limits = np.iinfo(dtype)
    return np.asarray(np.rint(values).clip(limits.min, np.floor(np.nextafter(limits.max + 1.0, 0))))
