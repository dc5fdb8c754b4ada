"""SIMD operations on rows of C-contiguous float32 matrices, for numba kernels.

The order of every sum is fixed and no multiply-add is fused, so results do not depend on the
CPU's instruction set. Row lengths must be multiples of `BLOCK_SIZE`; indices are not checked.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK_SIZE = 128
_BLOCK = ir.VectorType(ir.FloatType(), BLOCK_SIZE)


def _emit_row_pointer(context: Any, builder: Any, matrix_type: Any, matrix: Any, row: Any) -> Any:
    """Emit a pointer to the first block of `matrix[row]`, and the block count per row."""
    array = context.make_array(matrix_type)(context, builder, matrix)
    length = builder.extract_value(array.shape, 1)
    start = builder.gep(array.data, [builder.mul(row, length)])
    block_count = builder.udiv(length, length.type(BLOCK_SIZE))
    return builder.bitcast(start, _BLOCK.as_pointer()), block_count


def _emit_shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


@intrinsic
def dot_rows(_: Any, left: Any, left_row: Any, right: Any, right_row: Any) -> Any:
    """Return the dot product of `left[left_row]` and `right[right_row]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, block_count = _emit_row_pointer(context, builder, signature.args[0], *values[:2])
        second, _ = _emit_row_pointer(context, builder, signature.args[2], *values[2:])
        total = cgutils.alloca_once_value(builder, ir.FloatType()(0))
        with cgutils.for_range(builder, block_count) as loop:
            blocks = (builder.load(builder.gep(p, [loop.index]), align=4) for p in (first, second))
            terms = builder.fmul(*blocks)
            while (count := terms.type.count) > 1:  # pairwise summation
                select = functools.partial(_emit_shuffle, builder, terms)
                lanes = list(range(count))
                terms = builder.fadd(select(lanes[: count // 2]), select(lanes[count // 2 :]))
            block_sum = builder.extract_element(terms, ir.IntType(32)(0))
            builder.store(builder.fadd(builder.load(total), block_sum), total)
        return builder.load(total)

    return types.float32(left, types.intp, right, types.intp), emit


@intrinsic
def add_scaled_row(
    _: Any, target: Any, target_row: Any, source: Any, source_row: Any, scale: Any
) -> Any:
    """Compute `target[target_row] += scale * source[source_row]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        sums, block_count = _emit_row_pointer(context, builder, signature.args[0], *values[:2])
        terms, _ = _emit_row_pointer(context, builder, signature.args[2], *values[2:4])
        first_lane = builder.insert_element(_BLOCK(ir.Undefined), values[4], ir.IntType(32)(0))
        scales = _emit_shuffle(builder, first_lane, [0] * BLOCK_SIZE)
        with cgutils.for_range(builder, block_count) as loop:
            address = builder.gep(sums, [loop.index])
            term = builder.fmul(scales, builder.load(builder.gep(terms, [loop.index]), align=4))
            builder.store(builder.fadd(builder.load(address, align=4), term), address, align=4)

    return types.void(target, types.intp, source, types.intp, types.float32), emit
