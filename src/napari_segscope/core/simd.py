"""Explicit vectors of 16 float32 "lanes", for loops that LLVM does not vectorise by itself.

Inside a kernel, lanes add, subtract, multiply and divide like numbers, and mix with plain ones.
LLVM maps them onto whatever vector registers the processor has. Arrays are C-contiguous float32
(planes, length); the caller leaves room for `WIDTH` values at every place that it touches.

Use lanes only where they save 0.1 s on a large input. Each kernel that uses them says what they
save on one core against a plain loop, as measured by `python -m benchmarks kernels.vectors`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from napari_segscope.core.jit import inline
from napari_segscope.core.parameters import Array

WIDTH = 16

# Kernels call an intrinsic without its first parameter, which no type checker could know.
intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic

_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(_INT, WIDTH)
_FLAGS = ("contract", "nsz")


def zero_planes(count: int, length: int = WIDTH) -> Array:
    """Return (count, length) float32 zeros that start on a cache line, where loads are fastest."""
    spare = np.zeros(count * length + WIDTH, np.float32)
    skip = -spare.ctypes.data // spare.itemsize % WIDTH
    return spare[skip : skip + count * length].reshape(count, length)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _repeat(builder: Any, value: Any) -> Any:
    blank = ir.VectorType(value.type, WIDTH)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(blank, value, _INT(0)), blank, _INTS(None))


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    return _repeat(builder, context.cast(builder, value, kind, types.float32))


def _lanewise(build: Callable[..., Any]) -> Callable[..., Any]:
    """Lower `build(builder, *vectors)`, with plain numbers repeated in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return build(builder, *(_as_lanes(context, builder, *pair) for pair in pairs))

    return generate


def _define_operator(instruction: str, *operators: Callable[..., Any]) -> None:
    generate = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FLAGS))
    for each in operators:
        type_callable(each)(lambda _: lambda a, b: _LANES if _LANES in (a, b) else None)
        for kinds in (_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES):
            lower_builtin(each, *kinds)(generate)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: Any) -> Any:
    """Return the address of `array[index]`. With bounds checking on, `count` values must fit."""
    view = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        length = cgutils.unpack_tuple(builder, view.shape)[-1]
        last = builder.add(index[-1], builder.sub(count, count.type(1)))
        cgutils.do_boundscheck(context, builder, last, length)
    return cgutils.get_item_pointer(
        context, builder, kind, view, index, boundscheck=context.enable_boundscheck
    )


def _lanes_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, *index = arguments[:3]
    address = _address(context, builder, signature.args[0], array, index, index[0].type(WIDTH))
    return builder.bitcast(address, _FLOATS.as_pointer())


def _is_planes(kind: Any) -> bool:
    return bool(kind.dtype == types.float32 and kind.ndim == 2 and kind.layout == "C")


@intrinsic
def load(_: Any, planes: Any, plane: Any, at: Any) -> Any:
    """Return `planes[plane, at : at + WIDTH]`."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_lanes_address(context, builder, *call), align=4)

    return (_LANES(planes, types.intp, types.intp), generate) if _is_planes(planes) else None


@intrinsic
def store(_: Any, planes: Any, plane: Any, at: Any, lanes: Any) -> Any:
    """Set `planes[plane, at : at + WIDTH] = lanes`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _lanes_address(context, builder, signature, arguments), align=4)

    signature = types.void(planes, types.intp, types.intp, _LANES)
    return (signature, generate) if _is_planes(planes) else None


@intrinsic
def store_first(_: Any, planes: Any, plane: Any, at: Any, lanes: Any, count: Any) -> Any:
    """Store only the first `count` lanes, and leave the memory after them untouched."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        chosen = builder.icmp_signed("<", _INTS(list(range(WIDTH))), _repeat(builder, arguments[4]))
        address = _lanes_address(context, builder, signature, arguments)
        name = f"llvm.masked.store.v{WIDTH}f32.p0"
        _call(builder, name, ir.VoidType(), [arguments[3], address, _INT(4), chosen])

    signature = types.void(planes, types.intp, types.intp, _LANES, types.int32)
    return (signature, generate) if _is_planes(planes) else None


@intrinsic
def gather(_: Any, planes: Any, plane: Any, places: Any, at: Any) -> Any:
    """Return `planes[plane, places[at : at + WIDTH]]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, row, indices, first = arguments
        one = first.type(1)
        lanes = _FLOATS(ir.Undefined)
        for lane in range(WIDTH):
            index = [builder.add(first, first.type(lane))]
            place = builder.load(_address(context, builder, places, indices, index, one))
            index = [row, context.cast(builder, place, places.dtype, types.intp)]
            value = builder.load(_address(context, builder, planes, table, index, one))
            lanes = builder.insert_element(lanes, value, _INT(lane))
        return lanes

    signature = _LANES(planes, types.intp, places, types.intp)
    return (signature, generate) if _is_planes(planes) else None


def _call(builder: Any, name: str, returns: Any, operands: list[Any], **options: Any) -> Any:
    kind = ir.FunctionType(returns, [each.type for each in operands])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, operands, **options)


@intrinsic
def repeat(_: Any, value: Any) -> Any:
    """Return one number in every lane."""
    return _LANES(value), _lanewise(lambda _, lanes: lanes)


@intrinsic
def _ramp(_: Any) -> Any:
    return _LANES(), lambda *_: _FLOATS([float(lane) for lane in range(WIDTH)])


@inline
def ramp() -> Any:
    """Return 0, 1, 2 and so on in the lanes.

    Importing this compiled function also makes the importer's cached kernels depend on this file.
    Importing an intrinsic does not.
    """
    return _ramp()


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then if a < b else otherwise`, lane by lane."""

    def build(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _LANES(a, b, then, otherwise), _lanewise(build)


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """Return the sum of the lanes."""

    def build(builder: Any, lanes: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{WIDTH}f32"
        zero = ir.FloatType()(-0.0)
        return _call(builder, name, zero.type, [zero, lanes], fastmath=("reassoc",))

    return types.float32(lanes), _lanewise(build)


@intrinsic
def _power_of_two(_: Any, exponent: Any) -> Any:
    def build(builder: Any, power: Any) -> Any:
        def number(value: float) -> Any:
            return _FLOATS([ir.FloatType()(value)] * WIDTH)

        rounded = _call(builder, f"llvm.rint.v{WIDTH}f32", _FLOATS, [power])
        rest = builder.fsub(power, rounded)
        # This polynomial approximates 2**rest between -0.5 and 0.5.
        series = number(0.00967077)
        for coefficient in 0.05587551, 0.24022117, 0.69312726, 1.0:
            product = builder.fmul(series, rest, flags=_FLAGS)
            series = builder.fadd(product, number(coefficient), flags=_FLAGS)
        # A whole power of two is built from the exponent bits of a float32.
        biased = builder.add(builder.fptosi(rounded, _INTS), _INTS([127] * WIDTH))
        whole = builder.shl(biased, _INTS([23] * WIDTH))
        return builder.fmul(series, builder.bitcast(whole, _FLOATS))

    return _LANES(exponent), _lanewise(build)


@inline
def decay(x: Any) -> Any:
    """Return exp(-x) for x >= 0, to a relative 1e-5. x is capped at 50 to avoid underflow."""
    return _power_of_two(if_less(x, 50, x, 50) * -1.442695041)
