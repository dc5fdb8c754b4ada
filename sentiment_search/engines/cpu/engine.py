"""The CPU engine: computes a padded batch's logits, gradients and optimizer step with numba.

A batch is split into shards of texts, independently of the thread count. A thread computes whole
shards, and their gradients are summed in order, so the thread count never changes a result.
A *wave* is a group of consecutive shards that the threads compute concurrently.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from sentiment_search.engines.cpu.adam import LazyAdam, compute_squared_norm
from sentiment_search.engines.cpu.dropout import apply_dropout
from sentiment_search.engines.cpu.encoder import Encoder, LayerInputs
from sentiment_search.engines.cpu.head import Head
from sentiment_search.engines.cpu.packing import PackedSequences, pack_sequences, scan_batch
from sentiment_search.engines.cpu.rows import gather_rows, scatter_add_rows
from sentiment_search.engines.cpu.simd import LANES
from sentiment_search.engines.cpu.weights import FlatWeights
from sentiment_search.engines.cpu.workspace import Workspace, allocate_aligned_zeros, pad_width
from sentiment_search.engines.dropout_rng import BROADCAST_INDEX, EMBEDDING_POSITION
from sentiment_search.engines.interface import AdamState, HostCallbacks
from sentiment_search.engines.padded import PaddedEngine, TrainingStep
from sentiment_search.study.trial import GRADIENT_NORM_EPSILON, Hyperparameters

_MAX_SHARD_TEXTS = 16  # enough rows to fill `matmul`'s tiles, few enough for the CPU cache
# Long texts get smaller shards, which bounds the memory. A narrow model's shard holds more tokens.
_MIN_SHARD_TEXTS, _MIN_SHARD_TOKENS, _MAX_SHARD_OUTPUTS = 6, 6000, 1_000_000
_THREAD_POOL = ThreadPoolExecutor(thread_name_prefix="shard")  # starts its threads on demand


@dataclass(frozen=True, kw_only=True)
class _Batch:
    """Validated ids, split into shards."""

    ids: np.ndarray  # [texts, steps]
    lengths: np.ndarray  # [texts]
    word_ids: np.ndarray  # [distinct words]: the ids that occur
    shards: list[np.ndarray]  # the indices of each shard's texts, longest first


@dataclass(frozen=True, kw_only=True)
class _ShardGradients:
    """The loss and gradients of a shard; valid until the next wave of shards is computed."""

    loss: float
    weights: FlatWeights
    word_ids: np.ndarray  # [rows]: the id of each row of `embedding`
    embedding: np.ndarray  # [rows, padded dimension]; no rows if the embedding is not trainable


def _split_into_shards(lengths: np.ndarray, width: int, max_tokens: int) -> list[np.ndarray]:
    """Return each shard's text indices, for a batch that is padded to `width` tokens.

    Texts of similar `lengths` share a shard, so most time steps have a row for each of its texts.
    """
    text_count = len(lengths)
    count_by_size = min(math.ceil(text_count * width / max_tokens), text_count // _MIN_SHARD_TEXTS)
    shard_count = max(math.ceil(text_count / _MAX_SHARD_TEXTS), count_by_size)
    order = (-lengths).argsort(kind="stable")
    bounds = (text_count * index // shard_count for index in range(shard_count + 1))
    return [order[start:end] for start, end in itertools.pairwise(bounds)]


class CpuEngine(PaddedEngine):
    """Trains on the numba kernels. It is multithreaded, but not thread-safe.

    Reading the weights applies Adam's deferred steps, which changes the rounding of later results.
    """

    def __init__(
        self, hyperparameters: Hyperparameters, weights: Sequence[np.ndarray], host: HostCallbacks
    ) -> None:
        super().__init__(hyperparameters, host)
        self._thread_count = 1
        outputs_per_token = hyperparameters.direction_count * sum(hyperparameters.widths)
        self._max_shard_tokens = max(_MIN_SHARD_TOKENS, _MAX_SHARD_OUTPUTS // outputs_per_token)
        self._shapes, self._logit_count = [array.shape for array in weights], len(weights[-1])
        vocabulary_size, width = len(weights[0]), pad_width(hyperparameters.embedding_dim)
        self._embedding = allocate_aligned_zeros(vocabulary_size, width)
        self._weights = FlatWeights(hyperparameters, self._logit_count)
        self._encoder, self._head = Encoder(hyperparameters, self._weights), Head(self._weights)
        self._embedding_adam = LazyAdam(self._embedding)
        self._adam = LazyAdam(self._weights.flat.reshape(-1, LANES))
        self._workspaces = [Workspace(vocabulary_size)]  # one per thread
        self._gradients: list[FlatWeights] = []  # the batch's sum, then one per shard of a wave
        self._batch_index_of_word = np.zeros(vocabulary_size, np.int32)
        self.set_weights(weights)

    def get_weights(self) -> list[np.ndarray]:
        """Return a copy of the weights."""
        return self._read_arrays(self._embedding, self._weights.flat)

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Replace the weights with a copy of `weights`."""
        self._write_arrays(weights, self._embedding, self._weights.flat)
        self._repack_panels()

    def get_optimizer_state(self) -> AdamState:
        """Return a copy of Adam's state."""
        embedding_adam, adam = self._embedding_adam, self._adam
        return AdamState(
            first_moments=self._read_arrays(embedding_adam.first_moments, adam.first_moments),
            second_moments=self._read_arrays(embedding_adam.second_moments, adam.second_moments),
            step_count=adam.step_count,
        )

    def set_optimizer_state(self, state: AdamState) -> None:
        """Replace Adam's state with a copy of `state`."""
        embedding_adam, adam = self._embedding_adam, self._adam
        self._write_arrays(state.first_moments, embedding_adam.first_moments, adam.first_moments)
        self._write_arrays(state.second_moments, embedding_adam.second_moments, adam.second_moments)
        adam.set_step_count(state.step_count)
        embedding_adam.set_step_count(state.step_count)

    def predict_on_batch(self, ids: np.ndarray) -> np.ndarray:
        """Return the logits [texts, logits] of right-padded `ids` [texts, steps]."""
        logits = np.empty((len(ids), self._logit_count), np.float32)

        def predict_shard(
            _: int, text_indices: np.ndarray, packed: PackedSequences, workspace: Workspace
        ) -> None:
            inputs = self._embed_words(packed, workspace)
            activations = self._encoder.forward(packed, inputs, workspace, training=False)
            logits[text_indices] = self._head.forward(activations.pooled, workspace)[1]

        list(self._map_shards(self._prepare_batch(ids), predict_shard))
        return logits

    def train_on_batch(self, step: TrainingStep) -> tuple[float, float]:
        """Apply one optimizer step. Return the mean loss and the gradient norm."""
        batch, targets = self._prepare_batch(step.ids), np.asarray(step.targets, np.float32)
        dropout_rate, key = self._hyperparameters.embedding_dropout, step.dropout_key
        trainable = self._hyperparameters.embedding_trainable
        while len(self._gradients) <= min(self._wave_size, len(batch.shards)):
            self._gradients.append(FlatWeights(self._hyperparameters, self._logit_count))

        def compute_shard_gradients(
            wave_index: int, text_indices: np.ndarray, packed: PackedSequences, workspace: Workspace
        ) -> _ShardGradients:
            gradients, shard_targets = self._gradients[1 + wave_index], targets[text_indices]
            inputs = self._embed_words(packed, workspace)
            gradients.flat.fill(0)
            apply_dropout(inputs.rows, dropout_rate, key, packed.word_ids, EMBEDDING_POSITION)
            if step.perturbation_norm:
                inputs = self._perturb_inputs(
                    packed, inputs, shard_targets, step.perturbation_norm, workspace
                )
            activations = self._encoder.forward(packed, inputs, workspace)
            mask = self._draw_head_dropout(key, text_indices)
            loss, d_pooled = self._head.backward(
                activations.pooled, workspace, mask, shard_targets, len(batch.ids), gradients
            )
            d_inputs = self._encoder.backward(
                activations, d_pooled, gradients, needs_input_gradient=trainable
            )
            word_ids = packed.word_ids if inputs.per_word else packed.word_ids[packed.word_indices]
            return _ShardGradients(
                loss=loss,
                weights=gradients,
                word_ids=word_ids,
                # With several threads, another shard may overwrite `d_inputs` before it is summed.
                embedding=d_inputs.copy() if self._wave_size > 1 else d_inputs,
            )

        d_weights, loss = self._gradients[0], 0.0
        word_ids = batch.word_ids[: None if trainable else 0]
        d_weights.flat.fill(0)
        self._batch_index_of_word[word_ids] = np.arange(len(word_ids))
        shape = len(word_ids), self._embedding.shape[1]
        d_embedding = self._workspaces[0].get_zeroed_matrix("batch words", *shape)
        for shard in self._map_shards(batch, compute_shard_gradients):
            loss += shard.loss
            d_weights.flat += shard.weights.flat
            if trainable:
                row_indices = self._batch_index_of_word.take(shard.word_ids)
                scatter_add_rows(shard.embedding, row_indices, d_embedding)
        apply_dropout(d_embedding, dropout_rate, key, word_ids, EMBEDDING_POSITION)
        return loss, self._apply_gradients(step, d_weights, word_ids, d_embedding)

    def _repack_panels(self) -> None:
        self._encoder.repack_panels()
        self._head.repack_panels()

    def _read_arrays(self, embedding: np.ndarray, flat: np.ndarray) -> list[np.ndarray]:
        """Copy `embedding` and `flat` to arrays in the Keras model's order and shapes."""
        self._embedding_adam.apply_deferred_steps(self._embedding_adam.all_rows)
        unpadded = embedding[:, : self._hyperparameters.embedding_dim].copy()
        arrays = [unpadded, *self._weights.read_arrays(flat.ravel())]
        return [array.reshape(shape) for array, shape in zip(arrays, self._shapes, strict=True)]

    def _write_arrays(
        self, arrays: Sequence[np.ndarray], embedding: np.ndarray, flat: np.ndarray
    ) -> None:
        """Copy `arrays`, in the Keras model's order and shapes, into `embedding` and `flat`."""
        self._embedding_adam.apply_deferred_steps(self._embedding_adam.all_rows)
        embedding.fill(0)
        embedding[:, : self._hyperparameters.embedding_dim] = arrays[0]
        self._weights.write_arrays(arrays[1:], flat.ravel())

    def _apply_gradients(
        self,
        step: TrainingStep,
        d_weights: FlatWeights,
        word_ids: np.ndarray,
        d_embedding: np.ndarray,
    ) -> float:
        """Clip and apply `d_weights` and `d_embedding`. Return their unclipped global norm."""
        hyperparameters, flat = self._hyperparameters, d_weights.flat.reshape(-1, LANES)
        norm = math.sqrt(compute_squared_norm(flat) + compute_squared_norm(d_embedding))
        scale = 1.0
        if clip_norm := hyperparameters.clip_norm:
            scale = clip_norm / max(norm, clip_norm) if math.isfinite(norm) else math.nan
        if hyperparameters.weight_decay:
            decay = np.float32(hyperparameters.weight_decay * step.learning_rate)
            self._weights.flat -= self._weights.flat * decay
        self._adam.apply_gradient(self._adam.all_rows, flat, scale, step.learning_rate)
        if hyperparameters.embedding_trainable:
            learning_rate = step.learning_rate * step.embedding_rate
            self._embedding_adam.apply_gradient(word_ids, d_embedding, scale, learning_rate)
        self._repack_panels()
        return norm

    def _perturb_inputs(
        self,
        packed: PackedSequences,
        inputs: LayerInputs,
        targets: np.ndarray,
        norm: float,
        workspace: Workspace,
    ) -> LayerInputs:
        """Return `inputs` as a row per token, adversarially perturbed by an L2 `norm` per text."""
        activations = self._encoder.forward(packed, inputs, workspace)
        rows = workspace.get_matrix("tokens", len(packed.word_indices), inputs.rows.shape[1])
        gather_rows(inputs.rows, packed.word_indices, rows)
        activations.inputs[0] = LayerInputs(rows=rows)  # the same inputs, for a gradient per token
        _, d_pooled = self._head.backward(activations.pooled, workspace, None, targets, 1, None)
        gradient = self._encoder.backward(activations, d_pooled, None)
        text_indices = packed.compute_text_indices()
        norms = np.sqrt(np.bincount(text_indices, np.einsum("ij,ij->i", gradient, gradient)))
        gradient *= (norm / (norms + GRADIENT_NORM_EPSILON)).astype(np.float32)[text_indices, None]
        rows += gradient
        return LayerInputs(rows=rows)

    def _prepare_batch(self, ids: np.ndarray) -> _Batch:
        """Validate and shard `ids`, and apply Adam's deferred steps to their embeddings."""
        self._thread_count = self._host.get_thread_count()
        ids = np.array(ids, np.int32, order="C")  # a copy: kernels reject read-only arrays
        lengths, word_ids = scan_batch(ids, len(self._embedding))
        self._embedding_adam.apply_deferred_steps(word_ids)
        shards = _split_into_shards(lengths, ids.shape[1], self._max_shard_tokens)
        return _Batch(ids=ids, lengths=lengths, word_ids=word_ids, shards=shards)

    def _embed_words(self, packed: PackedSequences, workspace: Workspace) -> LayerInputs:
        """Return the embedding of each distinct word in `packed`."""
        rows = workspace.get_matrix("embedded", len(packed.word_ids), self._embedding.shape[1])
        gather_rows(self._embedding, packed.word_ids, rows)
        return LayerInputs(rows=rows, per_word=True)

    def _draw_head_dropout(self, key: int, text_indices: np.ndarray) -> np.ndarray | None:
        """Return the scaled mask for the output layer's inputs, or None without dropout."""
        if not self._hyperparameters.dropout:
            return None
        columns = self._weights.last_input_rows
        scales = np.ones((len(text_indices), len(columns)), np.float32)
        apply_dropout(scales, self._hyperparameters.dropout, key, text_indices, BROADCAST_INDEX)
        mask = np.zeros((len(text_indices), pad_width(columns[-1] + 1)), np.float32)
        mask[:, columns] = scales
        return mask

    def _map_shards[T](
        self, batch: _Batch, function: Callable[[int, np.ndarray, PackedSequences, Workspace], T]
    ) -> Iterator[T]:
        """Yield the result of `function` for each shard in order, computing one wave at a time.

        `function` gets the shard's index in its wave, text indices, packed texts and a workspace.
        """
        thread_count = min(self._thread_count, len(batch.shards))
        while len(self._workspaces) < thread_count:
            self._workspaces.append(Workspace(len(self._embedding)))
        results: dict[int, T] = {}

        def drain_queue(queue: Iterator[tuple[int, np.ndarray]], workspace: Workspace) -> None:
            with np.errstate(all="ignore"):  # divergence gives a non-finite loss
                for wave_index, text_indices in queue:
                    ids, lengths = batch.ids[text_indices], batch.lengths[text_indices]
                    packed = pack_sequences(ids, lengths, workspace.word_index_table)
                    results[wave_index] = function(wave_index, text_indices, packed, workspace)

        for wave in itertools.batched(batch.shards, self._wave_size, strict=False):
            queue = enumerate(wave)  # shared: an idle thread takes the next shard
            futures = [
                _THREAD_POOL.submit(drain_queue, queue, workspace)
                for workspace in self._workspaces[1:thread_count]
            ]
            drain_queue(queue, self._workspaces[0])
            for future in futures:
                future.result()
            yield from map(results.pop, range(len(wave)))

    @property
    def _wave_size(self) -> int:
        """The number of shards per wave: a trade-off between load balance and gradient buffers."""
        return 3 * self._thread_count - 2
