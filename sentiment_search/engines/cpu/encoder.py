"""The stacked recurrent layers and their pooling, forward and backward, for one shard.

A kernel evicts the Python interpreter's code and data from the CPU cache, so a forward or backward
pass builds the arguments of all its kernel calls before it runs the first call.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from sentiment_search.engines.cpu import pooling
from sentiment_search.engines.cpu.cells import CELLS, GRU, RESERVE_VECTOR_COUNTS
from sentiment_search.engines.cpu.linear import (
    BLOCK_ROWS,
    EMPTY_MATRIX,
    NO_GRADIENTS,
    Linear,
    backward_linear,
    forward_linear,
)
from sentiment_search.engines.cpu.packing import PackedSequences
from sentiment_search.engines.cpu.recurrence import rnn_backward, rnn_forward
from sentiment_search.engines.cpu.simd import LANES
from sentiment_search.engines.cpu.weights import DirectionWeights, FlatWeights
from sentiment_search.engines.cpu.workspace import Workspace, pad_width
from sentiment_search.study.trial import Hyperparameters

type _KernelCall = Callable[[], None]

_NO_GRADIENTS = DirectionWeights(input=NO_GRADIENTS, recurrent=NO_GRADIENTS)


@dataclass(frozen=True, kw_only=True)
class LayerInputs:
    """A layer's input `rows`: one per token or, if `per_word`, one per distinct word.

    The input product and its gradients are computed once per row.
    """

    rows: np.ndarray
    per_word: bool = False


@dataclass(frozen=True, kw_only=True)
class Activations:
    """A forward pass's results: views into `workspace`, which the next pass overwrites."""

    packed: PackedSequences
    workspace: Workspace
    training: bool
    inputs: list[LayerInputs]  # per layer
    outputs: list[np.ndarray]  # per layer: [tokens + 1, padded output dim], ending in a zero row
    pooled: np.ndarray  # [texts, padded output dim]
    pool_counts: np.ndarray  # [texts, padded output dim]; see the module `pooling`


class _LayerDirection:
    """One direction of one recurrent layer."""

    def __init__(
        self,
        cell: int,
        weights: DirectionWeights,
        layer_index: int,
        reverse: bool,
        pooling_code: int,
    ) -> None:
        self.input, self.recurrent = Linear(weights.input), Linear(weights.recurrent)
        units = len(weights.recurrent.kernel)
        self._padded_units, self._gate_width = pad_width(units), self.input.width
        self._cell, self._layer_index, self._reverse = cell, layer_index, reverse
        self._pools_last_state = pooling_code == pooling.LAST
        self._constants = cell, pooling_code, reverse, units
        first_column = self._padded_units if reverse else 0  # in the layer's output
        self._columns = np.s_[:, first_column : first_column + self._padded_units]

    def build_forward_calls(self, activations: Activations) -> Iterator[_KernelCall]:
        """Yield the calls that write this direction's columns of the outputs and `pooled`."""
        packed, get_matrix = activations.packed, activations.workspace.get_matrix
        inputs = activations.inputs[self._layer_index]
        text_count, pooled = len(packed.lengths), activations.pooled[self._columns]
        if inputs.per_word:
            input_products = get_matrix("word products", len(inputs.rows), self._gate_width)
            yield partial(
                forward_linear, inputs.rows, self.input.panels, self.input.bias, input_products
            )
        else:
            input_products = get_matrix("input products", BLOCK_ROWS, self._gate_width)
        yield partial(
            rnn_forward,
            *self._constants,
            packed.step_offsets,
            packed.block_steps,
            packed.word_indices if inputs.per_word else packed.block_offsets,
            EMPTY_MATRIX if inputs.per_word else inputs.rows,
            self.input.panels,
            self.input.bias,
            input_products,
            self.recurrent.panels,
            self.recurrent.bias,
            get_matrix("recurrent products", text_count, self._gate_width),
            pooled if self._pools_last_state else get_matrix("h", text_count, self._padded_units),
            get_matrix("c", text_count, self._padded_units),
            *self._get_reserve_space(activations),
            activations.outputs[self._layer_index][self._columns],
            pooled,
            activations.pool_counts[self._columns],
        )

    def build_backward_calls(
        self,
        activations: Activations,
        d_outputs: np.ndarray,
        gradients: DirectionWeights,
        d_inputs: np.ndarray,
    ) -> Iterator[_KernelCall]:
        """Yield the calls that add to `gradients`, and write `d_inputs` (accumulate if reverse)."""
        packed, get_matrix = activations.packed, activations.workspace.get_matrix
        inputs = activations.inputs[self._layer_index]
        state_shape, d_outputs = (len(packed.lengths), self._padded_units), d_outputs[self._columns]
        d_weights = gradients.input.kernel, gradients.input.bias
        input_operands = self.input.transposed_panels, *d_weights, d_inputs
        word_count = len(inputs.rows) if inputs.per_word else 0
        d_products = get_matrix("word products", word_count, self._gate_width)
        dx = du = get_matrix("dx", BLOCK_ROWS, self._gate_width + LANES)
        if self._cell == GRU:
            du = get_matrix("du", *dx.shape)
        yield partial(
            rnn_backward,
            *self._constants,
            packed.step_offsets,
            packed.block_steps,
            packed.word_indices,
            EMPTY_MATRIX if inputs.per_word else inputs.rows,
            *input_operands,
            d_products,
            self.recurrent.transposed_panels,
            gradients.recurrent.kernel,
            gradients.recurrent.bias,
            *self._get_reserve_space(activations),
            activations.outputs[self._layer_index][self._columns],
            activations.pooled[self._columns],
            d_outputs,
            d_outputs if self._pools_last_state else get_matrix("h", *state_shape),
            get_matrix("c", *state_shape),
            get_matrix("previous h", BLOCK_ROWS, self._padded_units),
            dx,
            du,
        )
        if inputs.per_word:
            yield partial(backward_linear, inputs.rows, d_products, *input_operands, self._reverse)

    def _get_reserve_space(self, activations: Activations) -> tuple[np.ndarray, int]:
        """Return the reserve space, and the stride of its entries in floats (0 for inference)."""
        entry_count, stride, vector_count = 1, 0, RESERVE_VECTOR_COUNTS[self._cell]
        if activations.training:
            entry_count = len(activations.packed.word_indices) * self._padded_units // LANES
            stride = vector_count * LANES
        return activations.workspace.get_matrix(self, entry_count * vector_count, LANES), stride


