"""The RNN kernels of all cells. One block runs a text's whole time loop, in one direction.

A small RNN is latency-bound, so a layer is one launch for any text length. At each time
step, thread (j, s) multiplies slice s of the hidden state by the weights of unit j. It then reduces
the slices' partial sums for unit j of the block's s-th text, if there is one, and applies the cell.

    weights          [directions, units, gates, units], and for a GRU a last row with its bias
    gates            [tokens, directions, gates, units]: the input projections, overwritten with
                     the gate activations, and then with the gradients of the input projections
    outputs          [tokens, directions, units]: the hidden state after each token
    previous_states  the same shape: the hidden state before each token
    reserve          the same shape: the cell's `RESERVE` value, saved for the backward pass
"""

import functools
from typing import Any

import numpy as np

from sentiment_search.engines.cuda.cells import CELL_FUNCTIONS, RESERVE, STATE_SIZE, H
from sentiment_search.engines.cuda.intrinsics import (
    ALIGNMENT,
    ZERO,
    Array,
    FloatPointer,
    Int64Pointer,
    Kernel,
    cuda,
    get_thread_id,
    inlined,
    kernel,
)
from sentiment_search.engines.cuda.launch_config import BLOCK_SIZE, RnnBlockConfig
from sentiment_search.study.trial import GATE_COUNTS


@kernel
def transpose_recurrent_weights(
    units: int, gate_dim: int, row_count: int, weights: FloatPointer, transposed: FloatPointer
) -> None:
    """Transpose each gate's [units, units] `weights`, for coalesced loads in the backward pass."""
    direction, start = cuda.blockIdx.y, cuda.blockIdx.x * BLOCK_SIZE + get_thread_id()
    for i in range(start, units * gate_dim, cuda.gridDim.x * BLOCK_SIZE):
        k, j = i // gate_dim, i % units
        gate_start = i % gate_dim - j
        source = (direction * row_count + j) * gate_dim + gate_start + k
        transposed[direction * row_count * gate_dim + i] = weights[source]


