"""A linear map, `outputs = inputs @ kernel + bias`, forward and backward.

`kernel` is Keras's term for the weight matrix, which `matmul` reads packed into contiguous `panels`
[panel count, input dim, LANES]. `prefetch_span` is the address and float count of memory to
prefetch during a product. A bias or gradient with zero rows means none: its computation is skipped.
"""

import numpy as np

from sentiment_search.engines.cpu.compiler import inlined, kernel
from sentiment_search.engines.cpu.matmul import matmul
from sentiment_search.engines.cpu.rows import get_row_span
from sentiment_search.engines.cpu.simd import (
    LANES,
    Pointer,
    get_pointer,
    get_row_stride,
    load,
    offset_pointer,
    store,
)
from sentiment_search.engines.cpu.weights import LinearWeights
from sentiment_search.engines.cpu.workspace import allocate_aligned_zeros, pad_width

BLOCK_ROWS = 96  # rows per matrix product: few enough for the operands to stay in the CPU cache
EMPTY_MATRIX = np.zeros((0, 0), np.float32)
NO_GRADIENTS = LinearWeights(kernel=EMPTY_MATRIX, bias=EMPTY_MATRIX, output_dim=0)


class Linear:
    """A linear map that holds its kernel and the kernel's transpose as packed panels."""

    def __init__(self, weights: LinearWeights) -> None:
        self._kernel, self.bias = weights.kernel, weights.bias
        (input_dim, self.width), self.output_dim = weights.kernel.shape, weights.output_dim
        self.panels = allocate_aligned_zeros(weights.kernel.size).reshape(-1, input_dim, LANES)
        transposed = allocate_aligned_zeros(pad_width(input_dim) * self.output_dim)
        self.transposed_panels = transposed.reshape(-1, self.output_dim, LANES)

    def repack_panels(self) -> None:
        """Pack the kernel into the panels again, after a weight update."""
        _pack_panels(self._kernel, self.panels, self.transposed_panels)

    def forward(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        """Write `outputs` [rows, width] for `inputs` [rows, input dim]."""
        forward_linear(inputs, self.panels, self.bias, outputs)

    def backward(
        self,
        inputs: np.ndarray,
        d_outputs: np.ndarray,
        gradients: LinearWeights,
        d_inputs: np.ndarray,
    ) -> np.ndarray:
        """Add to `gradients`, given `d_outputs` [rows, width]. Write and return `d_inputs`."""
        d_weights = gradients.kernel, gradients.bias
        backward_linear(inputs, d_outputs, self.transposed_panels, *d_weights, d_inputs, False)
        return d_inputs


@inlined
def forward_rows(
    row_count: int,
    inputs: np.ndarray,
    input_row: int,
    panels: np.ndarray,
    bias: np.ndarray,
    outputs: np.ndarray,
    output_row: int,
    prefetch_span: tuple[Pointer, int],
) -> None:
    """Compute `row_count` rows of `outputs`, from `output_row`, with `inputs` from `input_row`."""
    panel_count, inner_dim, _ = panels.shape
    matmul(
        False,
        row_count,
        panel_count,
        inner_dim,
        get_pointer(inputs, input_row, 0),
        get_row_stride(inputs),
        get_pointer(panels, 0, 0),
        inner_dim * LANES,
        get_pointer(outputs, output_row, 0),
        get_row_stride(outputs),
        get_pointer(bias, 0, 0),
        0,
        bias.shape[0] > 0,
        prefetch_span[0],
        prefetch_span[1],
    )


@inlined
def backward_rows(
    row_count: int,
    d_outputs: np.ndarray,
    output_row: int,
    transposed_panels: np.ndarray,
    d_inputs: np.ndarray,
    input_row: int,
    accumulate: bool,
    prefetch_span: tuple[Pointer, int],
) -> None:
    """Write `row_count` rows of `d_outputs @ kernel.T` to `d_inputs`, or add if `accumulate`."""
    panel_count, inner_dim, _ = transposed_panels.shape
    matmul(
        False,
        row_count if d_inputs.shape[0] else 0,
        panel_count,
        inner_dim,
        get_pointer(d_outputs, output_row, 0),
        get_row_stride(d_outputs),
        get_pointer(transposed_panels, 0, 0),
        inner_dim * LANES,
        get_pointer(d_inputs, input_row, 0),
        get_row_stride(d_inputs),
        get_pointer(d_inputs, input_row, 0),
        get_row_stride(d_inputs),
        accumulate,
        prefetch_span[0],
        prefetch_span[1],
    )


@inlined
def add_weight_gradients(
    row_count: int,
    inputs: np.ndarray,
    input_row: int,
    d_outputs: np.ndarray,
    output_row: int,
    d_kernel: np.ndarray,
    d_bias: np.ndarray,
) -> None:
    """Add the weight gradients of `row_count` rows to `d_kernel` and `d_bias`."""
    source, source_stride = get_pointer(d_outputs, output_row, 0), get_row_stride(d_outputs)
    target, target_stride = get_pointer(d_kernel, 0, 0), get_row_stride(d_kernel)
    matmul(
        True,
        d_kernel.shape[0],
        d_kernel.shape[1] // LANES,
        row_count,
        get_pointer(inputs, input_row, 0),
        get_row_stride(inputs),
        source,
        source_stride,
        target,
        target_stride,
        target,
        target_stride,
        True,
        target,
        0,
    )
    for j in range(0, d_bias.shape[0] * d_bias.shape[1], LANES):
        total = load(get_pointer(d_bias, 0, 0), j)
        for row in range(row_count):
            total = total + load(offset_pointer(source, j), row * source_stride)
        store(get_pointer(d_bias, 0, 0), j, total)


@kernel("void(f4[:, :], f4[:, :, ::1], f4[:, :], f4[:, :])")
def forward_linear(
    inputs: np.ndarray, panels: np.ndarray, bias: np.ndarray, outputs: np.ndarray
) -> None:
    """Compute all rows of `outputs = inputs @ kernel + bias`."""
    for first_row in range(0, inputs.shape[0], BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, inputs.shape[0] - first_row)
        prefetch_span = get_row_span(outputs, first_row + row_count, row_count)
        forward_rows(row_count, inputs, first_row, panels, bias, outputs, first_row, prefetch_span)


@kernel("void(f4[:, :], f4[:, :], f4[:, :, ::1], f4[:, :], f4[:, :], f4[:, :], b1)")
def backward_linear(
    inputs: np.ndarray,
    d_outputs: np.ndarray,
    transposed_panels: np.ndarray,
    d_kernel: np.ndarray,
    d_bias: np.ndarray,
    d_inputs: np.ndarray,
    accumulate: bool,
) -> None:
    """Add to `d_kernel` and `d_bias`. Write `d_inputs`, or add to it if `accumulate`."""
    for row in range(0, inputs.shape[0], BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, inputs.shape[0] - row)
        prefetch_span = get_row_span(d_outputs, row + row_count, row_count)
        backward_rows(
            row_count, d_outputs, row, transposed_panels, d_inputs, row, accumulate, prefetch_span
        )
        add_weight_gradients(row_count, inputs, row, d_outputs, row, d_kernel, d_bias)


@kernel("void(f4[:, :], f4[:, :, ::1], f4[:, :, ::1])")
def _pack_panels(matrix: np.ndarray, panels: np.ndarray, transposed_panels: np.ndarray) -> None:
    """Copy `matrix` into `panels`, and its transpose into `transposed_panels`."""
    for row in range(matrix.shape[0]):
        source = get_pointer(matrix, row, 0)
        target = get_pointer(transposed_panels, row // LANES, row % LANES)
        for panel in range(panels.shape[0]):
            store(get_pointer(panels, panel, 0), row * LANES, load(source, panel * LANES))
        for column in range(transposed_panels.shape[1]):
            target[column * LANES] = source[column]
