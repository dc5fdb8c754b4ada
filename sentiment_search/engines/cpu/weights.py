"""All weights except the embedding, in one flat buffer and in the layout that the kernels read.

Each matrix has Keras's layout, with its width padded to a multiple of `LANES`. A weight matrix that
follows a bidirectional layer has extra rows for the padding between the two directions' outputs.
Padding has a zero gradient, so it stays zero in training.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sentiment_search.engines.cpu.workspace import allocate_aligned_zeros, pad_width
from sentiment_search.study.layer_shapes import compute_layer_shapes
from sentiment_search.study.trial import Hyperparameters


@dataclass(frozen=True, kw_only=True)
class LinearWeights:
    """The weights of a linear map."""

    kernel: np.ndarray  # [input dim, padded output dim]
    bias: np.ndarray  # [1, padded output dim], or no rows without a bias
    output_dim: int


@dataclass(frozen=True, kw_only=True)
class DirectionWeights:
    """One direction of a recurrent layer. Only a GRU has a recurrent bias."""

    input: LinearWeights
    recurrent: LinearWeights


class FlatWeights:
    """Weights or their gradients, as views of the zero-initialized buffer `flat`."""

    def __init__(self, hyperparameters: Hyperparameters, logit_count: int) -> None:
        model_shape = compute_layer_shapes(hyperparameters, logit_count)
        # For each of Keras's arrays: its row indices in the padded matrix, and its unpadded width.
        layouts: list[tuple[np.ndarray, int]] = []
        input_rows = np.arange(hyperparameters.embedding_dim)
        for layer in model_shape.recurrent:
            array_rows = input_rows, np.arange(layer.units), np.arange(1 + layer.has_recurrent_bias)
            layouts += [(rows, layer.gate_dim) for rows in array_rows] * layer.direction_count
            direction_offsets = pad_width(layer.units) * np.arange(layer.direction_count)
            input_rows = np.add.outer(direction_offsets, np.arange(layer.units)).ravel()
        for layer in model_shape.dense:
            self.last_input_rows = input_rows  # the output layer's input indices, without padding
            layouts += [(input_rows, layer.units), (np.arange(1), layer.units)]
            input_rows = np.arange(layer.units)

        matrices = iter(self._allocate_matrices(layouts))
        self.layers = [
            [_take_direction(matrices, layer.gate_dim) for _ in range(layer.direction_count)]
            for layer in model_shape.recurrent
        ]
        self.head = [
            LinearWeights(kernel=next(matrices), bias=next(matrices), output_dim=layer.units)
            for layer in model_shape.dense
        ]

    def write_arrays(self, arrays: Sequence[np.ndarray], flat: np.ndarray) -> None:
        """Copy Keras's `arrays`, without the embedding, into `flat`, laid out like `self.flat`."""
        flat.fill(0)  # after divergence the padding holds NaN too
        for indices, array in zip(self._indices, arrays, strict=True):
            flat[indices] = array

    def read_arrays(self, flat: np.ndarray) -> list[np.ndarray]:
        """Copy the arrays out of `flat`, in the Keras model's order. Biases are returned as 2-D."""
        return [flat[indices] for indices in self._indices]

    def _allocate_matrices(self, layouts: list[tuple[np.ndarray, int]]) -> list[np.ndarray]:
        """Allocate `flat`, and return a padded matrix view into it for each of `layouts`."""
        sizes = [(int(rows[-1]) + 1) * pad_width(width) for rows, width in layouts]
        self.flat = allocate_aligned_zeros(sum(sizes))
        self._indices: list[np.ndarray] = []  # per Keras array: its elements' indices in `flat`
        matrices, offset = [], 0
        for (rows, width), size in zip(layouts, sizes, strict=True):
            self._indices.append(offset + rows[:, None] * pad_width(width) + np.arange(width))
            matrices.append(self.flat[offset : offset + size].reshape(-1, pad_width(width)))
            offset += size
        return matrices


def _take_direction(matrices: Iterator[np.ndarray], gate_dim: int) -> DirectionWeights:
    """Consume one direction's kernel, recurrent kernel and bias from `matrices`."""
    kernel, recurrent_kernel, bias = itertools.islice(matrices, 3)
    return DirectionWeights(
        input=LinearWeights(kernel=kernel, bias=bias[:1], output_dim=gate_dim),
        recurrent=LinearWeights(kernel=recurrent_kernel, bias=bias[1:], output_dim=gate_dim),
    )
