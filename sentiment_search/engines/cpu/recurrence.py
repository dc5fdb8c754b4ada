"""The time loop that all cells share, forward and backward, for one direction of one layer.

Tokens are packed by time step (see `packing`): step t has the rows from `step_offsets[t]`, and its
i-th row belongs to the i-th longest text. In reverse, a text starts at its last token with a zero
state. Products that do not depend on the previous step are computed per block of steps, so that
their operands stay in the CPU cache.

In shapes, `units` and `gates` (the width of all gates) are padded. `reserve_space` is a stack: the
forward pass pushes an entry for each token and vector of units, and the backward pass pops it.
A `span` is the address and float count of memory that a matrix product prefetches for a later step.
"""

import numpy as np

from sentiment_search.engines.cpu.cells import GRU
from sentiment_search.engines.cpu.compiler import kernel
from sentiment_search.engines.cpu.gates import backward_gates, forward_gates
from sentiment_search.engines.cpu.linear import (
    BLOCK_ROWS,
    add_weight_gradients,
    backward_rows,
    forward_rows,
)
from sentiment_search.engines.cpu.pooling import LAST, NONE, add_output_gradients, update_pooling
from sentiment_search.engines.cpu.rows import (
    get_row_span,
    prefetch_rows,
    scatter_add_range,
    zero_rows,
)
from sentiment_search.engines.cpu.simd import LANES, get_pointer, offset_pointer, prefetch


