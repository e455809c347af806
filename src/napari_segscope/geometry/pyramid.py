"""An image pyramid for registration, with trilinear interpolation of values and gradients.

Every image here has three axes; in a 2D image the first has length 1. Points are measured from the
centre of the image, along orthogonal axes that the fixed and the moving image share.
"""

import math
from functools import cached_property

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.resizing import resize

# A thin stack keeps this many slices at every level, so that it still has a depth.
MIN_LENGTH = 4
# Each level is blurred by this many of its pixels, so that differences between neighbours give a
# smooth gradient. Chosen by hand.
BLUR_SIGMA = 0.7
# A pixel counts as an edge if its gradient is this many times the median gradient. Chosen by hand.
EDGE_FACTOR = 4
# The edge threshold is kept between these multiples of the root mean square gradient.
EDGE_LIMITS = np.array([0.6, 2.0])
# The gradient at which an edge begins is judged from this many random points.
EDGE_POINTS = 4096


class Level:
    """One level of a pyramid: intensities within [0, 1], with pixels about `pixel_size` wide."""

    def __init__(self, values: Array, sides: Array, pixel_size: float) -> None:
        """Resize and blur `values`. The columns of the 3 x 3 `sides` span the whole image."""
        lengths = np.rint(np.linalg.norm(sides, axis=0) / pixel_size).astype(int)
        shape = np.minimum(np.maximum(lengths, MIN_LENGTH), values.shape)
        self.pixel_size = pixel_size
        self.unblurred = resize(values, shape.tolist())
        self.n_axes = 2 if shape[0] == 1 else 3
        self.sides = sides
        self.steps = np.linalg.norm(sides, axis=0) / shape

        steps = tuple(self.steps[-self.n_axes :].tolist())
        self.values = gaussian_blur(self.unblurred.copy(), steps, BLUR_SIGMA * pixel_size)
        self.values -= self.values.min()
        self.values /= self.values.max() or 1

        # This affine converts a point to its pixel index.
        self.to_index = np.eye(4)
        self.to_index[:3, :3] = np.linalg.inv(sides / shape)
        self.to_index[:3, 3] = (shape - 1) / 2

    def random_points(self, count: int) -> Array:
        """Return (count, 3) random points within the image. Every call gives the same points."""
        indices = np.random.default_rng(0).random((count, 3)) * np.subtract(self.values.shape, 1)
        # Points that are sorted by row are interpolated faster, since they hit the processor's
        # cache.
        rows = np.floor(indices[:, 0]) * self.values.shape[1] + indices[:, 1]
        centred = indices[np.argsort(rows)] - self.to_index[:3, 3]
        return np.asarray(centred @ np.linalg.inv(self.to_index[:3, :3]).T)

    @cached_property
    def edge_slope(self) -> float:
        """The gradient magnitude above which a pixel is more likely an edge than noise."""
        _, gradients = self.read(self.random_points(EDGE_POINTS), np.eye(4))
        slopes = np.linalg.norm(gradients, axis=0)
        rms = math.sqrt(np.square(slopes).mean()) or 1.0
        # The median measures the noise only if most of the image is background, so it is clipped.
        return float(np.clip(EDGE_FACTOR * np.median(slopes), *(EDGE_LIMITS * rms)))

    def read(self, points: Array, transform: Array) -> tuple[Array, Array]:
        """Return the values at the transformed points, and their (3, points) gradients.

        The gradients are along the axes of the untransformed points. Outside the image, the value
        is -1 and the gradient is 0.
        """
        values = np.full(len(points), -1, np.float32)
        gradients = np.zeros((3, len(points)), np.float32)
        _interpolate(self.values, self.to_index @ transform, points, values, gradients)
        return values, gradients


class Pyramid:
    """One image at several resolutions, each computed when it is first needed."""

    def __init__(self, values: Array, steps: Array) -> None:
        """Keep `values`. Each column of the 3 x 3 `steps` leads to the next pixel on an axis."""
        self.n_axes = 2 if len(values) == 1 else 3
        self.sides = steps * values.shape
        self.finest_step = float(np.linalg.norm(steps, axis=0)[-self.n_axes :].min())
        self._values = values
        self._levels: dict[float, Level] = {}

    @property
    def width(self) -> float:
        """The side of a square or cube that has the area or volume of the image."""
        return math.pow(abs(np.linalg.det(self.sides)), 1 / self.n_axes)

    @property
    def length(self) -> float:
        """The length of the image's longest side."""
        return float(np.linalg.norm(self.sides, axis=0).max())

    def level(self, pixel_size: float) -> Level:
        """Return the level with this pixel size, computed from the nearest finer level."""
        if pixel_size not in self._levels:
            finer = [size for size in self._levels if size < pixel_size]
            source = self._levels[max(finer)].unblurred if finer else self._values
            self._levels[pixel_size] = Level(source, self.sides, pixel_size)
        return self._levels[pixel_size]


@kernel
def _neighbours(index: float, length: int) -> tuple[np.uint64, np.uint64, float]:
    """Return the two pixels around a fractional index, and its distance from the first of them."""
    low = max(min(int(index), length - 2), 0)
    return np.uint64(low), np.uint64(min(low + 1, length - 1)), index - low


@kernel
def _interpolate(
    image: Array, to_index: Array, points: Array, values: Array, gradients: Array
) -> None:
    """Interpolate the image trilinearly at each point, and write the values and gradients."""
    depth, height, width = image.shape
    for n in range(len(points)):
        z = points[n, 0]
        y = points[n, 1]
        x = points[n, 2]
        i = to_index[0, 0] * z + to_index[0, 1] * y + to_index[0, 2] * x + to_index[0, 3]
        j = to_index[1, 0] * z + to_index[1, 1] * y + to_index[1, 2] * x + to_index[1, 3]
        k = to_index[2, 0] * z + to_index[2, 1] * y + to_index[2, 2] * x + to_index[2, 3]
        if min(i, j, k, depth - 1 - i, height - 1 - j, width - 1 - k) < -1e-6:
            continue
        i0, i1, di = _neighbours(i, depth)
        j0, j1, dj = _neighbours(j, height)
        k0, k1, dk = _neighbours(k, width)

        rise00 = image[i0, j0, k1] - image[i0, j0, k0]
        rise01 = image[i0, j1, k1] - image[i0, j1, k0]
        rise10 = image[i1, j0, k1] - image[i1, j0, k0]
        rise11 = image[i1, j1, k1] - image[i1, j1, k0]
        row00 = image[i0, j0, k0] + dk * rise00
        row01 = image[i0, j1, k0] + dk * rise01
        row10 = image[i1, j0, k0] + dk * rise10
        row11 = image[i1, j1, k0] + dk * rise11
        plane0 = _lerp(row00, row01, dj)
        plane1 = _lerp(row10, row11, dj)

        along_i = plane1 - plane0
        along_j = _lerp(row01 - row00, row11 - row10, di)
        along_k = _lerp(_lerp(rise00, rise01, dj), _lerp(rise10, rise11, dj), di)
        values[n] = max(_lerp(plane0, plane1, di), 0.0)
        for axis in range(3):
            gradients[axis, n] = (
                along_i * to_index[0, axis]
                + along_j * to_index[1, axis]
                + along_k * to_index[2, axis]
            )


@kernel
def _lerp(first: float, second: float, fraction: float) -> float:
    """Interpolate linearly between two values."""
    return first + fraction * (second - first)
