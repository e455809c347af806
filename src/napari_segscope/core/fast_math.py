"""An exp and a log for float32 that the compiler can vectorise.

A call to the C library's versions would stop a loop from being vectorised. Each kernel that
uses these says what they save on one core, as measured by `python -m benchmarks kernels.vectors`.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from napari_segscope.core.jit import kernel

f32 = np.float32
# numba supplies an intrinsic's first argument, which the type hints do not know.
_intrinsic: Any = intrinsic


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
    """Return exp(x) to a relative 1e-5. x is clipped to +-80 to avoid 0 and infinity."""
    # With x / ln(2) = whole + t / ln(2), exp(x) is 2**whole times a short Taylor series in t.
    power = min(max(x, f32(-80)), f32(80)) * f32(1.442695041)
    whole = np.floor(power + f32(0.5))
    t = (power - whole) * f32(0.693147181)
    series = f32(1 / 6) + t * (f32(1 / 24) + t * f32(1 / 120))
    series = f32(1) + t * (f32(1) + t * (f32(0.5) + t * series))
    return series * _float_from_bits(np.int32((np.int32(whole) + 127) << 23))


@kernel
def fast_log(x: Any) -> Any:
    """Return the logarithm of a positive, normal float32, to about 1e-5."""
    bits = _bits_from_float(x)
    # 0x3F3504F3 is the bit pattern of 1 / sqrt(2), so the mantissa stays within a factor sqrt(2) of
    # 1. Its logarithm is then 2 * atanh(t), which has a short series.
    exponent = np.int32(bits - 0x3F3504F3) >> 23
    mantissa = _float_from_bits(np.int32(bits - (exponent << 23)))
    t = (mantissa - f32(1)) / (mantissa + f32(1))
    square = t * t
    series = f32(2) + square * (f32(2 / 3) + square * (f32(2 / 5) + square * f32(2 / 7)))
    return t * series + f32(np.int32(exponent)) * f32(0.693147181)
