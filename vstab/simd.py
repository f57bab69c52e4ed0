"""A numba vector type of 16 float32 lanes, its intrinsics, and the decorators that compile kernels.

The pixel kernels process runs of 8 or 16 pixels, too short for LLVM's loop vectoriser. The intrinsics emit
portable LLVM vector instructions: one AVX-512 register, two of AVX2 or four of NEON. Loads and stores
assume contiguous rows. Like numba's own indexing, they are bounds-checked only with NUMBA_BOUNDSCHECK=1.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from vstab.kernel_cache import create_cache

LANES = 16
HALF_LANES = LANES // 2


def kernel(target: Any = None, **options: Any) -> Any:
    """Decorate a function that Python calls, to compile it and cache the result on disk.

    `@kernel(signatures)` compiles a list of signatures at once and accepts no others. `options` go to numba.
    """

    def compile_function(function: Callable[..., Any], signatures: list[Any] | None = None) -> Any:
        dispatcher = numba.njit(nogil=True, fastmath=True, error_model="numpy", **options)(function)
        dispatcher._cache = create_cache(function)
        if signatures:
            for signature in signatures:
                dispatcher.compile(signature)
            dispatcher.disable_compile()
        return dispatcher

    return compile_function(target) if callable(target) else partial(compile_function, signatures=target)


inlined: Any = partial(numba.njit, forceinline=True, _nrt=False, fastmath=True, error_model="numpy")
"""Decorator for a function that only kernels call. It cannot allocate, so it skips reference counting."""

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT32 = ir.IntType(32)
_FAST_MATH = ("fast",)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _emit_shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(order))(list(order)))


def _emit_broadcast(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _lanes:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_VECTOR(None), scalar, _INT32(0))
    return _emit_shuffle(builder, first, first, [0] * LANES)


def _emit_pointers(
    context: Any, builder: Any, signature: Any, arguments: Any, row_count: int, *, is_accessed: bool = True
) -> list[Any]:
    """Return pointers to `LANES // row_count` elements per row. `arguments` is (array, *rows, column)."""
    numba_type = signature.args[0]
    array = context.make_array(numba_type)(context, builder, arguments[0])
    *rows, column = (
        context.cast(builder, arguments[n], signature.args[n], types.intp) for n in range(1, row_count + 2)
    )
    if is_accessed and context.enable_boundscheck:
        height, width = cgutils.unpack_tuple(builder, array.shape, 2)
        last_column = builder.add(column, column.type(LANES // row_count - 1))
        for index, size in [*((row, height) for row in rows), (column, width), (last_column, width)]:
            cgutils.do_boundscheck(context, builder, index, size)
    row_bytes = builder.extract_value(array.strides, 0)
    starts = [cgutils.pointer_add(builder, array.data, builder.mul(row, row_bytes)) for row in rows]
    vector = ir.VectorType(context.get_data_type(numba_type.dtype), LANES // row_count)
    return [builder.bitcast(builder.gep(start, [column]), vector.as_pointer()) for start in starts]


def _emit_load(row_count: int, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointers = _emit_pointers(context, builder, signature, arguments, row_count)
    parts = [builder.load(pointer, align=1) for pointer in pointers]
    values = _emit_shuffle(builder, parts[0], parts[-1], range(LANES))
    return values if signature.args[0].dtype == types.float32 else builder.uitofp(values, _VECTOR)


def _emit_store(row_count: int, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    values, dtype, width = arguments[-1], signature.args[0].dtype, LANES // row_count
    if dtype != types.float32:
        values = builder.fptoui(values, ir.VectorType(context.get_data_type(dtype), LANES))
    for index, pointer in enumerate(_emit_pointers(context, builder, signature, arguments, row_count)):
        lanes = range(index * width, (index + 1) * width)
        builder.store(_emit_shuffle(builder, values, values, lanes), pointer, align=1)


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Return `array[row, column : column + 16]` of a float32 or unsigned integer array."""
    return _lanes(array, row, column), partial(_emit_load, 1)


@intrinsic
def load_halves(_: Any, array: Any, row: Any, other_row: Any, column: Any) -> Any:
    """Return 8 elements of `row`, then 8 of `other_row`, both starting at `column`."""
    return _lanes(array, row, other_row, column), partial(_emit_load, 2)


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, values: Any) -> Any:
    """Write `values` where `load` reads. For an integer array they must be in range, and are rounded down."""
    return types.void(array, row, column, values), partial(_emit_store, 1)


