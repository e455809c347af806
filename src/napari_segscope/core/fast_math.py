"""float32 exp and log that vectorise; the C library's stop a loop from doing so."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from napari_segscope.core.jit import kernel

f32 = np.float32
_intrinsic: Any = intrinsic  # its hints keep the first argument, which numba supplies


@_intrinsic  # type: ignore[untyped-decorator]
def _float_from_bits(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float32))

    return types.float32(types.int32), generate


@_intrinsic  # type: ignore[untyped-decorator]
def _bits_from_float(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.int32))

    return types.int32(types.float32), generate


@kernel
def fast_exp(x: Any) -> Any:
    """The exponential of a float32 to a relative 1e-5. Never 0 or infinite: x is held to +-80."""
    power = min(max(x, f32(-80)), f32(80)) * f32(1.442695041)
    whole = np.floor(power + f32(0.5))
    t = (power - whole) * f32(0.693147181)
    series = f32(1 / 6) + t * (f32(1 / 24) + t * f32(1 / 120))
    series = f32(1) + t * (f32(1) + t * (f32(0.5) + t * series))
    return series * _float_from_bits(np.int32((np.int32(whole) + 127) << 23))


@kernel
def fast_log(x: Any) -> Any:
    """The logarithm of a positive, normal float32, to about 1e-5."""
    bits = _bits_from_float(x)
    exponent = np.int32(bits - 0x3F3504F3) >> 23  # leaves the mantissa within sqrt(2) of 1
    mantissa = _float_from_bits(np.int32(bits - (exponent << 23)))
    t = (mantissa - f32(1)) / (mantissa + f32(1))
    square = t * t
    series = f32(2) + square * (f32(2 / 3) + square * (f32(2 / 5) + square * f32(2 / 7)))
    return t * series + f32(np.int32(exponent)) * f32(0.693147181)
