"""Applies a cell to all texts and units of one time step. See `recurrence` for the arrays."""

from typing import Any

import numpy as np

from sentiment_search.engines.cpu import cells
from sentiment_search.engines.cpu.compiler import inlined
from sentiment_search.engines.cpu.simd import (
    LANES,
    Pointer,
    flush_to_zero,
    get_pointer,
    load,
    offset_pointer,
    prefetch,
    store,
    tanh,
)


def _specialize_by_cell(function: Any) -> Any:
    """Define `call(cell, arguments)`, which inlines `function` once for each constant `cell`.

    Each copy then has no branch on `cell` in its loops, and keeps its constants in registers.
    """
    body = inlined(function)

    @inlined
    def call(cell: int, arguments: tuple[Any, ...]) -> Any:
        if cell == cells.LSTM:
            return body(cells.LSTM, *arguments)
        if cell == cells.GRU:
            return body(cells.GRU, *arguments)
        return body(cells.SIMPLE_RNN, *arguments)

    return call


@_specialize_by_cell
def forward_gates(
    cell: int,
    units: int,
    first_row: int,
    text_count: int,
    prefetch_offset: int,
    input_products: np.ndarray,
    product_rows: np.ndarray,
    recurrent_products: np.ndarray,
    h: np.ndarray,
    c: np.ndarray,
    outputs: np.ndarray,
    reserve: Pointer,
    reserve_stride: int,
) -> Pointer:
    """Update `h` and `c`, and write `outputs` from `first_row`. Return the next `reserve` entry.

    A gated cell has two nonlinearities in series. Each gets its own loop, since the CPU overlaps
    more iterations of a short dependency chain. The first loop stores a gate in `h` or `outputs`.
    """
    for j in range(0, units, LANES):
        if cell != cells.SIMPLE_RNN:
            for i in range(text_count):
                x = get_pointer(input_products, product_rows[np.uintp(first_row + i)], j)
                u = get_pointer(recurrent_products, i, j)
                entry = offset_pointer(reserve, i * reserve_stride)
                operands = x, u, get_pointer(c, i, j), entry, units, units - j
                if cell == cells.LSTM:
                    store(get_pointer(h, i, j), 0, cells.lstm_update_cell(*operands))
                else:
                    z = cells.gru_compute_gates(*operands)
                    store(get_pointer(outputs, first_row + i, j), 0, z)
        for i in range(text_count):
            state, output = get_pointer(h, i, j), get_pointer(outputs, first_row + i, j)
            prefetch(get_pointer(outputs, first_row + i + prefetch_offset, j), 0)
            if cell == cells.LSTM:
                new_h = load(state, 0) * tanh(load(get_pointer(c, i, j), 0))
            elif cell == cells.GRU:
                z = load(output, 0)
                new_h = cells.gru_update_state(z, get_pointer(c, i, j), load(state, 0), reserve)
            else:
                x = get_pointer(input_products, product_rows[np.uintp(first_row + i)], j)
                u = get_pointer(recurrent_products, i, j)
                new_h = cells.simple_rnn_forward(x, u, units - j)
            store(state, 0, new_h)
            store(output, 0, new_h)
            reserve = offset_pointer(reserve, reserve_stride)
    return reserve


@_specialize_by_cell
def backward_gates(
    cell: int,
    units: int,
    first_row: int,
    block_offset: int,
    text_count: int,
    previous_first_row: int,
    previous_text_count: int,
    prefetch_offset: int,
    outputs: np.ndarray,
    previous_h: np.ndarray,
    dh: np.ndarray,
    dc: np.ndarray,
    dx: np.ndarray,
    du: np.ndarray,
    reserve: Pointer,
    reserve_stride: int,
) -> Pointer:
    """Write `dx`, `du` and `previous_h` from row `block_offset`. Return `reserve` after popping.

    In `outputs` this time step starts at `first_row`, and the previous one at `previous_first_row`.
    """
    zero_row = outputs.shape[0] - 1
    # Descending `j`: a gate's last vector writes zeros into the next gate, so it is stored first.
    for j in range(dh.shape[1] - LANES, -1, -LANES):
        for i in range(text_count - 1, -1, -1):
            reserve = offset_pointer(reserve, -reserve_stride)
            prefetch(get_pointer(outputs, previous_first_row + i + prefetch_offset, j), 0)
            previous_row = previous_first_row + i if i < previous_text_count else zero_row
            previous_state = load(get_pointer(outputs, previous_row, j), 0)
            store(get_pointer(previous_h, block_offset + i, j), 0, previous_state)
            d_state = flush_to_zero(load(get_pointer(dh, i, j), 0))
            d_gates = get_pointer(dx, block_offset + i, j)
            if cell == cells.LSTM:
                cells.lstm_backward(d_state, get_pointer(dc, i, j), reserve, d_gates, units)
            elif cell == cells.GRU:
                d_recurrent_gates = get_pointer(du, block_offset + i, j)
                d_previous_state = cells.gru_backward(
                    d_state, previous_state, reserve, d_gates, d_recurrent_gates, units
                )
                store(get_pointer(dh, i, j), 0, d_previous_state)
            else:
                output = load(get_pointer(outputs, first_row + i, j), 0)
                cells.simple_rnn_backward(d_state, output, d_gates)
    return reserve