class Encoder:
    """Maps each embedded text to a pooled vector. Thread-safe, given a workspace per thread."""

    def __init__(self, hyperparameters: Hyperparameters, weights: FlatWeights) -> None:
        cell = CELLS[hyperparameters.cell]
        self._pooling = pooling.POOLINGS[hyperparameters.pooling]
        poolings = [pooling.NONE] * (hyperparameters.depth - 1) + [self._pooling]
        self._layers = [
            [
                _LayerDirection(cell, direction, layer_index, bool(index), poolings[layer_index])
                for index, direction in enumerate(directions)
            ]
            for layer_index, directions in enumerate(weights.layers)
        ]
        self._widths = [
            hyperparameters.direction_count * pad_width(units) for units in hyperparameters.widths
        ]

    def repack_panels(self) -> None:
        """Pack the weight matrices into their panels again, after a weight update."""
        for directions in self._layers:
            for direction in directions:
                direction.input.repack_panels()
                direction.recurrent.repack_panels()

    def forward(
        self,
        packed: PackedSequences,
        inputs: LayerInputs,
        workspace: Workspace,
        *,
        training: bool = True,
    ) -> Activations:
        """Run every layer on `inputs` and pool the outputs. `backward` needs `training=True`."""
        token_count, shape = len(packed.word_indices), (len(packed.lengths), self._widths[-1])
        outputs = [
            workspace.get_matrix(("outputs", layer_index), token_count + 1, width)
            for layer_index, width in enumerate(self._widths)
        ]
        activations = Activations(
            packed=packed,
            workspace=workspace,
            training=training,
            inputs=[inputs, *(LayerInputs(rows=output[:-1]) for output in outputs[:-1])],
            outputs=outputs,
            pooled=workspace.get_matrix("pooled", *shape),
            pool_counts=workspace.get_zeroed_matrix("pool counts", *shape),
        )
        activations.pooled.fill(-np.inf if self._pooling == pooling.MAX else 0)
        calls: list[_KernelCall] = []
        for directions, output in zip(self._layers, outputs, strict=True):
            output[-1] = 0
            for direction in directions:
                calls += direction.build_forward_calls(activations)
        for call in calls:
            call()
        if self._pooling == pooling.MEAN:
            activations.pooled[:] /= activations.pool_counts
        return activations

    def backward(
        self,
        activations: Activations,
        d_pooled: np.ndarray,
        gradients: FlatWeights | None,
        *,
        needs_input_gradient: bool = True,
    ) -> np.ndarray:
        """Backpropagate `d_pooled`, overwriting it, and add to `gradients` unless that is None.

        Return the gradient of the first layer's input rows; empty unless `needs_input_gradient`.
        """
        if self._pooling != pooling.LAST:
            d_pooled /= activations.pool_counts
        d_outputs = d_pooled
        calls: list[_KernelCall] = []
        for layer_index in reversed(range(len(self._layers))):
            row_count, width = activations.inputs[layer_index].rows.shape
            if layer_index == 0 and not needs_input_gradient:
                row_count = 0
            d_inputs = activations.workspace.get_matrix(
                ("gradient", layer_index % 2), row_count, width
            )
            for index, direction in enumerate(self._layers[layer_index]):
                d_weights = gradients.layers[layer_index][index] if gradients else _NO_GRADIENTS
                calls += direction.build_backward_calls(activations, d_outputs, d_weights, d_inputs)
            d_outputs = d_inputs
        for call in calls:
            call()
        return d_outputs
