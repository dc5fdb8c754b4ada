"""A SIMD vector type for numba, with arithmetic operators, loads and stores.

It lowers to LLVM's portable vectors, which become AVX-512, AVX2, SSE or NEON instructions.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from sentiment_search.engines.cpu.compiler import Function, inlined

Pointer = Any
"""The address of a float32, inside a kernel."""
Vector = Any
"""`LANES` float32 values, inside a kernel."""

LANES = 16  # floats per vector: one cache line, one AVX-512 register or two AVX2 registers
IR_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FLUSH_THRESHOLD = 1e-20


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="SentimentSearchVector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, IR_VECTOR)


_VECTOR, _POINTER = _VectorType(), types.CPointer(types.float32)


def emit_splat(builder: Any, scalar: Any) -> Any:
    """Emit a vector that holds `scalar` in every lane."""
    first_lane = builder.insert_element(IR_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    zero_indices = ir.VectorType(ir.IntType(32), LANES)(None)
    return builder.shuffle_vector(first_lane, first_lane, zero_indices)


def emit_address(builder: Any, pointer: Any, offset: Any) -> Any:
    """Emit the address of the vector that starts `offset` floats after `pointer`."""
    return builder.bitcast(builder.gep(pointer, [offset]), IR_VECTOR.as_pointer())


def emit_prefetch(builder: Any, pointer: Any, cache_level: int) -> None:
    """Emit a prefetch of the cache line at `pointer` into `cache_level` 1, 2 or 3."""
    int32 = ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [pointer, int32(0), int32(4 - cache_level), int32(1)])


@contextlib.contextmanager
def emit_loop(builder: Any, count: Any) -> Iterator[Any]:
    """Emit a loop over `range(count)` that LLVM does not unroll, and yield its index."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        latch = builder.block
    # LLVM requires a loop's metadata node to have itself as its first operand.
    identifier = ir.MDValue(builder.module, [], str(len(builder.module.metadata)))
    identifier.operands = (identifier, builder.module.add_metadata(["llvm.loop.unroll.disable"]))
    latch.terminator.set_metadata("llvm.loop", identifier)


def _emit_vectors(context: Any, builder: Any, numba_types: Any, values: Any) -> list[Any]:
    """Emit each of `values` as a vector; a scalar is broadcast to every lane."""
    return [
        value
        if numba_type == _VECTOR
        else emit_splat(builder, context.cast(builder, value, numba_type, types.float32))
        for numba_type, value in zip(numba_types, values, strict=True)
    ]


