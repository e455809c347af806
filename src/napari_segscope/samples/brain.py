"""A skull-stripped T1 brain, drawn from distances in millimetres.

The sizes and positions of the shapes are in millimetres, and were chosen by hand.
"""

import numpy as np
from scipy import fft, ndimage

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.samples.sample import Sample

# This is the size of the volume along its three axes, in millimetres.
_FIELD_OF_VIEW = (140.0, 180.0, 150.0)
# These are the signals of CSF, grey matter and white matter.
_BRIGHTNESS = (42.0, 110.0, 150.0)
# The cortex is this thick.
_CORTEX_MM = 3.8
# One wavelength of the folds spans two gyri.
_FOLD_WAVELENGTH_MM = 27.0

Point = tuple[Array, Array, Array]


def brain_phantom(
    shape: tuple[int, int, int] = (112, 144, 120),
    noise: float = 7.0,
    field: float = 20.0,
    seed: int = 0,
) -> Sample:
    """A skull-stripped T1 scan of a brain-like shape, with its truth.

    It has a folded cortex, ventricles and deep grey nuclei. Voxels on a border mix their tissues.
    The truth is 1 for CSF, 2 for grey and 3 for white matter; the first axis counts axial slices.

    Parameters
    ----------
    shape
        Voxels along each axis. The brain keeps its size, so this sets the spacing.
    noise
        The standard deviation of the Rician noise, in percent of white matter's brightness.
    field
        The range of the bias field over the brain, in percent.
    seed
        Chooses the folds and the noise.

    Returns
    -------
    Sample
        The `image`, its `truth` and its `spacing`.

    Examples
    --------
    >>> brain_phantom((28, 36, 30)).spacing
    (5.0, 5.0, 5.0)
    """
    if len(shape) != 3 or min(shape) < 1 or noise < 0 or not 0 <= field < 200:
        raise SegscopeError(
            "The phantom needs a shape of three lengths, noise of 0 or more and a field under 200."
        )
    random = np.random.default_rng(seed)
    spacing = tuple(size / length for size, length in zip(_FIELD_OF_VIEW, shape, strict=True))
    axes = [
        (np.arange(length, dtype=np.float32) - (length - 1) / 2) * step
        for length, step in zip(shape, spacing, strict=True)
    ]
    z, y, x = np.meshgrid(*axes, indexing="ij", sparse=True)
    # The slices run from the crown down, which is how scans open in the viewer.
    depth, pial, white = _surfaces((-z, y, x), random)
    inside = depth > 0
    blur = 1.2 * min(spacing)
    csf, grey, bright = _BRIGHTNESS
    image = csf + (grey - csf) * np.clip(0.5 + pial / blur, 0, 1)
    image += (bright - grey) * np.clip(0.5 + white / blur, 0, 1)

    shading = (0.6 * z / 70 - y / 90 + 0.5 * x / 75 - 0.5 * (x / 75) ** 2)[inside]
    shading = (shading - shading.min()) / (np.ptp(shading) or 1) - 0.5
    real, imaginary = random.normal(0, noise / 100 * bright, (2, len(shading)))
    scan = np.zeros(shape, np.float32)
    scan[inside] = np.hypot(image[inside] * (1 + field / 100 * shading) + real, imaginary)
    return Sample(scan, inside.astype(np.uint8) + (pial > 0) + (white > 0), spacing)


def _surfaces(at: Point, random: np.random.Generator) -> tuple[Array, Array, Array]:
    """Return how far each voxel lies inside the brain's outline, pial and white surface.

    All lengths are in millimetres.
    """
    z, y, x = at
    side = np.abs(x)
    # The front of the head is narrower than the back.
    narrowed = x / (1 + 0.09 * np.tanh(y / 45))
    depth = _inside_ellipsoid((z, y, narrowed), (64, 85, 68))

    folds, reach = _folds(at, random)
    sulci = np.hypot(folds, np.maximum(depth - 19 - 6 * reach, 0)) - 0.75
    callosum = _inside_ellipsoid((z + 12, y, np.zeros_like(x)), (40, 43, 50))
    fissure = np.hypot(side + 0.6 * np.sin(y / 7), np.maximum(callosum, 0)) - 1.3
    # This is a smooth minimum of the three distances.
    cortex = -np.logaddexp(np.logaddexp(-sulci, -fissure), 1.2 - depth)

    arch = z - 6 + (y / 15) ** 2
    ventricles = _inside_ellipsoid((arch, y - 1, side - 6.5 - ((y + 5) / 11) ** 2), (13, 33, 5.5))
    caudate = _inside_ellipsoid((z, y + 15, side - 15), (12, 10, 5))
    putamen = _inside_ellipsoid((z + 3, y + 2, side - 28 - y / 5), (12, 14, 4.5))
    thalamus = _inside_ellipsoid((z + 8, y - 10, side - 9), (10, 12, 8))
    nuclei = np.maximum(np.maximum(caudate, putamen), thalamus)
    white = np.minimum(cortex - _CORTEX_MM, -np.maximum(nuclei, ventricles))
    return depth, np.minimum(cortex, -ventricles), white


def _inside_ellipsoid(at: Point, radii: tuple[float, float, float]) -> Array:
    """Return the approximate distance to an ellipsoid's surface, which is negative outside."""
    scaled = [along / radius for along, radius in zip(at, radii, strict=True)]
    level = np.sqrt(sum(each**2 for each in scaled)) + 1e-6
    slope = np.sqrt(sum((each / r) ** 2 for each, r in zip(scaled, radii, strict=True)))
    return np.asarray((1 - level) * level / (slope + 1e-6 / max(radii)))


def _folds(at: Point, random: np.random.Generator) -> tuple[Array, Array]:
    """Return the distance to a maze of sheets that run towards the centre, and a slow wave."""
    # The zeros of random waves of one length form a maze. The waves are drawn on a fixed grid, so
    # that every shape shows the same brain.
    size = 96
    step = 2.0
    steps = fft.fftfreq(size, step)
    frequency = np.sqrt(steps[:, None, None] ** 2 + steps[:, None] ** 2 + steps[:49] ** 2)
    spectrum = fft.rfftn(random.standard_normal((size,) * 3, np.float32))
    radius = np.sqrt((at[0] / 64) ** 2 + (at[1] / 85) ** 2 + (at[2] / 68) ** 2)
    outwards = np.maximum(radius, 0.3) ** -0.7
    where = np.array([along * outwards / step + size / 2 for along in at])

    def waves(length: float) -> Array:
        band = fft.irfftn(spectrum * np.exp(-(((frequency * length - 1) / 0.2) ** 2)))
        return np.asarray(band / band.std())

    maze = waves(_FOLD_WAVELENGTH_MM)
    slope = np.sqrt(sum(each**2 for each in np.gradient(maze, step)) + 0.01)
    distance = ndimage.map_coordinates(maze / slope, where, np.float32, order=1)
    reach = ndimage.map_coordinates(waves(60), where, np.float32, order=1)
    return distance, np.tanh(reach)
