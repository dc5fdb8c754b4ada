"""The layout of a trial's weights and buffers in device memory.

It imports no CUDA library, so the coordinator can use it to estimate memory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sentiment_search.engines.cuda.launch_config import MAX_BLOCKS, MAX_PARTIAL_SUMS, count_blocks
from sentiment_search.engines.cuda.step_table import SCALARS_PER_STEP, get_starts_column
from sentiment_search.study.layer_shapes import compute_layer_shapes
from sentiment_search.study.trial import Hyperparameters

_MAX_GRADIENT_FLOATS = 2**24  # a large model has enough tiles to need few partial sums
_ALIGNMENT_BYTES = 256

BufferSpecs = dict[str, tuple[int, Any]]
"""Maps a buffer name to the buffer's element count and dtype."""


@dataclass(frozen=True)
class WeightMatrix:
    """A slice of the flat weights: `count` stacked matrices, each with an optional bias row."""

    start: int
    input_dim: int
    output_dim: int
    has_bias: bool = True
    count: int = 1

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape, including the bias row."""
        return self.count, self.input_dim + self.has_bias, self.output_dim

    @property
    def end(self) -> int:
        """The index after the last element."""
        return self.start + math.prod(self.shape)

    def get_indices(self) -> np.ndarray:
        """Return each element's index in the flat weights, as an array of `shape`."""
        return np.arange(self.start, self.end).reshape(self.shape)


class MemoryLayout:
    """One flat buffer holds all weights: `non_embedding_count` layer weights, then the embedding.

    The input weights of a layer's directions are concatenated, so both share one matmul.
    """

    def __init__(
        self, hyperparameters: Hyperparameters, vocabulary_size: int, logit_count: int
    ) -> None:
        self.hyperparameters = hyperparameters
        self.vocabulary_size, self.logit_count = vocabulary_size, logit_count
        self.recurrent_layers: list[tuple[WeightMatrix, WeightMatrix]] = []
        """Each layer's input weights and recurrent weights."""
        self.dense_layers: list[WeightMatrix] = []
        shapes, end = compute_layer_shapes(hyperparameters, logit_count), 0
        for layer in shapes.recurrent:
            gate_dim, direction_count = layer.gate_dim, layer.direction_count
            inputs = WeightMatrix(end, layer.input_dim, direction_count * gate_dim)
            recurrent = WeightMatrix(
                inputs.end, layer.units, gate_dim, layer.has_recurrent_bias, direction_count
            )
            self.recurrent_layers.append((inputs, recurrent))
            end = recurrent.end
        for layer in shapes.dense:
            self.dense_layers.append(WeightMatrix(end, layer.input_dim, layer.units))
            end = self.dense_layers[-1].end
        self.non_embedding_count = end
        self.weight_count = end + vocabulary_size * hyperparameters.embedding_dim
        self.trainable_count = self.weight_count if hyperparameters.embedding_trainable else end
        self.partial_sum_count = max(1, min(MAX_PARTIAL_SUMS, _MAX_GRADIENT_FLOATS // end))

    def flatten_weights(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Return `arrays`, in the Keras model's order and shapes, as float32 [weight_count]."""
        flat = np.empty(self.weight_count, np.float32)
        flat[self.non_embedding_count :] = arrays[0].ravel()
        for indices, array in zip(self._keras_indices, arrays[1:], strict=True):
            flat[indices] = array
        return flat

    def unflatten_weights(self, flat: np.ndarray) -> list[np.ndarray]:
        """Return `flat` [weight_count] in the Keras model's order and shapes."""
        embedding = flat[self.non_embedding_count :].reshape(self.vocabulary_size, -1)
        return [embedding, *(flat[indices] for indices in self._keras_indices)]

    def get_model_specs(self) -> BufferSpecs:
        """Return the specs of the buffers that are allocated for the engine's lifetime."""
        counts = dict.fromkeys(("weights", "first_moments", "second_moments"), self.weight_count)
        counts["gradient"] = self.partial_sum_count * self.non_embedding_count
        counts |= {"square_sums": MAX_BLOCKS, "fixed_point_scale": 1}
        specs: BufferSpecs = {name: (count, np.float32) for name, count in counts.items()}
        return specs | {
            "fixed_point_sums": (self.trainable_count - self.non_embedding_count, np.int64)
        }

    def get_workspace_specs(
        self, lengths: np.ndarray, batch_size: int, step_count: int
    ) -> BufferSpecs:
        """Return the specs of the buffers for `step_count` batches of texts with `lengths`."""
        token_count, cell = int(np.sort(lengths)[-batch_size:].sum()), self.hyperparameters.cell
        layers, feature_dim = self.recurrent_layers, self.dense_layers[-1].input_dim
        dims = [self.hyperparameters.embedding_dim, *(r.count * r.input_dim for _, r in layers)]
        counts = {f"inputs {index}": token_count * dim for index, dim in enumerate(dims)}
        for index, (inputs, _) in enumerate(layers):
            counts[f"gates {index}"] = token_count * inputs.output_dim
            counts[f"previous_states {index}"] = token_count * dims[index + 1]
            counts[f"reserve {index}"] = token_count * dims[index + 1] * (cell != "simple_rnn")
        counts["d_inputs"] = token_count * max(dims)
        counts["d_recurrent"] = token_count * max(i.output_dim for i, _ in layers) * (cell == "gru")
        counts["transposed_weights"] = max(r.end - r.start for _, r in layers)
        counts |= dict.fromkeys(("pooled", "pool_counts", "d_pooled"), batch_size * dims[-1])
        counts |= dict.fromkeys(("hidden", "features", "d_features"), batch_size * feature_dim)
        counts |= dict.fromkeys(("logits", "d_logits"), batch_size * self.logit_count)
        counts |= {
            "text_norms": batch_size,
            "scalar_table": step_count * SCALARS_PER_STEP,
            "gradient_norms": step_count,
            "targets": step_count * batch_size * max(2, self.logit_count),
            "losses": step_count * batch_size,
            "all_logits": step_count * batch_size * self.logit_count,
        }
        row_size = get_starts_column(batch_size) + batch_size
        specs: BufferSpecs = {name: (count, np.float32) for name, count in counts.items()}
        specs |= {"step_table": (step_count * row_size, np.int64), "step_row": (row_size, np.int64)}
        return specs | {"ids": (token_count, np.int32)}

    @cached_property
    def _keras_indices(self) -> list[np.ndarray]:
        """For each Keras weight array after the embedding, its elements' flat indices."""
        indices = []
        for inputs, recurrent in self.recurrent_layers:
            kernels = np.split(inputs.get_indices()[0], recurrent.count, axis=1)
            for kernel, recurrent_kernel in zip(kernels, recurrent.get_indices(), strict=True):
                bias = kernel[-1]
                if recurrent.has_bias:
                    bias = np.stack([bias, recurrent_kernel[-1]])
                indices += [kernel[:-1], recurrent_kernel[: recurrent.input_dim], bias]
        for dense in self.dense_layers:
            indices += [dense.get_indices()[0, :-1], dense.get_indices()[0, -1]]
        return indices


def count_total_bytes(specs: BufferSpecs) -> int:
    """Return the size of the buffers of `specs`, each rounded up to `_ALIGNMENT_BYTES`."""
    sizes = (count * np.dtype(dtype).itemsize for count, dtype in specs.values())
    return int(sum(count_blocks(size, _ALIGNMENT_BYTES) for size in sizes) * _ALIGNMENT_BYTES)