def _define_intrinsic(signature: Any) -> Callable[[Function], Any]:
    """Return a decorator that makes `emit(builder, *operands)` an intrinsic of `signature`.

    Kernels call the intrinsic with the operands only.
    """

    def decorate(emit: Function) -> Any:
        def lower(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return emit(builder, *values)

        return intrinsic(functools.wraps(emit)(lambda *_: (signature, lower)))

    return decorate


def _define_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = _emit_vectors(context, builder, signature.args, values)
        return getattr(builder, instruction)(left, right, flags=("contract",))

    type_callable(function)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    for numba_types in ((_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR)):
        lower_builtin(function, *numba_types)(lower)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _define_select(comparison: str) -> Any:
    """Define `select(a, b, if_true, if_false)`, which applies `comparison` in each lane."""

    @intrinsic
    def select(_: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            left, right, *options = _emit_vectors(context, builder, signature.args, values)
            return builder.select(builder.fcmp_ordered(comparison, left, right), *options)

        return _VECTOR(a, b, if_true, if_false), emit

    return select


def _define_unary(name: str) -> Any:
    """Define a function of one vector that calls LLVM's intrinsic `name`."""

    @_define_intrinsic(_VECTOR(_VECTOR))
    def apply(builder: Any, vector: Any) -> Any:
        function_type, symbol = ir.FunctionType(IR_VECTOR, [IR_VECTOR]), f"llvm.{name}.v{LANES}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        return builder.call(function, [vector])

    return apply


select_less = _define_select("<")
select_equal = _define_select("==")
absolute = _define_unary("fabs")
sqrt = _define_unary("sqrt")


@intrinsic
def get_pointer(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return the address of `matrix[row, column]`, without a bounds check."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        row_bytes = builder.mul(builder.extract_value(array.strides, 0), values[1])
        start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [row_bytes])
        return builder.gep(builder.bitcast(start, array.data.type), [values[2]])

    return _POINTER(matrix, types.intp, types.intp), emit


@intrinsic
def get_row_stride(_: Any, matrix: Any) -> Any:
    """Return the distance between the rows of `matrix`, in floats."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        row_bytes = builder.extract_value(array.strides, 0)
        return builder.ashr(row_bytes, row_bytes.type(2))

    return types.intp(matrix), emit


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """Return a vector that holds `number` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_vectors(context, builder, signature.args, values)[0]

    return _VECTOR(number), emit


@_define_intrinsic(types.float32(_VECTOR))
def sum_lanes(builder: Any, vector: Any) -> Any:
    """Add the lanes of `vector` in order."""
    lanes = [builder.extract_element(vector, ir.IntType(32)(i)) for i in range(LANES)]
    return functools.reduce(builder.fadd, lanes)


@_define_intrinsic(_VECTOR(_VECTOR, types.intp))
def mask_lanes(builder: Any, vector: Any, lane_count: Any) -> Any:
    """Zero all but the first `lane_count` lanes of `vector`."""
    limit = emit_splat(builder, builder.sitofp(lane_count, ir.FloatType()))
    mask = builder.fcmp_ordered("<", IR_VECTOR([float(lane) for lane in range(LANES)]), limit)
    return builder.select(mask, vector, IR_VECTOR(None))


@_define_intrinsic(_POINTER(_POINTER, types.intp))
def offset_pointer(builder: Any, pointer: Any, offset: Any) -> Any:
    """Return the address `offset` floats after `pointer`."""
    return builder.gep(pointer, [offset])


@_define_intrinsic(_VECTOR(_POINTER, types.intp))
def load(builder: Any, pointer: Any, offset: Any) -> Any:
    """Read the vector that starts `offset` floats after `pointer`."""
    return builder.load(emit_address(builder, pointer, offset), align=4)


@intrinsic
def store(_: Any, pointer: Any, offset: Any, value: Any) -> Any:
    """Write a vector, or a scalar in every lane, `offset` floats after `pointer`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        [vector] = _emit_vectors(context, builder, signature.args[2:], values[2:])
        builder.store(vector, emit_address(builder, *values[:2]), align=4)

    return types.void(pointer, types.intp, value), emit


@_define_intrinsic(types.void(_POINTER, types.intp))
def prefetch(builder: Any, pointer: Any, offset: Any) -> None:
    """Prefetch the vector `offset` floats after `pointer`. An invalid address does not fault."""
    emit_prefetch(builder, builder.gep(pointer, [offset]), cache_level=1)


@inlined
def accumulate_vector(pointer: Pointer, offset: int, value: Vector) -> None:
    """Add `value` to the vector that starts `offset` floats after `pointer`."""
    store(pointer, offset, load(pointer, offset) + value)


@inlined
def flush_to_zero(x: Vector) -> Vector:
    """Zero the lanes of `x` whose magnitude is below `_FLUSH_THRESHOLD`: subnormals are slow."""
    return select_less(absolute(x), _FLUSH_THRESHOLD, 0.0, x)


def _define_scaled_tanh(scale: float) -> Any:
    """Define `scale * tanh(scale * x)`: a rational minimax fit, within float32 rounding.

    The scale is folded into the coefficients. NaN propagates.
    """
    limit = 9.0 / scale
    numerator = (1.0, 0.133839804, 3.4989962e-3, 2.06612647e-5, 1.3419825e-8)
    denominator = (1.0, 0.467173019, 2.58902068e-2, 3.29103858e-4, 7.8047306e-7)
    p0, p1, p2, p3, p4 = (p * scale ** (2 * k + 2) for k, p in enumerate(numerator))
    q0, q1, q2, q3, q4 = (q * scale ** (2 * k) for k, q in enumerate(denominator))

    @inlined
    def scaled_tanh(x: Vector) -> Vector:
        x = select_less(limit, x, limit, x)
        x = select_less(x, -limit, -limit, x)
        s = x * x
        p = (((p4 * s + p3) * s + p2) * s + p1) * s + p0
        q = (((q4 * s + q3) * s + q2) * s + q1) * s + q0
        return x * p / q

    return scaled_tanh


tanh, _centered_sigmoid = _define_scaled_tanh(1.0), _define_scaled_tanh(0.5)


@inlined
def sigmoid(x: Vector) -> Vector:
    """Return the logistic function of `x`."""
    return _centered_sigmoid(x) + 0.5
