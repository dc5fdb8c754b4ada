"""The sequence of kernel launches of one training step or inference step."""

from collections.abc import Iterator, Mapping
from typing import Any

from sentiment_search.engines.cuda import adam, embedding, head, matmul, pooling, step_table
from sentiment_search.engines.cuda.intrinsics import Kernel
from sentiment_search.engines.cuda.launch_config import (
    BLOCK_DIM_X,
    BLOCK_SIZE,
    BLOCKS_PER_TEXT,
    MAX_BLOCKS,
    TILE_SIZE,
    count_blocks,
    select_block_config,
)
from sentiment_search.engines.cuda.layout import MemoryLayout, WeightMatrix
from sentiment_search.engines.cuda.recurrence import build_rnn_kernels, transpose_recurrent_weights
from sentiment_search.engines.cuda.stream import Buffer, Launch
from sentiment_search.engines.dropout_rng import compute_threshold

RowCount = tuple[Buffer, int]
"""A matmul's row count in device memory, and its upper bound, which sizes the grid."""


def _get_dropout_arguments(rate: float) -> tuple[int, float]:
    """Return the random integer threshold for dropout at `rate`, and the scale of kept values."""
    return compute_threshold(rate), 1 / (1 - rate)


class LaunchBuilder:
    """Builds launches on the `layout`'s `buffers`, for batches of up to `batch_size` texts."""

    def __init__(
        self, layout: MemoryLayout, buffers: Mapping[str, Buffer], batch_size: int
    ) -> None:
        self._layout, self._hyperparameters = layout, layout.hyperparameters
        self._batch_size, self._text_grid = batch_size, (batch_size, BLOCKS_PER_TEXT)
        step_row = buffers["step_row"]
        self._buffers = {
            **buffers,
            "offsets": step_row[step_table.HEADER_SIZE :],
            "starts": step_row[step_table.get_starts_column(batch_size) :],
            "embedding": buffers["weights"][layout.non_embedding_count :],
        }
        self._token_rows = step_row[step_table.TOKEN_COUNT :], buffers["ids"].count
        self._text_rows = step_row[step_table.TEXT_COUNT :], batch_size

    def build_inference_step(self) -> Iterator[Launch]:
        """Yield the launches that write the next batch's logits to `all_logits`."""
        yield from self._build_embedding(word_dropout=0, dropout=0)
        yield from self._build_forward(dropout=0)
        sizes = self._batch_size, self._layout.logit_count
        yield self._bind(head.store_logits, (1,), "step_row", *sizes, "logits", "all_logits")

    def build_training_step(self, *, adversarial: bool) -> Iterator[Launch]:
        """Yield the launches that train on the next batch and write losses and gradient norm."""
        hyperparameters, layout = self._hyperparameters, self._layout
        embedding_dim, dropout = hyperparameters.embedding_dim, hyperparameters.embedding_dropout
        yield from self._build_embedding(hyperparameters.word_dropout, dropout)
        if adversarial:
            yield from self._build_forward(dropout=0)
            yield from self._build_backward(dropout=0, training=False)
            yield self._bind(
                embedding.perturb_vectors,
                self._text_grid,
                *("step_row", "offsets", "scalar_table", embedding_dim),
                *("d_inputs", "text_norms", "inputs 0"),
            )
        yield from self._build_forward(hyperparameters.dropout)
        yield from self._build_backward(hyperparameters.dropout, training=True)
        if hyperparameters.embedding_trainable:
            yield self._bind(
                embedding.scatter_gradient,
                self._text_grid,
                *("step_row", "offsets", "ids", embedding_dim, *_get_dropout_arguments(dropout)),
                *("d_inputs", "text_norms", "fixed_point_sums", "fixed_point_scale"),
            )
        grid_dim = (min(MAX_BLOCKS, count_blocks(layout.trainable_count, BLOCK_SIZE)),)
        counts = layout.trainable_count, layout.non_embedding_count
        gradient = "gradient", "fixed_point_sums", "fixed_point_scale", "square_sums"
        yield self._bind(
            adam.reduce_gradient, grid_dim, *counts, layout.partial_sum_count, *gradient
        )
        yield self._bind(
            adam.apply_gradient,
            grid_dim,
            *("step_row", "scalar_table", hyperparameters.clip_norm, *counts, *gradient),
            *("weights", "first_moments", "second_moments", "gradient_norms"),
        )

    def _build_embedding(self, word_dropout: float, dropout: float) -> Iterator[Launch]:
        row_size = self._buffers["step_row"].count
        yield self._bind(adam.load_next_step, (1,), "step_table", row_size, "step_row")
        yield self._bind(
            embedding.embed_tokens,
            self._text_grid,
            *("step_row", "offsets", "starts", "tokens", "embedding"),
            *(self._layout.vocabulary_size, self._hyperparameters.embedding_dim),
            *(compute_threshold(word_dropout), *_get_dropout_arguments(dropout), "ids", "inputs 0"),
        )

    def _build_forward(self, dropout: float) -> Iterator[Launch]:
        token_rows, text_rows, layout = self._token_rows, self._text_rows, self._layout
        for i, (inputs, recurrent) in enumerate(layout.recurrent_layers):
            yield self._bind_dense(token_rows, inputs, f"inputs {i}", f"gates {i}")
            yield self._bind_rnn(i, self._get_weights(recurrent), f"inputs {i + 1}")
        column_blocks = count_blocks(layout.dense_layers[0].input_dim, BLOCK_DIM_X)
        yield self._bind_pooling(pooling.pool_forward, (self._batch_size, column_blocks))
        *hidden, output = layout.dense_layers
        if hidden:
            yield self._bind_dense(text_rows, hidden[0], "pooled", "hidden")
        yield self._bind_activation(dropout, "hidden" if hidden else "pooled", "features")
        yield self._bind_dense(text_rows, output, "features", "logits")

    def _build_backward(self, dropout: float, *, training: bool) -> Iterator[Launch]:
        """Yield the backward pass. Unless `training`, it skips the weights' gradients."""
        layout, hyperparameters = self._layout, self._hyperparameters
        token_rows, text_rows = self._token_rows, self._text_rows
        yield self._bind(
            head.compute_cross_entropy,
            (count_blocks(self._batch_size, BLOCK_SIZE),),
            *("step_row", self._batch_size, layout.logit_count, training),
            *("logits", "targets", "losses", "d_logits"),
        )
        *hidden, output = layout.dense_layers
        if training:
            yield self._bind_weight_gradient(text_rows, output, "features", "d_logits")
        yield self._bind_dense(text_rows, output, "d_logits", "d_features", backward=True)
        yield self._bind_activation(dropout, "d_features", "d_features" if hidden else "d_pooled")
        if hidden:
            if training:
                yield self._bind_weight_gradient(text_rows, hidden[0], "pooled", "d_features")
            yield self._bind_dense(text_rows, hidden[0], "d_features", "d_pooled", backward=True)
        yield self._bind_pooling(pooling.pool_backward, self._text_grid, "d_pooled", "d_inputs")

        needs_d_vectors = hyperparameters.embedding_trainable or not training
        for i, (inputs, recurrent) in reversed(list(enumerate(layout.recurrent_layers))):
            direction_count, row_count, gate_dim = recurrent.shape
            yield self._bind(
                transpose_recurrent_weights,
                (min(MAX_BLOCKS, count_blocks(row_count * gate_dim, BLOCK_SIZE)), direction_count),
                *(recurrent.input_dim, gate_dim, row_count),
                *(self._get_weights(recurrent), "transposed_weights"),
            )
            yield self._bind_rnn(i, "transposed_weights", "d_inputs", "d_recurrent", backward=True)
            if training:
                d_recurrent = "d_recurrent" if hyperparameters.cell == "gru" else f"gates {i}"
                states = f"previous_states {i}"
                yield self._bind_weight_gradient(token_rows, inputs, f"inputs {i}", f"gates {i}")
                yield self._bind_weight_gradient(token_rows, recurrent, states, d_recurrent)
            if i or needs_d_vectors:
                yield self._bind_dense(token_rows, inputs, f"gates {i}", "d_inputs", backward=True)
        if needs_d_vectors:
            arguments = "offsets", hyperparameters.embedding_dim, "d_inputs", "text_norms"
            yield self._bind(embedding.compute_text_norms, (self._batch_size,), *arguments)

    def _bind(self, kernel: Kernel, grid_dim: tuple[int, ...], *arguments: Any) -> Launch:
        """Return a launch of `kernel`. A string in `arguments` is the name of a buffer."""
        values = [self._buffers[value] if isinstance(value, str) else value for value in arguments]
        return Launch(kernel, grid_dim, tuple(values))

    def _bind_rnn(
        self, layer: int, weights: Buffer | str, *outputs: str, backward: bool = False
    ) -> Launch:
        cell, units = self._hyperparameters.cell, self._hyperparameters.widths[layer]
        config = select_block_config(cell, units)
        block_count = count_blocks(self._batch_size, config.texts_per_block)
        return self._bind(
            build_rnn_kernels(cell, config)[backward],
            (block_count, self._hyperparameters.direction_count),
            *("offsets", units, weights, f"gates {layer}", f"reserve {layer}"),
            *(f"previous_states {layer}", *outputs),
        )

    def _bind_pooling(self, kernel: Kernel, grid_dim: tuple[int, int], *gradients: str) -> Launch:
        hyperparameters = self._hyperparameters
        mode = pooling.POOLING_MODES.index(hyperparameters.pooling)
        dims = hyperparameters.widths[-1], self._layout.dense_layers[0].input_dim
        buffers = f"inputs {hyperparameters.depth}", "pooled", "pool_counts", *gradients
        return self._bind(kernel, grid_dim, "offsets", mode, *dims, *buffers)

    def _bind_activation(self, dropout: float, inputs: str, outputs: str) -> Launch:
        return self._bind(
            head.apply_relu_dropout,
            (self._batch_size,),
            *("step_row", self._layout.dense_layers[-1].input_dim),
            *_get_dropout_arguments(dropout),
            *(self._hyperparameters.dense_units, "hidden", inputs, outputs),
        )

    def _bind_dense(
        self, rows: RowCount, matrix: WeightMatrix, a: str, c: str, *, backward: bool = False
    ) -> Launch:
        """Return the launch of `c` = `a` @ `matrix`, or `a` @ `matrix`.T if `backward`."""
        kernel, k, n = matmul.dense_forward, matrix.input_dim, matrix.output_dim
        if backward:
            kernel, k, n = matmul.dense_backward_data, n, k
        row_count, max_rows = rows
        grid_dim = min(MAX_BLOCKS, count_blocks(max_rows, TILE_SIZE)), count_blocks(n, TILE_SIZE)
        return self._bind(kernel, grid_dim, row_count, k, n, a, self._get_weights(matrix), c)

    def _bind_weight_gradient(self, rows: RowCount, matrix: WeightMatrix, a: str, b: str) -> Launch:
        """Return the launch that writes `a`.T @ `b` to `matrix`'s slice of the gradient."""
        layout, m, n = self._layout, matrix.input_dim, matrix.output_dim
        tile_count = count_blocks(m, TILE_SIZE) * count_blocks(n, TILE_SIZE)
        return self._bind(
            matmul.dense_backward_weights,
            (layout.partial_sum_count, tile_count, matrix.count),
            *(rows[0], m, n, matrix.has_bias, a, b),
            *(self._buffers["gradient"][matrix.start :], layout.non_embedding_count),
        )

    def _get_weights(self, matrix: WeightMatrix) -> Buffer:
        return self._buffers["weights"][matrix.start : matrix.end]