@intrinsic
def store_halves(_: Any, array: Any, row: Any, other_row: Any, column: Any, values: Any) -> Any:
    return types.void(array, row, other_row, column, values), partial(_emit_store, 2)


@intrinsic
def prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Prefetch `array[row, column]` into the CPU cache. The index may be out of bounds."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (pointer,) = _emit_pointers(context, builder, signature, arguments, 1, is_accessed=False)
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        llvm_type = ir.FunctionType(ir.VoidType(), [address.type, *[_INT32] * 3])
        function = cgutils.get_or_insert_function(builder.module, llvm_type, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, row, column), emit_code


@intrinsic
def view_address(_: Any, address: Any, row_bytes: Any, template: Any) -> Any:
    """Return the memory at `address` as a 2-D array like `template`. The caller keeps that memory alive."""
    numba_type = template.copy(layout="A")

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(numba_type)(context, builder, arguments[2])
        array.data = builder.inttoptr(arguments[0], array.data.type)
        array.strides = builder.insert_value(array.strides, arguments[1], 0)
        array.meminfo, array.parent = array.meminfo.type(None), array.parent.type(None)
        return array._getvalue()

    return numba_type(types.intp, types.intp, template), emit_code


def _create_constant(values: list[int]) -> Any:
    return intrinsic(lambda _: (_lanes(), lambda *_: _VECTOR(list(map(float, values)))))


iota = _create_constant(list(range(LANES)))
"""0, 1, ..., 15."""
get_half_columns = _create_constant(list(range(HALF_LANES)) * 2)
get_half_rows = _create_constant([0] * HALF_LANES + [1] * HALF_LANES)
"""The row (0 or 1) of each lane of `load_halves`. `get_half_columns` is its column (0 to 7, twice)."""


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return _lanes(value), lambda context, builder, _, args: _emit_broadcast(context, builder, args[0], value)


def _create_reduction(name: str, *start: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        llvm_type = ir.FunctionType(ir.FloatType(), [*(value.type for value in start), _VECTOR])
        symbol = f"llvm.vector.reduce.{name}.v{LANES}f32"
        function = cgutils.get_or_insert_function(builder.module, llvm_type, symbol)
        return builder.call(function, [*start, arguments[0]], fastmath=_FAST_MATH)

    return intrinsic(lambda _, values: (types.float32(values), emit_code))


reduce_sum, reduce_min = _create_reduction("fadd", ir.FloatType()(0)), _create_reduction("fmin")


@intrinsic
def mask_positive(_: Any, values: Any) -> Any:
    """Return an integer whose bit n is set if lane n of `values` is above 0."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_ordered(">", arguments[0], _VECTOR(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), context.get_value_type(types.intp))

    return types.intp(values), emit_code


@intrinsic
def find_lowest_bit(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of `bits`."""
    return types.intp(types.intp), lambda _, builder, __, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def select_positive(_: Any, condition: Any, values: Any, fallback: Any) -> Any:
    """Return `values` in the lanes where `condition` is above 0, and `fallback` in the others."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        condition, values, fallback = (_emit_broadcast(context, builder, *pair) for pair in pairs)
        return builder.select(builder.fcmp_ordered(">", condition, _VECTOR(None)), values, fallback)

    return _lanes(condition, values, fallback), emit_code


def _create_operation(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """Return an intrinsic that applies `emit` to two arguments, either of which may be a scalar."""

    @intrinsic
    def apply_operation(_: Any, left: Any, right: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return emit(builder, *(_emit_broadcast(context, builder, *pair) for pair in pairs))

        return _lanes(left, right), emit_code

    return apply_operation


def _overload_operators(symbols: tuple[Any, ...], instruction: str) -> None:
    operation = _create_operation(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FAST_MATH))
    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if _lanes in (a, b) else None)


_overload_operators((operator.add, operator.iadd), "fadd")
_overload_operators((operator.sub, operator.isub), "fsub")
_overload_operators((operator.mul, operator.imul), "fmul")
_overload_operators((operator.truediv,), "fdiv")
minimum = _create_operation(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _create_operation(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
