"""Matrix multiplication (BLAS's GEMM), built on a register tile of accumulators.

Each accumulator adds its terms in a fixed order, so a row's result does not depend on other rows.
A *panel* is `LANES` adjacent columns. All strides are in floats.
"""

import itertools
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from sentiment_search.engines.cpu.compiler import inlined, linked
from sentiment_search.engines.cpu.simd import (
    IR_VECTOR,
    LANES,
    Pointer,
    emit_address,
    emit_loop,
    emit_prefetch,
    emit_splat,
    offset_pointer,
)


def _select_tile_shape() -> tuple[int, int]:
    """Return the row and panel counts that use three quarters of the target's vector registers."""
    features = config.CPU_FEATURES
    if features is None:
        features = codegen.get_host_cpu_features()
    return (8, 3) if "+avx512f" in features else (6, 1)


TILE_ROWS, TILE_PANELS = _select_tile_shape()
_SIZE, _MATRIX = types.intp, (types.CPointer(types.float32), types.intp)
_SIGNATURE = types.void(types.boolean, _SIZE, _SIZE, _SIZE, *_MATRIX * 4, types.boolean, *_MATRIX)


def _emit_tile(function: ir.Function, transpose_a: bool, row_count: int, panel_count: int) -> None:
    """Emit the body of `function`, which computes `row_count` rows of `panel_count` panels.

    Unit strides are compile-time constants, which saves address registers.
    """
    builder = ir.IRBuilder(function.append_basic_block())
    first_row, first_panel, inner_dim, a, a_stride, b, b_stride, c, c_stride = function.args[:9]
    addend, addend_stride, has_addend, prefetch_pointer, prefetch_step = function.args[9:]
    one, lanes = inner_dim.type(1), inner_dim.type(LANES)
    a_row_stride, a_step = (one, a_stride) if transpose_a else (a_stride, one)
    b_step, b_panel_stride = (b_stride, lanes) if transpose_a else (lanes, b_stride)

    def emit_offsets(start: Any, count: int, stride: Any) -> list[Any]:
        return [builder.mul(builder.add(start, inner_dim.type(i)), stride) for i in range(count)]

    def emit_addresses(matrix: Any, stride: Any) -> list[Any]:
        row_offsets = emit_offsets(first_row, row_count, stride)
        rows = [builder.gep(matrix, [offset]) for offset in row_offsets]
        columns = emit_offsets(first_panel, panel_count, lanes)
        return [emit_address(builder, row, column) for row in rows for column in columns]

    def emit_accumulate(accumulator: Any, term: Any) -> None:
        result = builder.fadd(builder.load(accumulator), term, flags=("contract",))
        builder.store(result, accumulator)

    zero, accumulator_count = IR_VECTOR(None), row_count * panel_count
    accumulators = [cgutils.alloca_once_value(builder, zero) for _ in range(accumulator_count)]
    a_offsets = emit_offsets(first_row, row_count, a_row_stride)
    a_rows = [builder.gep(a, [offset]) for offset in a_offsets]
    b_offsets = emit_offsets(first_panel, panel_count, b_panel_stride)
    b_panels = [builder.gep(b, [offset]) for offset in b_offsets]
    with emit_loop(builder, inner_dim) as k:
        a_offset, b_offset = builder.mul(k, a_step), builder.mul(k, b_step)
        if not transpose_a:
            address = builder.gep(prefetch_pointer, [builder.mul(k, prefetch_step)])
            emit_prefetch(builder, address, cache_level=2)
        b_vectors = [builder.load(emit_address(builder, p, b_offset), align=4) for p in b_panels]
        accumulator_rows = itertools.batched(accumulators, panel_count, strict=True)
        for row, row_accumulators in zip(a_rows, accumulator_rows, strict=True):
            a_vector = emit_splat(builder, builder.load(builder.gep(row, [a_offset])))
            for b_vector, accumulator in zip(b_vectors, row_accumulators, strict=True):
                emit_accumulate(accumulator, builder.fmul(a_vector, b_vector, flags=("contract",)))
    with builder.if_then(has_addend):
        addend_addresses = emit_addresses(addend, addend_stride)
        for address, accumulator in zip(addend_addresses, accumulators, strict=True):
            emit_accumulate(accumulator, builder.load(address, align=4))
    for address, accumulator in zip(emit_addresses(c, c_stride), accumulators, strict=True):
        builder.store(builder.load(accumulator), address, align=4)
    builder.ret_void()


