"""The `keras` engine: trains the Keras model with Keras's Adam optimizer, on TensorFlow."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from sentiment_search.data.examples import UNKNOWN_ID
from sentiment_search.engines.dropout_rng import (
    BROADCAST_INDEX,
    EMBEDDING_POSITION,
    compute_threshold,
    draw_integer,
)
from sentiment_search.engines.interface import AdamState, HostCallbacks
from sentiment_search.engines.padded import PaddedEngine, TrainingStep
from sentiment_search.errors import DeviceError
from sentiment_search.model.keras_model import build_model, get_recurrent_layers
from sentiment_search.study.trial import GRADIENT_NORM_EPSILON, Hyperparameters

XLA_CHUNK_LENGTH = 16
_IDS_SPEC, _TARGETS_SPEC = (tf.TensorSpec([None, None], dtype) for dtype in (tf.int32, tf.float32))
_KEY_SPEC, _SCALAR_SPEC = tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.float32)
_TRAIN_STEP_SPECS = _IDS_SPEC, _TARGETS_SPEC, _KEY_SPEC, *[_SCALAR_SPEC] * 4


def compute_cross_entropy(targets: Any, logits: Any) -> Any:
    """Return the loss [texts]. `targets` [texts, classes] has the weight of each class."""
    if logits.shape[1] == 1:  # the first class has an implicit logit of zero
        logits = ops.concatenate([ops.zeros_like(logits), logits], axis=1)
    return -ops.sum(targets * ops.log_softmax(logits), axis=1)


class _EmbeddingAdam(keras.optimizers.Adam):
    """Adam that multiplies the learning rate of `embedding` by `embedding_rate`."""

    def __init__(self, hyperparameters: Hyperparameters, embedding: keras.Variable) -> None:
        super().__init__(
            hyperparameters.learning_rate,
            global_clipnorm=hyperparameters.clip_norm or None,
            weight_decay=hyperparameters.weight_decay or None,
            name="adam",
        )
        self.exclude_from_weight_decay([embedding])
        self._embedding_key = self._var_key(embedding)
        self.embedding_rate = self.add_variable((), "ones", "float32", name="embedding_rate")

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if self._var_key(variable) == self._embedding_key:
            learning_rate = ops.multiply(learning_rate, self.embedding_rate)
        super().update_step(gradient, variable, learning_rate)


@keras.saving.register_keras_serializable(__package__)  # Bidirectional copies its layers by name
class _XlaSimpleRNN(keras.layers.SimpleRNN):
    """SimpleRNN compiled by XLA, since cuDNN has no kernel for it.

    XLA recompiles for each shape, so a text is processed in chunks of `XLA_CHUNK_LENGTH` steps.
    """

    def inner_loop(self, sequences: Any, initial_state: Any, mask: Any, **_: Any) -> Any:
        def split_chunks(batch_major: Any) -> Any:
            time_major = tf.transpose(batch_major[:, :: -1 if self.go_backwards else 1], [1, 0, 2])
            return tf.reshape(time_major, [-1, XLA_CHUNK_LENGTH, batch_size, batch_major.shape[2]])

        batch_size = tf.shape(sequences)[0]
        states = tf.scan(
            lambda previous, chunk: self._run_chunk(previous[-1], *chunk),
            (split_chunks(sequences), split_chunks(mask[:, :, None])),
            tf.zeros([XLA_CHUNK_LENGTH, batch_size, self.units]),
        )
        outputs = tf.transpose(tf.reshape(states, [-1, batch_size, self.units]), [1, 0, 2])
        return outputs[:, -1], outputs, [outputs[:, -1]]

    @tf.function(jit_compile=True, autograph=False)
    def _run_chunk(self, state: Any, inputs: Any, mask: Any) -> Any:
        states = []
        for step_inputs, step_mask in zip(tf.unstack(inputs), tf.unstack(mask), strict=True):
            state = tf.where(step_mask, self.cell.call(step_inputs, [state])[0], state)
            states.append(state)
        return tf.stack(states)


def _apply_dropout(values: Any, rate: float, key: Any, row_ids: Any, position: int) -> Any:
    """Apply dropout to `values` [..., columns]; `row_ids` [...] are word ids or text indices."""
    if not rate:
        return values
    columns = tf.range(tf.shape(values, tf.int64)[-1])
    draws = draw_integer(key, tf.cast(row_ids, tf.int64)[..., None], position, columns)
    return values * tf.cast(draws >= compute_threshold(rate), tf.float32) / (1 - rate)


class KerasEngine(PaddedEngine):
    """Trains on TensorFlow's visible device. `use_xla` compiles SimpleRNN with XLA, for a GPU."""

    def __init__(
        self,
        hyperparameters: Hyperparameters,
        weights: Sequence[np.ndarray],
        host: HostCallbacks,
        *,
        use_xla: bool = False,
    ) -> None:
        super().__init__(hyperparameters, host)
        self._use_xla, self._xla_batch_size = use_xla, 0
        rnn_class = _XlaSimpleRNN if use_xla else None
        with _translate_device_errors():
            self.model = model = build_model(hyperparameters, weights, rnn_class)
            self._embedding = model.get_layer("embedding")
            self._output_layer = model.get_layer("logits")
            self._adam = _EmbeddingAdam(hyperparameters, self._embedding.embeddings)
            self._adam.build(model.trainable_variables)
        embeddings = get_recurrent_layers(model)[0].input[0]
        self._feature_model = keras.Model([embeddings, model.input], self._output_layer.input)

    @functools.cached_property
    def _predict_function(self) -> Any:
        function = tf.function(lambda ids: self.model(ids, training=False), autograph=False)
        return function.get_concrete_function(_IDS_SPEC)

    @functools.cached_property
    def _train_function(self) -> Any:
        function = tf.function(self._train_step, autograph=False)
        return function.get_concrete_function(*_TRAIN_STEP_SPECS)

    def train_on_batch(self, step: TrainingStep) -> tuple[float, float]:
        """Apply one optimizer step. Return the mean loss and the gradient norm."""
        ids, batch_size = self._pad_for_xla(step.ids), len(step.ids)
        targets = np.pad(step.targets, ((0, len(ids) - batch_size), (0, 0)))
        scalars = batch_size, step.learning_rate, step.embedding_rate, step.perturbation_norm
        arguments = ids, targets, np.int64(step.dropout_key), *map(np.float32, scalars)
        with _translate_device_errors():
            loss, norm = self._train_function(*map(tf.constant, arguments))
            return float(loss), float(norm)

    def predict_on_batch(self, ids: np.ndarray) -> np.ndarray:
        """Return the logits [texts, logits] of right-padded `ids` [texts, steps]."""
        with _translate_device_errors():
            logits = self._predict_function(tf.constant(self._pad_for_xla(ids)))
            return np.asarray(logits)[: len(ids)]

    def get_weights(self) -> list[np.ndarray]:
        """Return a copy of the weights."""
        return list(self.model.get_weights())

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Replace the weights with a copy of `weights`."""
        self.model.set_weights(weights)

    def get_optimizer_state(self) -> AdamState:
        """Return a copy of Adam's state."""
        frozen_moments = [np.zeros(w.shape, np.float32) for w in self.model.non_trainable_weights]
        first_moments, second_moments = (
            [*frozen_moments, *(moment.numpy() for moment in moments)]
            for moments in (self._adam._momentums, self._adam._velocities)
        )
        step_count = int(self._adam.iterations)
        return AdamState(
            first_moments=first_moments, second_moments=second_moments, step_count=step_count
        )

    def set_optimizer_state(self, state: AdamState) -> None:
        """Replace Adam's state with a copy of `state`."""
        frozen_count = len(self.model.non_trainable_weights)
        values = [
            *state.first_moments[frozen_count:],
            *state.second_moments[frozen_count:],
            state.step_count,
        ]
        variables = [*self._adam._momentums, *self._adam._velocities, self._adam.iterations]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def _pad_for_xla(self, ids: np.ndarray) -> np.ndarray:
        """Pad `ids` to whole chunks and to the largest batch size so far, to avoid recompiling."""
        if not self._use_xla:
            return ids
        self.inference_batch_size = self._xla_batch_size = max(self._xla_batch_size, len(ids))
        padding = (0, self._xla_batch_size - len(ids)), (0, -ids.shape[1] % XLA_CHUNK_LENGTH)
        padded_ids = np.pad(ids, padding)
        padded_ids[len(ids) :, 0] = UNKNOWN_ID
        return padded_ids

    def _train_step(
        self,
        ids: Any,
        targets: Any,
        key: Any,
        batch_size: Any,
        learning_rate: Any,
        embedding_rate: Any,
        perturbation_norm: Any,
    ) -> tuple[Any, Any]:
        """Apply one optimizer step in a graph. `batch_size` excludes `_pad_for_xla`'s rows."""
        hyperparameters, variables = self._hyperparameters, self.model.trainable_variables

        def compute_loss(embeddings: Any, dropout: float) -> Any:
            features = self._feature_model([embeddings, ids], training=False)
            text_indices = tf.range(tf.shape(ids)[0])
            features = _apply_dropout(features, dropout, key, text_indices, BROADCAST_INDEX)
            return ops.sum(compute_cross_entropy(targets, self._output_layer(features)))

        with tf.GradientTape() as tape:
            embeddings, dropout_rate = self._embedding(ids), hyperparameters.embedding_dropout
            embeddings = _apply_dropout(embeddings, dropout_rate, key, ids, EMBEDDING_POSITION)
            if hyperparameters.adversarial:  # perturb each text along its loss gradient
                with tape.stop_recording(), tf.GradientTape() as inner_tape:
                    inner_tape.watch(embeddings)
                    clean_loss = compute_loss(embeddings, 0)
                input_gradient = tf.stop_gradient(inner_tape.gradient(clean_loss, embeddings))
                norms = ops.sqrt(ops.sum(ops.square(input_gradient), axis=(1, 2), keepdims=True))
                embeddings += input_gradient * (perturbation_norm / (norms + GRADIENT_NORM_EPSILON))
            loss = compute_loss(embeddings, hyperparameters.dropout) / batch_size
        # Densify the embedding's `IndexedSlices` gradient. Otherwise Keras would compute the
        # norm for clipping before the slices of a repeated word are summed.
        gradients = [tf.convert_to_tensor(g) for g in tape.gradient(loss, variables)]
        self._adam.learning_rate = learning_rate
        self._adam.embedding_rate.assign(embedding_rate)
        self._adam.apply(gradients)
        return loss, tf.linalg.global_norm(gradients)


@contextlib.contextmanager
def _translate_device_errors() -> Iterator[None]:
    """Raise TensorFlow's `OpError` as a `DeviceError` if a GPU is visible."""
    try:
        yield
    except tf.errors.OpError as error:
        if not tf.config.get_visible_devices("GPU"):
            raise
        reason = f"{type(error).__name__}: {error.message.strip().splitlines()[-1][:200]}"
        raise DeviceError(f"TensorFlow failed with {reason}") from error
