"""Trains one trial on its own CUDA stream. Host transfers occur once per sequence of steps."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sentiment_search.data.examples import Examples
from sentiment_search.engines.cuda.launches import LaunchBuilder
from sentiment_search.engines.cuda.layout import BufferSpecs, MemoryLayout, count_total_bytes
from sentiment_search.engines.cuda.step_table import (
    BatchTable,
    build_scalar_table,
    build_step_table,
)
from sentiment_search.engines.cuda.stream import Buffer, Stream
from sentiment_search.engines.interface import AdamState, HostCallbacks, StepMetrics, TrainingSteps
from sentiment_search.study.trial import Hyperparameters


class CudaEngine:
    """The `cuda` engine. It owns `stream`, and closes it in `close`."""

    def __init__(
        self,
        hyperparameters: Hyperparameters,
        weights: Sequence[np.ndarray],
        host: HostCallbacks,
        stream: Stream,
    ) -> None:
        self._hyperparameters, self._host, self._stream = hyperparameters, host, stream
        self._layout = MemoryLayout(hyperparameters, len(weights[0]), len(weights[-1]))
        self._allocations: dict[Hashable, tuple[Any, int]] = {}  # (allocation, size in bytes)
        self._token_buffers: dict[int, tuple[np.ndarray, Buffer]] = {}  # keyed by id(host array)
        self._buffers = self._allocate_buffers("model", self._layout.get_model_specs())
        self._step_count = 0
        for name in ("first_moments", "second_moments", "fixed_point_sums"):
            self._upload(name, np.zeros(self._buffers[name].count, self._buffers[name].dtype))
        self.set_weights(weights)

    def train_steps(self, steps: TrainingSteps) -> StepMetrics:
        """Run `steps` in order, and return each step's loss and gradient norm."""
        batches = BatchTable(steps.batches)
        builder = self._upload_batches(steps.examples, batches, steps.dropout_keys)
        mask, weight_decay = batches.mask, self._hyperparameters.weight_decay
        self._upload("targets", batches.gather_rows(steps.targets))
        self._upload("scalar_table", build_scalar_table(steps, self._step_count, weight_decay))
        launches = builder.build_training_step(adversarial=bool(steps.perturbation_norms.any()))
        self._stream.launch_graph(list(launches), len(mask), self._host.on_progress)
        self._step_count += len(mask)
        losses = self._download("losses").reshape(mask.shape)
        return StepMetrics(
            losses=np.where(mask, losses, 0).sum(axis=1, dtype=float) / mask.sum(axis=1),
            gradient_norms=self._download("gradient_norms").astype(float),
        )

    def compute_logits(self, examples: Examples) -> np.ndarray:
        """Return the logits [texts, logit_count] of `examples`, without dropout."""
        batch_size = self._hyperparameters.batch_size
        batches = BatchTable(list(examples.iterate_scoring_batches(batch_size)))
        builder = self._upload_batches(examples, batches, np.zeros(len(batches.mask), int))
        launches = list(builder.build_inference_step())
        self._stream.launch_graph(launches, len(batches.mask), self._host.on_progress)
        padded = self._download("all_logits").reshape(batches.mask.size, -1)
        logits = np.empty((len(batches.rows), padded.shape[1]), np.float32)
        logits[batches.rows] = padded[batches.mask.ravel()]
        return logits

    def get_weights(self) -> list[np.ndarray]:
        """Return a copy of the weights, in the Keras model's order and shapes."""
        return self._layout.unflatten_weights(self._download("weights"))

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Upload `weights`, given in the Keras model's order and shapes."""
        self._upload("weights", self._layout.flatten_weights(weights))

    def get_optimizer_state(self) -> AdamState:
        """Return a copy of Adam's state."""
        return AdamState(
            first_moments=self._layout.unflatten_weights(self._download("first_moments")),
            second_moments=self._layout.unflatten_weights(self._download("second_moments")),
            step_count=self._step_count,
        )

    def set_optimizer_state(self, state: AdamState) -> None:
        """Upload Adam's `state`."""
        self._upload("first_moments", self._layout.flatten_weights(state.first_moments))
        self._upload("second_moments", self._layout.flatten_weights(state.second_moments))
        self._step_count = state.step_count

    def close(self) -> None:
        """Free the device memory, and destroy the stream."""
        while self._allocations:
            self._stream.free(self._allocations.popitem()[1][0])
        self._stream.close()

    def _upload_batches(
        self, examples: Examples, batches: BatchTable, dropout_keys: np.ndarray
    ) -> LaunchBuilder:
        """Allocate the workspace, upload the step table, and return a builder for those buffers."""
        self._buffers["tokens"] = self._upload_tokens(examples.tokens)
        step_count, batch_size = batches.mask.shape
        specs = self._layout.get_workspace_specs(examples.lengths, batch_size, step_count)
        self._buffers |= self._allocate_buffers("workspace", specs)
        self._upload("step_table", build_step_table(examples, batches, dropout_keys))
        self._upload("step_row", np.full(self._buffers["step_row"].count, -1))  # row 0 loads next
        return LaunchBuilder(self._layout, self._buffers, batch_size)

    def _upload_tokens(self, tokens: np.ndarray) -> Buffer:
        """Return the device copy of `tokens`, which is uploaded on first use."""
        if (key := id(tokens)) not in self._token_buffers:
            if tokens.min() < 1:  # a kernel would read outside the embedding
                raise ValueError(f"Token ids must be at least 1, got {tokens.min()}.")
            buffer = self._allocate_buffers(key, {"tokens": (len(tokens), np.int32)})["tokens"]
            self._stream.upload(buffer, np.ascontiguousarray(tokens, np.int32))
            self._token_buffers[key] = tokens, buffer  # keeps `tokens` alive, so its id is unique
        return self._token_buffers[key][1]

    def _allocate_buffers(self, key: Hashable, specs: BufferSpecs) -> dict[str, Buffer]:
        """Return the buffers of `specs` as views of allocation `key`, which grows as needed."""
        byte_count, offset, buffers = count_total_bytes(specs), 0, {}
        if key in self._allocations and self._allocations[key][1] < byte_count:
            self._stream.free(self._allocations.pop(key)[0])
        if key not in self._allocations:
            self._allocations[key] = self._stream.allocate(byte_count), byte_count
        for name, (count, dtype) in specs.items():
            buffers[name] = Buffer(self._allocations[key][0], offset, count, np.dtype(dtype))
            offset += count_total_bytes({name: (count, dtype)})
        return buffers

    def _upload(self, name: str, array: np.ndarray) -> None:
        buffer = self._buffers[name]
        if buffer.count:
            flat = np.ascontiguousarray(array, buffer.dtype).reshape(buffer.count)
            self._stream.upload(buffer, flat)

    def _download(self, name: str) -> np.ndarray:
        return self._stream.download(self._buffers[name])