@intrinsic
def _compute_tile(_: Any, transpose_a: Any, row_count: Any, panel_count: Any, operands: Any) -> Any:
    """Compute a tile of `c`. `operands` is the tuple of arguments that `_emit_tile` unpacks.

    Each tile shape is a separate LLVM function, with its own register allocation.
    """

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        arguments, index_type = cgutils.unpack_tuple(builder, values[3]), values[1].type
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in arguments])
        key = builder.add(builder.mul(values[0], index_type(TILE_ROWS)), values[1])
        key = builder.add(builder.mul(key, index_type(TILE_PANELS)), values[2])
        end_block = builder.append_basic_block()
        switch = builder.switch(key, end_block)
        shapes = itertools.product((0, 1), range(1, TILE_ROWS + 1), range(1, TILE_PANELS + 1))
        for transpose, rows, panels in shapes:
            name = f"tile_{transpose}_{rows}_{panels}"
            function = ir.Function(builder.module, function_type, name)
            function.linkage = "internal"
            function.attributes.add("noinline")
            _emit_tile(function, bool(transpose), rows, panels)
            case = builder.append_basic_block()
            switch.add_case(index_type((transpose * TILE_ROWS + rows) * TILE_PANELS + panels), case)
            builder.position_at_end(case)
            builder.call(function, arguments)
            builder.branch(end_block)
        builder.position_at_end(end_block)

    return types.void(_SIZE, _SIZE, _SIZE, operands), emit


@inlined
def _get_tile_size(remaining: int, max_size: int, min_size: int) -> int:
    """Return the next tile's size; halve `remaining` to avoid a last tile below `min_size`.

    A tile with few accumulators is slow: each multiply-add waits for the previous result.
    """
    if max_size < remaining < max_size + min_size:
        return (remaining + 1) // 2
    return remaining if remaining < max_size else max_size


@linked(_SIGNATURE)
def matmul(
    transpose_a: bool,
    row_count: int,
    panel_count: int,
    inner_dim: int,
    a: Pointer,
    a_stride: int,
    b: Pointer,
    b_stride: int,
    c: Pointer,
    c_stride: int,
    addend: Pointer,
    addend_stride: int,
    has_addend: bool,
    prefetch_pointer: Pointer,
    prefetch_size: int,
) -> None:
    """c = a @ b, or a.T @ b if `transpose_a`; plus `addend`, which may be `c`, if `has_addend`.

    `c` is [row_count, panel_count * LANES]. Matrices are row-major, but without `transpose_a`, `b`
    is packed panels, `b_stride` apart, and `prefetch_size` floats from `prefetch_pointer` are
    prefetched during the product, so that the caller's memory traffic overlaps with arithmetic.
    """
    tile_count = -(-row_count // TILE_ROWS) * -(-panel_count // TILE_PANELS)
    prefetch_step = prefetch_size // (tile_count * inner_dim) + 1 if prefetch_size else 0
    matrices = a, a_stride, b, b_stride, c, c_stride, addend, addend_stride
    panel = 0
    while panel < panel_count:
        width, row = _get_tile_size(panel_count - panel, TILE_PANELS, 2), 0
        while row < row_count:
            height = _get_tile_size(row_count - row, TILE_ROWS, 4)
            operands = row, panel, inner_dim, *matrices, has_addend, prefetch_pointer, prefetch_step
            _compute_tile(transpose_a, height, width, operands)
            row = row + height
            prefetch_pointer = offset_pointer(prefetch_pointer, inner_dim * prefetch_step)
        panel += width