@functools.cache
def build_rnn_kernels(cell: str, config: RnnBlockConfig) -> tuple[Kernel, Kernel]:
    """Return the forward and backward kernels of `cell`, for up to `config.max_units` units."""
    cell_forward, cell_backward = CELL_FUNCTIONS[cell]
    gate_count, is_gated, is_gru = GATE_COUNTS[cell], cell != "simple_rnn", int(cell == "gru")
    max_units, slice_count = config.max_units, config.slice_count
    text_count = config.texts_per_block
    registers_shape = (gate_count, max_units // slice_count) if config.persistent else (1, 1)
    sums_shape = (gate_count, text_count)
    hidden_shape = (1, max_units, text_count)
    partials_shape = (slice_count, text_count, gate_count, max_units)
    gate_gradients_shape = (gate_count, max_units, text_count)
    d_partials_shape = (slice_count, text_count, max_units)
    load_weights, multiply_slice = _build_matvec_functions(gate_count, config)

    @inlined
    def locate_text(offsets: Int64Pointer, units: int) -> tuple[int, int, int, int]:
        """Return the block's maximum text length, and this thread's text length, first row and
        row stride. A row is a (token, direction) pair. An inactive thread's length is 0.
        """
        s, direction, direction_count = cuda.threadIdx.y, cuda.blockIdx.y, cuda.gridDim.y
        first_text, max_length = cuda.blockIdx.x * text_count, 0
        for r in range(text_count):
            max_length = max(max_length, offsets[first_text + r + 1] - offsets[first_text + r])
        text = first_text + s % text_count
        is_active = s < text_count and cuda.threadIdx.x < units
        length = offsets[text + 1] - offsets[text] if is_active else 0
        token = offsets[text + 1] - 1 if direction else offsets[text]
        row = token * direction_count + direction
        return max_length, length, row, -direction_count if direction else direction_count

    def forward(
        offsets: Int64Pointer,
        units: int,
        weights: FloatPointer,
        gates: FloatPointer,
        reserve: FloatPointer,
        previous_states: FloatPointer,
        outputs: FloatPointer,
    ) -> None:
        hidden = cuda.shared.array(hidden_shape, np.float32, alignment=ALIGNMENT)
        partials = cuda.shared.array(partials_shape, np.float32)
        registers = cuda.local.array(registers_shape, np.float32)
        sums = cuda.local.array(sums_shape, np.float32)
        x, u = cuda.local.array(gate_count, np.float32), cuda.local.array(gate_count, np.float32)
        next_x = cuda.local.array(gate_count, np.float32)
        bias = cuda.local.array(gate_count, np.float32)
        state = cuda.local.array(STATE_SIZE, np.float32)
        j, s = cuda.threadIdx.x & 1023, cuda.threadIdx.y & 1023
        max_length, length, row, stride = locate_text(offsets, units)
        start = cuda.blockIdx.y * (units + is_gru) * gate_count * units + min(j, units - 1)
        load_weights(registers, weights, start, units)
        for i in range(STATE_SIZE):
            state[i] = ZERO
        for g in range(gate_count):
            bias[g] = weights[start + (units * gate_count + g) * units] if is_gru else ZERO
            next_x[g] = gates[(row * gate_count + g) * units + j] if length else ZERO
        hidden[0, j, s % text_count] = ZERO
        cuda.syncthreads()
        for t in range(max_length):
            multiply_slice(sums, registers, weights, start, units, hidden, 1)
            for g in range(gate_count):
                for r in range(text_count):
                    partials[s, r, g, j] = sums[g, r]
            cuda.syncthreads()
            if t < length:
                for g in range(gate_count):
                    x[g], u[g] = next_x[g], bias[g]
                    if t + 1 < length:  # prefetch, to hide the latency of global memory
                        next_x[g] = gates[((row + stride) * gate_count + g) * units + j]
                    for p in range(slice_count):
                        u[g] += partials[p, s, g, j]
                previous_states[row * units + j] = state[H]
                cell_forward(x, u, state)
                hidden[0, j, s] = outputs[row * units + j] = state[H]
                for g in range(gate_count):
                    gates[(row * gate_count + g) * units + j] = x[g]
                if is_gated:
                    reserve[row * units + j] = state[RESERVE]
                row += stride
            cuda.syncthreads()

    def backward(
        offsets: Int64Pointer,
        units: int,
        transposed_weights: FloatPointer,
        gates: FloatPointer,
        reserve: FloatPointer,
        previous_states: FloatPointer,
        d_outputs: FloatPointer,
        d_recurrent: FloatPointer,
    ) -> None:
        """Only a GRU writes `d_recurrent`: in other cells it equals the gradient in `gates`."""
        gate_gradients = cuda.shared.array(gate_gradients_shape, np.float32, alignment=ALIGNMENT)
        partials = cuda.shared.array(d_partials_shape, np.float32)
        registers = cuda.local.array(registers_shape, np.float32)
        sums = cuda.local.array(sums_shape, np.float32)
        x, u = cuda.local.array(gate_count, np.float32), cuda.local.array(gate_count, np.float32)
        next_x = cuda.local.array(gate_count, np.float32)
        state = cuda.local.array(STATE_SIZE, np.float32)
        j, s = cuda.threadIdx.x & 1023, cuda.threadIdx.y & 1023
        max_length, length, row, stride = locate_text(offsets, units)
        start = cuda.blockIdx.y * (units + is_gru) * gate_count * units + min(j, units - 1)
        load_weights(registers, transposed_weights, start, units)
        for g in range(gate_count):
            gate_gradients[g, j, s % text_count] = next_x[g] = ZERO
        for r in range(text_count):
            partials[s, r, j] = ZERO
        row += length * stride
        d_carry = next_dh = next_h = next_reserve = ZERO
        cuda.syncthreads()
        for t in range(max_length, -1, -1):  # the first iteration only prefetches the last token
            for g in range(gate_count):
                x[g] = next_x[g]
            dh, state[H], state[RESERVE] = next_dh, next_h, next_reserve
            if 0 < t <= length:
                index = (row - stride) * units + j
                for g in range(gate_count):
                    next_x[g] = gates[((row - stride) * gate_count + g) * units + j]
                next_dh = d_outputs[index]
                next_h = previous_states[index] if is_gru else ZERO
                next_reserve = reserve[index] if is_gated else ZERO
            if t < length:
                for p in range(slice_count):
                    dh += partials[p, s, j]
                d_carry = cell_backward(x, u, state, dh, d_carry)
                for g in range(gate_count):
                    gates[(row * gate_count + g) * units + j], gate_gradients[g, j, s] = x[g], u[g]
                    if is_gru:
                        d_recurrent[(row * gate_count + g) * units + j] = u[g]
            if t <= length:
                row -= stride
            cuda.syncthreads()
            multiply_slice(
                sums, registers, transposed_weights, start, units, gate_gradients, gate_count
            )
            for r in range(text_count):
                for g in range(1, gate_count):
                    sums[0, r] += sums[g, r]
                partials[s, r, j] = sums[0, r]
            cuda.syncthreads()

    name, block_dim = f"{cell}_{max_units}", (max_units, slice_count)
    return (
        Kernel(f"{name}_forward", forward, block_dim),
        Kernel(f"{name}_backward", backward, block_dim),
    )


def _build_matvec_functions(gate_count: int, config: RnnBlockConfig) -> tuple[Any, Any]:
    """Return the device functions that load a thread's slice of `weights`, and multiply by it.

    `start` is the index of the first weight of the thread's unit. `vectors` is
    [vector_count, max_units, texts], where `vector_count` is 1, or `gate_count` for one per gate.
    """
    slice_count, text_count = config.slice_count, config.texts_per_block
    slice_size, persistent = config.max_units // slice_count, config.persistent

    @inlined
    def load_weights(registers: Array, weights: FloatPointer, start: int, units: int) -> None:
        if persistent:
            for k in range(slice_size):
                row = cuda.threadIdx.y * slice_size + k
                for g in range(gate_count):
                    index = start + (row * gate_count + g) * units
                    registers[g, k] = weights[index] if row < units else ZERO

    @inlined
    def multiply_slice(
        sums: Array,
        registers: Array,
        weights: FloatPointer,
        start: int,
        units: int,
        vectors: Array,
        vector_count: int,
    ) -> None:
        s = cuda.threadIdx.y & 1023
        for g in range(gate_count):
            for r in range(text_count):
                sums[g, r] = ZERO
        if persistent:
            for k in range(slice_size):
                for g in range(gate_count):
                    sums[g, 0] += registers[g, k] * vectors[g % vector_count, s * slice_size + k, 0]
        elif cuda.threadIdx.x < units:
            for k in range(s, units, slice_count):
                for g in range(gate_count):
                    weight = weights[start + (k * gate_count + g) * units]
                    for r in range(text_count):
                        sums[g, r] += weight * vectors[g % vector_count, k, r]

    return load_weights, multiply_slice