@kernel(
    "void(i8, i8, b1, i8, i4[::1], i4[::1], i4[::1], f4[:, :], f4[:, :, ::1], f4[:, :], f4[:, :],"
    " f4[:, :, ::1], f4[:, :], f4[:, :], f4[:, :], f4[:, :], f4[:, :], i8, f4[:, :], f4[:, :],"
    " f4[:, :])"
)
def rnn_forward(
    cell: int,
    pooling: int,
    reverse: bool,
    units: int,
    step_offsets: np.ndarray,
    block_steps: np.ndarray,
    product_rows: np.ndarray,  # [tokens]: each token's row of `input_products`
    inputs: np.ndarray,  # [tokens, input dim]; empty if `input_products` is precomputed
    input_panels: np.ndarray,
    input_bias: np.ndarray,
    input_products: np.ndarray,  # [distinct words or block rows, gates]
    recurrent_panels: np.ndarray,
    recurrent_bias: np.ndarray,
    recurrent_products: np.ndarray,  # [texts, gates], scratch
    h: np.ndarray,  # [texts, units]: ends as each text's last state
    c: np.ndarray,  # [texts, units], scratch
    reserve_space: np.ndarray,
    reserve_stride: int,  # in floats; 0 for inference, which overwrites one entry
    outputs: np.ndarray,  # [tokens, units], written
    pooled: np.ndarray,  # [texts, units], updated
    pool_counts: np.ndarray,  # [texts, units], updated
) -> None:
    """Write `outputs` and `reserve_space` for every token, and pool the outputs into `pooled`."""
    reserve, block_count = get_pointer(reserve_space, 0, 0), block_steps.shape[0] - 1
    prefetch_offset = -BLOCK_ROWS if reverse else BLOCK_ROWS
    gate_arrays = input_products, product_rows, recurrent_products, h, c, outputs
    zero_rows(h)
    zero_rows(c)
    for block_index in range(block_count):
        block = block_count - 1 - block_index if reverse else block_index
        first_step, end_step = block_steps[block], block_steps[block + 1]
        if inputs.shape[0]:
            block_start = step_offsets[first_step]
            row_count = step_offsets[end_step] - block_start
            span = get_row_span(inputs, block_start + prefetch_offset, BLOCK_ROWS)
            forward_rows(
                row_count, inputs, block_start, input_panels, input_bias, input_products, 0, span
            )
        for step_index in range(end_step - first_step):
            t = end_step - 1 - step_index if reverse else first_step + step_index
            first_row, text_count = step_offsets[t], step_offsets[t + 1] - step_offsets[t]
            for i in range(0 if inputs.shape[0] else text_count):
                for j in range(0, input_products.shape[1], LANES):
                    prefetch(get_pointer(input_products, product_rows[first_row + i], 0), j)
            reserve_size = text_count * (h.shape[1] // LANES) * reserve_stride
            span = offset_pointer(reserve, reserve_size), reserve_size
            forward_rows(
                text_count, h, 0, recurrent_panels, recurrent_bias, recurrent_products, 0, span
            )
            step = units, first_row, text_count, prefetch_offset
            reserve = forward_gates(cell, (*step, *gate_arrays, reserve, reserve_stride))
            update_pooling(pooling, text_count, h, pooled, pool_counts)


@kernel(
    "void(i8, i8, b1, i8, i4[::1], i4[::1], i4[::1], f4[:, :], f4[:, :, ::1], f4[:, :], f4[:, :],"
    " f4[:, :], f4[:, :], f4[:, :, ::1], f4[:, :], f4[:, :], f4[:, :], i8, f4[:, :], f4[:, :],"
    " f4[:, :], f4[:, :], f4[:, :], f4[:, :], f4[:, :], f4[:, :])"
)
def rnn_backward(
    cell: int,
    pooling: int,
    reverse: bool,
    units: int,
    step_offsets: np.ndarray,
    block_steps: np.ndarray,
    product_rows: np.ndarray,  # [tokens]: each token's row of `d_input_products`
    inputs: np.ndarray,  # [tokens, input dim]; if empty, `d_input_products` is written
    transposed_input_panels: np.ndarray,
    d_input_kernel: np.ndarray,  # accumulated, like all weight gradients
    d_input_bias: np.ndarray,
    d_inputs: np.ndarray,  # [tokens, input dim]: written, or accumulated if `reverse`
    d_input_products: np.ndarray,  # [distinct words, gates], written
    transposed_recurrent_panels: np.ndarray,
    d_recurrent_kernel: np.ndarray,
    d_recurrent_bias: np.ndarray,
    reserve_space: np.ndarray,
    reserve_stride: int,
    outputs: np.ndarray,  # [tokens + 1, units]; the last row is zero
    pooled: np.ndarray,  # [texts, units]
    d_outputs: np.ndarray,  # see `add_output_gradients`
    dh: np.ndarray,  # [texts, units]: scratch, or `d_outputs` if the pooling is `LAST`
    dc: np.ndarray,  # [texts, units], scratch
    previous_h: np.ndarray,  # [block rows, units], scratch
    dx: np.ndarray,  # [block rows, gates + LANES], scratch
    du: np.ndarray,  # scratch like `dx` for a GRU; for other cells, the same array as `dx`
) -> None:
    """Backpropagate `d_outputs` through time, to the gradients of the weights and the inputs."""
    step_count, block_count = step_offsets.shape[0] - 1, block_steps.shape[0] - 1
    token_count, vector_count = step_offsets[step_count], dh.shape[1] // LANES
    reserve = get_pointer(reserve_space, 0, token_count * vector_count * reserve_stride)
    prefetch_offset = BLOCK_ROWS if reverse else -BLOCK_ROWS
    gate_arrays = outputs, previous_h, dh, dc, dx, du
    for matrix in (dc, dx, du, d_input_products):
        zero_rows(matrix)
    if pooling != LAST:
        zero_rows(dh)
    for block_index in range(block_count):
        block = block_index if reverse else block_count - 1 - block_index
        first_step, end_step = block_steps[block], block_steps[block + 1]
        block_start = step_offsets[first_step]
        row_count = step_offsets[end_step] - block_start
        for step_index in range(end_step - first_step):
            t = first_step + step_index if reverse else end_step - 1 - step_index
            first_row, text_count = step_offsets[t], step_offsets[t + 1] - step_offsets[t]
            previous_t = t + 1 if reverse else t - 1
            previous_first_row = previous_text_count = 0
            if 0 <= previous_t < step_count:
                previous_first_row = step_offsets[previous_t]
                previous_text_count = step_offsets[previous_t + 1] - previous_first_row
            block_offset = first_row - block_start
            prefetch_rows(d_inputs, first_row, text_count if inputs.shape[0] else 0)
            prefetch_rows(
                d_outputs, first_row + prefetch_offset, text_count if pooling == NONE else 0
            )
            add_output_gradients(pooling, first_row, text_count, outputs, pooled, d_outputs, dh)
            step = units, first_row, block_offset, text_count
            previous_step = previous_first_row, previous_text_count
            operands = *step, *previous_step, prefetch_offset, *gate_arrays, reserve, reserve_stride
            reserve = backward_gates(cell, operands)
            reserve_size = text_count * vector_count * reserve_stride
            span = offset_pointer(reserve, -2 * reserve_size), reserve_size
            backward_rows(
                text_count, du, block_offset, transposed_recurrent_panels, dh, 0, cell == GRU, span
            )
        add_weight_gradients(row_count, previous_h, 0, du, 0, d_recurrent_kernel, d_recurrent_bias)
        if inputs.shape[0]:
            span = get_row_span(inputs, block_start, row_count)
            backward_rows(
                row_count, dx, 0, transposed_input_panels, d_inputs, block_start, reverse, span
            )
            add_weight_gradients(
                row_count, inputs, block_start, dx, 0, d_input_kernel, d_input_bias
            )
        else:
            scatter_add_range(dx, product_rows, block_start, row_count, d_input_products)
