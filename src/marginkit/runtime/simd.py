"""A vector type for Numba kernels: 32 float32, or 16 float64 or uint16 lanes, kept in registers.

Numba vectorizes simple loops only, and cannot turn a comparison into a bit mask, which an early
exit needs. LLVM lowers these vectors to whatever the processor has. Arithmetic is elementwise,
between vectors or with a scalar; a comparison returns an integer with one bit per lane.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from marginkit.runtime.jit import inline_kernel
from marginkit.runtime.types import Array, Floats

WIDTH_F32 = 32
WIDTH_F64 = 16
Vector = Any
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_define_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


class _VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, WIDTH_F32 if dtype == types.float32 else WIDTH_F64
        super().__init__(f"Vector({dtype})")


class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.count))


register_model(_VectorType)(_VectorModel)


def empty_aligned(*shape: int, dtype: Any = np.float32) -> Floats:
    """Make an empty array that starts on a cache line, so that no load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return np.asarray(buffer[start : start + size].view(dtype).reshape(shape))


def pack_tiles(X: Floats) -> Floats:
    """Return the rows as (n_tiles, n_columns, n_lanes), padding the last tile with the last row."""
    count = WIDTH_F32 if X.dtype == np.float32 else WIDTH_F64
    padded = X.take(np.arange(-(-len(X) // count) * count), axis=0, mode="clip")
    tiles = empty_aligned(len(padded) // count, X.shape[1], count, dtype=X.dtype)
    tiles[:] = padded.reshape(len(tiles), count, -1).transpose(0, 2, 1)
    return tiles


def _get_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    vector = context.get_value_type(_VectorType(signature.args[0].dtype))
    return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [arguments[1]])


def _cast_operand(context: Any, builder: Any, value: Any, from_type: Any, to_type: Any) -> Any:
    if isinstance(from_type, _VectorType):
        return value
    vector = context.get_value_type(to_type)
    number = context.cast(builder, value, from_type, to_type.dtype)
    first = builder.insert_element(vector(ir.Undefined), number, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, to_type.count)(None))


@_define_intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """Read vector number `index` of a C-order array."""

    def generate_code(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, *call), align=4)

    return _VectorType(array.dtype)(array, types.intp), generate_code


@_define_intrinsic
def load_bytes(_: Any, array: Any, index: Any) -> Any:
    """Read run number `index` of 32 elements of a C-order uint8 array, as a float32 vector."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        runs = builder.bitcast(data, ir.VectorType(ir.IntType(8), WIDTH_F32).as_pointer())
        values = builder.load(builder.gep(runs, [arguments[1]]), align=1)
        return builder.uitofp(values, context.get_value_type(signature.return_type))

    return _VectorType(types.float32)(array, types.intp), generate_code


@_define_intrinsic
def store_vector(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write vector number `index` of a C-order array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_vector_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, types.intp, _VectorType(array.dtype)), generate_code


@_define_intrinsic
def broadcast_scalar(_: Any, array: Any, number: Any) -> Any:
    """Make a vector of the array's type with `number` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _cast_operand(context, builder, arguments[1], number, signature.return_type)

    return _VectorType(array.dtype)(array, number), generate_code


@_define_intrinsic
def find_first_lane(_: Any, mask: Any) -> Any:
    """Return the position of a mask's lowest set bit."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), generate_code


@_define_intrinsic
def vector_sqrt(_: Any, vector: Any) -> Any:
    """Return each lane's square root."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.sqrt.v{vector.count}f{vector.dtype.bitwidth}"
        function_type = ir.FunctionType(arguments[0].type, [arguments[0].type])
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, arguments)

    return vector(vector), generate_code


_ROUNDING_CONSTANT = 1.5 * 2**52  # adding this leaves the nearest integer in a float64's low bits
_TAYLOR_COEFFICIENTS = 1 / np.cumprod([1.0, *range(1, 13)])


