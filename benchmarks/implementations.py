"""One training step of the same model in the CPU engine and in each peer.

The peers use no masks and no gradient clipping. Each `build_*_step` function runs in a separate
process, takes the hyperparameters and a sample batch, and returns a function of `(ids, labels)`.
"""

import importlib.machinery
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sentiment_search.study.trial import Hyperparameters

Step = Callable[[Any, np.ndarray], object]
Batch = tuple[np.ndarray, np.ndarray]
_PEERS_DIRECTORY = str(Path(sys.prefix, "peers"))


def select_peers() -> dict[str, Callable[[Hyperparameters, Batch], Step]]:
    """Return the installed peers by name. `make bench` installs PyTorch; `make test` does not."""
    if importlib.machinery.PathFinder.find_spec("torch", [*sys.path, _PEERS_DIRECTORY]):
        return {"PyTorch": build_pytorch_step, "XLA": build_xla_step}
    print("PyTorch is not installed, so it is left out.\n")
    return {"XLA": build_xla_step}


def build_cpu_engine_step(settings: Hyperparameters, _: Batch, threads: int = 1) -> Step:
    """Return the CPU engine's training step on `threads` threads."""
    from sentiment_search.engines.cpu.engine import CpuEngine
    from sentiment_search.engines.interface import HostCallbacks
    from sentiment_search.engines.padded import TrainingStep as PaddedStep
    from sentiment_search.model.weights import initialize_weights

    weights = initialize_weights(
        settings, vocabulary_size=settings.vocab_size, class_count=2, seed=1
    )
    engine, one_hot = (
        CpuEngine(settings, weights, HostCallbacks(get_thread_count=lambda: threads)),
        np.eye(2, dtype="f"),
    )
    step_options = {
        "learning_rate": settings.learning_rate,
        "embedding_rate": 1,
        "perturbation_norm": 0,
        "dropout_key": 1,
    }
    return lambda ids, labels: engine.train_on_batch(
        PaddedStep(ids=ids, targets=one_hot[labels], **step_options)
    )


def build_xla_step(settings: Hyperparameters, _: Batch) -> Step:
    """Return the training step of Keras's built-in layers, compiled by XLA."""
    return build_xla_model(settings).train_on_batch


def build_xla_model(settings: Hyperparameters) -> Any:
    """Return a compiled Keras model for `settings`, with last-state pooling."""
    import keras

    cells = {
        "simple_rnn": keras.layers.SimpleRNN,
        "lstm": keras.layers.LSTM,
        "gru": keras.layers.GRU,
    }
    model = keras.Sequential([keras.layers.Embedding(settings.vocab_size, settings.embedding_dim)])
    for layer_number, units in enumerate(settings.widths, start=1):
        layer = cells[settings.cell](units, return_sequences=layer_number < settings.depth)
        model.add(keras.layers.Bidirectional(layer) if settings.bidirectional else layer)
    model.add(keras.layers.Dense(1))
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(settings.learning_rate), loss, jit_compile=True)
    return model


class TorchModel:
    """The same model in PyTorch. It takes token ids of shape [steps, texts] on `device`."""

    def __init__(
        self, settings: Hyperparameters, *, sparse: bool = False, device: str = "cpu"
    ) -> None:
        sys.path.append(_PEERS_DIRECTORY)
        import torch

        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        self.torch, self._settings, self._device = torch, settings, device
        units, learning_rate, nn = settings.widths[0], settings.learning_rate, torch.nn
        cell = {"simple_rnn": nn.RNN, "lstm": nn.LSTM, "gru": nn.GRU}[settings.cell]
        self._embedding = nn.Embedding(settings.vocab_size, settings.embedding_dim, sparse=sparse)
        self._recurrent = cell(
            settings.embedding_dim, units, settings.depth, bidirectional=settings.bidirectional
        )
        self._head = nn.Linear(settings.direction_count * units, 1)
        nn.ModuleList([self._embedding, self._recurrent, self._head]).to(device)
        dense_parameters = [*self._recurrent.parameters(), *self._head.parameters()]
        self._optimizers = [
            torch.optim.Adam(
                dense_parameters + [self._embedding.weight] * (not sparse),
                learning_rate,
                fused=True,
            )
        ]
        if sparse:
            self._optimizers.append(torch.optim.SparseAdam([self._embedding.weight], learning_rate))

    def to_tensors(self, ids: np.ndarray, labels: np.ndarray) -> tuple[Any, Any]:
        """Copy `ids` [texts, steps], transposed, and `labels` to the model's device."""
        arrays = np.ascontiguousarray(ids.T), labels.astype(np.float32)
        return tuple(self.torch.from_numpy(array).to(self._device) for array in arrays)

    def compute_logits(self, ids: Any) -> Any:
        """Return one logit for each text of `ids`, with last-state or max pooling."""
        outputs, state = self._recurrent(self._embedding(ids))
        if self._settings.pooling == "max":
            return self._head(outputs.amax(0))[:, 0]
        last_states = (state[0] if self._settings.cell == "lstm" else state)[
            -self._settings.direction_count :
        ]
        return self._head(self.torch.cat(list(last_states), dim=1))[:, 0]

    def train_batch(self, ids: Any, labels: Any) -> None:
        """Take one optimizer step on `ids` and `labels`, without a device synchronization."""
        self.torch.nn.functional.binary_cross_entropy_with_logits(
            self.compute_logits(ids), labels
        ).backward()
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()


def build_torch_model(settings: Hyperparameters, sample: Batch) -> TorchModel:
    """Return the model whose embedding gradient, dense or sparse, is faster on `sample`."""

    def time_step(model: TorchModel) -> float:
        model.train_batch(*model.to_tensors(*sample))
        start_time = time.perf_counter()
        model.train_batch(*model.to_tensors(*sample))
        return time.perf_counter() - start_time

    return min((TorchModel(settings, sparse=sparse) for sparse in (False, True)), key=time_step)


def build_pytorch_step(settings: Hyperparameters, sample: Batch) -> Step:
    """Return PyTorch's training step on the CPU."""
    model = build_torch_model(settings, sample)
    return lambda ids, labels: model.train_batch(*model.to_tensors(ids, labels))


def build_matmul_step(_: Hyperparameters, __: Batch) -> Step:
    """Return a step that squares a float32 matrix with NumPy, to measure the peak FLOP rate."""
    return lambda matrix, _: matrix @ matrix


def build_plain_keras_model(settings: Hyperparameters, texts: Any) -> Any:
    """Return the Keras tutorials' model, which takes strings, with a vocabulary from `texts`."""
    import keras

    vectorizer = keras.layers.TextVectorization(settings.vocab_size)
    vectorizer.adapt(texts)
    return keras.Sequential(
        [
            keras.Input((), dtype="string"),
            vectorizer,
            keras.layers.Embedding(settings.vocab_size, settings.embedding_dim, mask_zero=True),
            keras.layers.Bidirectional(keras.layers.LSTM(settings.widths[0])),
            keras.layers.Dense(settings.dense_units, "relu"),
            keras.layers.Dropout(settings.dropout),
            keras.layers.Dense(1),
        ]
    )


def build_plain_keras_step(settings: Hyperparameters, sample: Batch) -> Step:
    """Return the training step of `build_plain_keras_model`, adapted to the texts of `sample`."""
    import keras
    import tensorflow as tf

    model = build_plain_keras_model(settings, sample[0])
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(settings.learning_rate), loss)
    return lambda texts, labels: model.train_on_batch(tf.constant(texts), labels)
