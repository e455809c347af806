"""Convert sRGB to CIE Lab and Luv, and scale other images to a comparable range."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.core.prepared_image import Block

f32 = np.float32

# This is the XYZ of the D65 white point.
_WHITE = np.array([0.95047, 1.0, 1.08883])
_XYZ_FROM_RGB = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
# These rows convert linear RGB to X, Y and Z relative to the white point.
_X, _Y, _Z = (tuple(row) for row in (_XYZ_FROM_RGB / _WHITE[:, None]).astype(f32))
_WHITE_X = f32(_WHITE[0])
_WHITE_Z = f32(_WHITE[2])
# These are the white point's chromaticities u' and v'.
_WHITE_U, _WHITE_V = (np.array([4, 9]) * _WHITE[:2] / (_WHITE @ [1, 15, 3])).astype(f32)


def _polynomial(function: Callable[[Array], Array], degree: int, low: float) -> tuple[Any, ...]:
    """Return the coefficients of a polynomial that approximates `function` on [low, 1].

    Unlike a call to `pow`, a polynomial can be vectorised.
    """
    fitted = Chebyshev.interpolate(function, degree, domain=[low, 1])
    return tuple(fitted.convert(kind=Polynomial).coef.astype(f32))


# These coefficients approximate the sRGB transfer curve above its linear part.
_GAMMA = _polynomial(lambda value: ((value + 0.055) / 1.055) ** 2.4, 6, 0.04045)
# A cube root is computed as two square roots and then this polynomial for the power 4/3.
_FOUR_THIRDS = _polynomial(lambda root: root ** (4 / 3), 4, 0.008856**0.25)


def lab(block: Block, *, snap: bool = False) -> Array:
    """Return a colour block in CIE Lab, as (channels, Z, Y, X) float32 accurate to 0.05.

    Any other block keeps its channels, scaled so that black and white lie 100 apart as in Lab. With
    `snap` the values are first quantised to 12 bits, so that an 8-bit image gives exactly the same
    numbers in any dtype.
    """
    return _convert(block, _to_lab, snap)


def luv(block: Block, *, snap: bool = False) -> Array:
    """Return a colour block in CIE Luv. Other blocks and `snap` are treated as in `lab`."""
    return _convert(block, _to_luv, snap)


def plain_gain(n_channels: int) -> float:
    """Return the factor by which `lab` and `luv` scale channels that are not colours."""
    return float(100 / np.sqrt(n_channels))


def write_lab(values: Array, colour: bool, out: Array, *, snap: bool = False) -> None:
    """Write the `lab` of (channels, pixels) values to `out`, in the calling thread."""
    _write(values, colour, out, _to_lab, snap)


def _convert(block: Block, from_rgb: Callable[..., None], snap: bool) -> Array:
    converted = np.empty(block.values.shape, f32)
    source, target = (each.reshape(len(each), -1) for each in (block.values, converted))

    def convert_chunk(start: int, stop: int) -> None:
        _write(source[:, start:stop], block.colour, target[:, start:stop], from_rgb, snap)

    run_chunks(convert_chunk, block.inside.size)
    return converted


def _write(
    values: Array, colour: bool, out: Array, from_rgb: Callable[..., None], snap: bool
) -> None:
    """Convert (channels, pixels) values with `from_rgb` if they are colours, or else scale them."""
    if colour:
        from_rgb(*values, *out, snap)
    else:
        for line, converted in zip(values, out, strict=True):
            _scale_channel(line, converted, f32(plain_gain(len(values))), snap)


@kernel
def _quantised(value: Any, snap: bool) -> Any:
    """Round a value down to a multiple of 1/4080 (4080 is 16 * 255) if `snap` is true."""
    # Times 4080, an 8-bit level is a whole number or at least 1/255 below one. Adding half of that
    # gap keeps rounding errors from changing the floor.
    return np.floor(value * f32(4080) + f32(0.5 / 255)) * f32(1 / 4080) if snap else value


@kernel
def _linear_rgb(given: Any, snap: bool) -> Any:
    """Undo the sRGB transfer curve."""
    c = _GAMMA
    value = _quantised(given, snap)
    high = c[3] + value * (c[4] + value * (c[5] + value * c[6]))
    curve = c[0] + value * (c[1] + value * (c[2] + value * high))
    return curve if value > f32(0.04045) else value * f32(1 / 12.92)


@kernel
def _relative_xyz(red: Any, green: Any, blue: Any, snap: bool) -> tuple[Any, Any, Any]:
    """Convert an sRGB colour to XYZ, divided by the white point."""
    r = _linear_rgb(red, snap)
    g = _linear_rgb(green, snap)
    b = _linear_rgb(blue, snap)
    x = _X[0] * r + _X[1] * g + _X[2] * b
    y = _Y[0] * r + _Y[1] * g + _Y[2] * b
    return x, y, _Z[0] * r + _Z[1] * g + _Z[2] * b


@kernel
def _cube_root(value: Any) -> Any:
    """Return the cube root, with the linear part that CIE defines near black."""
    c = _FOUR_THIRDS
    root = np.sqrt(np.sqrt(value))
    curve = c[0] + root * (c[1] + root * (c[2] + root * (c[3] + root * c[4])))
    return curve if value > f32(0.008856) else f32(7.787) * value + f32(16 / 116)


@kernel
def _scale_channel(values: Array, out: Array, gain: np.float32, snap: bool) -> None:
    for i in range(len(values)):
        out[i] = _quantised(values[i], snap) * gain


@kernel
def _to_lab(
    red: Array, green: Array, blue: Array, light: Array, a: Array, b: Array, snap: bool
) -> None:
    for i in range(len(red)):
        x, y, z = _relative_xyz(red[i], green[i], blue[i], snap)
        level = _cube_root(y)
        light[i] = f32(116) * level - f32(16)
        a[i] = f32(500) * (_cube_root(x) - level)
        b[i] = f32(200) * (level - _cube_root(z))


@kernel
def _to_luv(
    red: Array, green: Array, blue: Array, light: Array, u: Array, v: Array, snap: bool
) -> None:
    for i in range(len(red)):
        x, y, z = _relative_xyz(red[i], green[i], blue[i], snap)
        lightness = f32(116) * _cube_root(y) - f32(16)
        inverse_total = f32(1) / (_WHITE_X * x + f32(15) * y + f32(3) * _WHITE_Z * z + f32(1e-12))
        light[i] = lightness
        u[i] = f32(13) * lightness * (f32(4) * _WHITE_X * x * inverse_total - _WHITE_U)
        v[i] = f32(13) * lightness * (f32(9) * y * inverse_total - _WHITE_V)