@_define_intrinsic
def vector_exp(_: Any, vector: Any) -> Any:
    """Raise e to float64 lanes of at most 709, within 1e-15; below -708 gives e**-708."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        float_type, integer_type = arguments[0].type, ir.VectorType(_INT64, WIDTH_F64)

        def make_constant(number: float, value_type: Any = float_type) -> Any:
            return value_type([number] * WIDTH_F64)

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

        x = _make_select(">")(builder, arguments[0], make_constant(-708.0))
        rounded = multiply_add(x, make_constant(1 / np.log(2)), make_constant(_ROUNDING_CONSTANT))
        # Read from the bits: a fast kernel would cancel a subtraction of the constant.
        bits, int32_type = builder.bitcast(rounded, integer_type), ir.VectorType(_INT32, WIDTH_F64)
        powers_of_two = builder.sitofp(builder.trunc(bits, int32_type), float_type)
        for part_of_log2 in (6.93147180369123816490e-01, 1.90821492927058770002e-10):
            x = multiply_add(powers_of_two, make_constant(-part_of_log2), x)
        terms = [make_constant(coefficient) for coefficient in _TAYLOR_COEFFICIENTS]
        while len(terms) > 1:  # Estrin's scheme: short chains keep the multipliers busy
            pairs = zip(terms[::2], terms[1::2], strict=False)
            terms = [multiply_add(b, x, a) for a, b in pairs] + terms[len(terms) // 2 * 2 :]
            x = builder.fmul(x, x)
        series_bits = builder.bitcast(terms[0], integer_type)
        exponent = builder.shl(bits, make_constant(52, integer_type))
        return builder.bitcast(builder.add(series_bits, exponent), float_type)

    return vector(vector), generate_code


def _register_elementwise(function: Any, build: Callable[..., Any], is_mask: bool = False) -> None:
    """Register a Numba function of two vectors, or of a vector and a scalar."""

    def infer_result_type(left: Any, right: Any) -> Any:
        vector_type = next((t for t in (left, right) if isinstance(t, _VectorType)), None)
        return types.int64 if vector_type and is_mask else vector_type

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = next(t for t in signature.args if isinstance(t, _VectorType))
        pairs = zip(arguments, signature.args, strict=True)
        result = build(builder, *(_cast_operand(context, builder, *p, vector_type) for p in pairs))
        mask_type = ir.IntType(vector_type.count)
        return builder.zext(builder.bitcast(result, mask_type), _INT64) if is_mask else result

    type_callable(function)(lambda _: infer_result_type)
    lower_builtin(function, _VectorType, _VectorType)(generate_code)
    lower_builtin(function, _VectorType, types.Number)(generate_code)
    lower_builtin(function, types.Number, _VectorType)(generate_code)


def _make_select(predicate: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(predicate, a, b), a, b)


def _make_arithmetic(name: str) -> Callable[..., Any]:
    """Allow fused multiply-add in float32 only: float64 breaks ties, so it rounds as NumPy does."""
    return lambda builder, a, b: getattr(builder, name)(
        a, b, flags=["contract"] if a.type.count == WIDTH_F32 else []
    )


def _make_bitwise(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b)


def _make_comparison(predicate: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(predicate, a, b)


def vector_min(left: Vector, right: Vector) -> Vector:
    """Return the elementwise minimum."""
    return np.minimum(left, right)


def vector_max(left: Vector, right: Vector) -> Vector:
    """Return the elementwise maximum."""
    return np.maximum(left, right)


def vector_greater(left: Vector, right: Vector) -> Vector:
    """Return 1 in the lanes where `left` is the larger, else 0."""
    return np.greater(left, right) * 1.0


_register_elementwise(vector_min, _make_select("<"))
_register_elementwise(vector_max, _make_select(">"))
_register_elementwise(
    vector_greater, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), a.type)
)
_register_elementwise(operator.add, _make_arithmetic("fadd"))
_register_elementwise(operator.sub, _make_arithmetic("fsub"))
_register_elementwise(operator.mul, _make_arithmetic("fmul"))
_register_elementwise(operator.truediv, _make_arithmetic("fdiv"))
_register_elementwise(operator.and_, _make_bitwise("and_"))
_register_elementwise(operator.or_, _make_bitwise("or_"))
_register_elementwise(operator.xor, _make_bitwise("xor"))
_register_elementwise(operator.lshift, _make_bitwise("shl"))
_register_elementwise(operator.rshift, _make_bitwise("lshr"))
_register_elementwise(operator.lt, _make_comparison("<"), is_mask=True)
_register_elementwise(operator.gt, _make_comparison(">"), is_mask=True)
_register_elementwise(operator.le, _make_comparison("<="), is_mask=True)


@inline_kernel
def compute_tile_distances(tiles: Array, tile: int, X: Array, row: int) -> Vector:
    """Return the squared distances from one row of X to the rows of a tile."""
    total = broadcast_scalar(tiles, 0)
    for column in range(X.shape[1]):
        delta = load_vector(tiles, tile * X.shape[1] + column) - X[row, column]
        total = total + delta * delta
    return total


@inline_kernel
def fill_distances(tiles: Array, tile: int, X: Array, out: Array, start: int, step: int) -> None:
    """Write the squared distances from each row of X to a tile, at every `step`-th vector."""
    n_rows, n_columns = X.shape
    for row in range(0, n_rows, 2):  # two rows at a time keep the multipliers busy
        other_row = row + (row + 1 < n_rows)
        total, other_total = broadcast_scalar(tiles, 0), broadcast_scalar(tiles, 0)
        for column in range(n_columns):
            values = load_vector(tiles, tile * n_columns + column)
            delta, other_delta = values - X[row, column], values - X[other_row, column]
            total, other_total = total + delta * delta, other_total + other_delta * other_delta
        store_vector(out, start + row * step, total)
        store_vector(out, start + other_row * step, other_total)
